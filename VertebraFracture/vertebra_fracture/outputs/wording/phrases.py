"""Constants and formatters that the other text modules share."""

from collections.abc import Iterable

from ...core import LEVELS, PROBABILITY, TRANSITIONAL_LEVELS, Finding, Study

GRADE_NAMES = ("normal", "mild", "moderate", "severe")
POSSIBLE_FRACTURE = "possible fracture, check the mask"
DEFORMITY = "deformity, not fracture"
RESEARCH_ONLY = "For research; not a medical device."
LIMITS = (
    "The analysis judges the shape of thoracic and lumbar vertebral bodies. "
    "It does not see fractures without height loss, the arch, the neck, a fracture's age or malignancy."
)
DENSITY_NOTE = "Density is the mean trabecular HU. It is uncalibrated, and contrast agent raises it."


def format_level_ranges(study: Study, findings: list[Finding]) -> str:
    """Return a list such as "C1-C7, T4 and L5", in which three or more consecutive levels form a range."""
    runs: list[list[Finding]] = []
    previous = None
    for finding in study.vertebrae:
        if finding in findings:
            if runs and runs[-1][-1] is previous and _is_next_level(previous, finding):
                runs[-1].append(finding)
            else:
                runs.append([finding])
        previous = finding
    names = [[finding.name for finding in run] for run in runs]
    return join_names(name for run in names for name in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else run))


def format_probability(probability: float | None) -> str:
    """Return a percentage, or "" for None."""
    return "" if probability is None else PROBABILITY.format_value(probability)


def format_grade(grade: int | None) -> str:
    """Return text such as "2 moderate", or "" for None."""
    return "" if grade is None else f"{grade} {GRADE_NAMES[grade]}"


def join_names(names: Iterable[str]) -> str:
    """Return text such as "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def format_sentence(text: str) -> str:
    """Return `text` with a capital letter and a full stop."""
    sentence = text[:1].upper() + text[1:].rstrip(".")
    return sentence if sentence.endswith(("?", "!")) else f"{sentence}."


def _is_next_level(above: Finding, below: Finding) -> bool:
    between = LEVELS[LEVELS.index(above.name) : LEVELS.index(below.name)]
    return bool(between) and all(level in TRANSITIONAL_LEVELS for level in between[1:])
