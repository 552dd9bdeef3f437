"""The patient that a study or a node belongs to."""

import slicer

from vertebra_fracture.outputs import wording

from .input_nodes import Node
from .result import SceneResult


def format_patient_caption(result: SceneResult) -> str:
    """Return the patient's name, ID, date and accession number. Without an ID, the input's name comes first."""
    exam = result.study.exam
    name = "" if result.study.is_of_another_ct else _get_patient_name(result.ct) or _get_patient_name(result.source)
    return ", ".join(filter(None, [name if exam.patient_id else name or result.name, wording.format_identity(exam)]))


def get_dicom_item(node: Node | None, level: str) -> int:
    """Return the subject hierarchy's "Patient" or "Study" item above `node`, or 0 if there is none."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = node and hierarchy.GetItemByDataNode(node)
    return hierarchy.GetItemAncestorAtLevel(item, level) if item else 0


def _get_patient_name(node: Node | None) -> str:
    item = get_dicom_item(node, "Patient")
    name = slicer.mrmlScene.GetSubjectHierarchyNode().GetItemAttribute(item, "DICOM.PatientName") if item else ""
    return " ".join(name.replace("^", " ").split())
