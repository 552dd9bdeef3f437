"""Detection of bodies that are truncated by the boundary of a scan or of a segmenter's crop.

The image bounds are uninformative, because masks are often cropped tightly or padded. A cut appears as a planar
outermost face. The thresholds separate such faces from anatomical ones in real masks;
Testing/benchmarks/truncation.py evaluates them.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from ..core import Body
from ..morphometry import Candidate
from .planar_faces import (
    END_FACE_COSINE,
    END_TOLERANCE_MM,
    GRID_TOLERANCE_MM,
    PARALLEL_COSINE,
    TAPER_MM,
    PlanarFace,
    find_outermost_faces,
    find_stepped_faces,
    measure_taper_ratio,
)

# The minimum loss of height or footprint at which a planar face counts as a cut.
MIN_LOSS = 0.1
MIN_LOSS_ISOLATED = 0.05  # an isolated vertebra is its own reference, so its loss is underestimated
MIN_LOSS_TAPERING = 0.15
MIN_CUT_TAPER_RATIO = 0.75  # a cut ends abruptly, whereas bone tapers

# Cosines of a face's normal.
ENDPLATE_COSINE = 0.45  # with the column, above which a face can remove height
POSTERIOR_COSINE = 0.8  # with the body's posterior direction

# The minimum area fractions at which a face counts.
MIN_FACE_AREA = 0.15
ENDPLATE_AREA, OBLIQUE_ENDPLATE_AREA = 0.2, 0.33
MID_COLUMN_ENDPLATE_AREA = 0.5  # with bone beyond it; a wedge can be coplanar with its articular processes
WALL_AND_ARCH_AREA, WALL_AREA, OBLIQUE_WALL_AREA = 0.32, 0.33, 0.4
# Without a measured loss; the posterior wall is flat at every level.
ONE_SIDED_WALL_AREA, ONE_SIDED_POSTERIOR_AREA = (0.45, 0.58)
ONE_SIDED_EXCESS_AREA = 0.2  # over the opposite face
STEPPED_AREA, CORROBORATED_STEPPED_AREA = 0.6, 0.4

LOWEST_REGION_FRACTION = 0.3  # of the endplate grid
MIN_LOWEST_ON_FACE, MIN_GRID_ON_FACE = 0.35, 0.6  # of that region, and of the whole grid
BEYOND_MM, BEYOND_FACETS = 3, 10  # a plane with this much bone beyond it is not the scan's boundary


@dataclass(frozen=True, eq=False)
class SizeDeficit:
    """The fractions of its expected size that a body lacks."""

    body: Body
    heights: np.ndarray  # at each point of the endplate grid
    width: float
    depth: float

    @cached_property
    def lowest_region(self) -> np.ndarray:
        """The part of the endplate grid with the largest loss, as a boolean array."""
        return self.heights >= np.sort(self.heights, axis=None)[-round(LOWEST_REGION_FRACTION * self.heights.size)]

    @cached_property
    def height(self) -> float:
        """The mean loss in `lowest_region`."""
        return float(self.heights[self.lowest_region].mean())

    def project_footprint_loss(self, normal: np.ndarray) -> float:
        """Return the loss of footprint in the direction `normal`."""
        weights = (self.body.frame.axes_ras[:2] @ normal) ** 2
        return float(weights @ [self.width, self.depth] / max(weights.sum(), 1e-6))


def is_truncated(candidate: Candidate, deficit: SizeDeficit | None = None) -> bool:
    """Return whether a planar outermost face explains `deficit` or, if it is None, the lack of a measurable body."""
    include_ends = include_oblique = True
    if deficit:
        stepped = list(find_stepped_faces(candidate, deficit.body))
        if any(_is_stepped_cut(face, candidate, deficit) for face in stepped):
            return True
        include_ends = deficit.height > (MIN_LOSS_ISOLATED if candidate.is_alone else MIN_LOSS)
        # Plane fitting is slow. Without a deficit only a large face counts, and such a face lies near the hull.
        include_oblique = include_ends or bool(stepped) or max(deficit.width, deficit.depth) > MIN_LOSS / 2
    faces = [
        face
        for face in find_outermost_faces(candidate, include_ends, include_oblique)
        if face.area_fraction > MIN_FACE_AREA
    ]
    return any(
        _is_endplate_cut(face, candidate, deficit) or _is_wall_cut(face, faces, candidate, deficit) for face in faces
    )


def _is_stepped_cut(face: PlanarFace, candidate: Candidate, deficit: SizeDeficit) -> bool:
    if abs(face.normal @ candidate.up) > END_FACE_COSINE:  # a whole endplate may lie in one thick slice
        return (
            face.area_fraction > STEPPED_AREA
            and deficit.height > MIN_LOSS
            and not _is_natural_rim(face, candidate, deficit)
        )
    is_corroborated = face.crosses_arch or deficit.project_footprint_loss(face.normal) > MIN_LOSS
    if face.area_fraction < (CORROBORATED_STEPPED_AREA if is_corroborated else STEPPED_AREA):
        return False
    return not _is_natural_wall(face, candidate, deficit)


def _is_endplate_cut(face: PlanarFace, candidate: Candidate, deficit: SizeDeficit | None) -> bool:
    if abs(face.normal @ candidate.up) < ENDPLATE_COSINE or face.area_fraction < ENDPLATE_AREA:
        return False
    crosses_arch = face.crosses_arch and not candidate.scan_lacks_arches
    min_loss = MIN_LOSS_ISOLATED if crosses_arch and candidate.is_alone else MIN_LOSS
    if deficit and (not _explains_height_loss(face, deficit, min_loss) or _is_natural_rim(face, candidate, deficit)):
        return False
    if crosses_arch and face.area_fraction > MID_COLUMN_ENDPLATE_AREA:
        return True
    return (crosses_arch or face.is_grid_aligned or face.area_fraction > OBLIQUE_ENDPLATE_AREA) and _is_scan_boundary(
        face, candidate
    )


def _explains_height_loss(face: PlanarFace, deficit: SizeDeficit, min_loss: float) -> bool:
    """Return whether the body's lowest region lies on `face`. That of a fracture near the boundary does not."""
    body, lowest = deficit.body, deficit.lowest_region
    projections_mm = body.frame.to_ras(np.stack([body.upper_mm, body.lower_mm])) @ face.normal
    on_face = projections_mm.max(0) > face.offset_mm - END_TOLERANCE_MM
    return bool(
        deficit.height > min_loss and (on_face[lowest].mean() > MIN_LOWEST_ON_FACE or on_face.mean() > MIN_GRID_ON_FACE)
    )


def _is_natural_rim(face: PlanarFace, candidate: Candidate, deficit: SizeDeficit) -> bool:
    """Return whether `face` is a flat endplate. An eroded cut also tapers, but is grid-aligned with a large loss."""
    is_not_erosion = deficit.height < MIN_LOSS_TAPERING or (candidate.scan_lacks_arches and not face.is_grid_aligned)
    return is_not_erosion and measure_taper_ratio(candidate, deficit.body, face) < MIN_CUT_TAPER_RATIO


def _is_wall_cut(face: PlanarFace, faces: list[PlanarFace], candidate: Candidate, deficit: SizeDeficit | None) -> bool:
    if abs(face.normal @ candidate.up) > END_FACE_COSINE:
        return False
    if not (face.is_grid_aligned or _is_scan_boundary(face, candidate)):  # a thoracic body has flat flanks
        return False
    is_narrowed = deficit is None or deficit.project_footprint_loss(face.normal) > MIN_LOSS
    if face.crosses_arch:
        is_suspect = face.area_fraction > WALL_AND_ARCH_AREA or is_narrowed
    else:
        opposite = max(
            (other.area_fraction for other in faces if other.normal @ face.normal < -PARALLEL_COSINE), default=0
        )
        is_posterior = face.normal @ candidate.initial_frame.axes_ras[1] < -POSTERIOR_COSINE
        one_sided = face.area_fraction > max(
            opposite + ONE_SIDED_EXCESS_AREA, ONE_SIDED_POSTERIOR_AREA if is_posterior else ONE_SIDED_WALL_AREA
        )
        is_suspect = face.area_fraction > (WALL_AREA if face.is_grid_aligned else OBLIQUE_WALL_AREA) and (
            is_narrowed or one_sided
        )
    return is_suspect and not (deficit and _is_natural_wall(face, candidate, deficit))


def _is_natural_wall(face: PlanarFace, candidate: Candidate, deficit: SizeDeficit) -> bool:
    """Return whether `face` is the plane that removed the arch, or a side wall that is coplanar with a process."""
    anterior_cosine = face.normal @ deficit.body.frame.axes_ras[1]
    if candidate.scan_lacks_arches and anterior_cosine < -PARALLEL_COSINE:
        return not (
            _is_scan_boundary(face, candidate) and (deficit.depth > MIN_LOSS or _is_common_boundary(face, candidate))
        )
    has_fine_voxels = np.abs(face.normal @ candidate.solid.lattice.ijk_to_ras[:3, :3]).sum() < TAPER_MM
    is_flank = (
        candidate.has_arch
        and anterior_cosine > 0
        and not face.is_grid_aligned
        and (candidate.is_alone or has_fine_voxels)
        and deficit.project_footprint_loss(face.normal) < MIN_LOSS_TAPERING
    )
    return is_flank and measure_taper_ratio(candidate, deficit.body, face) < MIN_CUT_TAPER_RATIO


def _is_common_boundary(face: PlanarFace, candidate: Candidate) -> bool:
    """Return whether most vertebrae end at this plane, which is rare for planes that follow each posterior wall."""
    solids = candidate.solid, *(neighbor.solid for neighbor in candidate.neighbors)
    extent_mm, *neighbor_extents_mm = ((solid.corners_ras @ face.normal).max() for solid in solids)
    return bool(
        2 * np.sum(np.abs(np.subtract(neighbor_extents_mm, extent_mm)) < GRID_TOLERANCE_MM)
        >= max(len(neighbor_extents_mm), 1)
    )


def _is_scan_boundary(face: PlanarFace, candidate: Candidate) -> bool:
    neighbor_projections_mm = (neighbor.solid.facets.points_ras @ face.normal for neighbor in candidate.neighbors)
    beyond_counts = (
        np.count_nonzero(projections_mm > face.offset_mm + BEYOND_MM) for projections_mm in neighbor_projections_mm
    )
    return all(count < BEYOND_FACETS for count in accumulate(beyond_counts))
