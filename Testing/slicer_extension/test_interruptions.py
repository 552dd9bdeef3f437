"""After any interruption the module reports it, keeps working, and leaves no process or file behind."""

import os
import shutil

import psutil
import pytest
import slicer

from child_processes import is_alive
from slicer_host import files
from slicer_host.panel_driver import PanelDriver, add_phantom, create_phantom
from vertebra_fracture.models import DEFAULT_MODEL_PATH
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.worker.client import create_worker

EXPECTED_STATUS = {
    "cancel": "Cancelled.",
    "close the scene": "Stopped, because the scene was closed.",
    "delete the input": "Stopped, because input was deleted.",
    "kill the worker": "The background process stopped unexpectedly",
}


def get_worker_processes(driver):
    """Return the launcher process, the worker process and their descendants."""
    launcher = psutil.Process(driver.panel.logic.worker.start().process.pid)
    return [launcher, *launcher.children(recursive=True)]


def interrupt_task(interruption, driver, node, processes):
    if interruption == "cancel":
        driver.click(driver.panel.inputs.cancel)
    elif interruption == "close the scene":
        slicer.mrmlScene.Clear()
    elif interruption == "delete the input":
        slicer.mrmlScene.RemoveNode(node)
    else:
        processes[1].kill()
    driver.wait_until_idle()
    assert driver.status.startswith(EXPECTED_STATUS[interruption])


def assert_recovers(driver, processes, directory):
    driver.host.wait_until(lambda: not any(map(is_alive, processes)), timeout_s=60)
    assert not directory.exists()
    driver.run_analysis(add_phantom("afterwards", "L2"))
    assert driver.summary.startswith("Vertebral fracture at L2") and driver.status == ""
    assert not any(driver.panel.logic.worker.start().directory.glob("re*"))  # no request or reply


@pytest.mark.parametrize("interruption", EXPECTED_STATUS)
def test_an_interrupted_analysis_keeps_the_previous_result(driver, interruption):
    source = add_phantom("input")
    previous_text = driver.run_analysis(source).node.GetText()
    processes, directory = get_worker_processes(driver), driver.panel.logic.worker.start().directory
    processes[1].suspend()  # so that it cannot finish first
    driver.start_analysis(source)
    driver.host.wait_until(lambda: any(directory.glob("request-*")))
    interrupt_task(interruption, driver, source, processes)
    if is_alive(processes[1]):
        processes[1].resume()
    assert [result.node.GetText() for result in SceneResult.find_all()] == [previous_text] * (
        interruption != "close the scene"
    )
    assert_recovers(driver, processes, directory)


@pytest.mark.parametrize("interruption", EXPECTED_STATUS)
def test_an_interrupted_segmentation_adds_no_node(driver, segmenter, interruption):
    from standin_weights import create_coded_ct

    ct = files.add_volume(create_coded_ct(create_phantom()), "input")
    driver.start_analysis(ct=ct)
    driver.host.wait_until(lambda: "TotalSegmentator" in driver.status and len(get_worker_processes(driver)) > 2)
    processes, directory = get_worker_processes(driver), driver.panel.logic.worker.start().directory
    assert any(directory.glob("*/worker.json"))  # the segmenter's files are inside the directory
    interrupt_task(interruption, driver, ct, processes)
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    assert_recovers(driver, processes, directory)


def test_closing_the_scene_while_the_result_is_drawn(driver, monkeypatch):
    monkeypatch.setattr("VertebraFractureLib.task_runner._TIME_SLICE_S", 0)
    driver.start_analysis(add_phantom())
    driver.host.wait_until(lambda: any(result.get_part("surface", "T12") for result in SceneResult.find_all()))
    interrupt_task("close the scene", driver, None, None)
    assert not [node for node in slicer.mrmlScene.GetNodes() if node.GetAttribute("VertebraFracture.Part")]


@pytest.mark.parametrize("trigger", ["quit", "the pipe closes", "the directory is removed"])
def test_the_worker_ends_with_slicer(host, trigger):
    driver = PanelDriver(host)
    host.wait_until(lambda: len(get_worker_processes(driver)) > 1)
    processes, worker = get_worker_processes(driver), driver.panel.logic.worker.start()
    if trigger == "quit":
        driver.widget.cleanup()
    elif trigger == "the pipe closes":  # all that a crash does
        worker.process.stdin.close()
    else:  # a launcher may not pass the pipe on
        shutil.rmtree(worker.directory)
    host.wait_until(lambda: not any(map(is_alive, processes)), timeout_s=60)
    assert not worker.directory.exists()
    driver.widget.cleanup()
    driver.widget.parent.hide()


def test_quitting_during_an_analysis_logs_no_error(host):
    driver = PanelDriver(host)
    driver.start_analysis(add_phantom())
    driver.widget.cleanup()
    # Nothing is left to fire.
    assert not driver.panel._update_timer.active and not driver.panel.input_observer.is_checking
    driver.widget.parent.hide()


def test_a_long_temporary_path_leaves_room_for_the_segmenters_socket(host, tmp_path):
    long_as_on_macos = tmp_path / ("x" * 70)
    long_as_on_macos.mkdir()
    worker = create_worker(str(long_as_on_macos))
    connection = worker.start()
    worker.stop()
    connection.process.wait(60)
    assert len(os.fsencode(connection.directory / "vf12345678" / "pymp-12345678" / "listener-12345678")) <= 103


def test_wrong_input_names_its_cause_and_keeps_the_result_and_the_worker(driver, tmp_path):
    source = add_phantom()
    previous_text, worker = driver.run_analysis(source).node.GetText(), driver.panel.logic.worker.start()
    driver.run_analysis(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "<i>new"))
    assert driver.status == "<i>new: no vertebrae found: the segmentation is empty."
    (tmp_path / "cut.safetensors").write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:500])
    driver.panel.inputs.model.currentPath = str(tmp_path / "cut.safetensors")
    driver.run_analysis(source)
    assert "cut.safetensors" in driver.status
    assert [result.node.GetText() for result in SceneResult.find_all()] == [previous_text]
    assert driver.panel.logic.worker.start() is worker


def test_the_workers_own_error_reaches_the_user(driver, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    driver.panel.logic.worker.stop()
    driver.run_analysis(add_phantom())
    assert driver.status == "OSError: libcudnn.so.9: cannot open shared object file."
