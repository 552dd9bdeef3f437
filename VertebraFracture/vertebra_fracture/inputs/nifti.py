"""Read and write NIfTI, including the label names that TotalSegmentator embeds in the header."""

import math
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.volumeutils import apply_read_scaling
from scipy import ndimage

from ..core import InputError, Volume, write_atomically
from .archives import BoundedReader
from .image import SLAB_BYTES, Image, LabelNames
from .limits import MAX_HEADER_BYTES, check_numeric

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by NIfTI's unit codes for meters and microns
_READ_ERRORS = (OSError, EOFError, zlib.error, ImageFileError, HeaderDataError, ValueError, OverflowError)


def open_nifti(path: Path) -> Image:
    """Read the header of a NIfTI file. The voxels are read on demand."""
    try:
        _check_header_size(path)
        image = nibabel.load(path)
    except _READ_ERRORS as error:
        raise InputError(f"the file is damaged or is not NIfTI ({error})") from error
    return convert_nibabel_image(image)


def convert_nibabel_image(image: object) -> Image:
    """Convert a nibabel image. Voxels that are still in their file are read on demand."""
    if not isinstance(image, SpatialImage):
        raise InputError(f"a {type(image).__name__} is not a 3D image")
    header, data = image.header, image.dataobj
    if not isinstance(header, nibabel.Nifti1Header):
        header = nibabel.Nifti1Image(np.empty((1, 1, 1)), image.affine).header
    if image.affine is None or not (header["qform_code"] or header["sform_code"]):
        raise InputError("the header has neither a qform nor a sform, so the patient orientation is unknown")
    ijk_to_ras = np.array(image.affine, float)
    ijk_to_ras[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    names = _read_embedded_names(header)
    shape = image.shape[:3] if math.prod(image.shape[3:]) == 1 else image.shape
    if type(data) is ArrayProxy and data.order == "F":
        check_numeric(data.dtype)
        return Image(shape, ijk_to_ras, (2, 1, 0), lambda: _stream_slabs(data), names)
    return Image.from_volume(Volume(np.asanyarray(data).reshape(shape), ijk_to_ras), names)


def write_nifti(volume: Volume, path: Path, names: Mapping[int, str] | None = None) -> None:
    """Write a volume atomically.

    Args:
        volume: A CT or a label map.
        path: The output file, ending in .nii or .nii.gz.
        names: For a label map, the name of each label. They are embedded, so the file needs no `--labels`, and the
            label map is resampled to orthogonal axes.
    """
    volume = _remove_shear(volume) if names else volume
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    image = nibabel.Nifti1Image(voxels, volume.ijk_to_ras, dtype=voxels.dtype)
    image.header.set_xyzt_units("mm")
    if names:
        root = ElementTree.Element("CaretExtension")
        table = ElementTree.SubElement(ElementTree.SubElement(root, "VolumeInformation", Index="0"), "LabelTable")
        for number, name in names.items():
            ElementTree.SubElement(table, "Label", Key=str(number)).text = name
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, ElementTree.tostring(root)))
    with write_atomically(Path(path)) as temporary_path:
        nibabel.save(image, temporary_path)


def _check_header_size(path: Path) -> None:
    """Raise HeaderDataError for extensions over MAX_HEADER_BYTES, which nibabel would read whole."""
    with ImageOpener(str(path)) as file:
        prefix = file.read(nibabel.Nifti2Header.sizeof_hdr)
        for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if header_class.may_contain_header(prefix):
                file.seek(0)
                try:
                    header_class.from_fileobj(BoundedReader(file, MAX_HEADER_BYTES), check=False)
                except HeaderDataError as error:
                    raise HeaderDataError(f"{error}; the limit for a header is {MAX_HEADER_BYTES >> 20} MiB") from error


def _remove_shear(label_map: Volume) -> Volume:
    """Shift each slice by whole voxels to undo the shear of a gantry tilt, which Slicer and SimpleITK reject."""
    order = np.argsort(label_map.spacing_mm.round(2), kind="stable")  # the finest axes stay unchanged
    directions, triangular = np.linalg.qr(label_map.ijk_to_ras[:3, order])
    axes = (directions * np.diag(triangular))[:, np.argsort(order)]
    old_to_new = np.linalg.solve(axes, label_map.ijk_to_ras[:3, :3])
    if np.allclose(old_to_new, np.eye(3), rtol=0, atol=1e-6):
        return label_map
    shifts = (old_to_new - np.eye(3)) * (np.array(label_map.voxels.shape) - 1)
    min_shift, max_shift = np.rint(shifts.clip(max=0).sum(axis=1)), np.rint(shifts.clip(min=0).sum(axis=1))
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3] = np.column_stack([axes, label_map.ijk_to_ras[:3, 3] + axes @ min_shift])
    shape = tuple((label_map.voxels.shape + max_shift - min_shift).astype(int).tolist())
    new_to_old = label_map.ras_to_ijk @ ijk_to_ras
    return Volume(
        ndimage.affine_transform(label_map.voxels, new_to_old, 0, shape, order=0, mode="grid-constant"), ijk_to_ras
    )


def _stream_slabs(proxy: ArrayProxy) -> Iterator[np.ndarray]:
    """Yield rescaled slabs (planes, rows, columns) of about SLAB_BYTES each."""
    column_count, row_count, plane_count = proxy.shape[:3]
    plane_bytes = column_count * row_count * proxy.dtype.itemsize
    step = max(1, SLAB_BYTES // plane_bytes)
    try:
        with ImageOpener(proxy.file_like) as file:
            file.seek(proxy.offset)
            for start in range(0, plane_count, step):
                expected_bytes = min(step, plane_count - start) * plane_bytes
                if len(content := file.read(expected_bytes)) < expected_bytes:
                    raise EOFError("it ends before its last voxel")
                slab = np.frombuffer(content, proxy.dtype).reshape(-1, row_count, column_count)
                yield apply_read_scaling(slab, proxy.slope, proxy.inter)
            file.read(SLAB_BYTES)  # gzip verifies its checksum only at the end of the stream
    except _READ_ERRORS as error:
        raise InputError(f"the file is damaged ({error})") from error


def _read_embedded_names(header: nibabel.Nifti1Header) -> LabelNames:
    for extension in header.extensions:
        content = extension.get_content() if extension.get_code() in (0, 30) else None
        if isinstance(content, bytes) and b"<CaretExtension" in content:
            try:
                labels = ElementTree.fromstring(content.rstrip(b"\0")).findall("VolumeInformation/LabelTable/Label")
                return {int(label.attrib["Key"]): ((label.text or "").strip(),) for label in labels}
            except (ElementTree.ParseError, KeyError, ValueError) as error:
                raise InputError(f"the label names in the header are damaged ({error})") from error
    return {}
