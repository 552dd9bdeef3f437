"""Read DICOM headers, with or without a preamble, from files or zip archive members."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from pydicom import Dataset, filereader
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from ...core import InputError
from ..archives import BoundedReader, count_inflated_bytes, get_expansion_limit
from ..files import File
from ..limits import MAX_FRAMES, MAX_SIDE

MASK_MODALITIES = ("SEG", "RTSTRUCT")

# The functional group macro in which a multi-frame file stores each top-level attribute of a single slice.
_MACROS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "FrameType": "CTImageFrameTypeSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "MonoenergeticEnergyEquivalent": "MultienergyCTCharacteristicsSequence",
    "KVP": "CTXRayDetailsSequence",
    "AcquisitionNumber": "UnassignedPerFrameConvertedAttributesSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
}
_LAST_PARTIAL_HEADER_TAG = Tag("StructureSetROISequence")


def read_partial_header(file: File) -> Dataset:
    """Read a header without its contours, frames and pixels, which are slow. Call within `wrap_dicom_errors`."""
    return _read_through_tag(file, _LAST_PARTIAL_HEADER_TAG)


def read_dataset(file: File, pixels: bool = True) -> Dataset:
    """Read a file and restore the UIDs that exporters and anonymizers omit. Call within `wrap_dicom_errors`."""
    dataset = _read_through_tag(file, Tag("PixelData") if pixels else Tag("FloatPixelData") - 1)
    file_meta = dataset.file_meta
    if "TransferSyntaxUID" not in file_meta:
        is_implicit = dataset.get_item(min(dataset.keys())).VR is None
        file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not dataset.get(keyword) and (uid := file_meta.get(f"MediaStorage{keyword}")):
            setattr(dataset, keyword, uid)
    return dataset


def count_frames(header: Dataset) -> int:
    """Return NumberOfFrames. Raises InputError if it is over the limit."""
    frame_count = int(header.get("NumberOfFrames") or 1)
    if frame_count > (limit := MAX_SIDE if header.get("Modality") == "CT" else MAX_FRAMES):
        raise InputError(f"the file has {frame_count:,} frames; the limit is {limit:,}")
    return frame_count


def get_frame_attribute(header: Dataset, keyword: str, frame: int = 0) -> Any:
    """Return an attribute from the per-frame groups, the shared groups or the top level. None if absent or empty."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    groups = [*([per_frame[frame]] if per_frame else []), *(header.get("SharedFunctionalGroupsSequence") or [])]
    macros = (_MACROS.get(keyword), "UnassignedSharedConvertedAttributesSequence")
    items = [item for group in groups for macro in filter(None, macros) for item in group.get(macro) or []]
    return next((value for item in (*items, header) if (value := item.get(keyword)) not in (None, "")), None)


@contextmanager
def wrap_dicom_errors(subject: str = "the file") -> Iterator[None]:
    """Convert pydicom's errors to an InputError about `subject`. Suppress its warnings, which can quote names."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom propagates any exception from its parsers and decoders
        raise InputError(f"{subject} is damaged or cannot be decoded ({' '.join(str(error).split())})") from error


def _read_through_tag(file: File, last_tag: int) -> Dataset:
    """Read the elements up to `last_tag`. Later ones, such as trailing padding, never enter memory."""
    file_bytes = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
    with file.open("rb") as opened:
        stream = cast(BinaryIO, opened if isinstance(file, Path) else BoundedReader(opened, file_bytes))
        _check_inflated_size(stream, get_expansion_limit(file_bytes))
        stream.seek(0)
        return filereader.read_partial(stream, lambda tag, *_: tag > last_tag, force=True)


def _check_inflated_size(stream: BinaryIO, max_bytes: int) -> None:
    """Raise InputError if a file in the deflated transfer syntax, which pydicom inflates whole, exceeds `max_bytes`."""
    filereader.read_preamble(stream, force=True)
    file_meta = filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    is_deflated = file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian
    if is_deflated and count_inflated_bytes(stream, -zlib.MAX_WBITS, max_bytes) > max_bytes:
        raise InputError(f"the deflated DICOM file expands past the limit of {max_bytes / 1e6:,.0f} MB")
