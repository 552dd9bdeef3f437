"""The patients with a fracture, as a list for a fracture liaison service."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Literal

from ..core import Finding, Study
from ..outputs import format_csv, wording
from .consensus import ReadingState
from .listing import CohortStudy

REFERRALS_TABLE_FILE = "referrals.csv"


@dataclass(frozen=True)
class Referral:
    """A study with a fracture. The fields are the columns of referrals.csv."""

    patient: str
    study: str
    study_date: str | None
    accession_number: str | None
    age_years: int | None
    sex: str | None
    worst_level: str
    worst_grade: int | None
    fractured_levels: str
    new: Literal["yes", "worsened", "no", "unknown"]
    density_hu: int | None
    density_interpretation: str | None
    confirmed: Literal["yes", "disputed", "no"]
    other_studies: str = ""  # the patient's earlier studies with a fracture
    notice: str = wording.RESEARCH_ONLY


def create_referral(entry: CohortStudy, study: Study, state: ReadingState) -> Referral | None:
    """Return the referral for `study`, which has the readers' final decisions, or None if it has no fracture."""
    if not (fractures := [finding for finding in study.vertebrae if finding.is_fracture]):
        return None
    worst = max(fractures, key=lambda finding: (finding.effective_grade or 0, finding.height_loss or 0))
    is_confirmed = state in ("read", "adjudicated") and worst.is_reader_graded
    exam, density = study.exam, study.density
    return Referral(
        entry.patient,
        entry.name,
        exam.study_date,
        exam.accession_number,
        exam.age_years,
        exam.sex,
        worst.name,
        worst.effective_grade,
        " ".join(finding.name for finding in fractures),
        _describe_novelty(study, fractures),
        round(density.hu) if density else None,
        density.interpretation.code if density and density.interpretation else None,
        "yes" if is_confirmed else "disputed" if state == "disputed" else "no",
    )


def select_patient_referrals(referrals: Iterable[Referral]) -> list[Referral]:
    """Return each patient's newest referral: new fractures first, and then by descending grade."""
    by_patient = defaultdict(list)
    for referral in sorted(referrals, key=lambda referral: (referral.study_date or "", referral.worst_grade or 0)):
        by_patient[referral.patient].append(referral)
    newest = (
        replace(last, other_studies="; ".join(other.study for other in others)) for *others, last in by_patient.values()
    )
    return sorted(newest, key=lambda item: (item.new not in ("yes", "worsened"), -(item.worst_grade or 0), item.study))


def format_referrals_csv(referrals: Sequence[Referral]) -> str:
    return format_csv([[field.name for field in fields(Referral)], *map(astuple, referrals)])


def _describe_novelty(study: Study, fractures: Sequence[Finding]) -> Literal["yes", "worsened", "no", "unknown"]:
    if study.get_progressed("new"):
        return "yes"
    if study.get_progressed("worsened"):
        return "worsened"
    is_compared = all(finding.change and finding.change.status == "stable" for finding in fractures)
    return "no" if is_compared else "unknown"
