"""Fakes of the layout manager and its view widgets."""

import vtk
from PyQt5 import QtCore, QtWidgets

from .scene import SLICE_VIEWS


class ViewWidget(QtWidgets.QWidget):
    """Acts as both widget and view. Its render window and interactor are real, but never render."""

    def __init__(self, size=(400, 600)):
        super().__init__()
        self._window, self._interactor = vtk.vtkGenericOpenGLRenderWindow(), vtk.vtkGenericRenderWindowInteractor()
        self._window.AddRenderer(vtk.vtkRenderer())
        self._interactor.SetRenderWindow(self._window)
        self._interactor.SetInteractorStyle(None)
        self.resize(*size)

    def viewWidget(self):
        return self

    def renderWindow(self):
        return self._window

    def scheduleRender(self):
        pass

    def resize(self, width, height):
        super().resize(width, height)
        self._window.SetSize(width, height)
        self._window.InvokeEvent("WindowResizeEvent")


class ThreeDWidget(ViewWidget):
    def threeDView(self):
        return self


class SliceWidget(ViewWidget):
    """Also acts as its controller and that controller's slider."""

    spinBoxVisible = QtCore.pyqtProperty(bool, lambda self: False, lambda self, is_visible: None)

    def sliceController(self):
        return self

    def sliceOffsetSlider(self):
        return self


class PlotWidget(ViewWidget):
    """The chart is real."""

    scheduleRender = None  # qMRMLPlotView has no such method

    def __init__(self):
        super().__init__()
        self._chart = vtk.vtkChartXY()

    def plotView(self):
        return self

    def chart(self):
        return self._chart


class LayoutManager(QtCore.QObject):
    def __init__(self):
        super().__init__()
        self._widgets = {"vtkMRMLViewNode1": ThreeDWidget(), "vtkMRMLPlotViewNodePlotView1": PlotWidget()}
        self._widgets |= {f"vtkMRMLSliceNode{name}": SliceWidget() for name in SLICE_VIEWS}

    def viewWidget(self, node):
        return self._widgets.get(node.GetID())
