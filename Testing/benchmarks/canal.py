"""Canal and alignment measurements on real spines, and their errors after a deformation of known size.

python Testing/benchmarks/canal.py MASK...
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from deformations import bend_spine, measure_findings, simulate_retropulsion, simulate_wedge
from mask_edits import resample_masks
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.morphometry import alignment

RETROPULSION_MM, WEDGE_DEG, BEND_DEG = 5, 15, 12


def compute_coronal_deg(bodies, right, up):
    """Return the signed coronal Cobb angle from the first body to the last."""
    lines = [
        np.subtract(*alignment.compute_coronal_lines_ras(body)[end]) for end, body in enumerate((bodies[0], bodies[-1]))
    ]
    upper_deg, lower_deg = np.degrees(np.arctan2(np.array(lines) @ up, np.array(lines) @ right))
    return lower_deg - upper_deg


def measure_errors(masks, level):
    """Yield the name and error of each measurement, for `level` and its two neighbors."""
    before, retropulsed = (
        measure_findings(masks),
        measure_findings(simulate_retropulsion(masks, level, RETROPULSION_MM))[level],
    )
    original, (top, _, bottom) = before[level], (finding.body for finding in before.values())
    if retropulsed.canal_mm and original.canal_mm and retropulsed.retropulsion_mm is not None:
        yield "retropulsion, mm", retropulsed.retropulsion_mm - original.retropulsion_mm - RETROPULSION_MM
        yield "canal depth, mm", original.canal_mm - retropulsed.canal_mm - RETROPULSION_MM
    wedged_masks, degrees = simulate_wedge(masks, level, WEDGE_DEG)
    if (after := measure_findings(wedged_masks)[level].wedge_deg) is not None:
        yield "wedge angle, degrees", after - original.wedge_deg - degrees
    right, front, up = alignment.compute_column_axes_ras([top, original.body, bottom])
    for name, axis in {"kyphosis, degrees": -right, "coronal Cobb, degrees": front}.items():
        bodies = [
            finding.body
            for finding in measure_findings(resample_masks(bend_spine(masks, level, axis, BEND_DEG), 1.0)).values()
        ]
        if not all(bodies):
            continue
        if axis is front:
            yield (
                name,
                compute_coronal_deg(bodies, right, up) - compute_coronal_deg([top, bottom], right, up) - BEND_DEG,
            )
        else:
            yield (
                name,
                alignment.compute_kyphosis_deg(bodies[0], bodies[2])
                - alignment.compute_kyphosis_deg(top, bottom)
                - BEND_DEG,
            )


def main(paths):
    errors, normal_mm = defaultdict(list), []
    for path in paths:
        findings = list(measure_findings(read_vertebrae(path)).values())
        normal = [
            i
            for i, finding in enumerate(findings)
            if finding.retropulsion_mm is not None and finding.grade_by_loss == 0
        ]
        normal_mm += [findings[i].retropulsion_mm for i in normal]
        for i in normal[::4]:
            masks = [finding.mask for finding in findings[i - 1 : i + 2]]
            if measure_findings(masks)[findings[i].level].retropulsion_mm is not None:
                for name, error in measure_errors(masks, findings[i].level):
                    errors[name].append(error)
    print(f"Retropulsion of {len(normal_mm)} bodies with a loss under 20%: at most {max(normal_mm):.1f} mm")
    for name, values in errors.items():
        is_within_tolerance = np.abs(values) <= (1.5 if name.endswith("mm") else 3)
        print(
            f"{name}: mean {np.mean(values):.1f}, worst {max(values, key=abs):.1f}; "
            f"{is_within_tolerance.sum()} of {len(values)} within"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
