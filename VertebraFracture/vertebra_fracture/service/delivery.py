"""Send results to a destination, each instance once."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pydicom

from .. import outputs
from ..core import InputError, Study, Volume, import_on_use, read_json, write_atomically
from ..inputs import File, dicom
from .addresses import DEFAULT_AE_TITLE, Destination, parse_destination
from .tls import TlsFiles

JOURNAL_FILE, JOURNAL_FORMAT = "sent.json", 1
_LOCK_FILE = ".sent.lock"


def send_study(
    study: Study,
    series_files: Sequence[File],
    directory: Path | None,
    destination: str | Destination,
    ct: Volume | None = None,
    *,
    ae_title: str = DEFAULT_AE_TITLE,
    tls: TlsFiles | None = None,
) -> int:
    """Send a study's SEG, SR, key images and PDF. Equal findings have equal UIDs, so repeating it adds no duplicates.

    Args:
        study: The findings, with their masks. The SR is verified if it has a signature.
        series_files: The files of the CT series.
        directory: The `journal_directory` of `send_instances`, which also describes the rest.
        ct: The CT to show in the key images.
    """
    with tempfile.TemporaryDirectory(dir=directory, prefix=".send-") as temporary_directory:
        seg_path, sr_path = outputs.dicom.write_dicom(study, series_files, temporary_directory)
        paths = [seg_path, sr_path, *outputs.dicom.write_renditions(study, ct, sr_path)]
        return send_instances(paths, destination, directory, ae_title=ae_title, tls=tls)


def send_instances(
    paths: Sequence[Path],
    destination: str | Destination,
    journal_directory: Path | None = None,
    *,
    ae_title: str = DEFAULT_AE_TITLE,
    tls: TlsFiles | None = None,
) -> int:
    """Send DICOM files by C-STORE or STOW-RS.

    Args:
        paths: The files.
        destination: `AE@HOST:PORT`, `tls:AE@HOST:PORT` or a DICOMweb URL.
        journal_directory: Its sent.json records what each destination has acknowledged, which is not sent again.
        ae_title: The calling AE title.
        tls: The certificates.

    Returns:
        The number of instances sent.

    Raises:
        InputError: An argument is invalid, or the `service` extra is not installed.
        DeliveryError: The destination did not store every instance.
    """
    destination = parse_destination(destination) if isinstance(destination, str) else destination
    transports = import_on_use(f"{__package__}.transports", extra="service")
    known_uids = _read_journal(journal_directory).get(str(destination), []) if journal_directory else []
    with dicom.wrap_dicom_errors("a result file"):
        instances = [instance for instance in map(pydicom.dcmread, paths) if instance.SOPInstanceUID not in known_uids]
    stored_uids: list[str] = []
    try:
        if instances:
            transports.store_instances(instances, destination, ae_title, tls or TlsFiles(), stored_uids.append)
    finally:
        if journal_directory and stored_uids:
            _extend_journal(journal_directory, destination, stored_uids)
    return len(stored_uids)


def _read_journal(directory: Path) -> dict[str, list[str]]:
    """Return the acknowledged UIDs by destination. A damaged journal costs only a repeated transfer."""
    try:
        document = read_json(directory / JOURNAL_FILE)
        version, uids = int(document["format"]), {name: list(uids) for name, uids in document["sent"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    if version > JOURNAL_FORMAT:
        raise InputError(f"{directory / JOURNAL_FILE} has format {version}; update VertebraFracture")
    return uids


def _extend_journal(directory: Path, destination: Destination, uids: Sequence[str]) -> None:
    with outputs.hold_lock(directory / _LOCK_FILE), write_atomically(directory / JOURNAL_FILE) as path:
        journal = _read_journal(directory)
        journal.setdefault(str(destination), []).extend(uids)
        path.write_text(json.dumps({"format": JOURNAL_FORMAT, "sent": journal}, indent=1) + "\n", encoding="utf-8")
