"""Accuracy of the heights, and of the separation of faulty masks from clean ones.

python Testing/benchmarks/truncation.py [phantoms] [clean] [truncated] [relabeled]

No part uses a model; robustness.py evaluates the model.
"""

import sys
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from mask_edits import (
    AXES,
    DEFAULT_LEVELS,
    make_phantom,
    measure_by_level,
    relabel_region,
    remove_arches,
    resample_masks,
    truncate_masks,
)
from shared_data import DATA
from vertebra_fracture.core.body import MIDLINE, SITES
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.discovery import discover_studies
from vertebra_fracture.inputs.phantom import get_phantom_heights
from vertebra_fracture.morphometry.features import measure_height_loss

EDITS = {"own voxels": list, "5 mm slices": partial(resample_masks, spacing_mm=(1, 1, 5)), "no arches": remove_arches}
TRIAL_COUNT = 6  # in each spine
MAX_NORMAL_LOSS, MIN_COLLAPSE_LOSS = 0.15, 0.2  # measured losses


def select_assessed(masks):
    return {level: vertebra for level, vertebra in measure_by_level(masks).items() if vertebra.sample}


@cache
def load_spines(kind):
    """Return the masks of the vertebrae that are assessed unedited, for the spines that have three or more."""
    if kind != "own voxels":
        return [EDITS[kind](masks) for masks in load_spines("own voxels")]
    files = [
        study.mask
        for directory in ("train", "check")
        for study in discover_studies(DATA / directory).studies
        if study.mask
    ]
    results = [select_assessed(read_vertebrae(file)) for file in files]
    return [[vertebra.mask for vertebra in spine.values()] for spine in results if len(spine) > 2]


def sample_triples(kind, rng):
    """Yield three consecutive masks and the sample of the middle one."""
    for masks in load_spines(kind):
        for middle in rng.integers(1, len(masks) - 1, TRIAL_COUNT):
            triple = masks[middle - 1 : middle + 2]
            if sample := measure_by_level(triple)[triple[1].level].sample:
                yield triple, sample


def report_phantoms():
    for spacing_mm in (0.6, 1.0, 1.5, (1, 1, 3), (1, 1, 5)):
        errors_mm = []
        for levels in (DEFAULT_LEVELS, ("T4", "T5", "T6", "T7", "T8")):
            for loss in (0.2, 0.35, 0.5):
                fractures = dict(
                    zip(levels[1:4], [(shape, loss) for shape in ("wedge", "crush", "biconcave")], strict=True)
                )
                for level, vertebra in select_assessed(make_phantom(levels, spacing_mm, **fractures)).items():
                    heights_mm = vertebra.sample.body.heights_mm[MIDLINE, list(SITES.values())]
                    errors_mm.append(heights_mm - astuple(get_phantom_heights(level, fractures.get(level))))
        print(
            f"phantoms at {spacing_mm} mm: {len(errors_mm)} of 30 bodies, mean error {np.abs(errors_mm).mean():.2f} mm"
        )


def report_clean():
    groups = {kind: load_spines(kind) for kind in EDITS}
    groups["alone"] = [[mask] for masks in load_spines("own voxels") for mask in masks]
    for kind, group in groups.items():
        results = [vertebra for masks in group for vertebra in measure_by_level(masks).values()]
        excluded_count, doubted_count = (
            sum(not result.sample for result in results),
            sum(bool(result.doubts) for result in results),
        )
        print(f"clean masks, {kind}: of {len(results)}, {excluded_count} not assessed and {doubted_count} doubted")


def report_truncated():
    for kind, is_isolated in [*((kind, False) for kind in EDITS), ("own voxels", True)]:
        rng, missed = np.random.default_rng(5), []
        for trial, (triple, sample) in enumerate(sample_triples(kind, rng)):
            on_grid = AXES[rng.integers(6)] @ triple[1].volume.ras_to_ijk[:3, :3]
            direction = on_grid if trial % 2 else rng.normal(size=3)
            if sample.level in select_assessed(masks := triple[1:2] if is_isolated else triple):
                missed.append(
                    sample.level
                    in select_assessed(truncate_masks(masks, sample.level, direction, rng.uniform(0.2, 0.5)))
                )
        print(f"20-50% cut off, {'alone' if is_isolated else kind}: {sum(missed)} of {len(missed)} still assessed")


def is_beyond_plane(normal, offset_mm, *point_mm):
    return normal @ point_mm > offset_mm


def report_relabeled():
    for kind in ("own voxels", "5 mm slices"):
        rng, results = np.random.default_rng(5), []
        for triple, sample in sample_triples(kind, rng):
            if measure_height_loss(sample) < MAX_NORMAL_LOSS:
                normal = np.array([*rng.uniform(-0.5, 0.5, 2), rng.choice([1, -1])])
                predicate = partial(is_beyond_plane, normal, rng.uniform(0, 0.3) * sample.body.heights_mm.mean())
                target_level = triple[rng.choice([0, 2])].level
                results.append(
                    measure_by_level(relabel_region(triple, sample.level, target_level, predicate))[sample.level]
                )
        undoubted = [vertebra.sample for vertebra in results if vertebra.sample and not vertebra.doubts]
        collapsed_count = sum(measure_height_loss(sample) > MIN_COLLAPSE_LOSS for sample in undoubted)
        print(f"relabeled region, {kind}: {collapsed_count} of {len(results)} measure as collapsed without a doubt")


if __name__ == "__main__":
    functions = report_phantoms, report_clean, report_truncated, report_relabeled
    parts = {function.__name__.removeprefix("report_"): function for function in functions}
    for name in sys.argv[1:] or parts:
        parts[name]()
