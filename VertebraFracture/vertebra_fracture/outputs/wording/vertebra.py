"""The text of one vertebra's finding."""

from ...core import MM, READER_MEASUREMENTS, Doubt, Finding, format_percent
from .phrases import DEFORMITY, GRADE_NAMES, POSSIBLE_FRACTURE, format_grade, format_probability, format_sentence


def describe_finding(finding: Finding) -> str:
    """Return the model's finding for one vertebra, then the reader's. A reader who overrules the model comes first."""
    reader_statements = list_reader_statements(finding)
    if finding.reason:
        parts = [f"not assessed: {finding.reason}"]
    else:
        prediction = [_format_prediction(finding)]
        if finding.is_overruled:
            prediction = [reader_statements.pop(0), f"model: {prediction[0]}"]
        parts = [*prediction, format_height_loss(finding), _format_probabilities(finding)]
        parts += [format_change(finding), _format_canal(finding)]
    parts += list_remarks(finding) + reader_statements
    return " ".join(format_sentence(part) for part in parts if part)


def format_height_loss(finding: Finding) -> str:
    """Return the height loss and the two heights from which it is computed."""
    if finding.height_loss is None:
        return ""
    text = f"{format_percent(finding.height_loss)} height loss"
    if finding.lowest_height_mm is None or finding.reference_height_mm is None:
        return text
    return f"{text}: {MM.format_value(finding.lowest_height_mm)} against {MM.format_value(finding.reference_height_mm)}"


def format_borderline(finding: Finding) -> str:
    """Return both grades if the model's differs from the Genant grade of the height loss, or else ""."""
    if not finding.borderline or finding.height_loss is None:
        return ""
    loss = format_percent(finding.height_loss)
    return f"borderline: the model gives grade {finding.grade}, and a loss of {loss} is grade {finding.grade_by_loss}"


def format_collapse(finding: Finding) -> str:
    """Return text such as "upper endplate, more on the left"."""
    endplate = "both endplates" if finding.endplate == "both" else finding.endplate and f"{finding.endplate} endplate"
    return ", ".join(filter(None, [endplate, finding.side and f"more on the {finding.side}"]))


def format_change(finding: Finding) -> str:
    """Return the vertebra's change since the prior scan, or "" without a prior."""
    if not (change := finding.change):
        return ""
    if change.reason or change.height_change_mm is None:
        return f"not compared with the prior scan: {change.reason}"
    if change.status == "stable":
        return "unchanged since the prior scan"
    return f"{change.status} since the prior scan: {MM.format_value(-change.height_change_mm)} lower"


def format_review(finding: Finding) -> str:
    """Return the reader's decision, or "" without one."""
    parts = [DEFORMITY] * finding.is_deformity
    if (grade := finding.reader_grade) is not None:
        parts.append("confirmed" if grade == finding.grade else f"grade {format_grade(grade)}")
    if finding.effective_shape and finding.effective_shape != finding.shape:
        parts.append(finding.effective_shape)
    parts += ["cannot be graded"] * bool(finding.review and finding.review.ungradable)
    if finding.review and finding.review.acuity:
        parts.append(finding.review.acuity)
    if finding.name != finding.level and not finding.is_added:
        parts.append(f"renamed from {finding.level}")
    return "; ".join(parts)


def list_reader_statements(finding: Finding, with_decision: bool = True) -> list[str]:
    """Return the reader's decision, measurements and note, as far as they exist."""
    measurements = ", ".join(
        f"{item.label.lower()} {item.format_value(finding)}"
        for item in READER_MEASUREMENTS
        if item.format_value(finding)
    )
    statements = {
        "reader": format_review(finding) if with_decision else "",
        "by the reader's rulers": measurements,
        "reader's note": finding.review.note if finding.review else "",
    }
    return [f"{label}: {text}" for label, text in statements.items() if text]


def list_remarks(finding: Finding) -> list[str]:
    """Return the finding's doubts, any foreign material and the remarks on its mask."""
    remarks = {
        "metal or cement": finding.foreign_material,
        "measured on a repaired mask": finding.mask_repaired,
        POSSIBLE_FRACTURE: finding.is_possible_fracture,
    }
    return [*finding.doubts, *filter(remarks.get, remarks)]


def _format_prediction(finding: Finding) -> str:
    qualifier = ", borderline" if finding.borderline else ""
    if not finding.grade:
        return "borderline height loss (Genant grade 0 by shape)" if finding.borderline else "normal (Genant grade 0)"
    kind = "fracture" if finding.fractured or finding.is_fracture else "deformity"
    description = " ".join(filter(None, [GRADE_NAMES[finding.grade], finding.shape, kind]))
    grade = f"{description} (Genant grade {finding.grade}{qualifier})"
    return ", ".join(filter(None, [grade, format_collapse(finding)]))


def _format_probabilities(finding: Finding) -> str:
    text = f"{format_probability(finding.probability)} probability of grade 2 or 3"
    interval, details = finding.probability_range, []
    if interval and (low := format_probability(interval.low)) != (high := format_probability(interval.high)):
        details.append(f"range {low} to {high}")
    if Doubt.DISAGREEMENT in finding.doubts:
        details.append(f"{format_probability(finding.shape_probability)} by shape alone")
    return f"{text} ({'; '.join(details)})" if details else text


def _format_canal(finding: Finding) -> str:
    if not finding.has_retropulsion:
        return ""
    text = f"the back wall bulges {MM.format_value(finding.retropulsion_mm or 0)} behind its neighbours'"
    if finding.canal_mm is None:
        return text
    text = f"{text}, leaving a canal of {MM.format_value(finding.canal_mm)}"
    return (
        f"{text}, {format_percent(narrowing)} narrower" if (narrowing := finding.canal_narrowing or 0) >= 0.01 else text
    )
