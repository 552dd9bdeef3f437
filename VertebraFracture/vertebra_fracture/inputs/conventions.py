"""The label numbering conventions of segmenters and data sets."""

from ..core import CERVICAL, LUMBAR, THORACIC, USUAL_LEVELS


def _number_downward(c1_number: int) -> dict[int, str]:
    return dict(enumerate(USUAL_LEVELS, c1_number))


def _number_upward(l5_number: int) -> dict[int, str]:
    return dict(enumerate(reversed(USUAL_LEVELS), l5_number))


_VERSE = _number_downward(1) | {25: "L6", 26: "sacrum", 28: "T13"}
_TOTALSPINESEG = dict([*enumerate(CERVICAL, 11), *enumerate(THORACIC[:12], 21), *enumerate(LUMBAR, 41), (50, "sacrum")])

CONVENTIONS: dict[str, dict[int, str]] = {
    "verse": _VERSE,
    "spineps": _VERSE,
    "ctspine1k": _VERSE,
    "moose": _number_downward(1) | {25: "L6", 28: "sacrum"},
    "totalsegmentator": _number_upward(27) | {25: "sacrum", 26: "S1"},
    "totalsegmentator-v1": _number_upward(18) | {92: "sacrum"},
    "totalsegmentator-v3": _number_upward(27) | {25: "sacrum", 26: "L6"},
    "totalsegmentator-pp": _number_downward(1),
    "totalsegmentator-mr": _number_upward(2) | {1: "sacrum"},
    "abdomenatlas": _number_upward(1),
    "vista3d": _number_upward(33) | {97: "sacrum", 127: "S1", 131: "L6"},
    "skellytour-medium": _number_downward(14),
    "skellytour-high": _number_downward(36),
    "totalspineseg": _TOTALSPINESEG,
    "ctspinopelvic1k": dict(enumerate((*LUMBAR, "sacrum"), 1)),
}

# Every label number of each convention, including those of organs, discs and endplates.
CONVENTION_LABEL_NUMBERS: dict[str, frozenset[int]] = {
    name: frozenset(levels) for name, levels in CONVENTIONS.items()
} | {
    "verse": frozenset(range(1, 29)),
    "spineps": frozenset([*range(1, 34), *range(101, 134), *range(201, 234)]),
    "moose": frozenset(range(1, 29)),
    "totalsegmentator": frozenset(range(1, 118)),
    "totalsegmentator-v1": frozenset(range(1, 105)),
    "totalsegmentator-v3": frozenset(range(1, 118)),
    "vista3d": frozenset(range(1, 133)),
    "skellytour-medium": frozenset(range(1, 39)),
    "skellytour-high": frozenset(range(1, 61)),
    "totalspineseg": frozenset([1, 2, *CONVENTIONS["totalspineseg"], *range(63, 101)]),
    "ctspinopelvic1k": frozenset(range(1, 11)),
}
EXPLICIT_ONLY_CONVENTIONS = ("ctspinopelvic1k",)  # any five vertebrae numbered from 1 would match it

# The task names that the tools themselves use.
_TASK_ALIASES = {
    "skellytour": "skellytour-medium",
    "totalsegmentator-v2": "totalsegmentator",
    "total": "totalsegmentator",
    "total-v3": "totalsegmentator-v3",
    "vertebrae-pp": "totalsegmentator-pp",
    "vertebrae-mr": "totalsegmentator-mr",
}


def find_convention(text: str) -> str | None:
    """Return the key of CONVENTIONS that `text` names, ignoring case, or None."""
    name = text.strip().lower().replace("_", "-").replace("totalsegmentator-vertebrae", "vertebrae")
    return name if name in CONVENTIONS else _TASK_ALIASES.get(name)
