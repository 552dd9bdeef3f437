"""Install the scene and the fakes in the `slicer` namespace, and open modules as Slicer does."""

import functools
import importlib.util
import os
import re
import shlex
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace

import slicer
import vtk
from PyQt5 import QtCore, QtGui, QtWidgets

from . import layouts, qt_adapter, scripted_module, widgets
from .scene import Scene

# Slicer logs the last on opening any scene with an oblique slice.
_IGNORED_MESSAGES = re.compile("^Info:|bad X server connection|invalid orientation preset name: Reformat")


class Application(QtCore.QObject):
    """The members of qSlicerApplication that the modules, and slicer.util on their behalf, use."""

    startupCompleted = QtCore.pyqtSignal()
    temporaryPath = QtCore.pyqtProperty(str, lambda self: self._logic.GetTemporaryPath())

    slicerUserSettingsFilePath = QtCore.pyqtProperty(str, lambda self: f"{self.temporaryPath}-settings/Slicer.ini")
    launcherExecutableFilePath = QtCore.pyqtProperty(str, lambda self: "/opt/Slicer/Slicer")

    def __init__(self, logic):
        super().__init__()
        self._logic, self._layouts = logic, layouts.LayoutManager()

    def layoutManager(self):
        return self._layouts

    def applicationLogic(self):
        return self._logic

    def topLevelWidgets(self):
        return QtWidgets.QApplication.topLevelWidgets()

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def setOverrideCursor(self, cursor):
        QtWidgets.QApplication.setOverrideCursor(cursor)

    def restoreOverrideCursor(self):
        QtWidgets.QApplication.restoreOverrideCursor()

    def pauseRender(self):
        pass  # views render only on `render_image`

    def resumeRender(self):
        pass


@dataclass(slots=True)
class ModuleDescription:
    """The properties of qSlicerScriptedLoadableModule."""

    path: str
    title: str = ""
    categories: tuple = ()
    dependencies: tuple = ()
    contributors: tuple = ()
    helpText: str = ""
    acknowledgementText: str = ""


class Host:
    def __init__(self):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        self.qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self.qt.setFont(QtGui.QFont("Liberation Sans", 10))
        self._root_directory = tempfile.TemporaryDirectory(prefix="slicer-host-")
        self.temporary_directory = Path(self._root_directory.name) / "temporary"
        self.temporary_directory.mkdir()
        QtCore.QSettings.setPath(QtCore.QSettings.NativeFormat, QtCore.QSettings.UserScope, self._root_directory.name)
        self.clear_messages()
        self.scene = Scene(self.temporary_directory)
        self.application = Application(self.scene.application)
        self.clear_messages()  # slicer-core logs that it has no color table files

        slicer.mrmlScene, slicer.app = self.scene.mrml, qt_adapter.wrap(self.application)
        slicer.modules = SimpleNamespace()
        for name, logic in self.scene.logics.items():
            setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
        slicer.qMRMLNodeComboBox = qt_adapter.ClassProxy(widgets.qMRMLNodeComboBox)
        ctk = ModuleType("ctk")
        ctk.ctkCollapsibleButton = qt_adapter.ClassProxy(widgets.ctkCollapsibleButton)
        ctk.ctkPathLineEdit = qt_adapter.ClassProxy(widgets.ctkPathLineEdit)
        sys.modules.update({"qt": qt_adapter, "ctk": ctk, "slicer.ScriptedLoadableModule": scripted_module})
        self._add_launcher(Path(self._root_directory.name) / "PythonSlicer")

    def _add_launcher(self, path):
        """Add a PythonSlicer script to PATH. As with the real launcher, killing it does not end its child."""
        path.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
        path.chmod(0o755)
        os.environ["PATH"] += os.pathsep + str(path.parent)

    def clear_messages(self):
        self._log = vtk.vtkStringOutputWindow()
        vtk.vtkOutputWindow.SetInstance(self._log)
        qt_adapter.slot_errors.clear()

    def get_messages(self):
        """Return what Slicer would only log: VTK errors and warnings, and exceptions in slots."""
        logged = [text.strip() for text in self._log.GetOutput().split("\n\n")]
        return [text for text in logged if text and not _IGNORED_MESSAGES.search(text)] + qt_adapter.slot_errors

    def discover_module(self, path: Path):
        """Import a module's entry file and instantiate its description, as Slicer does at startup."""
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        entry = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(entry)
        return entry, getattr(entry, path.stem)(ModuleDescription(str(path)))

    def open_module(self, path: Path, width=449):
        """Return the module's widget after setting it up, showing it and entering it."""
        entry, _ = self.discover_module(path)
        frame = qt_adapter.wrap(widgets.qSlicerScriptedLoadableModuleWidget())
        qt_adapter.QVBoxLayout(frame)
        widget = getattr(entry, f"{path.stem}Widget")(frame)
        widget.setup()
        frame.resize(width, 900)
        frame.show()
        frame.activateWindow()
        qt_adapter.unwrap(frame).entered = True
        if hasattr(widget, "enter"):
            widget.enter()
        self.qt.processEvents()
        return widget

    def reload_module(self, widget):
        """Emulate the Reload button: set up a new widget in the old frame without entering it."""
        for child in qt_adapter.unwrap(widget.parent).findChildren(QtWidgets.QWidget):
            child.hide()
        widget.cleanup()
        reloaded = type(widget)(widget.parent)
        reloaded.setup()
        return reloaded

    def wait_until(self, condition, timeout_s=180):
        """Run the event loop until `condition()` holds, and return its longest blocking time in seconds."""
        deadline, max_blocked_s = time.monotonic() + timeout_s, 0.0
        while not condition():
            started = time.monotonic()
            assert started < deadline, f"still waiting after {timeout_s} s\n{self.get_messages()}"
            self.qt.processEvents()
            max_blocked_s = max(max_blocked_s, time.monotonic() - started)
            time.sleep(0.002)
        return max_blocked_s


@functools.cache
def get_host() -> Host:
    """Return this process's single host."""
    return Host()
