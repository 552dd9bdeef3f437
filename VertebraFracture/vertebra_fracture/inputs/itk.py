"""Read NRRD, Slicer's .seg.nrrd, MetaImage and SimpleITK images."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk

from ..core import InputError, Volume
from .image import LPS_TO_RAS, Image
from .limits import check_label_count, check_size
from .payload import check_payload, read_fields

Header = sitk.Image | sitk.ImageFileReader


def open_itk(path: Path) -> list[Image]:
    """Validate and read a NRRD or MetaImage file. Return one image, or each layer of a Slicer segmentation."""
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    fields, header_bytes = read_fields(path, is_nrrd)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    with _wrap_itk_errors():
        reader.ReadImageInformation()
    check_size(_get_shape(reader), reader.GetNumberOfComponents())
    if is_nrrd and not re.match("(left|right)-(anterior|posterior)-superior", _get_metadata(reader, "NRRD_space")):
        raise InputError("the header has no anatomical space, so the patient orientation is unknown")
    _read_segment_names(reader)  # checks the segment count before the voxels are read
    voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent() * reader.GetNumberOfComponents()
    check_payload(path, fields, header_bytes, math.prod(reader.GetSize()) * voxel_bytes)
    with _wrap_itk_errors():
        image = reader.Execute()
    return convert_simpleitk_image(image)


def convert_simpleitk_image(image: sitk.Image) -> list[Image]:
    """Return one image, or each layer of a Slicer segmentation, without copying the voxels."""
    shape, layer_count, dimension = _get_shape(image), image.GetNumberOfComponentsPerPixel(), image.GetDimension()
    check_size(shape, layer_count)
    names = _read_segment_names(image)
    if layer_count > 1 and not names:
        raise InputError(f"the image has {layer_count} values per voxel, like a probability map or RGB; one is needed")
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3, :3] = (np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing())[:3, :3]
    ijk_to_lps[:3, 3] = image.GetOrigin()[:3]
    layers = _get_array_view(image).reshape(*shape[::-1], layer_count).T
    return [Image.from_volume(Volume(layer, LPS_TO_RAS @ ijk_to_lps), names.get(i)) for i, layer in enumerate(layers)]


def read_dicom_pixels(path: Path) -> np.ndarray:
    """Decode the pixel data of one DICOM file with GDCM."""
    with _wrap_itk_errors():
        return _get_array_view(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))


def _get_array_view(image: sitk.Image) -> np.ndarray:
    """Return a view of the voxels that keeps a reference to `image`, so that its buffer stays allocated."""
    view = sitk.GetArrayViewFromImage(image)
    return np.asarray(SimpleNamespace(__array_interface__=view.__array_interface__, owners=(view, image)))


def _get_metadata(header: Header, key: str) -> str:
    """Return the value of `key`, or an empty string if the header lacks it."""
    return header.GetMetaData(key).encode(errors="replace").decode().strip(" \0") if header.HasMetaDataKey(key) else ""


def _get_shape(header: Header) -> tuple[int, ...]:
    size = header.GetSize()
    return size[:3] if set(size[3:]) <= {1} else size


def _read_segment_names(header: Header) -> dict[int, dict[int, tuple[str, ...]]]:
    """Return the names by layer and label. The display name is first: renaming changes neither the code nor the ID."""
    matches = (re.match(r"Segment(\d+)_(ID|Name)$", key) for key in header.GetMetaDataKeys())
    indices = {int(match[1]) for match in matches if match}
    check_label_count(len(indices))
    names: dict[int, dict[int, tuple[str, ...]]] = {}
    for index in indices:
        name, tags, identifier, layer, label = (
            _get_metadata(header, f"Segment{index}_{field}") for field in ("Name", "Tags", "ID", "Layer", "LabelValue")
        )
        if not (layer + label + "0").isdecimal():
            raise InputError(f"the header's entry for segment {name!r} is damaged")
        terminology = tags.partition("TerminologyEntry:")[2].partition("|")[0]
        # Before Slicer 4.11, each segment had its own layer.
        names.setdefault(int(layer or index), {})[int(label or 1)] = (name or identifier, terminology, identifier)
    return names


@contextmanager
def _wrap_itk_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        detail = re.sub(r"^(ITK ERROR|sitk::ERROR): (\w+\(\w+\): )?", "", str(error).strip().splitlines()[-1])
        raise InputError(f"the file is damaged or incomplete ({detail})") from error
