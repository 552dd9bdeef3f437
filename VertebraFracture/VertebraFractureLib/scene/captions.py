"""Name the patient and the date in each view that shows a study."""

import functools
import textwrap
from typing import Any

import slicer
import vtk

from ..state.parts import REPAIR_COLORS
from . import layout, overlay, view_text
from .identity import format_patient_caption
from .input_nodes import Node, get_dicom_instance_uids
from .result import SceneResult
from .view_text import ViewText

CAPTION, REPAIR_LEGEND = "caption", "repair legend"
HIDDEN_OVERLAYS_HINT = "Overlays hidden (H)"
_TOP_POSITION_PX, _BOTTOM_POSITION_PX = (4, -4), (4, 36)  # the latter clears Slicer's name of the volume
_LINE_LENGTH, _NARROW_LINE_LENGTH, _FONT_SIZE_PT = 34, 24, 12
_REPAIR_LEGEND_POSITION_PX, _LINE_HEIGHT_PX = (4, 90), 17  # above a caption at the bottom
_COLOR = (0.90, 0.92, 0.95)
_captioned_volume_ids: dict[str, str] = {}  # by view ID


def update_captions(result: SceneResult) -> None:
    """Show the caption of `result`, and that of its prior in the prior view."""
    for view_id in layout.VIEW_IDS:
        is_prior_view = view_id == layout.PRIOR_VIEW_ID
        shown = (result.prior if layout.is_side_by_side() else None) if is_prior_view else result
        if shown is None or view_id == layout.PLOT_VIEW_ID:
            view_text.set_texts(view_id, CAPTION, [])
            continue
        view = slicer.mrmlScene.GetNodeByID(view_id)
        if view and (layers := overlay.get_composite_node(view)) and view.IsA("vtkMRMLSliceNode"):
            _captioned_volume_ids[view_id] = layers.GetBackgroundVolumeID()
            _observe_layers(layers, view_id)
        line_length = _NARROW_LINE_LENGTH if view_id == layout.STRAIGHTENED_CORONAL_VIEW_ID else _LINE_LENGTH
        lines = [
            *["Prior scan"] * is_prior_view,
            *textwrap.wrap(format_patient_caption(shown), line_length, break_on_hyphens=False),
        ]
        lines += [HIDDEN_OVERLAYS_HINT] * (view_id == layout.SAGITTAL_VIEW_ID and not result.appearance.overlays)
        # Slicer writes its own text at the top of a view that shows a DICOM series.
        is_at_top = view_id in (layout.THREE_D_VIEW_ID, *layout.STRAIGHTENED_VIEW_IDS)
        is_at_top = is_at_top or not get_dicom_instance_uids(shown.ct)
        position_px, alignment = (
            (_TOP_POSITION_PX, vtk.VTK_TEXT_TOP) if is_at_top else (_BOTTOM_POSITION_PX, vtk.VTK_TEXT_BOTTOM)
        )
        view_text.set_texts(
            view_id, CAPTION, [ViewText("\n".join(lines), position_px, _COLOR, False, alignment, _FONT_SIZE_PT)]
        )


def update_repair_legend(result: SceneResult) -> None:
    """Explain the contours of the selected vertebra's repair in the sagittal view, in their colors."""
    finding = result.study.vertebrae[result.selected or 0]
    repair_parts = [
        part for part in REPAIR_COLORS if result.appearance.overlays and result.get_part(part, finding.level)
    ]
    column_px, row_px = _REPAIR_LEGEND_POSITION_PX
    texts = [
        ViewText(
            f"{finding.name}: {part}",
            (column_px, row_px + line * _LINE_HEIGHT_PX),
            overlay.brighten_color(REPAIR_COLORS[part]),
        )
        for line, part in enumerate(reversed(repair_parts))
    ]
    view_text.set_texts(layout.SAGITTAL_VIEW_ID, REPAIR_LEGEND, texts)


@functools.cache
def _observe_layers(layers: Node, view_id: str) -> None:
    """Remove the view's caption when it shows another volume, which may be another patient's."""

    def on_modified(*_: Any) -> None:
        if layers.GetBackgroundVolumeID() != _captioned_volume_ids[view_id]:
            view_text.set_texts(view_id, CAPTION, [])

    layers.AddObserver("ModifiedEvent", on_modified)
