"""The measurements in a study's findings, which do not depend on a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import (
    BURST_RETROPULSION_MM,
    MIDLINE,
    SITES,
    Angle,
    Doubt,
    Finding,
    Heights,
    Morphometry,
    Study,
    find_lowest_height,
)
from . import alignment
from .arch import encode_arch
from .canal import Canal, measure_canals
from .features import measure_height_loss
from .vertebra import Vertebra


def build_findings(vertebrae: Sequence[Vertebra]) -> list[Finding]:
    """Return an ungraded finding for each of one scan's `vertebrae`, which are in cranial-to-caudal order."""
    canals = iter(measure_canals([vertebra.sample for vertebra in vertebrae if vertebra.sample]))
    return [_build_finding(vertebra, next(canals) if vertebra.sample else Canal()) for vertebra in vertebrae]


def add_height_loss(finding: Finding) -> Finding:
    """Return `finding` with the height loss that follows from its `body` and `expected_mm`."""
    if finding.body is None or finding.expected_mm is None:
        return finding
    lowest = find_lowest_height(finding.body, finding.expected_mm)
    return finding.with_values(
        lowest_height_mm=lowest.height_mm, reference_height_mm=lowest.reference_mm, height_loss=lowest.loss
    )


def add_alignment(study: Study) -> Study:
    """Return `study` with its Cobb angles. Its fractures determine only where the local kyphosis is measured."""
    bodies = {finding.level: finding.body for finding in study.assessed if finding.body}
    fractured_levels = [finding.level for finding in study.assessed if finding.fractured]

    def add_position(angle: Angle | None) -> Angle | None:
        return angle and replace(angle, position=study.exam.position)

    return replace(
        study,
        local_kyphosis=add_position(alignment.measure_local_kyphosis(bodies, fractured_levels)),
        thoracic_kyphosis=add_position(alignment.measure_thoracic_kyphosis(bodies)),
        lumbar_lordosis=add_position(alignment.measure_lumbar_lordosis(bodies)),
        coronal_cobb=add_position(alignment.measure_coronal_cobb(bodies)),
    )


def _build_finding(vertebra: Vertebra, canal: Canal) -> Finding:
    mask, sample = vertebra.mask, vertebra.sample
    mask_mm3 = round(np.count_nonzero(mask.volume.voxels) * mask.volume.voxel_mm3, 1)
    finding = Finding(mask.level, vertebra.center_ras, vertebra.reason, mask=mask, mask_mm3=mask_mm3)
    if sample is None:
        return finding
    if Doubt.CANAL_FILLED in vertebra.doubts and (canal.retropulsion_mm or 0.0) < BURST_RETROPULSION_MM:
        canal = Canal(replace(canal.lines, depth_ras=None))  # the narrowing is a segmentation error
    morphometry = Morphometry(
        heights_mm=_get_midline_heights(sample.body.heights_mm),
        expected_heights_mm=_get_midline_heights(sample.expected_mm),
        measured_height_loss=measure_height_loss(sample),
        wedge_deg=alignment.compute_kyphosis_deg(sample.body, sample.body),
        retropulsion_mm=canal.retropulsion_mm,
        canal_mm=canal.depth_mm,
        canal_narrowing=canal.narrowing,
        canal_lines=canal.lines,
        body=sample.body,
        expected_mm=sample.expected_mm,
        slice_mm=sample.slice_mm,
        arch=encode_arch(sample.points_mm, sample.body) if sample.has_arch else None,
    )
    return add_height_loss(replace(finding, morphometry=morphometry, doubts=vertebra.doubts))


def _get_midline_heights(grid_mm: np.ndarray) -> Heights:
    return Heights(**{site: float(grid_mm[MIDLINE, index]) for site, index in SITES.items()})
