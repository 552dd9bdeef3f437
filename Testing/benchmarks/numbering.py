"""Measure the accuracy of numbering inference: python Testing/benchmarks/numbering.py [DIRECTORY]

Runs of levels of every spine are renumbered in seven known conventions and in five unknown ones. The default directory
is `check`, whose spines were not used to train the level model.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from shared_data import DATA
from vertebra_fracture.core import USUAL_LEVELS, InputError
from vertebra_fracture.inputs import assign_levels, discover_studies, read_segments
from vertebra_fracture.inputs.conventions import CONVENTIONS
from vertebra_fracture.inputs.numbering import UnknownNumberingError, identify_segments
from vertebra_fracture_train.levels import list_windows

TOOLS = ("verse", "totalsegmentator", "totalsegmentator-v1", "vista3d", "skellytour-medium", "skellytour-high",
         "totalspineseg")  # fmt: skip
LENGTHS = (3, 5, 8, 12)
OUTCOMES = ("right", "refused", "named by shape wrongly", "wrong")


def list_numberings(levels):
    """Yield a group's name and the label number of each of `levels`."""
    ranks = [USUAL_LEVELS.index(level) for level in levels]
    for tool in TOOLS:
        numbers = {level: number for number, level in CONVENTIONS[tool].items()}
        yield "known", [numbers[level] for level in levels]
    yield "unknown", list(range(1, len(levels) + 1))
    yield "unknown", [rank + 101 for rank in ranks]
    yield "unknown", [29 - rank for rank in ranks]
    if ranks[0] >= 7:
        yield "unknown", [rank - 6 for rank in ranks]
    yield "one level from known", [49 - rank for rank in ranks]


def classify_outcome(segments, numbers):
    """Renumber `segments`, which are keyed by level, and return one of OUTCOMES."""
    truth = {}
    for (level, segment), number in zip(segments.items(), numbers, strict=True):
        renumbered = replace(segment, number=number, names=())
        # Preserve the cached properties.
        vars(renumbered).update(vertebra_volume=segment.vertebra_volume, points_ras=segment.points_ras)
        truth[renumbered] = level
    try:
        return "right" if assign_levels(list(truth)) == truth else "wrong"
    except UnknownNumberingError:
        if identified := identify_segments(list(truth)):
            return "right" if all(identified[segment][0] == truth[segment] for segment in truth) else OUTCOMES[2]
    except InputError:
        pass
    return "refused"


def run_trials(levels):
    """Yield the group, the level count and the outcome of each trial."""
    segments = {level: segment for segment, level in levels.items()}
    present = [level for level in USUAL_LEVELS if level in segments]
    for length in (length for length in LENGTHS if length <= len(present)):
        for window in list_windows(len(present), length):
            run = {level: segments[level] for level in present[window]}
            for group, numbers in list_numberings(run):
                yield group, length, classify_outcome(run, numbers)


if __name__ == "__main__":
    masks = [study.mask for study in discover_studies(sys.argv[1] if sys.argv[1:] else DATA / "check").studies]
    counts = Counter(trial for mask in masks for trial in run_trials(assign_levels(read_segments(mask), "verse")))
    print(" / ".join(OUTCOMES), "for", LENGTHS, "levels")
    for group in dict.fromkeys(group for group, _, _ in counts):
        cells = (" / ".join(str(counts[group, length, outcome]) for outcome in OUTCOMES) for length in LENGTHS)
        print(group.ljust(22), *(cell.rjust(20) for cell in cells))
