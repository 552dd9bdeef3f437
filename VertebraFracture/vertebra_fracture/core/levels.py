"""Names of the vertebral levels."""

from collections.abc import Iterable

CERVICAL = tuple(f"C{n}" for n in range(1, 8))
THORACIC = tuple(f"T{n}" for n in range(1, 14))
LUMBAR = tuple(f"L{n}" for n in range(1, 7))
SACRAL = ("S1", "sacrum")

LEVELS = CERVICAL + THORACIC + LUMBAR + SACRAL  # head to foot
THORACOLUMBAR = THORACIC + LUMBAR
TRANSITIONAL_LEVELS = ("T13", "L6")  # most people lack these
USUAL_LEVELS = tuple(level for level in LEVELS if level not in TRANSITIONAL_LEVELS + SACRAL)
UNCERTAIN_WORD = "uncertain"  # in the name of a label, it sets `VertebraMask.is_uncertain`

SNOMED_CT = {
    "C1": "14806007", "C2": "39976000", "C3": "113205007", "C4": "5329002", "C5": "36978003", "C6": "36054005",
    "C7": "87391001", "T1": "64864005", "T2": "53733008", "T3": "1626008", "T4": "73071006", "T5": "56401006",
    "T6": "45296009", "T7": "62487009", "T8": "11068009", "T9": "82687006", "T10": "7610001", "T11": "12989004",
    "T12": "23215003", "L1": "66794005", "L2": "14293000", "L3": "36470004", "L4": "11994002", "L5": "49668003",
    "S1": "65985001", "sacrum": "54735007",
}  # fmt: skip


def get_level_warnings(levels: Iterable[str]) -> tuple[str, ...]:
    """Return warnings about skipped and transitional level names."""
    present = set(levels)
    ranks = [LEVELS.index(level) for level in present]
    between = LEVELS[min(ranks, default=0) : max(ranks, default=0)]
    warnings = []
    if skipped := [level for level in between if level not in (*present, *TRANSITIONAL_LEVELS, *SACRAL)]:
        warnings.append(f"the names skip {', '.join(skipped)}: check that no vertebra is left out or misnumbered")
    if extra := [level for level in TRANSITIONAL_LEVELS if level in present]:
        warnings.append(f"transitional anatomy ({' and '.join(extra)}): other reports may number the levels otherwise")
    return tuple(warnings)
