"""Deferred imports, so that `--help`, input validation and Slicer's start-up do not wait for torch or VTK."""

import ast
import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from .errors import InputError

_BACKGROUND_IMPORT_DELAY_S = 0.3  # invalid input is refused sooner, and then the process need not wait for the import
_SWITCH_INTERVAL_S = 1e-4


def import_on_use(name: str, extra: str = "") -> Any:
    """Import a heavy or optional module.

    Args:
        name: The absolute module name.
        extra: The package extra that provides the module or its dependencies, if they are optional.

    Raises:
        InputError: An optional dependency is not installed.
    """
    try:
        with pause_garbage_collection():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not extra:
            raise
        raise InputError(f"this needs the Python package {error.name}; install the `{extra}` extra") from error


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector, which would repeatedly traverse the many long-lived objects of a large import."""
    if was_enabled := gc.isenabled():  # otherwise this could disable it just after another thread has enabled it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def import_in_background(name: str) -> Iterator[None]:
    """Import the module `name` in a thread if the block lasts, as reading a large file does."""

    def import_module() -> None:
        with suppress(Exception):  # the module's first user repeats the import, and gets the error
            importlib.import_module(name)

    timer, switch_interval_s = threading.Timer(_BACKGROUND_IMPORT_DELAY_S, import_module), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)  # otherwise a reader waits 5 ms for the GIL after each block
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        sys.setswitchinterval(switch_interval_s)
    timer.join()


def import_nibabel_without_pydicom() -> None:
    """Import nibabel in a quarter of the time. Call this only in our own processes, while no thread imports.

    nibabel then leaves DICOM extensions of NIfTI headers unparsed, which is all that it imports pydicom for.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]  # makes its import raise ModuleNotFoundError
        try:
            with suppress(ImportError):  # nibabel's first user repeats the import, and gets the error
                import_on_use("nibabel")
        finally:
            del sys.modules["pydicom"]


def export_lazily(package: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that performs each relative import in the `package`'s `__init__` on first use."""

    def get_attribute(name: str) -> Any:
        if (module := _read_exports(package).get(name)) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_on_use(f"{package}.{module}"), name) if module else import_on_use(f"{package}.{name}")

    return get_attribute


@cache
def _read_exports(package: str) -> dict[str, str]:
    """Map each exported name to the submodule that defines it, or to "" if it is a submodule itself."""
    tree = ast.parse(Path(str(sys.modules[package].__file__)).read_bytes())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level == 1]
    return {alias.name: node.module or "" for node in imports for alias in node.names}
