"""The labels in and around a body, which reveal a segmenter's confusion of two levels."""

from dataclasses import dataclass

import numpy as np

from ..core import MIDLINE, Body
from ..morphometry import OUTWARD_SIGNS, Candidate, normalize_vectors

MIN_SPILL_FRACTION = 0.1  # of a body's volume
RIM_FRACTION = 0.12  # of a height: the probes' minimum distance from the endplates
RIM_SLICES = 0.6  # the same in slice thicknesses

_INTERIOR_FRACTIONS = np.linspace(0, 1, 12)[:, None, None, None]
_SPILL_STEP_MM = 3
_SPILL_MM = np.arange(2.5, 24, _SPILL_STEP_MM)[:, None, None, None, None]
# Probes in the center of the canal: lateral mm, mm behind the posterior wall, and heights above that wall's center.
_CANAL_PROBES = np.stack(np.meshgrid([-2, 0, 2], -np.arange(5, 12), np.linspace(-0.2, 0.5, 5)), axis=-1)


@dataclass(frozen=True, eq=False)
class LabelOverlap:
    """Overlap measurements of one body, as fractions from 0 to 1."""

    hole_fraction: float  # of the body's footprint with a gap between the endplates
    spill_fraction: float  # this label's bone beyond an endplate, as a fraction of the body
    endplate_contact: float  # of the endplate that touches another label most
    canal_fraction: float  # of the canal's middle, under this label

    @property
    def has_spill(self) -> bool:
        """Whether the label extends substantially into an adjacent body."""
        return self.spill_fraction > MIN_SPILL_FRACTION


def measure_label_overlap(candidate: Candidate, body: Body) -> LabelOverlap:
    """Probe the labels between the endplates, beyond them and in the canal."""
    endplates_ras = body.frame.to_ras(np.array([body.upper_mm, body.lower_mm])[:, :, 1:-1])
    (upper_ras, lower_ras), up, mask = endplates_ras, body.frame.axes_ras[2], candidate.solid.mask
    outwards, height_mm = OUTWARD_SIGNS[..., None] * up, body.heights_mm.mean()
    rim = np.clip(RIM_SLICES * candidate.slice_mm / body.heights_mm[:, 1:-1, None], RIM_FRACTION, 0.5)
    inside_ras = lower_ras + (rim + _INTERIOR_FRACTIONS * (1 - 2 * rim)) * (upper_ras - lower_ras)
    wall_mm = (body.upper_mm[MIDLINE, -1] + body.lower_mm[MIDLINE, -1]) / 2
    canal_ras = body.frame.to_ras(
        wall_mm + _CANAL_PROBES * [1, candidate.patient_scale, candidate.norm.heights_mm[MIDLINE, -1]]
    )
    inside, beyond, canal = map(mask.contains, (inside_ras, endplates_ras + _SPILL_MM * outwards, canal_ras))

    step_mm = 0.5 + 0.5 * np.abs(normalize_vectors(up @ mask.ijk_to_ras[:3, :3])) @ mask.spacing_mm
    in_contact = candidate.is_in_neighbor(endplates_ras + step_mm * outwards)
    return LabelOverlap(
        hole_fraction=1 - compute_true_fraction(inside.min(0)),
        spill_fraction=float(
            _SPILL_STEP_MM * len(_SPILL_MM) * max(map(compute_true_fraction, beyond.swapaxes(0, 1))) / height_mm
        ),
        endplate_contact=max(map(compute_true_fraction, in_contact)),
        canal_fraction=compute_true_fraction(canal),
    )


def compute_true_fraction(flags: np.ndarray) -> float:
    """Return the fraction of `flags` that are true, or 0 for an empty array."""
    return int(np.count_nonzero(flags)) / max(flags.size, 1)
