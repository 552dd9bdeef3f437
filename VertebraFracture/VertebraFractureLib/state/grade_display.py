"""The short label of a vertebra in the views, which follows the reader's decision."""

from vertebra_fracture.core import PROBABILITY, Finding, Reason
from vertebra_fracture.outputs import wording


def format_status(finding: Finding, probability: float | None = None) -> str:
    """Return the text after the level name, such as "severe 98%", or "" if there is nothing to report.

    Args:
        finding: The vertebra.
        probability: The model's probability, which is shown only for an undecided moderate or severe fracture.
    """
    if finding.is_deformity or _is_ungradable(finding):
        return "deformity" if finding.is_deformity else "ungradable"
    if finding.is_possible_fracture:
        return "fracture?"
    if (grade := finding.effective_grade) is None:
        return "" if finding.reason and (finding.reason.is_out_of_scope or finding.reason is Reason.BLIND) else "n/a"
    words: list[str] = [finding.change.status] if finding.change and finding.has_progressed else []
    if grade or finding.grade:  # an overruled finding reads "normal"
        words.append(wording.GRADE_NAMES[grade])
    if grade >= 2 and probability is not None and not finding.is_decided:
        words.append(PROBABILITY.format_value(probability))
    return " ".join(words)


def _is_ungradable(finding: Finding) -> bool:
    return bool(finding.review and finding.review.ungradable)
