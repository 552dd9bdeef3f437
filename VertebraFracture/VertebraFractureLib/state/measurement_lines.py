"""Compute measurement lines and the section plane that contains them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from vertebra_fracture.core import (
    DEGREES,
    HU,
    MIDLINE,
    MM,
    SITES,
    Angle,
    Body,
    Finding,
    Frame,
    HeightSite,
    Study,
    compute_reference_heights_mm,
)
from vertebra_fracture.densitometry import compute_region_outlines_ras
from vertebra_fracture.morphometry import compute_column_axes_ras, compute_coronal_lines_ras, compute_sagittal_lines_ras

LOSS, HEIGHTS, CANAL, CHANGE = "Height loss", "Midline heights", "Wedge and canal", "Change since the prior"
DENSITY = "Density region"
_ANGLE_FIELDS = {  # line mode -> Study attribute
    "Local kyphosis": "local_kyphosis",
    "Thoracic kyphosis": "thoracic_kyphosis",
    "Lumbar lordosis": "lumbar_lordosis",
    "Coronal Cobb": "coronal_cobb",
}
_LABEL_OFFSET_MM = 7.0  # from a line to the center of its label
_REFERENCE_OFFSET_MM = 2.0  # between the lowest height and its reference
_ANGLE_ARM_MM = 45.0  # on each side of an endplate's center


@dataclass(frozen=True)
class Ruler:
    """A line segment with its label."""

    ends_ras: np.ndarray  # (2, 3)
    label_ras: np.ndarray
    text: str = ""
    expected: bool = False  # a reference value: expected without a fracture, or measured in the prior scan
    site: HeightSite | None = None  # set if the reader can measure this height too


@dataclass(frozen=True)
class AnnotatedSection:
    """A plane through the spine with its annotations. The frame's first axis is the plane's normal."""

    frame: Frame
    rulers: tuple[Ruler, ...] = ()
    outline_ras: np.ndarray | None = None  # (N, 3): the expected outline, the prior one, or a density region
    min_view_height_mm: float = 0.0


def get_line_modes(study: Study) -> list[str]:
    """Return the names of the line modes that are available for `study`."""
    angles = [name for name, field in _ANGLE_FIELDS.items() if getattr(study, field)]
    has_density = any(finding.density_hu is not None for finding in study.vertebrae)
    return [LOSS, HEIGHTS, CANAL, *[CHANGE] * bool(study.prior), *[DENSITY] * has_density, *angles]


def compute_section(finding: Finding, study: Study, line_mode: str) -> AnnotatedSection:
    """Return the section for `line_mode`, or the midline heights if `finding` lacks those measurements."""
    line_mode = line_mode if line_mode in get_line_modes(study) else LOSS
    if line_mode in _ANGLE_FIELDS:
        angle = getattr(study, _ANGLE_FIELDS[line_mode])
        return _compute_angle_section(angle, study, coronal=angle is study.coronal_cobb)
    if (body := finding.body) is None or finding.reason:
        return _compute_unmeasured_section(finding)
    build_section = _SECTION_BUILDERS.get(line_mode)
    return (build_section and build_section(finding, body)) or _compute_heights_section(finding, body)


def _compute_unmeasured_section(finding: Finding) -> AnnotatedSection:
    """Return the sagittal section through the reader's rulers, or else through the vertebra's center."""
    frame = finding.body.frame if finding.body else Frame(np.array(finding.center_ras), np.eye(3))
    if finding.review and finding.review.heights:
        right_mm = frame.to_local(np.array(finding.review.heights[-1].ends_ras))[:, 0].mean()
        frame = Frame(frame.center_ras + right_mm * frame.axes_ras[0], frame.axes_ras)
    return AnnotatedSection(frame)


def _compute_heights_section(finding: Finding, body: Body) -> AnnotatedSection:
    anterior = body.frame.axes_ras[1]
    rulers = (
        replace(
            _create_length_ruler(
                body.get_height_line_ras(MIDLINE, index), anterior if site == "anterior" else -anterior
            ),
            site=cast(HeightSite, site),
        )
        for site, index in SITES.items()
    )
    outline_ras = None if finding.expected_mm is None else body.compute_outline_ras(finding.expected_mm)
    return AnnotatedSection(body.frame, tuple(rulers), outline_ras)


def _compute_loss_section(finding: Finding, body: Body) -> AnnotatedSection | None:
    if not finding.is_notable or (lowest := finding.lowest) is None or finding.expected_mm is None:
        return None
    measured, reference = _create_ruler_pair(body, lowest.section, lowest.site, lowest.reference_mm)
    rulers = replace(measured, site="lowest"), replace(reference, site="reference")
    outline_ras = body.compute_outline_ras(compute_reference_heights_mm(finding.expected_mm), lowest.section)
    return AnnotatedSection(body.get_section_frame(lowest.section), rulers, outline_ras)


def _compute_change_section(finding: Finding, body: Body) -> AnnotatedSection | None:
    change = finding.change
    if not (change and change.prior_heights_mm) or change.section is None or change.site is None:
        return None
    rulers = _create_ruler_pair(body, change.section, change.site, change.prior_heights_mm[change.site])
    return AnnotatedSection(body.get_section_frame(change.section), rulers, np.array(change.prior_outline_ras))


def _compute_canal_section(finding: Finding, body: Body) -> AnnotatedSection:
    (_, anterior, superior), lines = body.frame.axes_ras, finding.canal_lines
    upper_ras, lower_ras = compute_sagittal_lines_ras(body)
    wedge = "" if finding.wedge_deg is None else f"wedge {DEGREES.format_value(finding.wedge_deg)}"
    rulers = [Ruler(upper_ras, upper_ras[0]), Ruler(lower_ras, lower_ras.mean(axis=0) - 4 * superior, wedge)]
    if lines and lines.depth_ras:
        rulers.append(_create_length_ruler(lines.depth_ras, -anterior - superior, "canal "))
    if lines and lines.wall_ras and lines.bulge_ras:
        rulers.append(_create_length_ruler(lines.bulge_ras, 1.6 * (superior - anterior), "retropulsion "))
        rulers.append(Ruler(np.array(lines.wall_ras), body.frame.center_ras, expected=True))
    return AnnotatedSection(Frame(body.frame.center_ras - 10 * anterior, body.frame.axes_ras), tuple(rulers))


def _compute_density_section(finding: Finding, body: Body) -> AnnotatedSection | None:
    if finding.density_hu is None:
        return None
    center_ras = body.frame.center_ras
    label = Ruler(np.array([center_ras] * 2), center_ras, HU.format_value(finding.density_hu), expected=True)
    return AnnotatedSection(body.frame, (label,), compute_region_outlines_ras(body)[0])


_SECTION_BUILDERS: dict[str, Callable[[Finding, Body], AnnotatedSection | None]] = {
    LOSS: _compute_loss_section,
    CHANGE: _compute_change_section,
    CANAL: _compute_canal_section,
    DENSITY: _compute_density_section,
}


def _compute_angle_section(angle: Angle, study: Study, coronal: bool) -> AnnotatedSection:
    """Return the section through both end vertebrae of `angle`."""
    bodies = {finding.name: finding.body for finding in study.vertebrae if finding.body}
    end_bodies = [bodies[angle.upper], bodies[angle.lower]]
    right, anterior, superior = compute_column_axes_ras(end_bodies)
    centers_ras = np.array([body.frame.center_ras for body in end_bodies])
    frame = Frame(
        centers_ras.mean(axis=0), np.array([-anterior, right, superior] if coronal else [right, anterior, superior])
    )
    rulers = []
    for side, body in enumerate(end_bodies):
        line_mm = frame.to_local((compute_coronal_lines_ras if coronal else compute_sagittal_lines_ras)(body)[side]) * (
            0,
            1,
            1,
        )
        arm_mm = _ANGLE_ARM_MM * (line_mm[0] - line_mm[1]) / np.linalg.norm(line_mm[0] - line_mm[1])
        label_ras = frame.to_ras(line_mm.mean(axis=0) + 0.8 * arm_mm + (0, 0, _LABEL_OFFSET_MM))
        text = "" if side else DEGREES.format_value(angle.degrees)
        rulers.append(Ruler(frame.to_ras(line_mm.mean(axis=0) + np.array([arm_mm, -arm_mm])), label_ras, text))
    return AnnotatedSection(
        frame, tuple(rulers), min_view_height_mm=float(np.linalg.norm(np.subtract(*centers_ras))) + 2 * _ANGLE_ARM_MM
    )


def _create_ruler_pair(body: Body, section: int, site: int, reference_mm: float) -> tuple[Ruler, Ruler]:
    anterior = body.frame.axes_ras[1]
    reference_ras = body.get_height_line_ras(section, site, reference_mm) + _REFERENCE_OFFSET_MM * anterior
    return _create_length_ruler(body.get_height_line_ras(section, site), -anterior), _create_length_ruler(
        reference_ras, anterior, expected=True
    )


def _create_length_ruler(
    line_ras: ArrayLike, label_direction_ras: np.ndarray, name: str = "", expected: bool = False
) -> Ruler:
    ends_ras = np.array(line_ras)
    text = name + MM.format_number(float(np.linalg.norm(ends_ras[1] - ends_ras[0])))
    return Ruler(ends_ras, ends_ras.mean(axis=0) + _LABEL_OFFSET_MM * label_direction_ras, text, expected)
