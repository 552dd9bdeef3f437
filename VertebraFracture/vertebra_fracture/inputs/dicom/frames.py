"""Decode single frames with pydicom's decoders, including the encodings of binary masks that pydicom 3.0 rejects."""

import zlib

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian

from ...core import InputError

DEFLATED_FRAMES_UID = "1.2.840.10008.1.2.8.1"  # Deflated Image Frame Compression


def decode_frame(dataset: pydicom.Dataset, frame: int) -> np.ndarray:
    """Return the stored values (rows, columns) of one frame. Needs pydicom 3. Call within `wrap_dicom_errors`."""
    syntax, bit_count = dataset.file_meta.TransferSyntaxUID, dataset.Rows * dataset.Columns * dataset.BitsAllocated
    if syntax == DEFLATED_FRAMES_UID:
        return _inflate_frame(dataset, frame, (bit_count + 7) // 8)
    decoder = pydicom.pixels.get_decoder(syntax)
    if not decoder.is_available:
        packages = "; ".join(decoder.missing_dependencies)
        raise InputError(f"decoding {syntax.name} needs one of pydicom's plug-ins: {packages}")
    if syntax.is_compressed and dataset.BitsAllocated == 1:  # these codecs store a byte per pixel
        return decoder.as_array(dataset, index=frame, bits_allocated=8)[0]  # type: ignore[arg-type]
    if bit_count % 8:  # pydicom cannot select a frame that starts within a byte
        return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)[frame]
    return decoder.as_array(dataset, index=frame)[0]


def _inflate_frame(dataset: pydicom.Dataset, frame: int, byte_count: int) -> np.ndarray:
    options = pydicom.pixels.as_pixel_options(dataset, pixel_keyword="PixelData")
    compressed = pydicom.encaps.get_frame(dataset.PixelData, frame, number_of_frames=options["number_of_frames"])
    content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, byte_count)
    options["number_of_frames"] = 1
    return pydicom.pixels.get_decoder(ExplicitVRLittleEndian).as_array(content, **options)[0]
