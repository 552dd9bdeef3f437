"""A study in the scene: a text node that stores the findings and references the input and display nodes."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import asdict, replace

import slicer

from vertebra_fracture.core import Study, parse_json

from ..state.parts import Appearance
from ..state.serialization import StoredStudy, deserialize_study, serialize_study
from . import PART_ATTRIBUTE, STUDY_ATTRIBUTE
from .input_nodes import Node
from .segments import get_parent_item

_LEVEL_ATTRIBUTE = "VertebraFracture.Level"
_STALE_ATTRIBUTE, _SELECTED_ATTRIBUTE, _APPEARANCE_ATTRIBUTE = (
    "VertebraFracture.Stale",
    "VertebraFracture.Selected",
    "VertebraFracture.Appearance",
)
_SHOWN_ATTRIBUTE, _TAG_ATTRIBUTE = "VertebraFracture.Shown", "VertebraFracture.Tag"
_STALE_SUFFIX = " (out of date)"


class SceneResult:
    """A stateless wrapper of a study's text node. The scene holds all state, so scripts and the panel share it."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._cache: tuple[str, StoredStudy] | None = None

    @staticmethod
    def find_all() -> list["SceneResult"]:
        """Return every study in the scene."""
        return [
            SceneResult(node)
            for node in slicer.util.getNodesByClass("vtkMRMLTextNode")
            if node.GetAttribute(STUDY_ATTRIBUTE)
        ]

    @staticmethod
    def find_by_source(source: Node) -> "SceneResult | None":
        """Return the study that was computed from `source`, if any."""
        return next((result for result in SceneResult.find_all() if result.source is source), None)

    @staticmethod
    def find_displayed() -> "SceneResult | None":
        """Return the displayed study. If several are flagged, as after importing a scene, return the last."""
        results = SceneResult.find_all()
        return max(reversed(results), key=lambda result: result.shown, default=None)

    @staticmethod
    def add_to_scene(source: Node, stored: StoredStudy) -> "SceneResult":
        """Add a study with its folder item. The node is fully initialized before scene observers are notified."""
        scene, hierarchy = slicer.mrmlScene, slicer.mrmlScene.GetSubjectHierarchyNode()
        result = SceneResult(slicer.vtkMRMLTextNode())
        result.node.SetName(f"{source.GetName()} findings")
        result.assign_new_tag()
        result.node.SetAttribute(STUDY_ATTRIBUTE, "true")
        result.stored = stored
        scene.AddNode(result.node)
        result.node.SetNodeReferenceID("source", source.GetID())
        folder_item = hierarchy.CreateFolderItem(get_parent_item(source), f"{source.GetName()} fractures")
        hierarchy.SetItemAttribute(folder_item, STUDY_ATTRIBUTE, "true")
        hierarchy.SetItemExpanded(folder_item, False)
        hierarchy.CreateItem(folder_item, result.node)
        return result

    @property
    def exists(self) -> bool:
        return bool(slicer.mrmlScene.IsNodePresent(self.node))

    @property
    def name(self) -> str:
        return (self.source or self.node).GetName()

    @property
    def source(self) -> Node | None:
        return self.node.GetNodeReference("source")

    @property
    def ct(self) -> Node | None:
        return self.node.GetNodeReference("ct")

    @ct.setter
    def ct(self, node: Node | None) -> None:
        self.node.SetNodeReferenceID("ct", node and node.GetID())

    @property
    def prior(self) -> "SceneResult | None":
        """The study that this study is compared with."""
        return SceneResult(node) if (node := self.node.GetNodeReference("prior")) else None

    @prior.setter
    def prior(self, prior: "SceneResult | None") -> None:
        self.node.SetNodeReferenceID("prior", prior and prior.node.GetID())

    @property
    def stored(self) -> StoredStudy:
        text = self.node.GetText()
        if self._cache is None or self._cache[0] != text:
            self._cache = text, deserialize_study(text)
        return self._cache[1]

    @stored.setter
    def stored(self, stored: StoredStudy) -> None:
        self._cache = serialize_study(stored), stored
        self.node.SetText(self._cache[0])

    @property
    def study(self) -> Study:
        return self.stored.study

    @study.setter
    def study(self, study: Study) -> None:
        self.stored = replace(self.stored, study=study)

    @property
    def stale(self) -> bool:
        return self.node.GetAttribute(_STALE_ATTRIBUTE) == "true"

    @stale.setter
    def stale(self, stale: bool) -> None:
        self.node.SetAttribute(_STALE_ATTRIBUTE, str(stale).lower())
        hierarchy, folder_item = slicer.mrmlScene.GetSubjectHierarchyNode(), get_parent_item(self.node)
        if hierarchy.GetItemAttribute(folder_item, STUDY_ATTRIBUTE):
            name = hierarchy.GetItemName(folder_item).removesuffix(_STALE_SUFFIX)
            hierarchy.SetItemName(folder_item, name + _STALE_SUFFIX * stale)

    @property
    def shown(self) -> bool:
        return self.node.GetAttribute(_SHOWN_ATTRIBUTE) == "true"

    @shown.setter
    def shown(self, shown: bool) -> None:
        self.node.SetAttribute(_SHOWN_ATTRIBUTE, str(shown).lower())

    @property
    def tag(self) -> str | None:
        """A random suffix that makes node names unique, because the Save dialog names files after nodes."""
        return self.node.GetAttribute(_TAG_ATTRIBUTE)

    def assign_new_tag(self) -> None:
        """Generate a new tag. The parts are renamed by the next `update_part_names`."""
        name = self.node.GetName().removesuffix(f" {self.tag}")
        self.node.SetAttribute(_TAG_ATTRIBUTE, secrets.token_hex(3))
        self.node.SetName(f"{name} {self.tag}")

    @property
    def selected(self) -> int | None:
        """The index of the selected vertebra in `study.vertebrae`."""
        levels = [finding.level for finding in self.study.vertebrae]
        level = self.node.GetAttribute(_SELECTED_ATTRIBUTE)
        return levels.index(level) if level in levels else None

    @selected.setter
    def selected(self, index: int | None) -> None:
        self.node.SetAttribute(_SELECTED_ATTRIBUTE, "" if index is None else self.study.vertebrae[index].level)

    @property
    def appearance(self) -> Appearance:
        saved = parse_json(self.node.GetAttribute(_APPEARANCE_ATTRIBUTE) or "{}")
        saved = {name: value for name, value in saved.items() if name in vars(Appearance())}
        return Appearance(**saved | {"opacity": Appearance().opacity | saved.get("opacity", {})})

    @appearance.setter
    def appearance(self, appearance: Appearance) -> None:
        self.node.SetAttribute(_APPEARANCE_ATTRIBUTE, json.dumps(asdict(appearance)))

    def get_parts(self) -> dict[tuple[str, str], Node]:
        """Return the study's display nodes by (level, part). The level is "" for study-wide parts."""
        nodes = (
            self.node.GetNthNodeReference("part", index) for index in range(self.node.GetNumberOfNodeReferences("part"))
        )
        return {
            (node.GetAttribute(_LEVEL_ATTRIBUTE) or "", node.GetAttribute(PART_ATTRIBUTE)): node
            for node in nodes
            if node
        }

    def get_part(self, part: str, level: str = "") -> Node | None:
        """Return the node of `part`, or None if it was never created or the user deleted it."""
        return self.get_parts().get((level, part))

    def ensure_part(self, node_class: str, part: str, level: str = "") -> Node:
        """Return the node of `part`, creating it if it does not exist."""
        if node := self.get_part(part, level):
            return node
        node = getattr(slicer, node_class)()
        self.set_part_name(node, part, level)
        node.SetAttribute(PART_ATTRIBUTE, part)
        node.SetAttribute(_LEVEL_ATTRIBUTE, level)
        slicer.mrmlScene.AddNode(node)
        self.node.AddNodeReferenceID("part", node.GetID())
        if node.IsA("vtkMRMLDisplayableNode"):
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetVisibility(False)
        if not node.GetHideFromEditors():
            slicer.mrmlScene.GetSubjectHierarchyNode().CreateItem(get_parent_item(self.node), node)
        return node

    def set_part_name(self, node: Node, part: str, level: str = "") -> None:
        """Name `node`. Plot series get no tag, because they have no file and the legend shows their names."""
        name = f"{level} {part}" if level else part[0].upper() + part[1:]
        node.SetName(f"{name} {self.tag}" if node.IsA("vtkMRMLStorableNode") else name)

    def transfer_parts(self, other: "SceneResult") -> list[Node]:
        """Move all part nodes to `other` and return them. The caller must redraw them from `other`'s findings."""
        nodes = list(self.get_parts().values())
        self.node.RemoveNodeReferenceIDs("part")
        for node in nodes:
            other.node.AddNodeReferenceID("part", node.GetID())
        return nodes

    def remove_parts(self, keys: Iterable[tuple[str, str]]) -> None:
        """Remove the parts with these (level, part) keys, including their display and storage nodes."""
        parts = self.get_parts()
        for node in [parts[key] for key in keys if key in parts]:
            remove_node(node)


def remove_node(node: Node) -> None:
    """Remove `node` from the scene, including its display and storage nodes."""
    dependent_nodes = [node.GetStorageNode()] if node.IsA("vtkMRMLStorableNode") else []
    if node.IsA("vtkMRMLDisplayableNode"):
        dependent_nodes += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    for removed_node in (node, *dependent_nodes):
        if removed_node and slicer.mrmlScene.IsNodePresent(removed_node):
            slicer.mrmlScene.RemoveNode(removed_node)


def is_result_part(node: Node) -> bool:
    """Return whether this module created `node` to display a result."""
    return bool(node.GetAttribute(PART_ATTRIBUTE))
