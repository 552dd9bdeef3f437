"""Migrate the studies of an imported scene."""

from contextlib import suppress

import numpy as np
import slicer
from scipy.spatial import cKDTree

from vertebra_fracture.core import InputError, VertebraMask, run_to_completion
from vertebra_fracture.outputs import create_mask_surface, get_points

from ..state import parts
from ..state.meshes import create_finding_meshes
from ..state.serialization import get_masks
from . import node_factory, visibility
from .result import SceneResult

_NETWORK_PARTS = (parts.POINTS, parts.KEY_POINTS, parts.RECONSTRUCTION)


def migrate_studies() -> None:
    """Redraw studies of format 1, and give duplicates a unique tag. Unreadable studies are left unchanged."""
    tags, has_redrawn = set(), False
    for result in SceneResult.find_all():
        with suppress(InputError):
            if result.tag is None:
                _redraw_format_1(result)
                has_redrawn = True
            elif result.tag in tags:  # the same scene was imported twice
                result.assign_new_tag()
                node_factory.update_part_names(result)
        tags.add(result.tag)
    if has_redrawn and (displayed_result := SceneResult.find_displayed()):
        with suppress(InputError):
            visibility.display_result(displayed_result)


def _redraw_format_1(result: SceneResult) -> None:
    """Recreate the parts of a format 1 study.

    Format 1 used the same file names for every study, so any part may hold another patient's data. Most parts are
    recomputed from the stored findings and masks. Network outputs are kept only where they match their mask.
    """
    masks, nodes = get_masks(result.study), result.get_parts()
    displays = [node.GetDisplayNode() for node in nodes.values() if node.IsA("vtkMRMLDisplayableNode")]
    result.shown = any(display and display.GetVisibility() for display in displays)
    result.assign_new_tag()
    matching_levels = [mask.level for mask in masks if _is_point_cloud_on_mask(result, mask)]
    valid_keys = {(level, part) for level in matching_levels for part in _NETWORK_PARTS}
    visibility.hide_result(result)
    result.remove_parts(nodes.keys() - valid_keys)
    run_to_completion(node_factory.draw_findings(result, create_finding_meshes(result.study)))
    node_factory.update_key_point_colors(result)


def _is_point_cloud_on_mask(result: SceneResult, mask: VertebraMask) -> bool:
    point_cloud = result.get_part(parts.POINTS, mask.level)
    if not (point_cloud and point_cloud.GetPolyData() and point_cloud.GetPolyData().GetNumberOfPoints()):
        return False
    distances_mm = cKDTree(get_points(create_mask_surface(mask))).query(
        slicer.util.arrayFromModelPoints(point_cloud)[::8]
    )[0]
    return bool(np.quantile(distances_mm, 0.9) < max(1.5, 0.75 * mask.volume.spacing_mm.max()))
