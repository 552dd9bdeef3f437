"""Load files into the scene through the logics that Slicer's own readers call."""

from pathlib import Path

import numpy as np
import slicer
from vtk.util.numpy_support import vtk_to_numpy

_LABEL_MAP = 1  # vtkSlicerVolumesLogic::LabelMap


def load_volume(path: Path, label_map=False):
    name = path.name.split(".")[0]
    node = slicer.modules.volumes.logic().AddArchetypeVolume(str(path), name, _LABEL_MAP if label_map else 0)
    assert node is not None, f"Slicer cannot read {path}"
    return node


def load_segmentation(path: Path):
    name = path.name.split(".")[0]
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(path), False, name)
    assert node is not None, f"Slicer cannot read {path}"
    return node


def add_volume(volume, name, node_class="vtkMRMLScalarVolumeNode"):
    return slicer.util.addVolumeFromArray(np.ascontiguousarray(volume.voxels.T), volume.ijk_to_ras, name, node_class)


def get_voxels(image):
    """Return a (K, J, I) view of the image's scalars."""
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def save_scene(path: Path):
    assert slicer.mrmlScene.WriteToMRB(str(path))


def save_scene_as_files(path: Path):
    """Write a .mrml and one file per node, as the Save dialog does when told to overwrite all files."""
    scene = slicer.mrmlScene
    scene.SetRootDirectory(str(path.parent))
    for node in slicer.util.getNodesByClass("vtkMRMLStorableNode"):
        if node.GetSaveWithScene() and not node.GetHideFromEditors():
            assert node.AddDefaultStorageNode()
            if storage := node.GetStorageNode():
                storage.SetFileName(str(path.parent / f"{node.GetName()}.{storage.GetDefaultWriteFileExtension()}"))
                assert storage.WriteData(node)
    assert scene.Commit(str(path))


def open_scene(path: Path, clear=True):
    if path.suffix == ".mrb":
        assert slicer.mrmlScene.ReadFromMRB(str(path), clear)
    else:
        slicer.mrmlScene.SetURL(str(path))
        assert slicer.mrmlScene.Connect() if clear else slicer.mrmlScene.Import()


def add_parent_transform(node, to_parent):
    """Put `node` under a new transform node. `to_parent` is a (4, 4) array or a VTK transform."""
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    if isinstance(to_parent, np.ndarray):
        parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(to_parent))
    else:
        parent.SetAndObserveTransformToParent(to_parent)
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent
