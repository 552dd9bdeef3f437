"""Verify that the voxel data of a NRRD or MetaImage file is complete. ITK ignores checksums and returns garbage."""

import re
import zlib
from pathlib import Path

from ..core import InputError
from .archives import count_inflated_bytes
from .limits import MAX_HEADER_BYTES


def read_fields(path: Path, is_nrrd: bool) -> tuple[dict[str, str], int]:
    """Return the header's fields by lower-case name, and the header's length in bytes."""
    fields = {}
    with path.open("rb") as file:
        while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)):
            if match := re.match(r"([\w ]+?) *[:=] *(.*)", line.decode(errors="surrogateescape").strip()):
                fields[match[1].lower().replace(" ", "")] = match[2]
            if not line.strip() if is_nrrd else "elementdatafile" in fields:
                return fields, file.tell()
    if "datafile" in fields:
        return fields, 0
    raise InputError(f"the file is damaged or is not {'NRRD' if is_nrrd else 'MetaImage'} (its header has no end)")


def check_payload(path: Path, fields: dict[str, str], offset: int, expected_bytes: int) -> None:
    """Raise InputError if the voxel data, after `offset` or in a detached file, is corrupt or too short."""
    data_file = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
    if data_file.startswith("LIST") or "%" in data_file or fields.keys() & {"lineskip", "headersize"}:
        return  # rare layouts are not verified
    if data_file.upper() != "LOCAL":
        path, offset = path.parent / data_file, 0
        if not path.is_file():
            raise InputError(f"the file with its voxels, {data_file}, is missing")
    if fields.get("encoding") in ("gz", "gzip") or fields.get("compresseddata", "").lower() == "true":
        with path.open("rb") as file:
            file.seek(offset)
            max_bytes = expected_bytes + MAX_HEADER_BYTES
            actual_bytes = count_inflated_bytes(file, zlib.MAX_WBITS | 32, max_bytes)  # a gzip or a zlib header
        if actual_bytes > max_bytes:
            raise InputError("the file is damaged (it has more voxel data than its header states)")
    elif fields.get("encoding", "raw") == "raw" and fields.get("binarydata", "true").lower() == "true":
        actual_bytes = path.stat().st_size - offset
    else:
        return
    if actual_bytes < expected_bytes:
        raise InputError("the file is damaged (it ends before its last voxel)")
