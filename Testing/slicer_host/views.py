"""The scene's views, rendered off screen by Slicer's own displayable managers."""

import ctypes.util

import numpy as np
import pytest
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

needs_opengl = pytest.mark.skipif(
    not any(map(ctypes.util.find_library, ("EGL", "OSMesa"))), reason="off-screen OpenGL (EGL or OSMesa) is absent"
)

_SHARED = ("MarkupsDisplayableManager", "ColorLegendDisplayableManager")
_THREE_D = ("CameraDisplayableManager", "ViewDisplayableManager", "ModelDisplayableManager")
_SLICE = ("ModelSliceDisplayableManager", "SegmentationsDisplayableManager2D")


class View:
    def __init__(self, factory, managers, node, size):
        self.renderer, self.window = vtk.vtkRenderer(), vtk.vtkRenderWindow()
        self.window.SetOffScreenRendering(1)
        self.window.SetSize(*size)
        self.window.SetMultiSamples(0)
        self.window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        for manager in (*managers, *_SHARED):
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{manager}"):
                factory.RegisterDisplayableManager(f"vtkMRML{manager}")
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, self.renderer)
        self.managers.SetMRMLDisplayableNode(node)

    def render_image(self):
        """Return a (rows, columns, RGB) image, top row first. As in Slicer, the clipping range is not reset."""
        self.window.Render()
        image_filter = vtk.vtkWindowToImageFilter()
        image_filter.SetInput(self.window)
        image_filter.ReadFrontBufferOff()
        image_filter.Update()
        columns, rows = self.window.GetSize()
        return np.array(
            vtk_to_numpy(image_filter.GetOutput().GetPointData().GetScalars()).reshape(rows, columns, 3)[::-1]
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.managers.SetMRMLDisplayableNode(None)
        self.window.Finalize()


class ThreeDView(View):
    def __init__(self, size):
        node = slicer.mrmlScene.GetNodeByID("vtkMRMLViewNode1")
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, (*_THREE_D, "SegmentationsDisplayableManager3D"), node, size)
        self.renderer.SetUseDepthPeeling(node.GetUseDepthPeeling())
        self.renderer.ResetCameraClippingRange()
        self.resize(size)
        self.lights = vtk.vtkLightKit()
        self.lights.AddLightsToRenderer(self.renderer)

    def resize(self, size):
        self.window.SetSize(*size)
        slicer.app.layoutManager().viewWidget(slicer.mrmlScene.GetNodeByID("vtkMRMLViewNode1")).resize(*size)

    def project_to_pixel(self, point_ras):
        """Return the (row, column) at which `point_ras` is rendered."""
        self.renderer.SetWorldPoint(*point_ras, 1.0)
        self.renderer.WorldToDisplay()
        x, y, _ = self.renderer.GetDisplayPoint()
        return self.window.GetSize()[1] - 1 - round(y), round(x)


class SliceView(View):
    def __init__(self, name, size):
        self.logic = logic = slicer.app.applicationLogic().GetSliceLogicByLayoutName(name)
        logic.ResizeSliceNode(*size)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, _SLICE, logic.GetSliceNode(), size)
        self.renderer.GetActiveCamera().ParallelProjectionOn()
        self.mapper, self.image = vtk.vtkImageMapper(), vtk.vtkActor2D()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        self.image.SetMapper(self.mapper)
        self.image.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self.image)

    def render_image(self):
        connection = self.logic.GetImageDataConnection()
        self.mapper.SetInputConnection(connection)
        self.image.SetVisibility(connection is not None)
        return super().render_image()

    def project_to_pixel(self, point_ras):
        """Return the (row, column) at which `point_ras` is rendered."""
        xy_to_ras = slicer.util.arrayFromVTKMatrix(self.logic.GetSliceNode().GetXYToRAS())
        x, y, *_ = np.linalg.solve(xy_to_ras, [*point_ras, 1.0])
        return self.window.GetSize()[1] - 1 - round(y), round(x)
