"""Compares a segmenter's masks and findings with those of the reference masks, on the real CTs.

    PYTHONPATH=Testing python Testing/benchmarks/segmenter_accuracy.py [--segmenter DIRECTORY] [SCAN...]

Vertebrae are matched by position. Only scans that the segmenter did not train on are evidence: for the shipped weights
these are the default ones. `--folds` scores each fold of rebuild_segmenter.sh on its held-out scans. `--slice-mm` and
`--noise-hu` degrade the CT first.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from shared_data import DATA
from vertebra_fracture import InputError, Pipeline
from vertebra_fracture.core import LEVELS, THORACOLUMBAR, Finding, Volume
from vertebra_fracture.ct import downsample_volume, reorient_volume
from vertebra_fracture.inputs import Scan, read_ct, read_vertebrae
from vertebra_fracture.quality import measure_spine

OUTSIDE_SCANS = {
    "s0009": ("totalsegmentator-s0009/ct.nii.gz", "totalsegmentator-s0009/segmentations"),
    "example": (
        "totalsegmentator-example/example_ct.nii.gz",
        "totalsegmentator-example/totalseg_vertebrae_pp_refined.nii.gz",
    ),
    "tptbox": ("tptbox/sub-ct_label-22_ct.nii.gz", "tptbox/sub-ct_seg-vert_label-22_msk.nii.gz"),
}
BODY_ONLY_REFERENCES = {"example"}
HEIGHT_LOSS_TOLERANCE = 0.04


@dataclass(frozen=True, eq=False)
class Match:
    """A vertebra that the reference mask lets us assess, and the segmenter's vertebra in its position."""

    expected: Finding
    actual: Finding | None
    body_dice: float
    whole_dice: float

    @property
    def is_assessed(self):
        return self.actual is not None and self.actual.reason is None


def find_scan_files(name):
    """Return the paths of the CT and the reference mask."""
    if name in OUTSIDE_SCANS:
        return [DATA / "formats" / path for path in OUTSIDE_SCANS[name]]
    ct_patterns = (f"more/ct/*{name}_ct*", f"extra-ct/*{name}_ct*", f"train/*/{name}/ct*")
    mask_patterns = (f"train/verse/sub-{name}_*", f"train/*/{name}/segmentations")
    return [
        next(path for pattern in patterns for path in DATA.glob(pattern)) for patterns in (ct_patterns, mask_patterns)
    ]


def read_folds(work_directory):
    """Return the segmenter that did not train on each scan, by the scan's name."""
    lists = sorted(work_directory.glob("fold-*.txt"))
    return {name: path.with_suffix("") for path in lists for name in path.read_text("utf-8").split()}


def degrade_ct(ct, slice_mm, noise_hu):
    ct = reorient_volume(ct)
    if slice_mm:
        ct = downsample_volume(ct, np.array([*ct.spacing_mm[:2], slice_mm]))
    noise = np.random.default_rng(0).standard_normal(ct.voxels.shape, np.float32)
    return Volume(ct.voxels + noise_hu * noise, ct.ijk_to_ras)


def compute_dice(expected, actual, select_points=lambda points_ras: slice(None)):
    expected_ras, actual_ras = (mask.get_foreground_points_ras() for mask in (expected, actual))
    expected_ras, actual_ras = expected_ras[select_points(expected_ras)], actual_ras[select_points(actual_ras)]
    overlap_mm3 = actual.contains(expected_ras).sum() * expected.voxel_mm3
    return 2 * overlap_mm3 / (len(expected_ras) * expected.voxel_mm3 + len(actual_ras) * actual.voxel_mm3)


def match_vertebrae(masks, reference, study, has_arches):
    bodies = {
        vertebra.mask.level: vertebra.sample.body for vertebra in measure_spine(masks).vertebrae if vertebra.sample
    }
    for expected in (finding for finding in reference.assessed if finding.level in bodies):
        volume = expected.mask.volume
        points_ras = volume.get_foreground_points_ras()
        actual = max(study.vertebrae, key=lambda finding: finding.mask.volume.contains(points_ras).sum(), default=None)
        if actual is None or actual.mask.volume.contains(points_ras).mean() < 0.3:
            yield Match(expected, None, 0.0, 0.0 if has_arches else np.nan)
            continue
        body_dice = compute_dice(volume, actual.mask.volume, bodies[expected.level].contains_points)
        yield Match(expected, actual, body_dice, compute_dice(volume, actual.mask.volume) if has_arches else np.nan)


def describe_finding(finding):
    if finding is None:
        return "missed"
    result = finding.reason.code if finding.reason else f"grade {finding.grade}, loss {finding.height_loss:.0%}"
    return f"{finding.level} {result}"


def format_mean(values):
    values = [value for value in values if not np.isnan(value)]
    return f"{np.mean(values):.3f} ({len(values)})" if values else "-"


def format_count(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def print_summary(matches, other_fracture_count):
    assessed = [match for match in matches if match.is_assessed]
    upper = [match for match in matches if LEVELS.index(match.expected.level) < LEVELS.index("T6")]
    loss_errors = [abs(match.actual.height_loss - match.expected.height_loss) for match in assessed]
    rows = {
        "Dice of bodies, T6 down": format_mean(match.body_dice for match in matches if match not in upper),
        "Dice of bodies, T1 to T5": format_mean(match.body_dice for match in upper),
        "Dice of whole vertebrae": format_mean(match.whole_dice for match in matches),
        "Bodies assessed": format_count(match.is_assessed for match in matches),
        "Level names right": format_count(m.actual.level == m.expected.level for m in matches if m.actual),
        "Fractures found": format_count(m.is_assessed and m.actual.fractured for m in matches if m.expected.fractured),
        "False fractures": format_count(m.actual.fractured for m in assessed if not m.expected.fractured),
        "Fractures where the reference assesses no body": other_fracture_count,
        "Height loss within 4 points": format_count(error <= HEIGHT_LOSS_TOLERANCE for error in loss_errors),
    }
    print("\n| Measure | Result |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")


def draw_overlay(axes, scan):
    """Draw the sagittal slice through the masks' median."""
    ct, labels = reorient_volume(scan.ct), reorient_volume(scan.segmentation.label_map)
    index = int(np.median(np.nonzero(labels.voxels)[0]))
    options = {"origin": "lower", "aspect": ct.spacing_mm[2] / ct.spacing_mm[1]}
    axes.imshow(ct.voxels[index].T, cmap="gray", vmin=-300, vmax=900, **options)
    overlay = np.ma.masked_equal(labels.voxels[index].T, 0) % 10
    axes.imshow(overlay, cmap="tab10", vmin=0, vmax=10, alpha=0.35, interpolation="nearest", **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", nargs="*", default=list(OUTSIDE_SCANS), metavar="SCAN", help="such as verse007")
    parser.add_argument("--segmenter", default="builtin")
    parser.add_argument("--folds", type=Path, help="the work directory of rebuild_segmenter.sh")
    parser.add_argument("--slice-mm", type=float)
    parser.add_argument("--noise-hu", type=float, default=0.0)
    parser.add_argument("--picture", type=Path, help="write the overlays to this image file")
    arguments = parser.parse_args()
    segmenters = read_folds(arguments.folds) if arguments.folds else dict.fromkeys(arguments.scans, arguments.segmenter)
    matches, other_fracture_count = [], 0
    figure = Figure(figsize=(4 * len(segmenters), 9), layout="constrained")
    for name, axes in zip(segmenters, figure.subplots(1, len(segmenters), squeeze=False)[0], strict=True):
        pipeline = Pipeline(segmenter=segmenters[name])
        ct_path, mask_path = find_scan_files(name)
        masks = [mask for mask in read_vertebrae(mask_path) if mask.level in THORACOLUMBAR]
        reference = pipeline.run(Scan(tuple(masks)))
        axes.set(title=name, xticks=[], yticks=[])
        try:
            scan = pipeline.segment(Scan(None, degrade_ct(read_ct(ct_path), arguments.slice_mm, arguments.noise_hu)))
        except InputError as error:
            print(f"{name}: {error}")
            matches += [Match(finding, None, 0.0, 0.0) for finding in reference.assessed]
            continue
        study = pipeline.run(scan)
        draw_overlay(axes, scan)
        scan_matches = list(match_vertebrae(masks, reference, study, name not in BODY_ONLY_REFERENCES))
        for match in scan_matches:
            findings = f"{describe_finding(match.expected):24} -> {describe_finding(match.actual)}"
            print(f"{name:9} body {match.body_dice:.3f}  whole {match.whole_dice:.3f}  {findings}", flush=True)
        for finding in study.vertebrae:
            if finding.level in THORACOLUMBAR and not any(match.actual is finding for match in scan_matches):
                print(f"{name:9} unmatched: {describe_finding(finding)}")
                other_fracture_count += bool(finding.fractured)
        matches += scan_matches
    print_summary(matches, other_fracture_count)
    if arguments.picture:
        figure.savefig(arguments.picture)


if __name__ == "__main__":
    main()
