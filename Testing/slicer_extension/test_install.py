"""Installation prompts and pip arguments. Slicer's dialog and pip are replaced by spies."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slicer

from slicer_host import files
from slicer_host.panel_driver import add_phantom, create_phantom
from vertebra_fracture import analyze
from vertebra_fracture.core import Reason
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.ct.installation import MissingComponents
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from vertebra_fracture.models import load_model
from VertebraFractureLib import install
from VertebraFractureLib.scene import input_nodes


@pytest.fixture
def user(host, monkeypatch):
    spy = SimpleNamespace(accepts=True, prompts=[], installed=[], pins=[])

    def confirm(text, title):
        spy.prompts.append(text)
        return spy.accepts

    def pip_install(arguments):
        spy.pins += Path(arguments[1]).read_text().split()
        spy.installed += arguments[2:]

    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", confirm)
    monkeypatch.setattr(slicer.util, "pip_install", pip_install)
    return spy


def simulate_missing_modules(monkeypatch, *absent):
    monkeypatch.setattr(install, "find_missing_modules", lambda modules: [name for name in modules if name in absent])


def test_nothing_is_asked_when_nothing_is_missing(user):
    assert install.ensure_modules(install.ANALYSIS_MODULES) and not user.prompts


def test_declining_installs_and_runs_nothing(driver, user, monkeypatch):
    simulate_missing_modules(monkeypatch, "nibabel")
    user.accepts = False
    assert driver.run_analysis(add_phantom()) is None
    assert "nibabel" in user.prompts[0] and not user.installed and driver.status.startswith("Nothing was installed")


def test_torch_comes_from_its_extension_and_bundled_packages_are_pinned(user, monkeypatch):
    class PyTorchUtilsLogic:
        def installTorch(self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
            user.installed.append(f"torch{torchVersionRequirement} by the extension")
            return sys

    simulate_missing_modules(monkeypatch, "torch", "safetensors")
    monkeypatch.setattr(slicer.modules, "pytorchutils", object(), raising=False)
    monkeypatch.setitem(sys.modules, "PyTorchUtils", SimpleNamespace(PyTorchUtilsLogic=PyTorchUtilsLogic))
    assert install.ensure_modules(install.ANALYSIS_MODULES)
    assert user.installed == ["torch>=2.2 by the extension", "safetensors>=0.4"] and len(user.prompts) == 1
    assert f"numpy=={np.__version__}" in user.pins


def test_a_click_on_apply_while_pip_runs_starts_no_second_installation(driver, user, monkeypatch):
    simulate_missing_modules(monkeypatch, "nibabel")

    def pip_install(_):
        user.installed.append("nibabel")
        if len(user.installed) == 1:
            driver.click(driver.panel.inputs.apply)  # Slicer handles events between pip's lines

    monkeypatch.setattr(slicer.util, "pip_install", pip_install)
    assert driver.run_analysis(add_phantom()) and user.installed == ["nibabel"]


def test_a_failed_installation_is_one_message(user, monkeypatch):
    simulate_missing_modules(monkeypatch, "jinja2")
    monkeypatch.setattr(slicer.util, "pip_install", lambda _: subprocess.run(["false"], check=True))
    with pytest.raises(InputError, match="the installation failed"):
        install.ensure_modules(install.REPORT_MODULES)


def test_dicom_export_does_not_upgrade_the_pydicom_of_an_older_slicer(user, monkeypatch):
    simulate_missing_modules(monkeypatch, "highdicom")
    monkeypatch.setattr("importlib.metadata.version", {"pydicom": "2.4.4", "numpy": np.__version__}.get)
    with pytest.raises(InputError, match=r"needs Slicer 5\.12"):
        install.ensure_modules(install.DICOM_MODULES)
    assert not user.installed


def test_an_extension_that_replaces_numpy_leads_to_a_restart(user, monkeypatch):
    def replace_numpy():
        monkeypatch.setattr("importlib.metadata.version", lambda _: "1.26.4" if np.__version__ >= "2" else "2.0.2")

    logic = SimpleNamespace(setupPythonRequirements=replace_numpy)
    monkeypatch.setattr(install, "find_missing_components", lambda: MissingComponents(package=True, models=()))
    monkeypatch.setattr(slicer.modules, "totalsegmentator", object(), raising=False)
    monkeypatch.setitem(sys.modules, "TotalSegmentator", SimpleNamespace(TotalSegmentatorLogic=lambda: logic))
    with pytest.raises(InputError, match="restart Slicer"):
        install.ensure_segmenter("totalsegmentator")
    with pytest.raises(InputError, match="restart Slicer"):  # and at the next Apply
        install.ensure_modules(install.ANALYSIS_MODULES)


def test_the_analysis_needs_no_bridge_between_torch_and_numpy(monkeypatch):
    """Slicer on macOS has torch 2.2 and numpy 2, which cannot exchange arrays directly."""
    monkeypatch.delattr("torch.from_numpy")
    monkeypatch.setattr("torch.Tensor.numpy", None)
    finding = analyze(create_phantom(), labels="verse", model=load_model()).vertebrae[2]
    assert finding.fractured and finding.surfaces.render_patch().voxels.any()


def test_missing_weights_are_named_and_not_fetched_unasked(driver, user, tmp_path, monkeypatch, request):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", str(tmp_path))
    user.accepts = False
    request.addfinalizer(lambda: setattr(driver.panel.inputs.segmenter_choice, "currentText", "Automatic"))
    driver.panel.inputs.segmenter_choice.currentText = "TotalSegmentator"
    assert driver.run_analysis(ct=files.add_volume(make_synthetic_ct(create_phantom()), "CT")) is None
    assert "TotalSegmentator's weights" in user.prompts[0] and str(tmp_path) in user.prompts[0]
    assert not any(tmp_path.iterdir())


def test_without_those_weights_the_builtin_segmenter_runs_unasked(driver, user, tmp_path, monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", str(tmp_path))
    user.accepts = False
    driver.panel.logic.worker.stop()  # it may have been started with the stand-in weights
    ct = files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    assert driver.run_analysis(ct=ct), driver.panel.inputs.status.text
    study = driver.panel.result.study
    assert study.segmenter == "builtin" and not user.prompts
    assert sum(finding.fractured for finding in study.assessed) == 1

    source, level = driver.panel.inputs.source.currentNode(), study.assessed[0].level
    input_nodes.mark_uncertain(source, [level])
    assert driver.run_analysis(source, ct).study[level].reason is Reason.UNCERTAIN


@pytest.mark.parametrize("accepts", [True, False])
def test_the_weights_of_vertebrae_pp_may_be_declined(user, monkeypatch, accepts):
    monkeypatch.setattr(
        install, "find_missing_components", lambda: MissingComponents(package=False, models=(803,), is_essential=False)
    )
    user.accepts = accepts
    status = install.ensure_segmenter("totalsegmentator")
    assert status and status.allow_download == accepts and "model 803" in user.prompts[0]


def test_a_custom_segmenter_installs_nnunet_through_its_extension(user, standin_weights, tmp_path, monkeypatch):
    class InstallLogic:
        def __init__(self, doAskConfirmation=True):
            assert not doAskConfirmation

        def setupPythonRequirements(self, nnUNetRequirements="nnunetv2"):
            user.installed.append(nnUNetRequirements)
            return True

    with pytest.raises(InputError, match="not an nnU-Net model directory"):
        install.ensure_segmenter(tmp_path)
    directory = next(standin_weights.glob("Dataset292*"))
    assert install.ensure_segmenter(directory) and not user.prompts
    simulate_missing_modules(monkeypatch, "nnunetv2")
    monkeypatch.setattr(slicer.modules, "slicernnunet", object(), raising=False)
    monkeypatch.setitem(sys.modules, "SlicerNNUNetLib", SimpleNamespace(InstallLogic=InstallLogic))
    assert install.ensure_segmenter(directory) and user.installed == ["nnunetv2>=2.6,<2.10"]


def test_first_apply_asks_once_with_sizes_for_packages_and_segmenter(user, monkeypatch):
    simulate_missing_modules(monkeypatch, "nibabel", "matplotlib")
    monkeypatch.setattr(install, "find_missing_components", lambda: missing)
    missing = MissingComponents(False, (291,))
    assert install.ensure_analysis("totalsegmentator", needs_segmenter=True).allow_download
    (prompt,) = user.prompts
    assert all(text in prompt for text in ("nibabel: about 15 MB", "matplotlib: about 80 MB", str(missing)))
    assert len(user.installed) == 2
