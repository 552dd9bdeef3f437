"""Determine from the headers which DICOM files make up an input."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core import InputError
from .headers import MASK_MODALITIES, count_frames, read_partial_header, wrap_dicom_errors


def is_ct_slice(file: Path) -> bool:
    """Return whether `file` is a single-frame CT image, which stands for the series in its directory."""
    with suppress(InputError), wrap_dicom_errors():
        header = read_partial_header(file)
        return header.get("Modality") == "CT" and count_frames(header) == 1
    return False


def select_source_files(path: Path, files: Sequence[Path]) -> list[Path]:
    """Return those of `files` that can affect what is read at `path`, a DICOM file or directory."""
    kinds = {file: _read_modality_and_series(file) for file in files}
    if not path.is_dir():
        return [file for file, kind in kinds.items() if kind == kinds.get(path)]
    slices = [file for file, (modality, _) in kinds.items() if modality == "CT"]
    masks = [file for file, (modality, _) in kinds.items() if modality in MASK_MODALITIES]
    top_level_slices = [file for file in slices if file.parent == path]
    return top_level_slices if len(top_level_slices) > 1 else slices or masks


def _read_modality_and_series(file: Path) -> tuple[str | None, str | None]:
    with suppress(InputError), wrap_dicom_errors():
        header = read_partial_header(file)
        if "LOCALIZER" not in (header.get("ImageType") or ""):
            return header.get("Modality"), header.get("SeriesInstanceUID")
    return None, None
