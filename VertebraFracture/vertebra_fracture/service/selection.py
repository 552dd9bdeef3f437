"""Select the inputs of a received study."""

import logging
from collections.abc import Iterator
from pathlib import Path

from .. import inputs
from ..core import THORACOLUMBAR, InputError
from ..inputs import DicomItem, StudyFiles, dicom
from .intake import format_uid
from .spool import CT_DIRECTORY, MASK_DIRECTORY

MIN_MASK_LEVEL_COUNT = 3  # fewer are a treatment's target, and would leave the rest of the spine unscreened
_logger = logging.getLogger(__name__)


def read_study_uid(directory: Path) -> str:
    """Return the StudyInstanceUID of a directory of the spool, or "" if it has no readable instance."""
    for path in directory.glob("*/*.dcm"):
        try:
            with dicom.wrap_dicom_errors():
                return str(dicom.read_partial_header(path).StudyInstanceUID)
        except InputError:
            continue
    return ""


def select_study_files(directory: Path, study_uid: str) -> StudyFiles:
    """Return the CT and the newest usable mask in a directory of the spool. Reading the CT selects its series.

    Raises:
        InputError: The study cannot be screened. The message is the reason.
    """
    cts = dicom.find_dicom_items(sorted(directory.glob(f"{CT_DIRECTORY}/*")), {})
    if not cts:
        raise InputError("it has no CT series of more than one image")
    if len(cts) > 1:
        raise InputError("its images have different patient IDs")
    name = "_".join(filter(None, [cts[0].exam.study_date, directory.name[:10]]))
    mask = next(_find_usable_masks(directory, cts[0], study_uid), None)
    return StudyFiles(name, name, mask, directory / CT_DIRECTORY, ct_exam=cts[0].exam, key=study_uid)


def _find_usable_masks(directory: Path, ct: DicomItem, study_uid: str) -> Iterator[Path]:
    for path in sorted(directory.glob(f"{MASK_DIRECTORY}/*"), key=lambda path: -path.stat().st_mtime_ns):
        if reason := _find_rejection_reason(path, ct):
            _logger.info("study %s: a SEG or RTSTRUCT is not used: %s", format_uid(study_uid), reason)
        else:
            yield path


def _find_rejection_reason(path: Path, ct: DicomItem) -> str | None:
    """Return why a mask is unusable. The reader's own message is not used, since it quotes the segments' names."""
    no_vertebrae = "it is damaged, or names no vertebrae"
    if not (items := dicom.find_dicom_items([path], {})):
        return no_vertebrae
    identity = items[0].identity
    if identity.is_other_patient(ct.identity) or (identity.series and not identity.series & ct.identity.series):
        return "it belongs to another patient, or to a series that was not received"
    try:
        level_count = sum(mask.level in THORACOLUMBAR for mask in inputs.read_study(path).masks or ())
    except InputError:
        return no_vertebrae
    if level_count < MIN_MASK_LEVEL_COUNT:
        return f"it has fewer than {MIN_MASK_LEVEL_COUNT} thoracic or lumbar vertebrae"
    return None
