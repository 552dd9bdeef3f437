"""The tests share one panel, as in Slicer, so that its worker stays loaded. The scene is cleared after each test."""

import pytest
from PyQt5 import QtWidgets

from slicer_host.panel_driver import PanelDriver


@pytest.fixture
def host(session_host):
    session_host.clear_messages()
    yield session_host
    logged = session_host.get_messages()
    session_host.scene.mrml.Clear()
    session_host.qt.processEvents()
    assert not logged + session_host.get_messages(), (logged + session_host.get_messages())[0]


@pytest.fixture(scope="session")
def session_driver(session_host):
    driver = PanelDriver(session_host)
    yield driver
    driver.widget.cleanup()


@pytest.fixture
def driver(host, session_driver):
    session_driver.widget.enter()
    yield session_driver
    session_driver.panel.inputs.numbering.currentIndex = 0
    session_driver.panel.inputs.model.currentPath = session_driver.panel.inputs.recommendation.text = ""
    session_driver.panel.inputs.threshold.value = 0
    session_driver.panel.inputs.segmenter.currentPath = ""
    session_driver.panel.inputs.segmenter_choice.currentIndex = 0
    session_driver.panel.findings.flagged_only.checked = False


@pytest.fixture
def set_dialog_path(monkeypatch):
    """Return a function that makes file dialogs return a path, and returns the list of files opened in the browser."""
    opened_paths = []
    monkeypatch.setattr("PyQt5.QtGui.QDesktopServices.openUrl", lambda url: opened_paths.append(url.toLocalFile()))

    def set_path(path):
        for dialog in ("getSaveFileName", "getExistingDirectory"):  # PythonQt returns one string from both
            monkeypatch.setattr(QtWidgets.QFileDialog, dialog, lambda *_: str(path))
        return opened_paths

    return set_path


@pytest.fixture(scope="session")
def standin_weights(tmp_path_factory):
    pytest.importorskip("totalsegmentator", reason="TotalSegmentator is not installed")
    from standin_weights import write_standin_weights

    return write_standin_weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def segmenter(driver, standin_weights, monkeypatch):
    """Restart the worker, if necessary, so that it finds the stand-in weights."""
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", str(standin_weights))
    if getattr(driver, "segmenting_worker", None) is not driver.panel.logic.worker.start():
        driver.panel.logic.worker.stop()
    yield
    driver.segmenting_worker = driver.panel.logic.worker.start()
