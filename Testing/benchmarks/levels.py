"""Measure the shipped level model: python Testing/benchmarks/levels.py

Each training spine is scored by the one ensemble member that has not seen its patient. The `check` spines are an
outside test of the whole ensemble; their reference names are a segmentation model's.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from shared_data import DATA
from vertebra_fracture import anatomy
from vertebra_fracture.core import USUAL_LEVELS
from vertebra_fracture.quality.level_check import describe_miscount
from vertebra_fracture_train.levels import assign_folds, list_windows, read_spines

TRAINING_DIRECTORIES = ("train", "more/verse", "more/lumase")
LENGTHS = (1, 3, 6, 26)
CONFIDENCE_EDGES = (0.5, 0.8, 0.95)


def name_levels(cases, has_arches, length):
    """Return whether each vertebra is named right from shape alone, and its confidence, as an array (N, 2)."""
    rows = []
    for spine, model in cases:
        clouds = spine.get_clouds(has_arches)
        for window in list_windows(len(clouds), length):
            estimates = anatomy.decode_levels(model.predict(anatomy.build_column(clouds[window])))
            rows += [(e.level == level, e.confidence) for e, level in zip(estimates, spine.levels[window], strict=True)]
    return np.array(rows)


def count_miscount_warnings(cases, has_arches, shifts):
    """Return how many spines get the warning when their names are shifted by each of `shifts`, and out of how many."""
    warnings = []
    for spine, model in cases:
        evidence = model.predict(anatomy.build_column(spine.get_clouds(has_arches)))
        for shift in shifts:
            names = shift_names(spine.levels, shift) if shift else spine.levels
            if names:
                estimates = anatomy.decode_levels(evidence, names=names)
                warnings.append(bool(describe_miscount(dict(zip(names, estimates, strict=True)))))
    return f"{sum(warnings)} of {len(warnings)}"


def shift_names(levels, shift):
    """Return consecutive names that start `shift` levels from the first of `levels`, or None if they do not fit."""
    first = USUAL_LEVELS.index(levels[0]) + shift
    names = (*USUAL_LEVELS, "L6")[first : first + len(levels)] if first >= 0 else ()
    return names if len(names) == len(levels) and names[-1] != levels[-1] else None


def print_report(title, cases):
    print(f"{title}: {len(cases)} spines, {sum(len(spine.levels) for spine, _ in cases)} vertebrae")
    results = []
    for has_arches in (True, False):
        results += (by_length := [name_levels(cases, has_arches, length) for length in LENGTHS])
        accuracies = ", ".join(f"{rows[:, 0].mean():.0%}" for rows in by_length)
        print(f"  {'whole' if has_arches else 'bodies'}: right in runs of {LENGTHS}: {accuracies}", end="; ")
        right, shifted = (count_miscount_warnings(cases, has_arches, shifts) for shifts in ([0], [-1, 1]))
        print(f"miscount warnings: {right} as named, {shifted} shifted by one level")
    rows = np.concatenate(results)
    for index in range(len(CONFIDENCE_EDGES) + 1):
        selected = rows[np.digitize(rows[:, 1], CONFIDENCE_EDGES) == index]
        print(f"  mean confidence {selected[:, 1].mean():.0%}: {selected[:, 0].mean():.0%} of {len(selected)} right")


if __name__ == "__main__":
    model, spines = anatomy.load_level_model(), read_spines([DATA / name for name in TRAINING_DIRECTORIES])
    folds = assign_folds(spines)
    print_report("Cross-validated", [(s, model.select_member(folds[s.patient])) for s in spines if len(s.levels) > 1])
    print_report("Outside test", [(spine, model) for spine in read_spines([DATA / "check"], "verse")])
