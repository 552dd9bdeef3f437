"""Install missing Python packages on first use, after confirmation, without changing a bundled package."""

import importlib
import importlib.metadata
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import slicer

from vertebra_fracture.core import BUNDLED_PACKAGES, InputError, Requirement, get_version_pins, read_requirements
from vertebra_fracture.ct import (
    find_missing_components,
    is_builtin_segmenter,
    read_segmenter_directory,
    resolve_segmenter,
)

REQUIREMENTS = {
    requirement.module: requirement
    for requirement in read_requirements("core", "dicom", "segmenter", "service")
    if requirement.name not in BUNDLED_PACKAGES
}
# The import names of the packages that each task requires.
RESULT_MODULES = ("cattrs",)
FILE_IO_MODULES = tuple(name for name in (*RESULT_MODULES, "nibabel", "filelock", "skimage") if name in REQUIREMENTS)
REPORT_MODULES = ("matplotlib", "jinja2")
ANALYSIS_MODULES = tuple(
    requirement.module
    for requirement in read_requirements("core")
    if requirement.name not in BUNDLED_PACKAGES and requirement.module not in (*REPORT_MODULES, "pandas")
)
DICOM_MODULES = ("highdicom",)
SEND_MODULES = (*REPORT_MODULES, *(requirement.module for requirement in read_requirements("service")))
_INSTALLED_SIZES = {  # with their dependencies
    "torch": "about 0.8 GB, or several GB for an NVIDIA GPU, through the PyTorch extension",
    "matplotlib": "about 80 MB",
    "nibabel": "about 15 MB",
}
_NNUNET_EXPLANATION = "A segmenter of your own needs the NNUNet extension and its Python packages."
_INSTALLATION_FAILED_MESSAGE = "the installation failed; the Python console has pip's output"


@dataclass(frozen=True)
class SegmenterStatus:
    """The outcome of `ensure_segmenter`. It is true if a CT can be segmented."""

    is_ready: bool
    allow_download: bool = False  # TotalSegmentator may fetch its weights

    def __bool__(self) -> bool:
        return self.is_ready


def find_missing_modules(modules: Sequence[str]) -> list[str]:
    """Return those of `modules` that are not installed or are too old."""
    return [name for name in modules if not REQUIREMENTS[name].is_satisfied()]


def ensure_analysis(segmenter: str | Path | None, needs_segmenter: bool) -> SegmenterStatus:
    """Install all that an analysis and its report need, after asking once.

    Args:
        segmenter: The value of `AnalysisOptions.segmenter`.
        needs_segmenter: Whether a CT has to be segmented.
    """
    _require_unchanged_numpy()
    modules = ANALYSIS_MODULES + REPORT_MODULES
    has_asked = bool(find_missing_modules(ANALYSIS_MODULES))
    if has_asked and not ensure_modules(modules, _describe_segmenter_needs(segmenter) if needs_segmenter else ""):
        return SegmenterStatus(False)
    return ensure_segmenter(segmenter, has_asked) if needs_segmenter else SegmenterStatus(True)


def _describe_segmenter_needs(segmenter: str | Path | None) -> str:
    choice = resolve_segmenter(segmenter)
    if is_builtin_segmenter(choice):
        return ""
    if isinstance(choice, Path):
        return _NNUNET_EXPLANATION if find_missing_modules(["nnunetv2"]) else ""
    return f"Finding the vertebrae in a CT needs {missing}." if (missing := find_missing_components()) else ""


def ensure_modules(modules: Sequence[str], other_needs: str = "") -> bool:
    """Offer to install the missing `modules`, and return False if the user declines.

    Args:
        modules: Import names.
        other_needs: What the caller will install too, so that one question covers it.

    Raises:
        InputError: The installation failed, or requires a restart of Slicer.
    """
    _require_unchanged_numpy()
    if not (missing := find_missing_modules(modules)):
        return True
    if "highdicom" in missing and importlib.metadata.version("pydicom").startswith("2."):
        raise InputError(
            "DICOM export needs Slicer 5.12 or later, because highdicom needs a newer pydicom than this one"
        )
    lines = [f"- {name}: {_INSTALLED_SIZES.get(name, 'under 5 MB')}" for name in missing]
    explanation = "\n".join(["This needs Python packages that Slicer lacks. Their sizes on disk:", *lines, other_needs])
    if not _confirm_installation(explanation.strip(), "Install them now?"):
        return False
    with _show_installation_status():
        if "torch" in missing and not _install_torch():
            return False
        if pip_requirements := [REQUIREMENTS[name] for name in missing if name != "torch"]:
            _install_with_pip(pip_requirements)
    return True


def ensure_segmenter(segmenter: str | Path | None = None, is_confirmed: bool = False) -> SegmenterStatus:
    """Offer to install what `AnalysisOptions.segmenter` needs: nnU-Net, TotalSegmentator or nothing.

    Nothing is asked if `is_confirmed`.
    """
    choice = resolve_segmenter(segmenter)
    if is_builtin_segmenter(choice):
        return SegmenterStatus(True)
    if isinstance(choice, Path):
        read_segmenter_directory(choice)
        return SegmenterStatus(not find_missing_modules(["nnunetv2"]) or _install_nnunet(is_confirmed))
    if not (missing := find_missing_components()):
        return SegmenterStatus(True)
    if not missing.is_essential:
        benefit = f"Neighbouring vertebrae are mixed up less with {missing}. The CT stays on this computer."
        return SegmenterStatus(
            True, is_confirmed or _confirm_installation(benefit, "Download them? Cancel goes on without them.")
        )
    if not is_confirmed and not _confirm_installation(
        f"Finding the vertebrae in a CT needs {missing}. The CT stays on this computer.", "Go ahead?"
    ):
        return SegmenterStatus(False)
    if missing.package:
        _require_extension("TotalSegmentator", "TotalSegmentator")
        with _show_installation_status():
            importlib.import_module("TotalSegmentator").TotalSegmentatorLogic().setupPythonRequirements()
            for requirement in read_requirements("ct"):
                if not requirement.is_satisfied():  # the extension pins a version, and has installed the dependencies
                    slicer.util.pip_install(["--no-deps", requirement.lines[0]])
    return SegmenterStatus(True, allow_download=True)


def _install_nnunet(is_confirmed: bool) -> bool:
    """Install nnU-Net through its extension, which preserves bundled packages and handles macOS."""
    if not is_confirmed and not _confirm_installation(_NNUNET_EXPLANATION, "Install them now?"):
        return False
    _require_extension("NNUNet", "SlicerNNUNet")
    with _show_installation_status():
        logic = importlib.import_module("SlicerNNUNetLib").InstallLogic(doAskConfirmation=False)
        if not logic.setupPythonRequirements(REQUIREMENTS["nnunetv2"].lines[0]):
            raise InputError(_INSTALLATION_FAILED_MESSAGE)
    return True


@contextmanager
def _show_installation_status() -> Iterator[None]:
    """Show a status message and a wait cursor: pip can take minutes and prints only to the console."""
    slicer.util.showStatusMessage("Installing Python packages. The Python console shows the progress.")
    try:
        with slicer.util.WaitCursor():
            yield
    except subprocess.CalledProcessError as error:
        raise InputError(_INSTALLATION_FAILED_MESSAGE) from error
    finally:
        slicer.util.showStatusMessage("")
    _require_unchanged_numpy()


def _require_unchanged_numpy() -> None:
    """Raise if numpy's major version changed on disk, because the worker could not unpickle our arrays.

    On macOS the TotalSegmentator extension installs numpy 1.
    """
    if importlib.metadata.version("numpy").split(".")[0] != np.__version__.split(".")[0]:
        raise InputError("an installation has replaced numpy; restart Slicer, then try again")


def _confirm_installation(explanation: str, question: str) -> bool:
    return slicer.util.confirmOkCancelDisplay(f"{explanation}\n\n{question}", "Vertebra Fracture")


def _install_torch() -> bool:
    """Install torch through the PyTorch extension, which selects the build for the graphics driver."""
    _require_extension("PyTorch", "PyTorchUtils")
    logic = importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
    version = f">={REQUIREMENTS['torch'].min_version}"
    return logic.installTorch(askConfirmation=False, torchVersionRequirement=version) is not None


def _require_extension(extension: str, module: str) -> None:
    """Install `extension` unless `module` is loaded. The user has already confirmed.

    Slicer's own prompt is disabled, because declining it is indistinguishable from a failed download.
    """
    if hasattr(slicer.modules, module.lower()):
        return
    if not hasattr(slicer.app, "extensionsManagerModel"):
        raise InputError(f"this Slicer has no Extensions Manager to install the {extension} extension with")
    extensions = slicer.app.extensionsManagerModel()
    interactive, extensions.interactive = extensions.interactive, False
    try:
        installed = extensions.installExtensionFromServer(extension, False)  # without a restart
    finally:
        extensions.interactive = interactive
    if installed:
        raise InputError(f"restart Slicer to load the {extension} extension, then press Apply again")
    raise InputError(
        f"the {extension} extension could not be downloaded: Slicer's extension server cannot be reached, or has "
        "none for this Slicer. Check the network and proxy, or install it from a file in the Extensions Manager"
    )


def _install_with_pip(requirements: list[Requirement]) -> None:
    with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath) as directory:
        constraints = Path(directory) / "constraints.txt"
        constraints.write_text("\n".join(get_version_pins(requirements)))
        slicer.util.pip_install(
            ["--constraint", str(constraints), *(line for requirement in requirements for line in requirement.lines)]
        )
