"""The peer: TotalSegmentator's spine report, which measures three heights and needs no weights.

    python Testing/benchmarks/peer.py DIRECTORY... --grades FILE --predictions DIR/clean/predictions.csv

compares it with the predictions that robustness.py wrote to DIR, and with thresholds on the measured height loss.
"""

import argparse
import contextlib
import csv
import io
import json
import sys
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
from totalsegmentator.spine_report.measure_verte_height import get_verte_height

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.robustness import filter_by_grade, format_count, format_statistic, format_table
from mask_edits import get_body_voxels_ras
from vertebra_fracture.core.finding import GENANT_CUT_POINTS
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.tables.grades import read_grades
from vertebra_fracture.quality import measure_spine
from vertebra_fracture_train.data.scans import find_scans
from vertebra_fracture_train.evaluation.cases import Case
from vertebra_fracture_train.evaluation.statistics import compute_auc, compute_grade_kappa, compute_macro_f1


@dataclass(frozen=True)
class PeerResult:
    scores: dict[str, float]  # by level: 1 - minimum height / maximum height
    seconds: float  # of measuring alone, with the images in memory


def run_peer(mask: Path, labels: str | None = None) -> PeerResult:
    """Run the peer on one NIfTI mask, passing it the bodies of the assessed vertebrae."""
    bodies, levels = build_body_labels(mask, labels)
    ct = nibabel.Nifti1Image(np.zeros(bodies.shape, np.int16), bodies.affine)  # only its densities depend on this
    names = {number: f"vertebrae_{level}" for number, level in levels.items()}
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        file = Path(directory) / "heights.json"
        start_s = time.perf_counter()
        get_verte_height(ct, bodies, names, bodies, {}, None, None, str(file), False, horizontal_mask_type="raw")
        seconds = time.perf_counter() - start_s
        report = json.loads(file.read_text())
    keys = {level: f"vertebrae_{level}_height_difference" for level in levels.values()}
    return PeerResult({level: report[key] for level, key in keys.items() if key in report}, seconds)


def build_body_labels(mask: Path, labels: str | None = None) -> tuple[nibabel.Nifti1Image, dict[int, str]]:
    """Return the bodies without arches, as the peer expects them, on the file's grid in RAS order."""
    image = nibabel.load(mask)
    grid = Volume(np.zeros(image.shape, np.uint8), image.affine)
    levels = {}
    for number, vertebra in enumerate(measure_spine(read_vertebrae(mask, labels)).vertebrae, 1):
        if vertebra.sample:
            grid.voxels[tuple(grid.to_ijk(get_body_voxels_ras(vertebra)).round().astype(int).T)] = number
            levels[number] = vertebra.mask.level
    # The peer skips a body that touches the border.
    padded = grid.with_voxels_at(np.pad(grid.voxels, 1), np.full(3, -1))
    return nibabel.as_closest_canonical(nibabel.Nifti1Image(padded.voxels, padded.ijk_to_ras)), levels


def collect_cases(directories: list[Path], grades: Path, predictions: Path) -> dict[str, list[Case]]:
    """Return the assessed vertebrae by method. A method without probabilities uses its score instead."""
    with predictions.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if not row["reason"]]
    graded = {row["scan"] for row in rows if row["grade"]}
    rows = [row for row in rows if row["scan"] in graded or row["source"] == "held-out"]
    scans = {scan.name: scan.mask for scan in find_scans(directories, read_grades(grades))}
    peer_scores = {scan: run_peer(scans[scan], "verse").scores for scan in {row["scan"] for row in rows}}
    methods = defaultdict(list)
    for row in rows:
        case = Case(row["scan"], row["patient"], row["level"], int(row["grade"]) if row["grade"] else None)
        model_case = replace(case, probability=float(row["probability"]), predicted_grade=int(row["predicted_grade"]))
        methods["The default model"].append(model_case)
        methods["`height_loss` at Genant's cut points"].append(_grade_by_loss(case, float(row["height_loss"])))
        methods["TotalSegmentator's spine report"].append(
            _grade_by_loss(case, peer_scores[case.scan].get(case.level, 0.0))
        )
    return {
        method: [case for case in cases if case.grade is not None or case.scan not in graded]
        for method, cases in methods.items()
    }


def _grade_by_loss(case: Case, loss: float) -> Case:
    return replace(case, probability=loss, predicted_grade=bisect_right(GENANT_CUT_POINTS, loss))


def format_tables(methods: dict[str, list[Case]]) -> str:
    """Format the threshold-free statistics, and the counts at grade thresholds 2 and 1."""
    overall, counts = {}, {}
    groups = {"Grades 2-3": (2, 3), "Grade 1": (1,), "Grade 0": (0,), "Ungraded scans": (None,)}
    for method, cases in methods.items():
        graded = filter_by_grade(cases, 0, 1, 2, 3)
        overall[method] = {
            "AUC": format_statistic(compute_auc, filter_by_grade(cases, 0, 2, 3)),
            "Macro-F1": format_statistic(compute_macro_f1, graded, 2),
            "Quadratic kappa": format_statistic(partial(compute_grade_kappa, quadratic=True), graded, 2),
        }
    for min_grade, (method, cases) in product((2, 1), methods.items()):
        counts[f"{min_grade} or more: {method}"] = {
            name: format_count(
                filter_by_grade(cases, *grades), lambda case, min_grade=min_grade: case.predicted_grade >= min_grade
            )
            for name, grades in groups.items()
        }
    return format_table("Method", overall) + "\n" + format_table("Called grade", counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--grades", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, required=True)
    arguments = parser.parse_args()
    print(format_tables(collect_cases(arguments.directories, arguments.grades, arguments.predictions)))


if __name__ == "__main__":
    main()
