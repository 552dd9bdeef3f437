"""File operations that survive a power failure."""

import os
from pathlib import Path


def sync_path(path: Path) -> None:
    """Flush a file, or the entries of a directory, to the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory, and journals its entries
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create_directory(path: Path) -> None:
    """Create a directory and its parents, unless they exist."""
    if not path.is_dir():
        create_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync_path(path.parent)


def create_marker(path: Path) -> None:
    """Create an empty file, unless it exists."""
    if not path.exists():
        create_directory(path.parent)
        path.touch()
        sync_path(path.parent)
