"""Checking and installation of the packages that training needs and that Slicer or a plain install may lack."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from vertebra_fracture.core import (
    Requirement,
    find_nvidia_gpu,
    get_python_executable,
    get_version_pins,
    read_requirements,
)


def find_missing_packages(extra: str = "train") -> list[Requirement]:
    """Return the unmet requirements of the library and of `extra`, "train" or "segmenter"."""
    return [requirement for requirement in read_requirements("core", extra) if not requirement.is_satisfied()]


def ensure_packages(extra: str, install: bool) -> str | None:
    """Install the missing packages if `install` is true, and return why training cannot start, or None."""
    if not (missing := find_missing_packages(extra)):
        return None
    if sys.platform == "win32" and any(requirement.name == "torch" for requirement in missing) and find_nvidia_gpu():
        return (
            f"PyTorch is missing, and PyPI's build for Windows could not use the GPU ({find_nvidia_gpu()}). "
            "Install it first: in Slicer with the module PyTorch Utils, elsewhere as pytorch.org says"
        )
    command = build_install_command(missing)
    command_line = format_shell_command(command)
    if not install:
        return f"packages are missing. Put --install-packages before the command, or run: {command_line}"
    return f"the installation failed: {command_line}" if subprocess.run(command, check=False).returncode else None


def build_install_command(missing: Sequence[Requirement]) -> list[str]:
    """Return the pip command for this interpreter, with pins for the packages that must not change."""
    # PowerShell 5 drops double quotes.
    lines = [line.replace('"', "'") for requirement in missing for line in requirement.lines]
    return [get_python_executable(), "-m", "pip", "install", *lines, *get_version_pins(missing)]


def format_shell_command(arguments: Sequence[str], windowed: bool = False) -> str:
    """Return a command line for this system's shell, which on Windows is PowerShell.

    There, a `windowed` program such as Slicer.exe prints nothing and is not awaited unless its output is piped.
    """
    if sys.platform != "win32":
        return shlex.join(arguments)
    return " ".join(["&", *map(_quote_powershell_argument, arguments), *["| Out-Host"] * windowed])


def _quote_powershell_argument(argument: str) -> str:
    if re.fullmatch(r"-{0,2}[A-Za-z][\w-]*|[A-Za-z][\w./:\\-]*", argument):
        return argument
    # PowerShell treats typographic quotes as plain ones
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"
