"""The full text of a study's findings."""

from ...core import STUDY_MEASUREMENTS, Exam, Reason, Study
from .phrases import DENSITY_NOTE, LIMITS, RESEARCH_ONLY, format_level_ranges, format_sentence
from .summary_line import format_prior_date, summary
from .vertebra import describe_finding, list_remarks

RECOMMENDATION = (
    "Without major trauma, a vertebral fracture suggests osteoporosis and a high risk of further fractures. "
    "Further assessment is recommended, such as by a fracture liaison service."
)


def format_findings(study: Study, heading: str = "") -> str:
    """Return plain text to paste into a radiology report. It starts with `heading`, or else the patient if known."""
    identity = heading or (format_identity(study.exam) if study.exam.patient_id else "")
    lines = [*filter(None, [identity, summary(study), get_recommendation(study)]), ""]
    if study.assessed:
        lines.append(f"Assessed: {format_level_ranges(study, study.assessed)}.")
    lines += [
        f"{finding.name}: {describe_finding(finding)}"
        for finding in study.vertebrae
        if finding.is_notable or finding.is_annotated or finding.is_overruled or list_remarks(finding)
    ]
    lines += format_not_assessed(study)
    measurements = "; ".join(format_study_measurements(study, with_density=False))
    lines += [format_sentence(text) for text in (format_comparison(study), measurements) if text]
    densities = [
        f"{finding.name}: {finding.density_hu:z.0f} HU" for finding in study.assessed if finding.density_hu is not None
    ]
    if densities:
        is_in_summary = study.density and study.density.is_low
        overall = format_sentence(str(study.density)) if study.density and not is_in_summary else ""
        lines.append(f"{overall} {DENSITY_NOTE} {'; '.join(densities)}.".strip())
    lines += [format_sentence(warning) for warning in study.warnings]
    lines += ["", format_signature(study)] if study.signature else []
    return "\n".join([*lines, "", f"Automatic analysis by VertebraFracture. {RESEARCH_ONLY} {LIMITS}"])


def format_signature(study: Study) -> str:
    """Return who signed the study and when, and the assessed levels that the reader left out. "" if it is unsigned."""
    if not (signature := study.signature):
        return ""
    text = f"Signed by {signature.reader} on {signature.time[:16].replace('T', ' at ')}."
    omitted = [finding for finding in study.assessed if not finding.is_decided]
    return f"{text} Not read: {format_level_ranges(study, omitted)}." if omitted else text


def get_recommendation(study: Study) -> str:
    """Return the site's recommendation or the default one, or "" if there is no fracture."""
    return (study.recommendation or RECOMMENDATION) if any(finding.is_fracture for finding in study.vertebrae) else ""


def format_study_measurements(study: Study, with_density: bool = True) -> list[str]:
    """Return each study-level measurement with the levels that it covers."""
    measured = [item for item in STUDY_MEASUREMENTS if item.get_value(study) is not None]
    return [
        f"{item.label[0].lower()}{item.label[1:]} {item.format_value(study)} ({item.get_extent(study)})"
        for item in measured
        if with_density or item.field != "density"
    ]


def format_comparison(study: Study) -> str:
    """Return which levels are unchanged since the prior scan, and which were not compared."""
    if not study.prior:
        return ""
    groups = {
        label: [finding for finding in study.in_scope if finding.change and finding.change.status == status]
        for status, label in (("stable", "unchanged"), ("not_compared", "not compared"))
    }
    parts = [f"{format_level_ranges(study, group)} {label}" for label, group in groups.items() if group]
    return f"{format_prior_date(study)}: {'; '.join(parts)}" if parts else ""


def format_identity(exam: Exam) -> str:
    """Return the patient ID, the date and the accession number, as far as they are known."""
    parts = [
        exam.patient_id and f"Patient {exam.patient_id}",
        exam.study_date,
        exam.accession_number and f"accession {exam.accession_number}",
    ]
    return ", ".join(filter(None, parts))


def format_exam(exam: Exam) -> str:
    """Return the patient's age and sex and the acquisition parameters, as far as they are known."""
    parts = [
        exam.age_years is not None and f"{exam.age_years} years",
        {"F": "female", "M": "male"}.get(exam.sex or ""),
        exam.kvp and f"{exam.kvp:g} kVp",
        exam.energy_kev and f"monoenergetic at {exam.energy_kev:g} keV",
        exam.material_image and f"{exam.material_image} image",
        exam.position != "supine" and exam.position,
        exam.contrast is not None and f"{'with' if exam.contrast else 'no'} contrast",
    ]
    return ", ".join(str(part) for part in parts if part)


def group_not_assessed(study: Study) -> list[tuple[str, str]]:
    """Return (levels, reason) for each reason why levels were not assessed. The sacrum is omitted."""
    reasons = dict.fromkeys(f.reason for f in study.vertebrae if f.reason and f.reason is not Reason.SACRUM)
    return [
        (format_level_ranges(study, [f for f in study.vertebrae if f.reason == reason]), reason) for reason in reasons
    ]


def format_not_assessed(study: Study) -> list[str]:
    """Return one sentence for each reason why levels were not assessed."""
    return [f"Not assessed, {levels}: {reason}." for levels, reason in group_not_assessed(study)]
