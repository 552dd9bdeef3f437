"""Accuracy on the masks that four real segmenters made of the same CTs. Prints Markdown tables.

    python Testing/benchmarks/real_masks.py DATA [--details]

DATA holds `grades.csv` and `segmenters/`, with `labels.csv`, `dice.csv` and `<segmenter>/<source>/<scan>_seg.nii.gz`.
Findings are matched to the published grades by position, since segmenters miscount levels. Patients whose scans
shaped the weights are left out.
"""

import argparse
import csv
import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage

from vertebra_fracture import Finding, InputError, Pipeline, Study
from vertebra_fracture.inputs import Scan, read_vertebrae
from vertebra_fracture.pipeline import compare_with_prior

LEVELS = ("T12", "L1", "L2", "L3", "L4", "L5")
TRAINING_SCANS = {"verse010", "verse012", "verse013", "verse016", "verse026", "verse030"}
MIN_REFERENCE_DICE = 0.6
MATCH_RADIUS_MM = 22.0
BODY_BLUR_MM = 8.0


@dataclass(frozen=True)
class Match:
    """One vertebra in one segmenter's mask."""

    scan: str
    segmenter: str
    level: str
    published_grade: int | None
    finding: Finding | None  # None if no label lies there

    @property
    def grade(self):
        """The reported grade, or None if the vertebra is refused or unlabelled."""
        return self.finding.grade if self.finding else None


def parse_scan_name(name):
    """Return 'verse290' for 'sub-verse412_split-verse290_seg.nii.gz'."""
    return name.removesuffix("_seg.nii.gz").rpartition("-")[2]


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def find_mask_files(data_directory):
    """Return the paths by scan and segmenter."""
    paths = defaultdict(dict)
    for path in sorted(data_directory.glob("segmenters/*/*/*_seg.nii.gz")):
        if (scan := parse_scan_name(path.name)) not in TRAINING_SCANS:
            paths[scan][path.parents[1].name] = path
    return paths


def locate_body(volume):
    """Return the peak of the blurred label in RAS. This is independent of the code under test."""
    steps = np.maximum(2 // volume.spacing_mm, 1).astype(int)
    voxels = volume.voxels[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
    density = ndimage.gaussian_filter(voxels, BODY_BLUR_MM / (volume.spacing_mm * steps), mode="constant")
    return volume.to_ras(steps * np.unravel_index(density.argmax(), density.shape))


def locate_levels(masks_by_segmenter, dice_rows):
    """Return each true level's position: the median over the labels that overlap the reference mask well.

    The table has no Dice for T12, so a T12 label counts where that segmenter's L1 is right.
    """
    positions = defaultdict(list)
    for row in dice_rows:
        volumes = {mask.level: mask.volume for mask in masks_by_segmenter[row["segmenter"]]}
        if float(row["dice"] or 0) >= MIN_REFERENCE_DICE:
            for level in (row["level"], *(["T12"] if row["level"] == "L1" else [])):
                if level in volumes:
                    positions[level].append(locate_body(volumes[level]))
    return {level: np.median(points, axis=0) for level, points in positions.items()}


def find_nearest_level(point_ras, positions):
    distance_mm, level = min((math.dist(point_ras, position), level) for level, position in positions.items())
    return level if distance_mm < MATCH_RADIUS_MM else None


def match_findings(scan, segmenter, study, positions, grades):
    """Return a Match for each located or graded level. A level without a position is matched by its name."""
    matches = []
    for level in LEVELS:
        if level in positions:
            nearby = [
                finding for finding in study.vertebrae if find_nearest_level(finding.center_ras, positions) == level
            ]
        elif (scan, level) in grades:
            nearby = [finding for finding in study.vertebrae if finding.level == level]
        else:
            continue
        finding = min(nearby, key=lambda finding: (finding.reason is not None, finding.level != level), default=None)
        matches.append(Match(scan, segmenter, level, grades.get((scan, level)), finding))
    return matches


def compute_quadratic_kappa(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return 1 - np.mean((first - second) ** 2) / np.mean((first[:, None] - second) ** 2)


def format_fraction(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.1%})"


def summarize_vertebrae(matches):
    graded = [match for match in matches if match.published_grade is not None]
    fractured = [match for match in graded if match.published_grade >= 2]
    normal = [match for match in graded if match.published_grade == 0]
    kappa = compute_quadratic_kappa([match.published_grade for match in graded], [match.grade or 0 for match in graded])
    return {
        "Grades 2-3 found": format_fraction(match.grade in (2, 3) for match in fractured),
        "Grades 2-3 refused or unlabelled": format_fraction(match.grade is None for match in fractured),
        "Normal bodies called 2-3": format_fraction(match.grade in (2, 3) for match in normal),
        "Normal bodies called mild": format_fraction(match.grade == 1 for match in normal),
        "Normal bodies refused or unlabelled": format_fraction(match.grade is None for match in normal),
        "Quadratic kappa, with a refusal as grade 0": f"{kappa:.2f}",
    }


def summarize_patients(matches, studies):
    """A scan counts as flagged by any of its findings, be it matched or not."""
    worst_published = defaultdict(int)
    for match in matches:
        if match.published_grade is not None:
            key = match.scan, match.segmenter
            worst_published[key] = max(worst_published[key], match.published_grade)
    worst = {key: max((finding.grade or 0 for finding in studies[key].vertebrae), default=0) for key in worst_published}
    fractured = [worst[key] for key, grade in worst_published.items() if grade >= 2]
    normal = [worst[key] for key, grade in worst_published.items() if grade == 0]
    return {
        "Scans with a fracture, called 2-3": format_fraction(grade >= 2 for grade in fractured),
        "Wholly normal scans called 2-3": format_fraction(grade >= 2 for grade in normal),
        "Wholly normal scans with any grade": format_fraction(grade >= 1 for grade in normal),
    }


def find_stray_fractures(matches, studies):
    """Return the fractures on labels that lie on none of the scan's vertebrae from T12 to L5."""
    matched = {id(match.finding) for match in matches}
    return [
        (*key, finding.level)
        for key, study in studies.items()
        for finding in study.vertebrae
        if finding.grade in (2, 3) and id(finding) not in matched
    ]


def summarize_agreement(matches):
    by_vertebra = defaultdict(list)
    for match in matches:
        if match.grade is not None:
            by_vertebra[match.scan, match.level].append(match.finding)
    pairs = [pair for findings in by_vertebra.values() for pair in combinations(findings, 2)]
    loss_differences = [abs(first.height_loss - second.height_loss) for first, second in pairs]
    return {
        "Two masks of one vertebra: same grade": format_fraction(
            first.grade == second.grade for first, second in pairs
        ),
        "Two masks of one vertebra: same fracture call": format_fraction(
            first.fractured == second.fractured for first, second in pairs
        ),
        "Their height losses differ by, 95th percentile": f"{100 * np.quantile(loss_differences, 0.95):.1f} points",
    }


def compare_as_follow_up(studies, scans):
    """Return the outcome of each pair of masks of one CT, where nothing has changed."""
    outcomes = {}
    for (prior_key, prior), (key, study) in combinations(studies.items(), 2):
        if key[0] == prior_key[0] and key[0] in scans:
            try:
                has_changed = any(finding.has_progressed for finding in compare_with_prior(study, prior).vertebrae)
                outcomes[*prior_key, key[1]] = "false change" if has_changed else "stable"
            except InputError:
                outcomes[*prior_key, key[1]] = "refused"
    return outcomes


def print_report(studies, positions, grades, show_details):
    """Print the table. `studies` are keyed by scan and segmenter, and `positions` by scan."""
    matches = [
        match for key, study in studies.items() for match in match_findings(*key, study, positions[key[0]], grades)
    ]
    strays = find_stray_fractures(matches, studies)
    outcomes = compare_as_follow_up(studies, {scan for scan, levels in positions.items() if len(levels) >= 4})
    rows = summarize_vertebrae(matches) | {"Fractures on labels that match no vertebra": len(strays)}
    rows |= summarize_patients(matches, studies) | summarize_agreement(matches)
    for outcome in ("false change", "refused"):
        rows[f"Two masks as a follow-up: {outcome}"] = format_fraction(value == outcome for value in outcomes.values())
    print("| Measure | Result |\n|---|---|")
    print(*(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    if show_details:
        for match in matches:
            if match.published_grade is not None and (
                match.grade is None or (match.grade >= 2) != (match.published_grade >= 2)
            ):
                result = match.finding and (match.finding.reason_code or f"grade {match.grade}")
                print(match.scan, match.segmenter, match.level, f"published {match.published_grade}:", result)
        print("Strays:", strays)
        print("Follow-up:", {pair: outcome for pair, outcome in outcomes.items() if outcome != "stable"})


def read_published_grades(data_directory):
    rows = read_rows(data_directory / "grades.csv")
    return {(row["scan"], row["level"]): int(row["grade"]) for row in rows if row["grade"].isdigit()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--details", action="store_true", help="list each wrong or missing result")
    arguments = parser.parse_args()
    labels, dice_rows = arguments.data / "segmenters/labels.csv", read_rows(arguments.data / "segmenters/dice.csv")
    pipeline, studies, positions = Pipeline(device="cpu"), {}, {}
    for scan, paths in find_mask_files(arguments.data).items():
        masks = defaultdict(list)
        for segmenter, path in paths.items():
            try:
                masks[segmenter] = read_vertebrae(path, labels)
                studies[scan, segmenter] = pipeline.run(Scan(tuple(masks[segmenter])))
            except InputError as error:
                print(f"{scan} {segmenter} was refused: {error}")
                studies[scan, segmenter] = Study((), pipeline.model.identity, "cpu")
        positions[scan] = locate_levels(masks, [row for row in dice_rows if parse_scan_name(row["case"]) == scan])
    print_report(studies, positions, read_published_grades(arguments.data), arguments.details)


if __name__ == "__main__":
    main()
