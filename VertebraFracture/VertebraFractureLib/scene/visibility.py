"""Control which study is displayed, and the visibility and color of its nodes."""

from dataclasses import replace

import slicer

from vertebra_fracture.core import Finding
from vertebra_fracture.outputs import BONE_COLOR

from ..state import parts
from ..state.blinding import is_blinded
from ..state.measurement_lines import AnnotatedSection, compute_section
from ..state.sections import limit_tilt
from . import (
    annotations,
    camera,
    captions,
    key_point_probe,
    key_points,
    layout,
    legends,
    level_labels,
    overlay,
    plot,
    rulers,
    side_by_side,
    slices,
    straightened_views,
    view_nodes,
)
from .result import SceneResult

_SHELL_COLOR = (0.92, 1.0, 0.95)
_CONTOUR_COLOR = (0.45, 1.0, 0.85)  # of the reconstruction, beside key points


def display_result(result: SceneResult) -> None:
    """Display `result` and hide all other studies. Without a selection, select the most severe finding."""
    vertebrae = result.study.vertebrae
    if result.selected is None:
        result.selected = max(range(len(vertebrae)), key=lambda index: _get_severity(vertebrae[index]))
    result.appearance = replace(result.appearance, collapse=1.0)
    with slicer.util.RenderBlocker():
        for other in SceneResult.find_all():
            other.shown = other.node is result.node
            if not other.shown:
                hide_result(other)
        side_by_side.unlink_views()
        layout.activate_layout(_choose_layout(result))
        _show_images(result)
        plot.show_plot(result)
        update_display(result)
        section = _get_selected_section(result)
        if not section.min_view_height_mm:  # a coronal angle has its own plane
            section = replace(section, frame=limit_tilt(section.frame, vertebrae))
        slices.align_slice_views(result, _get_selected_finding(result), section, zoom=True)
        side_by_side.link_views(result)
        camera.fit_camera(result)


def select_vertebra(result: SceneResult, index: int) -> None:
    """Select vertebra `index` and move the views to it."""
    result.selected = index
    with slicer.util.RenderBlocker():
        if not overlay.has_layers(result):
            overlay.set_layers(result)
        straightened_views.update_images(result)
        update_display(result)
        _align_slice_views(result, zoom=False)
        side_by_side.link_views(result)
        camera.center_on_selection(result)


def set_appearance(result: SceneResult, appearance: parts.Appearance) -> None:
    """Apply `appearance`, moving only the views that the change affects."""
    previous, previous_layout, result.appearance = result.appearance, _choose_layout(result), appearance
    if previous.side_by_side != appearance.side_by_side:
        display_result(result)
        return
    with slicer.util.RenderBlocker():
        if _choose_layout(result) != previous_layout and layout.is_active(previous_layout):
            layout.activate_layout(_choose_layout(result))
            _show_images(result)
        update_display(result)
        if previous.alone != appearance.alone or parts.KEY_POINTS in {*previous.shown} ^ {*appearance.shown}:
            camera.fit_camera(result)
        if previous.lines != appearance.lines:
            _align_slice_views(result, zoom=True)


def update_display(result: SceneResult) -> None:
    """Update the display nodes from the result's findings, appearance and selection."""
    appearance, selected, existing_parts = result.appearance, _get_selected_finding(result), result.get_parts()
    visible_parts = {part for _, part in existing_parts} & {*appearance.shown}
    if appearance.shown and not visible_parts:  # a setting from another study, whose parts this one lacks
        visible_parts = {parts.SURFACE}
    # Finding colors would obscure endplates and key points.
    is_colored = not ({parts.ENDPLATES, parts.KEY_POINTS} & visible_parts or is_blinded(result.study))
    _update_vertebra_models(result, visible_parts, is_colored)
    _update_legends_and_glyphs(result, visible_parts, is_colored)
    key_points.update_morphed_surface(result)
    key_point_probe.hide_probe()

    has_outlines = appearance.overlays and parts.KEY_POINTS not in visible_parts
    overlay.update_outlines(result, has_outlines)
    if result.prior and layout.is_side_by_side():
        overlay.update_outlines(result.prior, has_outlines, is_prior=True)
    if length_labels := result.get_part(annotations.LENGTH_LABELS):
        length_labels.GetDisplayNode().SetVisibility(True)
    annotations.update_annotations(result, selected, _get_selected_section(result))
    level_labels.update_level_labels(result, selected)
    rulers.update_rulers(result)
    for (level, _), node in result.get_parts().items():
        if not level and node.IsA("vtkMRMLDisplayableNode") and node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility2D(appearance.overlays)
    straightened_views.update_labels(result)
    captions.update_captions(result)
    captions.update_repair_legend(result)
    plot.highlight_level(result, selected)
    camera.fit_clipping_range()


def hide_result(result: SceneResult) -> None:
    """Hide the study in all views."""
    if result.shown:
        view_nodes.remove_all()
    for node in result.get_parts().values():
        if node.IsA("vtkMRMLDisplayableNode") and node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility(False)


def _choose_layout(result: SceneResult) -> str:
    if side_by_side.is_enabled(result):
        return layout.SIDE_BY_SIDE_LAYOUT
    return layout.KEY_POINT_LAYOUT if result.appearance.view_preset == "Key points" else layout.READING_LAYOUT


def _show_images(result: SceneResult) -> None:
    overlay.set_layers(result)
    straightened_views.fit_views(result)
    straightened_views.update_images(result)


def _align_slice_views(result: SceneResult, zoom: bool) -> None:
    slices.align_slice_views(result, _get_selected_finding(result), _get_selected_section(result), zoom)


def _update_vertebra_models(result: SceneResult, visible_parts: set[str], is_colored: bool) -> None:
    appearance, selected = result.appearance, _get_selected_finding(result)
    findings = {finding.level: finding for finding in result.study.vertebrae}
    for (level, part), node in result.get_parts().items():
        if part in parts.REPAIR_COLORS:
            with slicer.util.NodeModify(node.GetDisplayNode()) as display:
                display.SetVisibility(level in findings)
                display.SetVisibility3D(False)
                display.SetVisibility2D(appearance.overlays)
                display.SetSliceIntersectionThickness(2)
                display.SetColor(*parts.REPAIR_COLORS[part])
        if part not in parts.MODELS:
            continue
        finding = findings.get(level)
        is_in_3d = part in visible_parts and (finding is selected if appearance.alone else finding is not None)
        is_contour = part == parts.RECONSTRUCTION and parts.KEY_POINTS in visible_parts and not is_in_3d
        with slicer.util.NodeModify(node.GetDisplayNode()) as display:
            display.SetVisibility(is_in_3d or is_contour)
            # Stored key points lie inside their glyphs, unless those are morphed.
            display.SetVisibility3D(is_in_3d and not (part == parts.KEY_POINTS and appearance.is_morphed))
            display.SetVisibility2D(appearance.overlays and part in (parts.RESTORED, parts.RECONSTRUCTION))
            display.SetOpacity(appearance.opacity[part])
            if part == parts.RESTORED or is_contour:
                display.SetColor(*(_CONTOUR_COLOR if is_contour else _SHELL_COLOR))
            elif finding:
                display.SetColor(*(appearance.get_color(finding, result.study) if is_colored else BONE_COLOR))


def _update_legends_and_glyphs(result: SceneResult, visible_parts: set[str], is_colored: bool) -> None:
    coloring = result.appearance.probability
    if not legends.get_color_table(result, legends.GRADE.name):  # a scene of an earlier release
        legends.draw_legend(result, legends.GRADE)
        legends.draw_legend(result, legends.KEY_POINT)
    visible_legends = [legends.HEIGHT_LOSS] if parts.ENDPLATES in visible_parts else []
    if parts.KEY_POINTS not in visible_parts:
        key_points.hide_glyphs()
    elif key_points.show_glyphs(result):
        visible_legends.append(legends.KEY_POINT)
    if visible_parts and is_colored:
        visible_legends.append(legends.GRADE if coloring == parts.GRADE else legends.PROBABILITY)
        if coloring != parts.GRADE:
            legends.set_legend_scale(result, legends.PROBABILITY, f"{parts.VERTEBRA_COLORINGS[coloring]} (%)", 100)
    legends.set_visible_legends(result, visible_legends)


def _get_severity(finding: Finding) -> tuple[int, bool, float]:
    return finding.grade or 0, bool(finding.doubts), finding.probability or -1


def _get_selected_finding(result: SceneResult) -> Finding:
    return result.study.vertebrae[result.selected or 0]


def _get_selected_section(result: SceneResult) -> AnnotatedSection:
    return compute_section(_get_selected_finding(result), result.study, result.appearance.lines)
