"""Measure follow-up accuracy on masks with simulated changes: python Testing/benchmarks/follow_up.py"""

import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

sys.path.append(str(Path(__file__).parents[1]))
from later_scans import (
    bend_spine,
    collapse_vertebra,
    make_rigid_transform,
    remove_arches,
    round_trip_study,
    shift_levels,
)
from mask_edits import filter_voxels, resample_masks, transform_masks
from shared_data import DATA
from vertebra_fracture import Pipeline, Study
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.core.levels import THORACOLUMBAR
from vertebra_fracture.inputs import Scan, read_vertebrae
from vertebra_fracture.longitudinal.compare import compute_changes
from vertebra_fracture.longitudinal.identity import SAME_PATIENT_EVIDENCE, compute_patient_evidence
from vertebra_fracture.longitudinal.matching import VertebraSequence, match_vertebrae

PIPELINE = Pipeline()
SCANS = ("train/verse/*", "train/totalsegmentator/*/segmentations", "more/verse/*", "more/lumase/sub-*", "check/*")
SAME_CT_SCANS = (
    ("train/totalsegmentator/s0328/segmentations", "formats/slicer-exports/ct328*"),
    ("train/totalsegmentator/s0327/segmentations", "formats/slicer-exports/ct327*"),
    ("formats/totalsegmentator-example/totalseg.*", "formats/*/*force_split.nii.gz", "formats/*/*pp_refined.nii.gz"),
    ("*/verse/sub-verse030*",),
)


@dataclass
class Case:
    kind: str
    name: str
    study: Study
    prior: Study
    truth: dict  # the prior level, by current level
    drops_mm: dict = field(default_factory=dict)  # by current level


def analyze_masks(masks):
    return round_trip_study(PIPELINE.run(Scan(tuple(masks))))


def read_scans(patterns):
    paths = [path for pattern in patterns for path in sorted(DATA.glob(pattern))]
    return {
        str(path.relative_to(DATA)): [mask for mask in read_vertebrae(path) if mask.level in THORACOLUMBAR]
        for path in paths
    }


def get_patient(name):
    return re.search(r"(verse|gl|lumase|/s)\d+", name)[0]


def make_same_ct_cases():
    for patterns in SAME_CT_SCANS:
        studies = {name: analyze_masks(masks) for name, masks in read_scans(patterns).items()}
        for (name, study), (other, prior) in permutations(studies.items(), 2):
            truth = {
                finding.level: prior_finding.level
                for finding in study.assessed
                for prior_finding in prior.assessed
                if np.linalg.norm(np.subtract(finding.center_ras, prior_finding.center_ras)) < 8
            }
            yield Case("one CT, two segmenters", f"{name} {other}", study, prior, truth or {"L1": "L1"})


def simulate_rescan(masks, slice_mm, generator):
    """Change the pose, curvature, level names and grid. Return the masks, and the prior level of each level."""
    posed = transform_masks(
        bend_spine(masks, generator.uniform(-2, 2)),
        make_rigid_transform(np.zeros(3), generator.normal(0, 0.08, 3), 100),
    )
    names = {id(mask.volume): mask.level for mask in posed}
    renamed = shift_levels(posed, generator.integers(-1, 2))
    grid = Rotation.from_rotvec(generator.normal(0, 0.03, 3)).as_matrix()
    truth = {mask.level: names[id(mask.volume)] for mask in renamed}
    return resample_masks(renamed, (1.2, 1.2, slice_mm), grid), truth


def make_simulated_cases(name, masks, prior, generator):
    for slice_mm in (1.5, 3, 5):
        follow_up, truth = simulate_rescan(masks, slice_mm, generator)
        study, inverse_truth = analyze_masks(follow_up), {prior_level: level for level, prior_level in truth.items()}
        yield Case(f"moved, {slice_mm} mm slices", name, study, prior, truth)
        yield Case(f"moved, {slice_mm} mm slices", name, prior, study, inverse_truth)

    bodies = {finding.level: finding.body for finding in prior.assessed}
    levels = list(bodies)
    if len(levels) >= 5:
        middle = len(levels) // 2
        edges_mm = [bodies[levels[i]].frame.center_ras[2] + generator.uniform(-8, 8) for i in (middle + 2, middle - 2)]
        follow_up, truth = simulate_rescan(filter_voxels(masks, lambda ras: ras[:, 2] < edges_mm[1]), 2, generator)
        upper = analyze_masks(filter_voxels(masks, lambda ras: ras[:, 2] > edges_mm[0]))
        yield Case("cropped, about 3 bodies shared", name, study := analyze_masks(follow_up), upper, truth)
        for count in (1, 0):
            first = [finding.level for finding in prior.vertebrae].index(truth[study.assessed[1].level])
            above = replace(prior, vertebrae=prior.vertebrae[: first + count])
            below = replace(study, vertebrae=study.vertebrae[study.vertebrae.index(study.assessed[1]) :])
            yield Case(f"cropped, {count} shared", name, below, above, truth)

    start = generator.integers(max(len(levels) - 2, 1))
    for shape, drop_mm, collapsed_levels, slice_mm in (
        ("wedge", 6, levels[generator.integers(2) :: 2], 1.5),
        ("wedge", 6, levels[generator.integers(3) :: 3], 3),
        ("biconcave", 7, levels[generator.integers(3) :: 3], 1.5),
        ("crush", 8, levels[start : start + 2], 1.5),
    ):
        follow_up = masks
        collapsed_levels = [level for level in collapsed_levels if bodies[level].heights_mm[2:5].min() > drop_mm + 4]
        for level in collapsed_levels:  # from superior to inferior, so that each body is still where it was measured
            follow_up = collapse_vertebra(follow_up, level, drop_mm, shape, bodies[level])
        if shape == "wedge":
            follow_up = bend_spine(follow_up, -12 * len(collapsed_levels) / len(levels))  # the patient still lies flat
        follow_up, truth = simulate_rescan(follow_up, slice_mm, generator)
        drops_mm = {level: drop_mm for level, prior_level in truth.items() if prior_level in collapsed_levels}
        yield Case(
            f"{shape} of {drop_mm} mm, {slice_mm} mm slices", name, analyze_masks(follow_up), prior, truth, drops_mm
        )


def make_cases():
    scans, generator = read_scans(SCANS), np.random.default_rng(0)
    studies = {name: study for name, masks in scans.items() if (study := analyze_masks(masks)).assessed}
    cases = list(make_same_ct_cases())
    for name, study in studies.items():
        if len(study.assessed) > 1:
            cases += make_simulated_cases(name, scans[name], study, generator)
    return studies, cases


def report_cases(cases, convert):
    counts, errors_mm, noise_mm = defaultdict(Counter), defaultdict(list), defaultdict(list)
    for case in cases:
        count = counts[case.kind]
        count["pairs of scans"] += 1
        try:
            changes = compute_changes(case.study, convert(case.prior))
        except InputError:
            count["refused"] += 1
            continue
        prior_levels = {finding.level for finding in case.prior.assessed}
        for finding, change in zip(case.study.vertebrae, changes, strict=True):
            drop_mm, has_progressed = case.drops_mm.get(finding.level), change.status in ("new", "worsened")
            count["wrong match"] += change.prior_level not in (None, case.truth.get(finding.level))
            count["false change"] += has_progressed and not drop_mm
            if drop_mm:
                count[
                    "drop found" if has_progressed else f"drop {change.reason.code if change.reason else 'missed'}"
                ] += 1
            elif not finding.reason and case.truth.get(finding.level) in prior_levels:
                count[change.reason.code if change.reason else change.status] += 1
            if change.height_change_mm is not None:
                (errors_mm if drop_mm else noise_mm)[case.kind].append(-change.height_change_mm - (drop_mm or 0))
    for kind, count in counts.items():
        print(f"  {kind}: {', '.join(f'{n} {outcome}' for outcome, n in count.items())}")
        print(f"    largest loss of an unchanged body {max(noise_mm[kind], default=0):.1f} mm", end="")
        if errors := errors_mm[kind]:
            print(f"; error of a drop {np.mean(errors):+.1f} ± {np.std(errors):.1f} mm", end="")
        print()


def report_different_patients(studies, convert):
    names = sorted(studies, key=lambda name: len(studies[name].assessed))
    pairs = [
        (first_name, second_name)
        for first_name, second_name in combinations(names, 2)
        if get_patient(first_name) != get_patient(second_name)
    ]
    current, priors = (
        {name: VertebraSequence(transform(study)) for name, study in studies.items()}
        for transform in (lambda study: study, convert)
    )
    evidence = [
        compute_patient_evidence(match_vertebrae(current[first_name], priors[second_name]))
        for first_name, second_name in pairs
    ]
    accepted, rejected = [], [value for value in evidence if value <= 0]
    for (first_name, second_name), value in zip(pairs, evidence, strict=True):
        if value > 0:  # the others are far from the threshold, and matching them again would take long
            try:
                compute_changes(studies[first_name], convert(studies[second_name]))
                accepted.append(f"    accepted, with evidence {value:.1f}: {first_name} and {second_name}")
            except InputError:
                rejected.append(value)
    print(f"  different patients: {len(rejected)} of {len(pairs)} pairs refused", end=", ")
    print(f"with evidence up to {max(rejected):.1f}, where {SAME_PATIENT_EVIDENCE:g} is needed", *accepted, sep="\n")


if __name__ == "__main__":
    studies, cases = make_cases()
    for title, convert in {"With arches": lambda study: study, "The prior's bodies alone": remove_arches}.items():
        print(title)
        report_cases(cases, convert)
        report_different_patients(studies, convert)
