"""Open a path that contains DICOM, as a CT or as the layers of a mask."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...core import InputError, VertebraMask
from ..files import File, list_dicom_files
from ..image import Image
from ..metadata import DicomIdentity, ImageMetadata, MissingSlices
from .headers import MASK_MODALITIES, count_frames, read_dataset, read_partial_header, wrap_dicom_errors
from .identity import parse_exam, parse_identity
from .rtstruct import read_rtstruct_layers
from .seg import read_seg_layers
from .series import DicomSeries, find_ct_series
from .series_selection import count_covered_masks, describe_mismatch, select_series
from .stack import SliceStack
from .voxels import load_series

MAX_DUPLICATE_FRACTION = 0.25  # of the slice count; more duplicates are a second volume, not overlapping acquisitions


def open_dicom(
    path: Path, files: list[File], masks: Sequence[VertebraMask] = (), mask_identity: DicomIdentity | None = None
) -> tuple[list[Image], ImageMetadata]:
    """Open a CT series, a SEG or an RTSTRUCT. If `files` contain both a CT and a mask, the CT is opened.

    Args:
        path: The file, directory or zip archive that the user gave.
        files: The DICOM files at `path`.
        masks: The masks of the CT. They select among several series.
        mask_identity: The identity of a DICOM mask, which the series must match.
    """
    mask_files = []
    for file in files:
        if (modality := _read_modality(file)) == "CT":
            return _open_ct(path, files, masks, mask_identity)
        if modality in MASK_MODALITIES:
            mask_files.append(file)
    if not mask_files or (masks and path.is_dir()):
        return _open_ct(path, files, masks, mask_identity)  # searches subdirectories, or reports the modalities found
    if len(mask_files) > 1:
        raise InputError(f"there are {len(mask_files)} DICOM masks here; give one of them")
    with wrap_dicom_errors():
        dataset = read_dataset(mask_files[0])
        layers = read_seg_layers(dataset) if dataset.Modality == "SEG" else read_rtstruct_layers(dataset)
        return layers, ImageMetadata(
            _list_disk_files(mask_files) or (path,), parse_identity(dataset), parse_exam(dataset)
        )


def read_series_metadata(files: Sequence[File]) -> ImageMetadata:
    """Read the metadata of a CT series from its headers, for a caller that has loaded the voxels already.

    The result equals what reading the series gives, except that damaged pixel data is not detected.

    Args:
        files: The DICOM files of the series, in any order.

    Returns:
        The exam, the missing slices, the warnings, and the files in slice order.

    Raises:
        InputError: The files contain no CT series, or series of several patients.
    """
    series, warnings = select_series(find_ct_series(files), (), None)
    return _describe_series(series, _list_disk_files(files), warnings)


def _open_ct(
    path: Path, files: list[File], masks: Sequence[VertebraMask], mask_identity: DicomIdentity | None
) -> tuple[list[Image], ImageMetadata]:
    series, warnings = select_series(_find_series_at(path, files), masks, mask_identity)
    if mask_identity and (mismatch := describe_mismatch(mask_identity, series.identity)):
        raise InputError(mismatch)
    if masks and not count_covered_masks(masks, series):
        raise InputError("the vertebrae lie outside it, so it is another scan")
    volume, decoded = load_series(series)
    if damaged_count := len(series.slices) - len(decoded.slices):
        warnings += (f"{damaged_count} of the CT's {len(series.slices)} slices are damaged, and were left out",)
    disk_files = _list_disk_files([*files, *decoded.files]) or (path,)
    return [Image.from_volume(volume)], _describe_series(decoded, disk_files, warnings)


def _describe_series(series: DicomSeries, disk_files: tuple[Path, ...], warnings: tuple[str, ...]) -> ImageMetadata:
    """Build the metadata of a series, appending warnings about duplicate and missing slices."""
    if series.duplicate_count > MAX_DUPLICATE_FRACTION * len(series.slices):
        warnings += ("the CT series holds more than one volume; the largest or else the first was read",)
    missing = None
    if series.stack.missing.any():
        missing = MissingSlices(np.flatnonzero(series.stack.missing), np.linalg.inv(series.stack.ijk_to_ras))
        warnings += (_describe_gaps(series.stack),)
    return ImageMetadata(disk_files, series.identity, parse_exam(series.header), series.files, missing, warnings)


def _find_series_at(path: Path, files: list[File]) -> list[DicomSeries]:
    """Find the CT series at `path`. If `path` is one slice, return the series in its directory that contains it."""
    if files != [path]:
        try:
            return find_ct_series(files)
        except InputError:  # a report or a localizer must not hide a series in a subdirectory
            return find_ct_series(list_dicom_files(path, recursive=True))
    with wrap_dicom_errors():
        header = read_partial_header(path)
        series_uids, is_multi_frame = parse_identity(header).series, count_frames(header) > 1
    candidates = find_ct_series(
        files if is_multi_frame or header.get("Modality") != "CT" else list_dicom_files(path.parent)
    )
    if matches := [series for series in candidates if series.identity.series == series_uids]:
        return matches
    raise InputError("no DICOM series found: this is a single picture or a localizer")


def _read_modality(file: File) -> str | None:
    with suppress(InputError), wrap_dicom_errors():
        return read_partial_header(file).get("Modality")
    return None


def _list_disk_files(files: Sequence[File]) -> tuple[Path, ...]:
    """Return the distinct files that are not members of a zip archive."""
    return tuple(dict.fromkeys(file for file in files if isinstance(file, Path)))


def _describe_gaps(stack: SliceStack) -> str:
    ranks = np.unique(stack.plane_ranks[stack.missing].astype(int))
    gaps = [f"from {stack.heights_mm[rank]:.1f} to {stack.heights_mm[rank + 1]:.1f} mm" for rank in ranks]
    remainder = f" and in {len(gaps) - 3} more places" if len(gaps) > 3 else ""
    return f"DICOM slices are missing {', '.join(gaps[:3])}{remainder}"
