"""Planar faces of a body that lie on bounding planes of the whole vertebra."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core import Body
from ..morphometry import Candidate, Facets, normalize_vectors, select_rows

GRID_TOLERANCE_MM = 0.25  # of a face from a plane of the voxel grid
END_TOLERANCE_MM = 2.0  # the same at the column's ends, where segmenters erode the last slice or two
# An oblique plane is voxelized into steps. Its facets lie within a fraction of a step, and none a full step beyond.
OBLIQUE_MM, OBLIQUE_STEPS, MAX_OBLIQUE_MM, MAX_BEYOND_MM = 0.2, 0.15, 0.7, 2.2
TAPER_MM = 3.0
MIN_ARCH_AREA_MM2 = 25  # a face with this area outside the body also crosses the arch
MIN_FACETS = 10
MIN_HULL_SIDE_FRACTION = 0.25  # of the body's outline must lie near a side of the hull

# Cosines of normals.
END_FACE_COSINE = 0.7  # with the column: above this, a face is an end of the body rather than a wall
AXIAL_FACE_COSINE = 0.9  # above this, it is an axial plane
PARALLEL_COSINE = 0.95
FACE_COSINE, PLANE_COSINE, INLIER_COSINE = 0.8, 0.85, 0.88  # of a facet with a face, a fitted plane and a hypothesis

# The plane search: hypotheses converge on the outermost facets, and the best are fitted in narrowing bands.
HYPOTHESIS_COUNT, HYPOTHESIS_DEPTHS_MM = 48, (12, 8, 6)
SUPPORT_MM, MIN_SUPPORT, MAX_HYPOTHESIS_BEYOND_MM = 1.5, 0.04, 8
MAX_PLANE_COUNT, FIT_BANDS_MM = 3, (3.0, 1.5, 0.8)


@dataclass(frozen=True, eq=False)
class PlanarFace:
    """A planar part of a body's surface."""

    normal: np.ndarray
    offset_mm: float
    area_fraction: float  # of the body's outline, seen along the normal
    crosses_arch: bool
    is_grid_aligned: bool


def find_outermost_faces(
    candidate: Candidate, include_ends: bool = True, include_oblique: bool = True
) -> Iterator[PlanarFace]:
    """Yield the faces on the grid's planes and, if `include_oblique`, on fitted planes.

    Axial faces are omitted unless `include_ends`.
    """
    facets, grid = candidate.solid.facets, candidate.solid.mask
    if len(candidate.body_facets.normals) < MIN_FACETS:
        return

    def is_eligible(normal: np.ndarray) -> bool:
        return include_ends or abs(normal @ candidate.up) < AXIAL_FACE_COSINE

    grid_normals = normalize_vectors(grid.ras_to_ijk[:3, :3])
    for normal in filter(is_eligible, [*grid_normals, *-grid_normals]):
        tolerance_mm = END_TOLERANCE_MM if abs(normal @ candidate.up) > END_FACE_COSINE else GRID_TOLERANCE_MM
        yield _measure_face(candidate, normal, (facets.points_ras @ normal).max(), tolerance_mm, True)
    for normal, offset_mm in _find_planes(facets, candidate.body_facets, is_eligible) if include_oblique else ():
        step_mm = np.abs(normal @ grid.ijk_to_ras[:3, :3]).sum()
        if (facets.points_ras @ normal).max() < offset_mm + min(OBLIQUE_MM + step_mm, MAX_BEYOND_MM):
            tolerance_mm = min(OBLIQUE_MM + OBLIQUE_STEPS * step_mm, MAX_OBLIQUE_MM)
            yield _measure_face(candidate, normal, offset_mm, tolerance_mm, False)


def find_stepped_faces(candidate: Candidate, body: Body) -> Iterator[PlanarFace]:
    """Yield the faces on the hull's sides. On thick slices an oblique cut has coarse steps, which no plane fits.

    The voxel layer under a cut is as full as the next layer, whereas bone tapers. Tapering reduces `area_fraction`.
    """
    hull, lattice, facets = candidate.hull, candidate.solid.lattice, candidate.body_facets
    layers_mm = np.abs(hull.normals @ lattice.ijk_to_ras[:3, :3]).max(1)
    silhouettes_mm2 = body.compute_silhouettes_mm2(hull.normals)
    # A test on every fourth facet rejects nearly all sides cheaply.
    near = hull.normals @ facets.points_ras[::4].T.copy() > (hull.offsets_mm - layers_mm / 2 - 0.5)[:, None]
    for side in np.flatnonzero(near @ (4 * facets.areas_mm2[::4]) > MIN_HULL_SIDE_FRACTION * silhouettes_mm2):
        normal, offset_mm, layer_mm = hull.normals[side], hull.offsets_mm[side], layers_mm[side]
        layers = _compute_layer_indices(candidate.solid.lattice_ras @ normal, offset_mm, layer_mm)
        in_body, layers = body.contains_points(select_rows(candidate.solid.lattice_ras, layers < 2)), layers[layers < 2]
        outer_mm2, inner_mm2, arch_mm2 = (
            np.count_nonzero(part & (layers == layer)) * lattice.voxel_mm3 / layer_mm
            for part, layer in ((in_body, 0), (in_body, 1), (~in_body, 0))
        )
        area_fraction = outer_mm2 / silhouettes_mm2[side] * outer_mm2 / max(outer_mm2, inner_mm2, 1)
        yield PlanarFace(normal, offset_mm, area_fraction, candidate.has_arch and arch_mm2 > MIN_ARCH_AREA_MM2, False)


def measure_taper_ratio(candidate: Candidate, body: Body, face: PlanarFace) -> float:
    """Return the body's voxel count in the outermost layer under `face`, divided by that TAPER_MM deeper."""
    points_ras = candidate.solid.lattice_ras
    projections_mm = select_rows(points_ras, body.contains_points(points_ras)) @ face.normal
    layer_mm = np.abs(face.normal @ candidate.solid.lattice.ijk_to_ras[:3, :3]).max()
    inner_layer = max(1, round(TAPER_MM / layer_mm))
    counts = np.bincount(
        _compute_layer_indices(projections_mm, projections_mm.max(initial=-np.inf), layer_mm), minlength=inner_layer + 1
    )
    return float(counts[0] / max(counts[inner_layer], 1))


def _compute_layer_indices(projections_mm: np.ndarray, offset_mm: float, layer_mm: float) -> np.ndarray:
    """Return the zero-based index of each voxel center's layer under the plane at `offset_mm`."""
    return ((offset_mm + 0.01 - projections_mm) / layer_mm).astype(int)


def _measure_face(
    candidate: Candidate, normal: np.ndarray, offset_mm: float, tolerance_mm: float, is_grid_aligned: bool
) -> PlanarFace:
    facets, in_body = candidate.solid.facets, candidate.body_facet_mask
    cosines = facets.normals @ normal
    is_on_face = (np.abs(facets.points_ras @ normal - offset_mm) < tolerance_mm) & (cosines > FACE_COSINE)
    body_mm2, arch_mm2 = facets.areas_mm2[is_on_face & in_body].sum(), facets.areas_mm2[is_on_face & ~in_body].sum()
    outline_mm2 = candidate.body_facets.areas_mm2 @ np.abs(cosines[in_body]) / 2
    return PlanarFace(
        normal, offset_mm, body_mm2 / max(outline_mm2, 1e-6), arch_mm2 > MIN_ARCH_AREA_MM2, is_grid_aligned
    )


def _find_planes(
    facets: Facets, body: Facets, is_eligible: Callable[[np.ndarray], bool]
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the normal and offset of planes that contain much of the body's surface and have little beyond them."""
    columns_ras, directions, areas_mm2 = (
        values.T.astype(np.float32, order="C") for values in (body.points_ras, body.normals, body.areas_mm2)
    )
    normals, weighted = directions.T[:: len(areas_mm2) // HYPOTHESIS_COUNT + 1], (directions * areas_mm2).T
    for depth_mm in HYPOTHESIS_DEPTHS_MM:
        projections_mm = normals @ columns_ras
        outermost = projections_mm > projections_mm.max(1, keepdims=True) - depth_mm
        inliers = (outermost & (normals @ directions > INLIER_COSINE)).astype(np.float32)
        normals = normalize_vectors(inliers @ weighted + 1e-3 * normals)
    projections_mm = normals @ columns_ras
    offsets_mm = (inliers * projections_mm) @ areas_mm2 / np.maximum(inliers @ areas_mm2, 1)
    support_mm2 = (inliers * (np.abs(projections_mm - offsets_mm[:, None]) < SUPPORT_MM)) @ areas_mm2
    probes_ras = facets.points_ras[:: len(facets.normals) // 1500 + 1].T.astype(np.float32)
    support_mm2[(normals @ probes_ras).max(1) > offsets_mm + MAX_HYPOTHESIS_BEYOND_MM] = 0
    for _ in range(MAX_PLANE_COUNT):
        best = support_mm2.argmax()
        if support_mm2[best] < MIN_SUPPORT * body.areas_mm2.sum():
            return
        support_mm2[normals @ normals[best] > PARALLEL_COSINE] = 0
        if is_eligible(normals[best]) and (plane := _fit_plane(facets, normals[best].astype(float), offsets_mm[best])):
            yield plane


def _fit_plane(facets: Facets, normal: np.ndarray, offset_mm: float) -> tuple[np.ndarray, float] | None:
    """Fit a plane to the facets near an initial `normal` and `offset_mm`. Return None if there are too few."""
    for band_mm in FIT_BANDS_MM:
        near = np.abs(facets.points_ras @ normal - offset_mm) < band_mm
        points_ras = select_rows(facets.points_ras, near & (facets.normals @ normal > PLANE_COSINE))
        if len(points_ras) < 5:
            return None
        middle_ras = points_ras.sum(0) / len(points_ras)
        centered_mm = points_ras - middle_ras
        fitted = np.linalg.eigh(centered_mm.T @ centered_mm)[1][:, 0]
        normal = fitted if fitted @ normal > 0 else -fitted
        offset_mm = middle_ras @ normal
    return normal, offset_mm
