"""Geometric checks: whether a mask holds one whole body, the kind of its fault, and the doubts about it."""

import numpy as np

from ..core import Body, Doubt, Reason
from ..morphometry import MIN_BODY_SCALE, Candidate, Norm, compute_max_window_loss
from .label_overlap import LabelOverlap, compute_true_fraction
from .truncation import SizeDeficit, is_truncated

MAX_VOXEL_MM = 5.5
MIN_SLICE_COUNT = 3.0  # voxels across an unfractured body's height
MIN_ANTERIOR_COSINE, MIN_SUPERIOR_COSINE = 0.3, 0.2  # between the body's axes and the image's

# Sizes as fractions of the norm, scaled to the patient.
MIN_FOOTPRINT, MAX_DEPTH, MAX_HEIGHT = 0.55, 1.8, 1.6
# Sizes as fractions of those expected from the neighbors.
MIN_RELATIVE_SIZE, MAX_RELATIVE_HEIGHT = 0.7, 1.4
RETROPULSED_DEPTH = 1.15
# The depth-to-width ratio relative to the norm's. Deep bodies are common with age, and shallow ones are not.
MIN_NORMAL_SLENDERNESS, MAX_NORMAL_SLENDERNESS = 0.92, 4 / 3

MAX_DISTANT_FRACTION, MAX_DISTANT_MM3 = 0.4, 1000  # a larger distant component is another vertebra
# So is this fraction of the mask at this many heights from the body's center.
SECOND_BODY_FRACTION, SECOND_BODY_HEIGHTS = 0.22, 1.4
MAX_FRAGMENT_MM3 = 2000
MIN_SHARED_CONTACT = 0.08  # of a body's surface

# Thresholds on the fractions of a LabelOverlap.
DOUBTFUL_HOLE_FRACTION = 0.2
DOUBTFUL_ENDPLATE_CONTACT = 0.3
DOUBTFUL_CANAL_FRACTION = 0.2

# Losses against the expected heights.
MAX_NORMAL_LOSS = 0.1  # a body with a smaller loss is normal, whatever its neighbors' labels
MIN_COLLAPSE_LOSS = 0.15


def get_exclusion_reason(candidate: Candidate) -> Reason | None:
    """Return the reason to exclude `candidate` regardless of its neighbors' sizes, or None."""
    body, norm, solid = candidate.body, candidate.norm, candidate.solid
    if solid.mask.spacing_mm.max() > MAX_VOXEL_MM or norm.heights_mm.mean() < MIN_SLICE_COUNT * candidate.slice_mm:
        return Reason.COARSE
    if solid.distant_component_mm3 > MAX_DISTANT_FRACTION * solid.volume_mm3 > MAX_DISTANT_MM3:
        return Reason.TWO_BODIES
    min_scale = max(MIN_FOOTPRINT, MIN_BODY_SCALE / candidate.patient_scale)
    if not body or min(body.width_mm / norm.width_mm, body.depth_mm / norm.depth_mm) < min_scale:
        return diagnose_failed_fit(candidate, Reason.FRAGMENT)
    if body.heights_mm.mean() > MAX_HEIGHT * norm.heights_mm.mean() or _has_second_body(candidate, body):
        return Reason.TWO_BODIES
    if body.depth_mm > MAX_DEPTH * norm.depth_mm:  # the fit ran into the arch
        return diagnose_failed_fit(candidate, Reason.MISSHAPEN)
    return None


def diagnose_failed_fit(candidate: Candidate, default: Reason) -> Reason:
    """Return the reason why no plausible body was found, or `default` if there is no specific one."""
    if is_shared(candidate):
        return Reason.SHARED
    return Reason.CUT if is_truncated(candidate) else default


def is_shared(candidate: Candidate, min_contact: float = MIN_SHARED_CONTACT) -> bool:
    """Return whether another label touches so much of the body that it may hold a part of it."""
    contact = compute_true_fraction(candidate.is_in_neighbor(candidate.body_facets.contact_points_ras))
    return candidate.solid.volume_mm3 > MAX_FRAGMENT_MM3 and contact > min_contact


def _has_second_body(candidate: Candidate, body: Body) -> bool:
    (points_ras, volumes_mm3), up = candidate.solid.cloud, body.frame.axes_ras[2]
    is_distant = (
        np.abs(points_ras @ up - body.frame.center_ras @ up) > SECOND_BODY_HEIGHTS * candidate.norm.heights_mm.mean()
    )
    return bool(volumes_mm3 @ is_distant > SECOND_BODY_FRACTION * volumes_mm3.sum())


def is_cut_off(candidate: Candidate, body: Body, expected: Norm) -> bool:
    """Return whether a planar face of the mask explains what `body` lacks of its `expected` size."""
    # A cut along the column also narrows the neighbors, so it shows only in the body's proportions.
    width_loss, depth_loss = 1 - body.width_mm / expected.width_mm, 1 - body.depth_mm / expected.depth_mm
    slenderness = body.depth_mm / body.width_mm * candidate.norm.width_mm / candidate.norm.depth_mm
    # A collapse adds width and keeps the depth.
    expansion = max(1 - width_loss, 1) if compute_height_loss(body, expected) > MIN_COLLAPSE_LOSS else 1
    narrowing = (
        max(width_loss, 1 / MAX_NORMAL_SLENDERNESS - 1 / slenderness),
        max(depth_loss, MIN_NORMAL_SLENDERNESS - slenderness * expansion),
    )
    return is_truncated(candidate, SizeDeficit(body, 1 - body.heights_mm / expected.heights_mm, *narrowing))


def has_implausible_size(body: Body, expected: Norm) -> bool:
    """Return whether `body` has a size that no collapse explains. The repair network's scores miss such faults."""
    return bool(
        min(body.width_mm / expected.width_mm, body.depth_mm / expected.depth_mm) < MIN_RELATIVE_SIZE
        or (body.heights_mm / expected.heights_mm).mean() > MAX_RELATIVE_HEIGHT
    )


def find_doubts(
    candidate: Candidate, body: Body, expected: Norm, overlap: LabelOverlap, beside_confusion: bool
) -> tuple[Doubt, ...]:
    """Return the doubts about an assessed vertebra. `beside_confusion` says that an adjacent label is confused."""
    _, front, up = body.frame.axes_ras
    label_loss = compute_height_loss(body, expected)
    is_borrowed = overlap.endplate_contact > DOUBTFUL_ENDPLATE_CONTACT
    is_retropulsed = body.depth_mm > RETROPULSED_DEPTH * expected.depth_mm and label_loss > MIN_COLLAPSE_LOSS
    doubts = {
        Doubt.ARCH_ASTRAY: candidate.has_arch and front[1] < MIN_ANTERIOR_COSINE,
        Doubt.UPSIDE_DOWN: up[2] < MIN_SUPERIOR_COSINE,
        Doubt.SPILL: overlap.has_spill,
        Doubt.HOLES: overlap.hole_fraction > DOUBTFUL_HOLE_FRACTION,
        Doubt.BORROWED_BONE: label_loss > MAX_NORMAL_LOSS and is_borrowed,
        Doubt.NEIGHBOUR: label_loss > MAX_NORMAL_LOSS and beside_confusion,
        Doubt.CANAL_FILLED: overlap.canal_fraction > DOUBTFUL_CANAL_FRACTION and not is_retropulsed,
    }
    return tuple(doubt for doubt, applies in doubts.items() if applies)


def compute_height_loss(body: Body, expected: Norm) -> float:
    """Return the loss of the lowest patch against the `expected` heights."""
    return compute_max_window_loss(body.heights_mm / expected.heights_mm)
