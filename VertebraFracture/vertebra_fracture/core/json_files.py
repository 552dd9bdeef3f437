"""Read text and JSON that users supply, within stated limits."""

import json
from pathlib import Path
from typing import Any

from .errors import InputError

MAX_JSON_BYTES = 200_000_000
MAX_JSON_DEPTH = 64
_CONTAINER_TYPES = frozenset((dict, list, tuple))


def read_limited_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of a file.

    Raises:
        InputError: The file is larger than `max_bytes`. The message does not name it.
        OSError: The file is unreadable.
    """
    with path.open("rb") as file:
        if (byte_count := path.stat().st_size) <= max_bytes:
            content = file.read() if byte_count else file.read(max_bytes + 1)  # a pipe reports a size of 0
            if len(content) <= max_bytes:
                return content
    raise InputError(f"it is over the limit of {max_bytes / 1e6:g} MB")


def read_json(path: Path) -> Any:
    """Parse a JSON file of up to MAX_JSON_BYTES. Raises OSError, or ValueError as `parse_json` does."""
    return parse_json(read_limited_bytes(path, MAX_JSON_BYTES))


def parse_json(text: str | bytes, **options: Any) -> Any:
    """Return `json.loads(text, **options)`.

    Raises:
        ValueError: `text` is malformed, or is nested deeper than MAX_JSON_DEPTH, in which case it is an InputError.
    """
    too_deep = InputError(f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
    try:
        document = json.loads(text, **options)
    except RecursionError:
        raise too_deep from None
    containers = [[document]]
    for _ in range(MAX_JSON_DEPTH + 1):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in containers)
        if not (containers := [child for values in children for child in values if type(child) in _CONTAINER_TYPES]):
            return document
    raise too_deep
