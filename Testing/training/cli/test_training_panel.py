"""The training module's panel, with the real script in a real background process."""

import psutil
import pytest

import graded_phantoms as phantoms
from shared_data import REPOSITORY
from vertebra_fracture import load_model

SCRIPT = REPOSITORY / "VertebraFractureTrain" / "VertebraFractureTrain.py"


@pytest.fixture
def panel(session_host, tmp_path):
    phantoms.write_volume(phantoms.create_spine(), tmp_path / "masks/a_seg.nii.gz")
    rows = [f"a,{level},{grade}" for level, grade in zip(phantoms.LEVELS, phantoms.GRADES, strict=True)]
    (tmp_path / "masks/grades.csv").write_text("\n".join(["scan,level,grade", *rows]))
    panel = session_host.open_module(SCRIPT).panel
    panel.masks.currentPath, panel.directory.currentPath = str(tmp_path / "masks"), str(tmp_path / "project")
    yield panel
    panel.cleanup()
    assert not session_host.get_messages()


def run_step(host, panel, step):
    panel.buttons[step].click()
    host.wait_until(lambda: not panel.task_runner.is_running)
    return panel.status.text


def test_panel_prepares_fits_and_cancels_pretraining(session_host, panel, tmp_path):
    assert run_step(session_host, panel, "fit") == "Press Prepare first"
    assert run_step(session_host, panel, "prepare") == "Prepare has finished.", panel.log.plainText
    assert not panel.use_model.visible

    panel.options.text = "--steps 3 --batch-size 2 --device cpu"
    assert run_step(session_host, panel, "fit") == "Fit has finished.", panel.log.plainText
    assert panel.use_model.visible and panel.progress.loss.visible
    assert load_model(tmp_path / "project/model.safetensors").identity.name == "model"

    panel.options.text = "--preset small --size narrow --points 64 --steps 100000 --batch-size 2 --device cpu"
    panel.buttons["pretrain"].click()
    session_host.wait_until(lambda: panel.progress.loss.visible or not panel.task_runner.is_running)
    assert panel.task_runner.is_running, panel.log.plainText
    processes = psutil.Process(panel.worker.start().process.pid).children(recursive=True)
    panel.cancel.click()
    session_host.wait_until(lambda: not panel.task_runner.is_running)
    assert panel.status.text == "Cancelled"
    session_host.wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in processes), 20)


def test_panel_shows_the_cause_of_a_failure(session_host, panel, tmp_path):
    panel.masks.currentPath = str(tmp_path / "absent")
    status = run_step(session_host, panel, "prepare")
    assert status.startswith("Prepare failed:") and "absent" in status
