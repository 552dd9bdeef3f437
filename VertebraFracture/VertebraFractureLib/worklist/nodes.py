"""The MRML nodes of the open worklist study. Requires Slicer's scene, but not Qt."""

from collections.abc import Collection

import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.core import Study, Volume, run_to_completion

from ..logic import compute_ct_fingerprint
from ..scene import STUDY_ATTRIBUTE, input_nodes, node_factory
from ..scene.input_nodes import Node
from ..scene.result import SceneResult, remove_node
from ..scene.segments import add_segmentation, get_parent_item
from ..state import parts
from ..state.blinding import is_blinded
from ..state.fingerprint import Fingerprint, compute_fingerprint
from ..state.label_map import compute_edit_grid
from ..state.serialization import StoredStudy
from .jobs import LoadedStudy

Window = tuple[float, float]  # width and level
_BONE_WINDOW = 1500.0, 400.0


class StudyNodes:
    """A CT, a segmentation and a result. `visibility.display_result` makes them visible."""

    def __init__(self, name: str, loaded: LoadedStudy, study: Study, previous: "StudyNodes | None") -> None:
        """Add the nodes and remove those of `previous`. `study` is `loaded.study`, blinded if necessary."""
        display = previous and previous.ct and previous.ct.GetDisplayNode()
        window = (display.GetWindow(), display.GetLevel()) if display else previous.window if previous else _BONE_WINDOW
        self.window: Window = window  # carried over from study to study
        self.ct: Node | None = loaded.ct and _add_volume(f"{name} CT", loaded.ct, window)
        edit_grid = compute_edit_grid(loaded.labels, loaded.ct)
        self.source = add_segmentation(self.ct, loaded.labels, loaded.levels, name, edit_grid)
        fingerprint = {} if loaded.is_stale else loaded.fingerprint | compute_ct_fingerprint(self.ct)
        self.result = SceneResult.add_to_scene(self.source, StoredStudy(study, fingerprint, AnalysisOptions()))
        self.result.ct, self.result.stale = self.ct, loaded.is_stale
        self._folder_item = get_parent_item(self.result.node)
        meshes = {key: mesh for key, mesh in loaded.meshes.items() if key[1] == parts.SURFACE or not is_blinded(study)}
        if previous and previous.result.exists:
            self.result.appearance = previous.result.appearance
        # Each node takes Slicer about 10 ms, and five in six are not shown by default.
        self._deferred_meshes = {key: mesh for key, mesh in meshes.items() if key[1] in parts.DETAILS}
        if previous:
            is_detailed = self.result.appearance.shows_details
            self._reuse_parts(previous.result, meshes.keys() - (() if is_detailed else self._deferred_meshes))
            previous.remove_from_scene()
        basic_meshes = {key: mesh for key, mesh in meshes.items() if key not in self._deferred_meshes}
        run_to_completion(node_factory.draw_findings(self.result, basic_meshes))
        self.draw_details(self.result.appearance)

    @property
    def deferred_parts(self) -> set[str]:
        """The model parts that have no nodes until `draw_details` creates them."""
        return {part for _, part in self._deferred_meshes}

    def draw_details(self, appearance: parts.Appearance) -> None:
        """Create the nodes of the deferred parts, if `appearance` shows more than the surfaces."""
        if appearance.shows_details and self._deferred_meshes:
            meshes, self._deferred_meshes = self._deferred_meshes, {}
            run_to_completion(node_factory.draw_models(self.result, meshes))
            node_factory.update_key_point_colors(self.result)
            node_factory.update_part_names(self.result)

    def compute_fingerprint(self) -> Fingerprint | None:
        """Return the segmentation node's current fingerprint, or None if the node was deleted."""
        is_present = slicer.mrmlScene.IsNodePresent(self.source)
        return run_to_completion(compute_fingerprint(input_nodes.read_source(self.source))) if is_present else None

    def remove_from_scene(self) -> None:
        """Remove the study's nodes, but keep any that the user added to its folder item."""
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        has_folder_item = self.result.exists and hierarchy.GetItemAttribute(self._folder_item, STUDY_ATTRIBUTE)
        if self.result.exists:
            part_nodes = self.result.get_parts()  # color tables are removed last, because legends reference them
            self.result.remove_parts(sorted(part_nodes, key=lambda key: part_nodes[key].GetHideFromEditors()))
        for node in filter(None, (self.result.node, self.source, self.ct)):
            remove_node(node)
        if has_folder_item:
            hierarchy.RemoveItem(self._folder_item, False, False)

    def _reuse_parts(self, previous: SceneResult, kept_keys: Collection[tuple[str, str]]) -> None:
        """Take over the part nodes of `previous`. Updating a node is much faster than removing and adding one."""
        if not previous.exists:
            return
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        previous.remove_parts([key for key in previous.get_parts() if key[0] and key not in kept_keys])
        for node in previous.transfer_parts(self.result):
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.SetItemParent(item, self._folder_item)
            if node.IsA("vtkMRMLStorableNode") and node.GetStorageNode():  # it names the previous study's file
                remove_node(node.GetStorageNode())
            if node.IsA("vtkMRMLTransformableNode"):
                node.SetAndObserveTransformNodeID(None)


def _add_volume(name: str, volume: Volume, window: Window) -> Node:
    """Add a scalar volume node that shares memory with `volume`."""
    image, node = vtk.vtkImageData(), slicer.vtkMRMLScalarVolumeNode()
    image.SetDimensions(*volume.voxels.shape)
    image.GetPointData().SetScalars(numpy_to_vtk(volume.voxels.ravel("F")))
    node.SetName(name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
    slicer.mrmlScene.AddNode(node)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().AutoWindowLevelOff()  # before setting the image, to skip the histogram
    node.GetDisplayNode().SetWindowLevel(*window)
    node.SetAndObserveImageData(image)
    return node
