"""Classification of a collapse: the Genant shape, the depressed endplate and the depressed side."""

from dataclasses import dataclass

import numpy as np

from ..core import MIDLINE, POSTERIOR_SITE_COUNT, Body, Endplate, Shape, Side
from .endplates import OUTWARD_SIGNS
from .sample import Sample

MIN_SIDE_DIFFERENCE = 0.1  # between the losses of the two sides
MIN_SIDE_DIFFERENCE_FRACTION = 0.4  # the same, relative to the larger loss
SINGLE_ENDPLATE_FRACTION = 0.7  # of the depression of both endplates
POSTERIOR_WEIGHT = 0.7  # biconcave and wedge deformities also lower the posterior wall, so its loss is down-weighted
ARCH_GAP_MM = 4  # points this far behind the posterior wall belong to the arch


@dataclass(frozen=True)
class Collapse:
    """The morphology of a body's height loss."""

    shape: Shape
    endplate: Endplate | None  # None if the collapse is too uniform to attribute to an endplate
    side: Side | None  # the patient's side; None if the collapse is symmetric


def classify_collapse(sample: Sample) -> Collapse:
    """Classify the height loss of any body. The model, not this function, decides whether it is fractured."""
    losses = 1 - sample.body.heights_mm / sample.expected_mm
    left, right = losses[:2, :-POSTERIOR_SITE_COUNT].mean(), losses[-2:, :-POSTERIOR_SITE_COUNT].mean()
    side: Side | None = None
    sections = slice(MIDLINE - 1, MIDLINE + 2)
    if abs(left - right) > max(MIN_SIDE_DIFFERENCE, MIN_SIDE_DIFFERENCE_FRACTION * max(left, right)):
        side, sections = ("left", slice(2)) if left > right else ("right", slice(-2, None))
    profile = losses[sections].mean(0)
    anterior, middle, posterior = profile[:2].mean(), profile[3:-3].mean(), profile[-2:].mean()
    shape_scores: dict[Shape, float] = {  # the loss, decomposed into tilt, concavity and posterior wall loss
        "wedge": max(anterior - posterior, abs(left - right) if side else 0),
        "biconcave": middle - (anterior + posterior) / 2,
        "crush": POSTERIOR_WEIGHT * (min(losses[:2, -2:].mean(), losses[-2:, -2:].mean()) if side else posterior),
    }
    return Collapse(max(shape_scores, key=shape_scores.__getitem__), _find_depressed_endplate(sample, sections), side)


def _find_depressed_endplate(sample: Sample, sections: slice) -> Endplate | None:
    """Compare each endplate's depression below its own rim, after correcting for pitch and roll."""
    body = sample.body
    right_mm, front_mm, up_mm = np.moveaxis(np.stack([body.upper_mm, body.lower_mm]), -1, 0)
    outwards_mm = (up_mm - _compute_pitch(body) * front_mm - _compute_roll(sample) * right_mm) * OUTWARD_SIGNS
    rims_mm = np.quantile(outwards_mm, 0.9, axis=(1, 2), keepdims=True)
    upper_mm, lower_mm = (rims_mm - outwards_mm)[:, sections].mean((1, 2))
    lost_mm = (sample.expected_mm - body.heights_mm)[sections].mean()
    if upper_mm + lower_mm <= max(lost_mm / 2, 0):
        return None
    upper_fraction = upper_mm / (upper_mm + lower_mm)
    if upper_fraction > SINGLE_ENDPLATE_FRACTION:
        return "upper"
    return "lower" if upper_fraction < 1 - SINGLE_ENDPLATE_FRACTION else "both"


def _compute_pitch(body: Body) -> float:
    """Return the anterior slope of a line perpendicular to the posterior wall."""
    _, front_mm, up_mm = body.upper_mm[MIDLINE, -1] - body.lower_mm[MIDLINE, -1]
    return float(-front_mm / max(up_mm, 1))


def _compute_roll(sample: Sample) -> float:
    """Return the arch's rightward slope. A unilateral collapse tilts the body's frame but not the arch."""
    arch_mm = sample.points_mm[sample.points_mm[:, 1] < -sample.body.depth_mm / 2 - ARCH_GAP_MM]
    if not sample.has_arch or len(arch_mm) < 100:
        return 0.0
    offsets_mm = arch_mm - arch_mm.mean(0)
    return float(np.linalg.lstsq(offsets_mm[:, :2], offsets_mm[:, 2], rcond=None)[0][0])
