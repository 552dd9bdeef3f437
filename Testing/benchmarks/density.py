"""Density against calibrated BMD, and the detection rates of offset masks and of another patient's CT.

python Testing/benchmarks/density.py ../shared/data
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
from scipy import ndimage, stats

sys.path.insert(0, str(Path(__file__).parents[1]))

from mask_edits import remove_arches, resample_masks
from poor_masks import roughen_surfaces
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.densitometry.mask_fit import measure_mask_fit
from vertebra_fracture.inputs import read_study
from vertebra_fracture.pipeline import Pipeline

VERSE_NUMBERS = (5, 6, 7, 8, 12, 14)
SAME_PATIENT = {"verse005", "tptbox"}  # the second is a crop of the first
OFFSETS_MM = (1, 3, 5, 10)


def list_pairs(data_directory):
    for name in (f"verse{number:03}" for number in VERSE_NUMBERS):
        yield (
            name,
            data_directory / f"train/verse/sub-{name}_seg-vert_msk.nii.gz",
            data_directory / f"more/ct/sub-{name}_ct.nii.gz",
        )
    for directory in ("train/totalsegmentator/s0002", "train/totalsegmentator/s0003", "formats/totalsegmentator-s0009"):
        yield directory[-5:], data_directory / directory / "segmentations", data_directory / directory / "ct.nii.gz"
    example, crop = data_directory / "formats/totalsegmentator-example", data_directory / "formats/tptbox"
    yield "example", example / "totalseg.nii.gz", example / "example_ct.nii.gz"
    yield "tptbox", crop / "sub-ct_seg-vert_label-22_msk.nii.gz", crop / "sub-ct_label-22_ct.nii.gz"


def get_masks(study):
    return [finding.mask for finding in study.vertebrae]


def measure_fit(masks, ct, offset_ras=(0, 0, 0)):
    """Measure the fit of `masks` to `ct` after moving them by `offset_ras`."""
    return measure_mask_fit(
        [mask.volume for mask in masks], ct.with_voxels_at(ct.voxels, ct.ras_to_ijk[:3, :3] @ -np.array(offset_ras))
    )


def thicken_slices(ct):
    """Resample `ct` to axial slices of about 5 mm."""
    axis = np.abs(ct.ijk_to_ras[2, :3] / ct.spacing_mm).argmax()
    steps = np.where(np.arange(3) == axis, round(5 / ct.spacing_mm[axis]), 1)
    voxels = ndimage.uniform_filter(ct.voxels.astype(np.float32), steps)
    return Volume(voxels[:: steps[0], :: steps[1], :: steps[2]], ct.ijk_to_ras * [*steps, 1])


def reduce_contrast(ct):
    """Scale the attenuation above that of muscle to 40%, and add noise with a standard deviation of 30 HU."""
    noise_hu = np.random.default_rng(0).normal(0, 30, ct.voxels.shape)
    return replace(ct, voxels=np.minimum(ct.voxels, 40 + 0.4 * (ct.voxels - 40)) + noise_hu)


def report_agreement(data_directory, studies):
    with warnings.catch_warnings(action="ignore"):
        header, *rows = openpyxl.load_workbook(data_directory / "ryai190138_appendixe1.xlsx").active.values
    reference_bmd = {row[header.index("verse_ID")]: row[header.index("BMD")] for row in rows}
    densities = [studies[f"verse{number:03}"].density for number in VERSE_NUMBERS]
    hu, bmd = [density.hu for density in densities], [reference_bmd[number] for number in VERSE_NUMBERS]
    for number, density in zip(VERSE_NUMBERS, densities, strict=True):
        print(f"verse{number:03}: BMD {reference_bmd[number]} mg/ml; {density}")
    correlation = stats.pearsonr(hu, bmd)
    low, high = correlation.confidence_interval()
    print(f"Pearson's r {correlation.statistic:.2f} (95% interval {low:.2f} to {high:.2f})")


def report_true_pairs(studies, cts):
    fits = defaultdict(list)
    edits = {
        "rough masks": partial(roughen_surfaces, amplitude_mm=1.5),
        "5 mm masks": partial(resample_masks, spacing_mm=(1, 1, 5)),
    }
    for name, study in studies.items():
        masks, ct = get_masks(study), cts[name]
        fits["as they are"].append(measure_fit(masks, ct))
        fits["one vertebra"] += [measure_fit([finding.mask], ct) for finding in study.assessed]
        fits["5 mm CT"].append(measure_fit(masks, thicken_slices(ct)))
        fits["faint bone"].append(measure_fit(masks, reduce_contrast(ct)))
        for kind, edit in edits.items():
            fits[kind].append(measure_fit(edit(masks), ct))
        if study.assessed:
            fits["bodies only"].append(measure_fit(remove_arches(masks), ct))
    for kind, results in fits.items():
        other_count, offset_count = sum(fit.is_of_another_ct for fit in results), sum(fit.is_offset for fit in results)
        lowest = min(fit.score for fit in results)
        print(
            f"True pairs, {kind}: of {len(results)}, {other_count} called another CT, "
            f"{offset_count} off; lowest score {lowest:.2f}"
        )


def report_offsets(studies, cts):
    directions = np.array([*np.eye(3), np.array([-1, -1, -1]) / np.sqrt(3)])
    for offset_mm in OFFSETS_MM:
        results = [
            measure_fit(get_masks(studies[name]), cts[name], offset_mm * axis) for name in cts for axis in directions
        ]
        errors_mm = [abs(np.linalg.norm(fit.shift_ras) - offset_mm) for fit in results if fit.is_offset]
        print(
            f"Moved by {offset_mm} mm: of {len(results)}, {len(errors_mm)} called off, by at most "
            f"{max(errors_mm, default=0):.1f} mm wrong; "
            f"{sum(fit.is_of_another_ct for fit in results)} called another CT"
        )


def report_cross_pairs(studies, cts):
    fits = defaultdict(list)
    centers_ras = {
        name: {finding.level: finding.center_ras for finding in study.vertebrae} for name, study in studies.items()
    }
    for name, study in studies.items():
        masks, study_ras = get_masks(study), centers_ras[name]
        bodies = remove_arches(masks) if study.assessed else []
        for other in (other for other in cts if other != name and {name, other} != SAME_PATIENT):
            ct, other_ras = cts[other], centers_ras[other]
            offset_ras = np.mean(list(other_ras.values()), 0) - np.mean(list(study_ras.values()), 0)
            fits["centred"].append(measure_fit(masks, ct, offset_ras))
            if shared := [
                finding
                for finding in study.assessed
                if finding.level in {match.level for match in studies[other].assessed}
            ]:
                finding = shared[len(shared) // 2]
                offset_ras = np.subtract(other_ras[finding.level], finding.center_ras)
                fits["aligned on one level"].append(measure_fit(masks, ct, offset_ras))
                fits["the same, bodies only"].append(measure_fit(bodies, ct, offset_ras))
                fits["the same, that vertebra alone"].append(measure_fit([finding.mask], ct, offset_ras))
    for kind, results in fits.items():
        accepted = [fit for fit in results if fit and not fit.is_of_another_ct]
        print(
            f"Two patients, {kind}: {len(results) - len(accepted)} of {len(results)} called another CT, "
            f"{sum(fit.is_offset for fit in accepted)} off; "
            f"highest score {max(fit.score for fit in results if fit):.2f}"
        )


def main(data_directory):
    pipeline, studies, cts = Pipeline(device="cpu"), {}, {}
    for name, mask, ct in list_pairs(data_directory):
        scan = read_study(mask, ct)
        studies[name], cts[name] = pipeline.run(scan), scan.ct
    report_agreement(data_directory, studies)
    report_true_pairs(studies, cts)
    report_offsets(studies, cts)
    report_cross_pairs(studies, cts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
