"""Parse the patient, scan and exam attributes of a DICOM header."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any, TypeVar

from pydicom import Dataset

from ...core import SEX_CODES, Exam, InputError
from ..metadata import DicomIdentity
from .headers import get_frame_attribute, wrap_dicom_errors
from .spectral import parse_energy_kev, parse_material_image

_NO_AGENT = re.compile(r"no(ne)?|no contrast|without.*|nati(ve|v)|0", re.IGNORECASE)
_UNITS_PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52, "D": 365}
_POSITIONS = {"S": "supine", "P": "prone", "DL": "left decubitus", "DR": "right decubitus"}  # after HF or FF
Value = TypeVar("Value")


def parse_identity(header: Dataset) -> DicomIdentity:
    """Return the identity of a CT slice, a SEG or an RTSTRUCT."""
    frames = header.get("ReferencedFrameOfReferenceSequence") or []
    studies = [study for frame in frames for study in frame.get("RTReferencedStudySequence") or []]
    series = [item for study in studies for item in study.get("RTReferencedSeriesSequence") or []]
    series += [header] if header.get("Modality") == "CT" else header.get("ReferencedSeriesSequence") or []
    patient_id, name, birth_date = (_get_text(header, f"Patient{suffix}") for suffix in ("ID", "Name", "BirthDate"))
    return DicomIdentity(
        (patient_id.casefold(), re.sub(r"[\W_]", "", name.partition("=")[0].casefold()), birth_date),
        _get_text(header, "StudyInstanceUID"),
        frozenset(_get_text(item, "SeriesInstanceUID") for item in series) - {""},
        frozenset(_get_text(item, "FrameOfReferenceUID") for item in (header, *frames)) - {""},
    )


def parse_exam(header: Dataset) -> Exam:
    """Return the exam metadata of a header. An absent or malformed attribute becomes None."""

    def parse_attribute(keyword: str, convert: Callable[[Any], Value]) -> Value | None:
        with suppress(InputError), wrap_dicom_errors():
            return None if (value := get_frame_attribute(header, keyword)) is None else convert(value)
        return None

    study_date, birth_date = (parse_attribute(keyword, _parse_date) for keyword in ("StudyDate", "PatientBirthDate"))
    age_years = parse_attribute("PatientAge", _parse_age_years)
    if age_years is None and study_date and birth_date and study_date > birth_date:
        is_before_birthday = (study_date.month, study_date.day) < (birth_date.month, birth_date.day)
        age_years = study_date.year - birth_date.year - is_before_birthday
    contrast = parse_attribute("ContrastBolusAgent", lambda agent: not _NO_AGENT.fullmatch(str(agent).strip()))
    if contrast is None and any(parse_attribute(f"ContrastBolus{name}", bool) for name in ("AgentSequence", "Volume")):
        contrast = True
    return Exam(
        parse_attribute("PatientID", lambda text: str(text).strip()) or None,
        study_date.isoformat() if study_date else None,
        age_years or None,  # anonymizers write 000Y
        parse_attribute("PatientSex", lambda text: SEX_CODES.get(text.strip().lower())),
        parse_attribute("KVP", float) or None,
        contrast,
        parse_attribute("PatientPosition", lambda code: _POSITIONS.get(code.strip().upper()[2:])),
        parse_attribute("Modality", lambda modality: parse_energy_kev(header) if modality == "CT" else None),
        parse_attribute("Modality", lambda modality: parse_material_image(header) if modality == "CT" else None),
        accession_number=parse_attribute("AccessionNumber", lambda text: str(text).strip()) or None,
    )


def _get_text(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()


def _parse_date(text: object) -> date:
    return date.fromisoformat(str(text).replace(".", "-"))


def _parse_age_years(text: str) -> int:
    return int(text.rstrip("YMWD")) // _UNITS_PER_YEAR[text.lstrip("0123456789")]
