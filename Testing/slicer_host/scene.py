"""A real MRML scene with the real module logics."""

import atexit
from pathlib import Path

import slicer
import vtk

LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Cameras": slicer.vtkSlicerCamerasModuleLogic,
    "Data": slicer.vtkSlicerDataModuleLogic,
    "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Models": slicer.vtkSlicerModelsLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Tables": slicer.vtkSlicerTablesLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
    "Transforms": slicer.vtkSlicerTransformLogic,
}
SLICE_VIEWS = {
    "Red": "Axial",
    "Yellow": "Sagittal",
    "Green": "Coronal",
    "SpineSagittal": "Sagittal",
    "SpineCoronal": "Coronal",
}


class Scene:
    def __init__(self, directory: Path):
        self.mrml = slicer.vtkMRMLScene()
        self.mrml.SetRootDirectory(str(directory))
        crosshair = slicer.vtkMRMLCrosshairNode()
        crosshair.SetCrosshairName("default")
        self.mrml.AddNode(crosshair)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.mrml, True)

        self.application = slicer.vtkSlicerApplicationLogic()
        self.application.SetMRMLScene(self.mrml)
        self.application.SetTemporaryPath(str(directory))
        self.application.SetSliceLogics(vtk.vtkCollection())
        self.application.SetViewLogics(vtk.vtkCollection())
        self._remote = slicer.vtkMRMLRemoteIOLogic()  # reading a .mrb needs its cache
        self._remote.SetMRMLScene(self.mrml)
        self._remote.GetCacheManager().SetRemoteCacheDirectory(str(directory))
        self._remote.AddDataIOToScene()

        self.logics = {name: self._attach_logic(logic_class(), name) for name, logic_class in LOGICS.items()}
        self.application.SetColorLogic(self.logics["Colors"])
        self._view = self._attach_logic(slicer.vtkMRMLViewLogic())
        self.application.GetViewLogics().AddItem(self._view)
        self._view.AddViewNode("1").SetMappedInLayout(1)
        camera = slicer.vtkMRMLCameraNode()
        camera.SetLayoutName("1")
        self.mrml.AddNode(camera)
        self._slices = [self._create_slice_logic(name, orientation) for name, orientation in SLICE_VIEWS.items()]
        self._layout = self._attach_logic(slicer.vtkMRMLLayoutLogic())

        self._add_label_colors()
        self.mrml.AddObserver(self.mrml.NodeAboutToBeRemovedEvent, self._remove_item)
        # Python frees the logics in arbitrary order, which crashes if a volume is shown.
        atexit.register(self.mrml.Clear)

    def _add_label_colors(self):
        """Add a substitute for the default label map color table, which slicer-core lacks."""
        colors = slicer.vtkMRMLColorTableNode()
        colors.SetTypeToRandom()
        colors.SetSingletonTag("FileGenericColors.txt")
        colors.SetSaveWithScene(False)
        self.mrml.AddNode(colors)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _remove_item(self, scene, event, node):
        """In Slicer the subject hierarchy's Qt plugin does this."""
        if not scene.IsClosing() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
            hierarchy = scene.GetSubjectHierarchyNode()
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.RemoveItem(item, False, False)

    def _attach_logic(self, logic, module=None):
        logic.SetMRMLApplicationLogic(self.application)
        if module:
            self.application.SetModuleLogic(module, logic)
        logic.SetMRMLScene(self.mrml)
        return logic

    def _create_slice_logic(self, name, orientation):
        logic = self._attach_logic(slicer.vtkMRMLSliceLogic())
        self.application.GetSliceLogics().AddItem(logic)
        node = logic.AddSliceNode(name)
        node.SetDefaultOrientation(orientation)
        node.SetOrientation(orientation)
        node.SetMappedInLayout(1)
        logic.ResizeSliceNode(500, 700)
        return logic
