"""Look up the user's nodes in Slicer's DICOM database."""

from pathlib import Path

import slicer

from vertebra_fracture.core import InputError

from ..state.scan import DicomOrigin
from .input_nodes import Node, get_dicom_instance_uids, get_linear_transform, get_patient_id

_PATIENT_ID_TAG, _FRAME_OF_REFERENCE_TAG = "0010,0020", "0020,0052"


def get_dicom_files(node: Node | None) -> list[Path]:
    """Return the files that `node` was loaded from, or an empty list if any of them is unavailable."""
    files = [Path(slicer.dicomDatabase.fileForInstance(uid)) for uid in _get_database_instance_uids(node)]
    return files if all(file.is_file() for file in files) else []


def get_dicom_origin(source: Node, ct: Node | None) -> DicomOrigin:
    """Return the DICOM files that the nodes were loaded from."""
    header = _get_first_file(ct) or _get_first_file(source)
    return DicomOrigin(get_dicom_files(ct), header, get_linear_transform(ct)) if ct else DicomOrigin((), header)


def _get_first_file(node: Node | None) -> Path | None:
    file = (uids := _get_database_instance_uids(node)) and Path(slicer.dicomDatabase.fileForInstance(uids[0]))
    return file if file and file.is_file() else None


def require_same_scan(source: Node | None, ct: Node | None, same_frame: bool) -> None:
    """Check that `source` and `ct` have the same patient and, if `same_frame`, frame of reference.

    A node that was not loaded from DICOM always passes.

    Raises:
        InputError: If both nodes have the value and the values differ.
    """
    if source is None or ct is None:
        return
    names = f"{source.GetName()} and {ct.GetName()}"
    if _has_conflict(get_patient_id(source), get_patient_id(ct)) or _has_conflict(
        *(_get_tag_value(node, _PATIENT_ID_TAG) for node in (source, ct))
    ):
        raise InputError(f"{names} belong to different patients; choose the CT that was segmented")
    if same_frame and _has_conflict(*(_get_tag_value(node, _FRAME_OF_REFERENCE_TAG) for node in (source, ct))):
        raise InputError(f"{names} have different frames of reference; choose the CT that was segmented")


def _get_database_instance_uids(node: Node | None) -> list[str]:
    """Return the node's SOP instance UIDs, or an empty list if no database is open."""
    uids = get_dicom_instance_uids(node)
    return uids if uids and slicer.dicomDatabase and slicer.dicomDatabase.isOpen else []


def _get_tag_value(node: Node, tag: str) -> str:
    uids = _get_database_instance_uids(node)
    return slicer.dicomDatabase.instanceValue(uids[0], tag) if uids else ""


def _has_conflict(first: str, second: str) -> bool:
    return bool(first and second) and first != second
