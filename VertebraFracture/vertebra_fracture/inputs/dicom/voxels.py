"""Decode the voxels of a CT series onto its regular grid."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import MultiFrameGrayscaleWordSecondaryCaptureImageStorage
from scipy import ndimage

from ...core import InputError, Volume, import_on_use
from ..limits import check_affine, check_size
from .frames import DEFLATED_FRAMES_UID, decode_frame
from .headers import count_frames, get_frame_attribute, read_dataset, wrap_dicom_errors
from .series import DicomSeries, DicomSlice

_PIXEL_MODULE = slice(0x00280002, 0x00280104)  # the tags from SamplesPerPixel to PixelRepresentation


def load_series(series: DicomSeries) -> tuple[Volume, DicomSeries]:
    """Return the volume, and the series without its damaged slices. Planes between two slices are interpolated."""
    check_size(series.shape)
    check_affine(series.stack.ijk_to_ras)
    pixels_by_slice, errors = _read_slices(series)
    if len(pixels_by_slice) < 2:
        raise errors[0]
    if errors:
        series = replace(series, slices=tuple(ct_slice for ct_slice in series.slices if ct_slice in pixels_by_slice))
        check_size(series.shape)
    stack = series.stack
    dtype = np.result_type(*{pixels.dtype for pixels in pixels_by_slice.values()})
    slices = [pixels_by_slice.pop(ct_slice) for ct_slice in series.slices]
    for rank in np.flatnonzero(stack.shifts.any(axis=1)):
        slices[rank] = ndimage.shift(slices[rank], stack.shifts[rank], order=0, cval=slices[rank].min())
    planes = np.empty(series.shape[::-1], dtype)
    for index in reversed(range(len(planes))):
        lower, weight = int(stack.plane_ranks[index]), stack.plane_ranks[index] % 1
        planes[index] = (1 - weight) * slices[lower] + weight * slices[lower + 1] if weight else slices[lower]
        del slices[lower + 2 :]  # so that the CT is never in memory twice
    return Volume(planes.T, stack.ijk_to_ras), series


def _read_slices(series: DicomSeries) -> tuple[dict[DicomSlice, np.ndarray], list[InputError]]:
    """Return the rescaled pixels (rows, columns) of each readable slice, and the error of each damaged file."""
    slices_by_file: dict[int, list[DicomSlice]] = {}
    for ct_slice in series.slices:
        slices_by_file.setdefault(id(ct_slice.file), []).append(ct_slice)
    pixels_by_slice, errors = dict[DicomSlice, np.ndarray](), []
    for slices in slices_by_file.values():
        try:
            with wrap_dicom_errors("the pixel data"):
                frames = _decode_pixels(read_dataset(slices[0].file)).reshape(-1, *series.shape[1::-1])
                pixels_by_slice |= {ct_slice: _rescale_values(frames[ct_slice.frame], ct_slice) for ct_slice in slices}
        except InputError as error:
            errors.append(error)
    return pixels_by_slice, errors


def _rescale_values(stored_values: np.ndarray, ct_slice: DicomSlice) -> np.ndarray:
    """Apply the rescale slope and intercept. The result is int16 if that is lossless, and float32 otherwise."""
    slope = float(get_frame_attribute(ct_slice.header, "RescaleSlope", ct_slice.frame) or 1)
    intercept = float(get_frame_attribute(ct_slice.header, "RescaleIntercept", ct_slice.frame) or 0)
    values = stored_values * np.float32(slope) + np.float32(intercept)
    fits_int16 = slope.is_integer() and intercept.is_integer() and values.min() >= -(2**15) and values.max() < 2**15
    return values.astype(np.int16 if fits_int16 else np.float32)


def _decode_pixels(dataset: Dataset) -> np.ndarray:
    """Return the stored values of all frames.

    pydicom cannot decode JPEG without plug-ins, so SimpleITK decodes compressed data. It reads only files, and gets
    a temporary one with the pixel data and no patient data.
    """
    if dataset.file_meta.TransferSyntaxUID == DEFLATED_FRAMES_UID:
        return np.array([decode_frame(dataset, frame) for frame in range(count_frames(dataset))])
    if not dataset.file_meta.TransferSyntaxUID.is_compressed:
        return dataset.pixel_array
    stripped = dataset[_PIXEL_MODULE]
    stripped.add(dataset["PixelData"])
    stripped.preamble, stripped.file_meta = bytes(128), dataset.file_meta
    stripped.SOPClassUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    stripped.file_meta.MediaStorageSOPClassUID = stripped.SOPClassUID
    with tempfile.TemporaryDirectory() as directory:
        stripped.save_as(file := Path(directory) / "pixels.dcm")
        return import_on_use("vertebra_fracture.inputs.itk").read_dicom_pixels(file)
