"""Limits on compressed input, so that a small file cannot expand to fill the memory."""

import zipfile
import zlib
from typing import IO, Any

from ..core import InputError

MAX_ARCHIVE_MEMBERS = 100_000
# Compressed data may expand to either limit. A real CT compresses by less than 5, and a mask by up to 1,000.
MAX_EXPANDED_BYTES, MAX_COMPRESSION_RATIO = 400_000_000, 20
_CHUNK_BYTES = 1 << 20


class BoundedReader:
    """A binary stream that ends at `max_bytes`, whatever length a damaged header makes a parser request."""

    def __init__(self, stream: Any, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, byte_count: int = -1) -> bytes:
        remaining_bytes = max(self._max_bytes - self.tell(), 0)
        return self._stream.read(remaining_bytes if byte_count < 0 else min(byte_count, remaining_bytes))


def get_expansion_limit(compressed_bytes: int) -> int:
    """Return the number of bytes to which `compressed_bytes` may expand."""
    return max(MAX_EXPANDED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)


def check_archive(archive: zipfile.ZipFile, max_expanded_bytes: int) -> None:
    """Raise InputError if the directory of a zip archive exceeds a limit. No member is decompressed."""
    members = archive.infolist()
    if len(members) > MAX_ARCHIVE_MEMBERS:
        raise InputError(f"the archive has {len(members):,} members; the limit is {MAX_ARCHIVE_MEMBERS:,}")
    if (expanded_bytes := sum(member.file_size for member in members)) > max_expanded_bytes:
        raise InputError(
            f"the archive expands to {expanded_bytes / 1e6:,.0f} MB; the limit is {max_expanded_bytes / 1e6:,.0f} MB"
        )
    # For bzip2 and LZMA, zipfile does not limit the output of one read.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError("the archive uses a compression other than deflate")


def count_inflated_bytes(stream: IO[bytes], window_bits: int, max_bytes: int) -> int:
    """Return the decompressed size of the rest of `stream`, in constant memory. Counting stops past `max_bytes`.

    Args:
        stream: The compressed data.
        window_bits: zlib's `wbits`, which selects the header format.
        max_bytes: A larger result is only a lower bound.

    Raises:
        InputError: The data is truncated or corrupt.
    """
    decompressor, byte_count = zlib.decompressobj(window_bits), 0
    try:
        while not decompressor.eof and byte_count <= max_bytes:
            chunk = decompressor.unconsumed_tail or stream.read(_CHUNK_BYTES // 16)
            output = decompressor.decompress(chunk, _CHUNK_BYTES)
            if not chunk and not output and not decompressor.eof:
                raise InputError("the file is damaged (it ends before its last voxel)")
            byte_count += len(output)
    except zlib.error as error:
        raise InputError(f"the file is damaged ({error})") from error
    return byte_count
