"""Recognize the files of an earlier run, so that they are neither read as new studies nor mistaken for the user's."""

import glob
from pathlib import Path

from ..core import SOFTWARE_NAME, read_json
from .names import EDITED_MASK_STEM, SOURCES_FILE_NAME

RESULTS_FILE_NAME = "results.json"


def read_file_listing(path: Path) -> dict[str, str | None]:
    """Read the files that a JSON document of this package lists.

    Returns:
        The SHA-256 checksum, or None, by relative path, including the document itself. Empty if the document is
        missing, is malformed or was written by another program.
    """
    try:
        document = read_json(path)
        if not document["software"].startswith(SOFTWARE_NAME):
            return {}
        names = [name for name in document["files"] if not Path(name).anchor and ".." not in Path(name).parts]
        return {name: document.get("checksums", {}).get(name) for name in (path.name, *names)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def list_result_files(directory: Path) -> list[Path]:
    """List the existing result files in `directory` and, for a study of a cohort, its segmented and edited masks."""
    names = read_file_listing(directory / RESULTS_FILE_NAME)
    files = [directory / name for name in names if (directory / name).exists()]
    if SOURCES_FILE_NAME in names:
        for prefix in (f"{glob.escape(directory.name)}_vertebrae", EDITED_MASK_STEM):
            files += directory.glob(f"{prefix}*.nii.gz")
    return files
