"""The output directory of a segmenter's training run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vertebra_fracture.core import InputError
from vertebra_fracture.ct import SEGMENTER_DESCRIPTION_FILE, SEGMENTER_FORMAT, read_segmenter_description

from ..common import describe_difference, write_text

WORK_DIRECTORY_NAME = "work"
_WEIGHTS_PATTERNS = ("checkpoint_*", "*.safetensors")


@contextmanager
def lock_output_directory(output_directory: Path, description: dict[str, Any]) -> Iterator[None]:
    """Lock the directory and record `description`, without replacing any user file or checkpoint."""
    description = {"format": SEGMENTER_FORMAT, **description}
    if not (output_directory / SEGMENTER_DESCRIPTION_FILE).exists():
        if output_directory.exists() and any(not path.name.startswith(".") for path in output_directory.iterdir()):
            raise InputError(f"{output_directory} holds other files; choose a new or empty directory")
        write_text(output_directory / SEGMENTER_DESCRIPTION_FILE, json.dumps(description, indent=2) + "\n")
    try:
        lock = FileLock(output_directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another command is training in {output_directory}") from None
    with lock:
        stored_description = read_segmenter_description(output_directory)
        if difference := describe_difference(description, {name: stored_description.get(name) for name in description}):
            if any(any(output_directory.rglob(pattern)) for pattern in _WEIGHTS_PATTERNS):
                raise InputError(f"{output_directory} holds a segmenter that {difference}")
            shutil.rmtree(output_directory / WORK_DIRECTORY_NAME, ignore_errors=True)
            write_text(output_directory / SEGMENTER_DESCRIPTION_FILE, json.dumps(description, indent=2) + "\n")
        yield
