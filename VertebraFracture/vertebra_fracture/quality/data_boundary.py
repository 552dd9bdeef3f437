"""Detect bodies that end where the scanned data ends: at the CT's grid, at padding, or at the field of view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import THORACOLUMBAR, Reason, Volume
from ..morphometry import Sample, Vertebra, normalize_vectors
from .field_of_view import FieldOfView, find_field_of_view

MAX_PADDING_HU = -990  # padding is one constant value below this, or 0
PROBE_OFFSETS_MM = np.array([-4, 1.5, 3, 5, 8])  # outward from the mask; segmenters round a cut off within 3 mm
MAX_BOUNDARY_FRACTION = 0.1  # of the body's surface
SURFACE_POINT_COUNT = 1500


def exclude_cut_bodies(vertebrae: Sequence[Vertebra], ct: Volume | None) -> list[Vertebra]:
    """Return one scan's `vertebrae`, with those through whose body the end of the data passes marked as cut.

    The end of the data is read from `ct`. If an arch is missing, a field of view is also sought in the masks.
    """
    field_of_view = None
    if any(vertebra.sample and not vertebra.sample.has_arch for vertebra in vertebrae):
        field_of_view = find_field_of_view([v.mask.volume for v in vertebrae if v.mask.level in THORACOLUMBAR])
    return [
        replace(vertebra, reason=Reason.CUT, sample=None, doubts=())
        if vertebra.sample and _is_cut(vertebra.sample, ct, field_of_view)
        else vertebra
        for vertebra in vertebrae
    ]


def _is_cut(sample: Sample, ct: Volume | None, field_of_view: FieldOfView | None) -> bool:
    """Return whether much of the body's surface has scanned data inside and none outside."""
    if ct is None and field_of_view is None:
        return False
    probes_ras = _locate_probes_ras(sample)
    is_boundary = np.zeros(probes_ras.shape[1], bool)
    if field_of_view:
        is_boundary |= ~field_of_view.contains(probes_ras[1])
    if ct is not None:
        inner_hu, _, outer_hu, *distant_hu = ct.sample(probes_ras, outside=-np.inf, order=0)
        is_padding = np.equal(distant_hu, outer_hu).all(0) & ((outer_hu < MAX_PADDING_HU) | (outer_hu == 0))
        is_boundary |= (np.isneginf(outer_hu) | is_padding) & (inner_hu > outer_hu)
    return bool(is_boundary.sum() > MAX_BOUNDARY_FRACTION * len(is_boundary))


def _locate_probes_ras(sample: Sample) -> np.ndarray:
    """Return points (offsets, N, 3) at PROBE_OFFSETS_MM along the normals of the body's surface."""
    body = sample.body
    half_mm = np.array([body.width_mm, body.depth_mm, body.heights_mm.max()]) / 2
    points_mm = sample.points_mm[:: len(sample.points_mm) // SURFACE_POINT_COUNT + 1]
    points_mm = points_mm[(np.abs(points_mm) < 1.15 * half_mm + 2).all(1)]
    normals = normalize_vectors(points_mm**3 / half_mm**4)  # of a superellipsoid of the body's size
    return body.frame.to_ras(points_mm + PROBE_OFFSETS_MM[:, None, None] * normals)
