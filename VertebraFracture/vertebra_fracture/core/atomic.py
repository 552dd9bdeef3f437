"""Atomic file replacement."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import OutputError


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `target`, and rename it to `target` if the block succeeds.

    Raises:
        OutputError: The file could not be written. `target` is unchanged.
    """
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
