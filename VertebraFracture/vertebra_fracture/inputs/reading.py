"""Read masks and CTs from any supported source. Every InputError names the file and the cause."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from ..core import InputError, VertebraMask, Volume, import_on_use, map_in_threads
from . import dicom, moose
from .files import get_conversion_advice, is_dicom, is_zip, list_dicom_files, list_entries, list_mask_files
from .image import Image
from .labelmap import Labels, check_ambiguous_names, extract_vertebrae
from .limits import check_label_count
from .metadata import DicomIdentity, ImageMetadata
from .names import IMAGE_SUFFIXES, NIFTI_SUFFIXES, get_image_stem, parse_level
from .segments import NotLabelsError, Segment, find_segments

if TYPE_CHECKING:
    import SimpleITK
    from nibabel.spatialimages import SpatialImage

Source: TypeAlias = Union[str, os.PathLike, Volume, "SpatialImage", "SimpleITK.Image"]

AIR_HU = -300  # an image with values below this is a CT
_NIFTI_MODULE, _ITK_MODULE = "vertebra_fracture.inputs.nifti", "vertebra_fracture.inputs.itk"
_NO_MASKS_MESSAGE = (
    "no file in the directory is named like vertebrae_L1.nii.gz. For a directory of studies, use the batch command"
)


def read_vertebrae(source: Source, labels: Labels = None) -> list[VertebraMask]:
    """Read the vertebrae of a segmentation, sorted by level.

    Args:
        source: A file, a directory of binary masks, or an image in memory.
        labels: A numbering convention or the path of a label table. If None, it is inferred.

    Raises:
        InputError: The source is unreadable, is a CT, or has no identifiable vertebra.
    """
    with wrap_input_errors(source):
        segments = _require_segments(read_content(source, only_vertebrae=True)[0])
        return extract_vertebrae(segments, labels, get_file_name(source))


def read_segments(source: Source) -> list[Segment]:
    """Read every structure of a segmentation, including those that are not vertebrae."""
    with wrap_input_errors(source):
        return _require_segments(read_content(source, only_vertebrae=False)[0])


def read_ct(source: Source) -> Volume:
    """Read a CT. The values are rescaled as the header specifies, and are not checked to be Hounsfield units.

    Raises:
        InputError: The source is unreadable, is a segmentation, or is a DICOM series with missing slices.
    """
    with wrap_input_errors(source):
        volume, metadata = load_ct(source)
    _check_no_gaps(source, metadata)
    return volume


def load_ct(
    source: Source, masks: Sequence[VertebraMask] = (), mask_identity: DicomIdentity | None = None
) -> tuple[Volume, ImageMetadata]:
    """Read a CT and its metadata. Missing DICOM slices are interpolated and reported in the metadata.

    Args:
        source: A file, a DICOM directory, or an image in memory.
        masks: The masks of this CT. They select among several DICOM series.
        mask_identity: The identity of a DICOM mask, which the series must match.
    """
    no_dicom_message = "there is no DICOM series in this directory; give the CT's own file"
    layers, metadata = _open_layers(source, no_dicom_message, masks, mask_identity)
    if len(layers) != 1 or layers[0].names:
        raise InputError("this is a segmentation, where a CT is needed")
    return layers[0].load(), metadata


def read_content(source: Source, only_vertebrae: bool) -> tuple[list[Segment] | Volume, ImageMetadata]:
    """Read the segments of a segmentation, or the volume of a CT, depending on the voxel values.

    With `only_vertebrae`, the files of other structures in a directory of binary masks are not opened.
    """
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        if moose_mask := moose.find_vertebra_mask(Path(source)):
            return read_content(moose_mask, only_vertebrae)
        files = list_mask_files(Path(source))
        if files and not (only_vertebrae and _is_dicom_directory(Path(source), files)):
            return _read_mask_directory(files, only_vertebrae), ImageMetadata(tuple(files))
    layers, metadata = _open_layers(source, f"there is no DICOM series here, and {_NO_MASKS_MESSAGE}")
    try:
        segments = [segment for layer in layers for segment in find_segments(layer)]
    except NotLabelsError as error:
        volume = layers[0].load()
        if len(layers) == 1 and np.nanmin(volume.voxels) < AIR_HU:
            return volume, metadata
        raise InputError(f"this is neither a label map nor a CT in Hounsfield units: {error}") from error
    _check_no_gaps("the label map", metadata)
    metadata = replace(metadata, shape=tuple(layers[0].shape) if layers else None)
    stem = get_image_stem(get_file_name(source))
    if len(segments) == 1 and not segments[0].names and stem and parse_level(stem):
        return [replace(segments[0], names=(stem,))], metadata
    return segments, metadata


def get_file_name(source: Source) -> str:
    """Return the name of the source's file, or an empty string for an image without a file."""
    if isinstance(source, str | os.PathLike):
        return Path(source).name
    return Path(getattr(source, "get_filename", str)() or "").name


@contextmanager
def wrap_input_errors(source: Source | None = None) -> Iterator[None]:
    """Convert OSError and MemoryError to InputError, and prefix each message with the path of `source`."""
    prefix = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{prefix}{getattr(error, 'strerror', None) or error}") from error
    except MemoryError as error:
        raise InputError(f"{prefix}there is not enough memory to read this image") from error


def _require_segments(content: list[Segment] | Volume) -> list[Segment]:
    if isinstance(content, Volume):
        raise InputError("this is a CT, where a segmentation is needed")
    return content


def _check_no_gaps(source: Source, metadata: ImageMetadata) -> None:
    """Raise InputError for missing slices, for callers that cannot return a warning."""
    if metadata.missing:
        raise InputError(f"{source}: {metadata.warnings[-1]}")


def _is_dicom_directory(directory: Path, image_files: list[Path]) -> bool:
    """Return whether the directory is a DICOM series, even if a converter left a NIfTI file among the slices."""
    return not any(parse_level(file.name) for file in image_files) and any(map(is_dicom, list_entries(directory)))


def _read_mask_directory(files: list[Path], only_vertebrae: bool) -> list[Segment]:
    """Read one structure per file, named after the file."""
    files_by_level: dict[str, list[Path]] = {}
    for file in files:
        if level := parse_level(file.name):
            files_by_level.setdefault(level, []).append(file)
    vertebra_files = [_select_whole_vertebra_file(level, candidates) for level, candidates in files_by_level.items()]
    if only_vertebrae:
        if not vertebra_files:
            raise InputError(f"no vertebrae found: {_NO_MASKS_MESSAGE}")
        check_ambiguous_names((file.name for file in files), files_by_level)
    files = [file for file in files if file in vertebra_files or not (only_vertebrae or parse_level(file.name))]
    check_label_count(len(files))
    return [segment for segments in map_in_threads(_read_binary_mask, files) for segment in segments]


def _select_whole_vertebra_file(level: str, files: list[Path]) -> Path:
    """Select the mask of the whole vertebra over a mask of its body alone."""
    body_counts = [file.name.lower().count("body") for file in files]
    selected, *duplicates = [file for file, count in zip(files, body_counts, strict=True) if count == min(body_counts)]
    if duplicates:
        raise InputError(f"both {selected.name} and {duplicates[0].name} are {level}")
    return selected


def _read_binary_mask(file: Path) -> list[Segment]:
    with wrap_input_errors(file.name):
        content = read_content(file, only_vertebrae=False)[0]
        if isinstance(content, Volume) and not parse_level(file.name):
            return []  # the CT, stored with its masks
        if len(segments := _require_segments(content)) > 1:
            raise InputError(f"a mask in a directory must have one label, and this has {len(segments)}")
        return [replace(segment, names=(get_image_stem(file.name) or file.name,)) for segment in segments]


def _open_layers(
    source: Source,
    no_dicom_message: str,
    masks: Sequence[VertebraMask] = (),
    mask_identity: DicomIdentity | None = None,
) -> tuple[list[Image], ImageMetadata]:
    """Open one image, or the layers of a segmentation. Only the library of the source's format is imported."""
    if not isinstance(source, str | os.PathLike):
        return _convert_image(source), ImageMetadata()
    path = Path(source)
    if not path.exists():
        raise InputError("no such file or directory")
    if path.is_file() and not path.stat().st_size:
        raise InputError("the file is empty")
    if path.is_file() and get_image_stem(path.name) is not None:
        if path.name.lower().endswith(NIFTI_SUFFIXES):
            image = import_on_use(_NIFTI_MODULE).open_nifti(path)
            if names_file := moose.find_names_file(path):
                return [replace(image, names=moose.read_label_names(names_file))], ImageMetadata((path, names_file))
            return [image], ImageMetadata((path,))
        return import_on_use(_ITK_MODULE).open_itk(path), ImageMetadata((path,))
    if path.is_file() and (advice := get_conversion_advice(path)):
        raise InputError(advice)
    if files := list_dicom_files(path):
        return dicom.open_dicom(path, files, masks, mask_identity)
    if path.is_dir():
        raise InputError(no_dicom_message)
    if is_zip(path):
        raise InputError("the archive contains no DICOM; unpack it")
    raise InputError(f"unsupported file format; use DICOM or one of {', '.join(IMAGE_SUFFIXES)}")


def _convert_image(source: Source) -> list[Image]:
    if isinstance(source, Volume):
        return [Image.from_volume(source)]
    if "SimpleITK" in sys.modules and isinstance(source, sys.modules["SimpleITK"].Image):
        return import_on_use(_ITK_MODULE).convert_simpleitk_image(source)
    if hasattr(source, "dataobj"):
        return [import_on_use(_NIFTI_MODULE).convert_nibabel_image(source)]
    raise InputError(f"expected a path, a nibabel image or a SimpleITK image, not {type(source).__name__}")
