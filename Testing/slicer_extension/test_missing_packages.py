"""A Slicer without cattrs or scikit-image. Each test runs in a new process, in which importing them fails."""

import os
import subprocess
import sys

from screened_phantoms import screen_phantoms
from slicer_host import files
from slicer_host.panel_driver import add_phantom

SETUP = """
import sys
from pathlib import Path

sys.modules.update(cattrs=None, skimage=None)

import slicer
from slicer_host import files, host
from slicer_host.panel_driver import PanelDriver

def confirm(text, title):
    prompts.append(text)
    return accepts

def pip_install(arguments):
    assert any(argument.startswith("cattrs") for argument in arguments), arguments
    del sys.modules["cattrs"], sys.modules["skimage"]

path, prompts, accepts = Path(sys.argv[1]), [], False
driver = PanelDriver(host.get_host())
slicer.util.confirmOkCancelDisplay, slicer.util.pip_install = confirm, pip_install
"""
TEARDOWN = """
driver.widget.cleanup()
assert not driver.host.get_messages(), driver.host.get_messages()
"""
OPEN_SCENE = """
for _ in range(2):
    files.open_scene(path)
    driver.wait_until_idle()
    assert "cattrs" in prompts.pop() and not prompts and "cattrs" in driver.status, driver.status
    files.save_scene(path)

accepts = True
driver.widget.enter()
driver.wait_until_idle()
assert not driver.status and driver.get_rows()["L1"]["Reader"] == "confirmed", driver.status
assert not driver.panel.result.stale and driver.panel.result.get_part("key points", "L1")
"""
OPEN_WORKLIST = """
box = driver.panel.worklist
box.directory.currentPath, box.reader.text = str(path), "First"
for accepts in (False, True):
    driver.click(box.open)
    driver.wait_until_idle()
    assert "cattrs" in prompts.pop() and driver.status.startswith("Nothing was installed") != accepts, driver.status
assert driver.panel.result.name == "wedged"
"""


def run_without_packages(script, path):
    command, environment = (
        [sys.executable, "-c", SETUP + script + TEARDOWN, path],
        {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_a_saved_scene_offers_the_installation_and_survives_declining_it(driver, tmp_path):
    driver.run_analysis(add_phantom())
    driver.click(driver.panel.decisions.confirm)
    files.save_scene(tmp_path / "scene.mrb")
    run_without_packages(OPEN_SCENE, tmp_path / "scene.mrb")


def test_a_worklist_offers_the_installation(tmp_path):
    run_without_packages(OPEN_WORKLIST, screen_phantoms(tmp_path))
