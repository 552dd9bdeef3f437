"""Resolve the user's choice of a segmenter. torch is not imported."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..core import InputError
from ..inputs import parse_level
from .installation import find_missing_components
from .model_directory import read_segmenter_directory
from .structures import ALL_VERTEBRAE

BUILTIN, TOTAL_SEGMENTATOR = "builtin", "totalsegmentator"
BUILTIN_WEIGHTS_FILE = "segmenter.safetensors"


def resolve_segmenter(
    source: str | os.PathLike[str] | None, download: bool = False, structures: Sequence[str] | None = None
) -> str | Path:
    """Return `BUILTIN`, `TOTAL_SEGMENTATOR` or the absolute path of a model directory.

    Args:
        source: One of the two names as a string, or a directory. None selects TotalSegmentator if it can run or if
            `structures` needs it, and otherwise the built-in segmenter.
        download: Whether TotalSegmentator may download missing weights.
        structures: The structures to segment. Defaults to the vertebrae.

    Raises:
        InputError: `source` is neither one of the names nor a directory.
    """
    if not source:
        if not all(map(_is_vertebra_request, structures or ())):
            return TOTAL_SEGMENTATOR
        missing = find_missing_components()
        return BUILTIN if missing.package or (missing.is_essential and not download) else TOTAL_SEGMENTATOR
    if isinstance(source, str) and source.lower() in (BUILTIN, TOTAL_SEGMENTATOR):
        return source.lower()
    if not Path(source).is_dir():
        raise InputError(f"{os.fspath(source)}: no such directory, and neither {BUILTIN} nor {TOTAL_SEGMENTATOR}")
    return Path(source).absolute()


def find_builtin_weights(choice: str | Path) -> Path | None:
    """Return the weights file if `choice`, from `resolve_segmenter`, is the built-in network, shipped or retrained."""
    if isinstance(choice, Path):
        return choice / BUILTIN_WEIGHTS_FILE if (choice / BUILTIN_WEIGHTS_FILE).is_file() else None
    return Path(__file__).parents[1] / "models" / BUILTIN_WEIGHTS_FILE if choice == BUILTIN else None


def is_builtin_segmenter(choice: str | Path) -> bool:
    """Return whether `choice`, from `resolve_segmenter`, runs without any further package or download."""
    return find_builtin_weights(choice) is not None


def list_segmenter_files(choice: str | Path) -> list[Path]:
    """Return the files that define `choice`, or none for TotalSegmentator. Raises InputError if they are invalid."""
    if weights_path := find_builtin_weights(choice):
        return [weights_path]
    return read_segmenter_directory(choice).files if isinstance(choice, Path) else []


def _is_vertebra_request(structure: str) -> bool:
    return structure.lower() == ALL_VERTEBRAE or parse_level(structure) not in (None, "S1", "sacrum")
