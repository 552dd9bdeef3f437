"""The package's dependencies. pyproject.toml and the installers in Slicer read the same text files."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement as ParsedRequirement

BUNDLED_PACKAGES = ("numpy", "scipy", "vtk", "SimpleITK", "pydicom", "pillow", "packaging", "pyparsing")  # by Slicer
_MODULE_NAMES = {
    "scikit-learn": "sklearn",
    "SimpleITK": "SimpleITK",
    "pillow": "PIL",
    "scikit-image": "skimage",
    "pyjpegls": "jpeg_ls",
}


@dataclass(frozen=True)
class Requirement:
    """One required package."""

    name: str
    lines: tuple[str, ...]  # for pip: the general requirement, then any platform-specific ones

    @property
    def module(self) -> str:
        """The name under which the package is imported."""
        return _MODULE_NAMES.get(self.name, self.name.lower().replace("-", "_"))

    @property
    def min_version(self) -> str:
        return next(bound.version for bound in ParsedRequirement(self.lines[0]).specifier if bound.operator == ">=")

    def is_satisfied(self) -> bool:
        """Return whether a supported version is installed. Any version of a package that Slicer bundles counts."""
        importlib.invalidate_caches()  # it may have been installed since this process started
        if importlib.util.find_spec(self.module) is None:
            return False
        version = _get_installed_version(self.name)
        specifier = ParsedRequirement(self.lines[0]).specifier
        return self.name in BUNDLED_PACKAGES or version is None or specifier.contains(version, prereleases=True)

    def format_install_advice(self) -> str:
        """Return the pip command for a supported version, and name the installed version if it is another."""
        version = _get_installed_version(self.name)
        cause = f"{self.name} {version} is installed, and is not supported; " if version else ""
        return f'{cause}install it with `pip install "{self.lines[0]}"`'


def read_requirements(*groups: str) -> list[Requirement]:
    """Return the requirements of the `groups`: "core", or an extra such as "train"."""
    lines_by_name: dict[str, list[str]] = {}
    for group in groups:
        for line in Path(__file__).with_name(f"{group}.txt").read_text(encoding="utf-8").splitlines():
            if not line.startswith("#"):
                lines_by_name.setdefault(ParsedRequirement(line).name, []).append(line)
    return [Requirement(name, tuple(lines)) for name, lines in lines_by_name.items()]


def get_version_pins(installing: Iterable[Requirement]) -> list[str]:
    """Return constraints that stop pip from replacing a bundled package or the installed build of torch."""
    new_names = {requirement.name for requirement in installing}
    pinned_names = [name for name in (*BUNDLED_PACKAGES, "torch") if name not in new_names]
    return [f"{name}=={version}" for name in pinned_names if (version := _get_installed_version(name))]


def _get_installed_version(name: str) -> str | None:
    return next((distribution.version for distribution in importlib.metadata.distributions(name=name)), None)
