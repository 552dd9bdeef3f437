"""Decide whether an instance is stored, skipped or refused, however it arrived."""

import logging
import re
import shutil
import uuid
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from .. import outputs
from ..core import InputError, OutputError
from ..inputs import dicom
from .options import NodeOptions
from .spool import Spool

BYTES_PER_MB = 1_000_000
_logger = logging.getLogger(__name__)


class InstanceTooLargeError(InputError):
    """An instance exceeds `max_instance_mb`."""


class Intake:
    """Puts CT images and masks into the spool.

    Args:
        spool: The received studies.
        temporary_directory: For incomplete files, on the spool's file system. Its content is deleted.
        options: The limits.
    """

    def __init__(self, spool: Spool, temporary_directory: Path, options: NodeOptions) -> None:
        self._spool, self._temporary_directory, self._options = spool, temporary_directory, options
        self.max_instance_bytes = options.max_instance_mb * BYTES_PER_MB
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir()

    def accept_instance(self, size_bytes: int, write_file: Callable[[Path], object]) -> None:
        """Store an instance durably, or log why it is skipped. No error message quotes its content.

        Args:
            size_bytes: The size of the instance.
            write_file: Writes it to the given path.

        Raises:
            InputError: It is too large, is damaged or has no UIDs.
            OutputError: The disk is full or cannot be written.
        """
        if size_bytes > self.max_instance_bytes:
            raise InstanceTooLargeError(f"the instance is over the limit of {self._options.max_instance_mb:g} MB")
        path = self._temporary_directory / uuid.uuid4().hex
        try:
            if shutil.disk_usage(path.parent).free - size_bytes < self._options.min_free_mb * BYTES_PER_MB:
                raise OutputError(f"less than {self._options.min_free_mb:g} MB of the disk is free")
            write_file(path)
            self._store_file(path)
        except OSError as error:
            raise OutputError(f"cannot store the instance: {error.strerror}") from error
        finally:
            path.unlink(missing_ok=True)

    def _store_file(self, path: Path) -> None:
        try:
            with dicom.wrap_dicom_errors():
                header = dicom.read_partial_header(path)
                study_uid, instance_uid = (str(header.get(f"{name}InstanceUID") or "") for name in ("Study", "SOP"))
                reason, is_ct = _find_skip_reason(header), header.get("Modality") == "CT"
        except InputError as error:
            raise InputError("the instance is damaged, or expands past the limit") from error
        if reason:
            _log_skipped_instances(format_uid(study_uid), reason)
        elif study_uid and instance_uid:
            self._spool.add_instance(path, study_uid, instance_uid, is_ct)
        else:
            raise InputError("the instance has no StudyInstanceUID or SOPInstanceUID")


def format_uid(uid: str) -> str:
    """Return `uid` for the log, or a placeholder if it is other text, which could be a name."""
    return uid if re.fullmatch(r"[0-9.]{1,64}", uid) else "(invalid UID)"


def _find_skip_reason(header: Dataset) -> str | None:
    modality = str(header.get("Modality"))
    if header.get("Manufacturer") == outputs.dicom.SOFTWARE:
        return "they are this program's own output"
    if modality not in ("CT", *dicom.MASK_MODALITIES):
        return f"their modality is {modality if re.fullmatch('[A-Z]{2,10}', modality) else 'unknown'}, not CT"
    return "they are scouts" if "LOCALIZER" in (header.get("ImageType") or "") else None


@lru_cache(maxsize=256)  # one line for a study's instances, not one for each
def _log_skipped_instances(study_uid: str, reason: str) -> None:
    _logger.info("study %s: skipped instances: %s", study_uid, reason)
