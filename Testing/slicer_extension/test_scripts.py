"""Scripts that run beside the open panel, or in a Slicer without a main window."""

import io

import psutil
import slicer
from tqdm import tqdm

from child_processes import is_alive
from slicer_host import files
from slicer_host.panel_driver import add_phantom, create_phantom
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from VertebraFractureLib.logic import Logic
from VertebraFractureTrainLib.progress_stream import LineBufferedProgressStream


def get_child_pids():
    children = psutil.Process().children(recursive=True)
    return {process.pid for process in children if is_alive(process)}


def test_the_panel_follows_a_script_and_the_script_leaves_no_worker(driver, host):
    first = add_phantom("first")
    driver.run_analysis(first)
    before, logic = get_child_pids(), Logic()
    logic.run(add_phantom("second", "L2"))
    driver.wait_until_idle()
    assert driver.selected_level == "L2" and driver.panel.inputs.source.currentNode().GetName() == "second"

    logic.run(first)
    driver.wait_until_idle()
    assert driver.selected_level == "L1" and driver.panel.studies.currentNode().GetName().startswith("first")

    ct = files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    first.GetSegmentation().RemoveSegment(first.GetSegmentation().GetNthSegmentID(4))
    logic.run(first, ct)
    driver.wait_until_idle()
    assert "L3" not in driver.get_rows() and not driver.panel.stale.visible
    assert driver.panel.inputs.ct.currentNode() is ct

    assert get_child_pids() - before
    del logic
    host.wait_until(lambda: not get_child_pids() - before, timeout_s=60)


def test_a_script_needs_no_window(driver, monkeypatch):
    monkeypatch.setattr(driver.host.application, "_layouts", None)
    result = driver.panel.logic.run(add_phantom())
    assert result.study.vertebrae[2].fractured and not slicer.app.layoutManager()


def test_progress_reaches_slicers_output_as_whole_lines():
    output = io.StringIO()
    with tqdm(total=100, file=LineBufferedProgressStream(output), mininterval=0, disable=None) as bar:
        assert "0/100" in output.getvalue() and output.getvalue().endswith("\n")
        for _ in range(100):
            bar.update()
    lines = output.getvalue().split()
    assert "100/100" in lines and "50/100" not in lines and "\r" not in output.getvalue()
