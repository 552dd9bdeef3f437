"""Fixtures for the desktop Slicer in the SLICER environment variable. The tests of a file share one window."""

import os
import shutil

import pytest

from desktop.application import Window, start_training
from graded_phantoms import write_volume
from shared_data import DATA
from vertebra_fracture.core.levels import THORACOLUMBAR, TRANSITIONAL_LEVELS
from vertebra_fracture.inputs.phantom import make_synthetic_spine


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """Return the launcher's path, after installing the Python packages that this Slicer lacks."""
    if not os.environ.get("SLICER"):
        pytest.skip("set SLICER to the launcher of a desktop Slicer to run the desktop tests")
    launcher_path = shutil.which(os.environ["SLICER"])
    assert launcher_path, f"SLICER is {os.environ['SLICER']}, which is not an executable"
    directory = tmp_path_factory.mktemp("install")
    run = start_training(launcher_path, directory, "--install-packages", "fit", "no data set", "--output", "model")
    assert run.wait() == 2, run.output
    return launcher_path


@pytest.fixture(scope="module")
def open_window(launcher, tmp_path_factory):
    window = Window(launcher, tmp_path_factory.mktemp("slicer"))
    yield window
    if window.process.poll() is None:
        window.quit()


@pytest.fixture
def window(open_window):
    """Return the window with an empty scene and the module selected."""
    open_window.call("user.reset_window")
    return open_window


@pytest.fixture(scope="session")
def spines(tmp_path_factory):
    """Return mask files of two fractured spines and a whole spine, synthetic if the shared data is absent."""
    if DATA.is_dir():
        return [DATA / f"train/verse/sub-verse{number}_seg-vert_msk.nii.gz" for number in ("004", "005", "631")]
    levels, directory = (
        [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS],
        tmp_path_factory.mktemp("spines"),
    )
    for index, (first, fractured) in enumerate(((8, "L1"), (10, "L2"), (0, "T8"))):
        write_volume(
            make_synthetic_spine(levels[first:], {fractured: ("wedge", 0.5)}), directory / f"spine{index}_msk.nii.gz"
        )
    return sorted(directory.iterdir())
