"""The last stage of measuring a spine: expected heights and samples for the candidates that passed quality control."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from ..core import CERVICAL, Doubt, Gap, Reason
from .candidate_spine import CandidateSpine
from .gaps import find_gap
from .sample import Sample, link_samples
from .vertebra import Vertebra, to_point


@dataclass(frozen=True)
class Verdict:
    """The result of quality control for one candidate."""

    reason: Reason | None = None  # why it is not assessed; None accepts it
    doubts: tuple[Doubt, ...] = ()  # reported only if it is accepted
    collapse_score: float | None = None  # passed on to the candidate's sample


@dataclass(frozen=True)
class Spine:
    """A scan's vertebrae after measuring and quality control."""

    vertebrae: tuple[Vertebra, ...]  # in cranial-to-caudal order
    gaps: tuple[Gap, ...]


def assemble_spine(spine: CandidateSpine, verdicts: Mapping[int, Verdict]) -> Spine:
    """Compute the expected heights and samples of the accepted candidates, and find gaps in the column.

    Args:
        spine: The result of `measure_candidates`.
        verdicts: A verdict for each key of `spine.candidates`. Rejected candidates do not affect expected heights.
            An accepted candidate without a body is reported as a fragment, and one whose mask `is_uncertain` is
            rejected.
    """
    uncertain = (i for i in spine.candidates if spine.masks[i].is_uncertain and not verdicts[i].reason)
    verdicts = {**verdicts, **dict.fromkeys(uncertain, Verdict(Reason.UNCERTAIN))}
    bodies = {
        i: candidate.body for i, candidate in spine.candidates.items() if candidate.body and not verdicts[i].reason
    }
    expected, unlinked = spine.estimate_expected(bodies), {}
    for i in sorted(bodies):
        level, candidate = spine.masks[i].level, spine.candidates[i]
        points_mm = candidate.solid.transform_surface(bodies[i].frame)
        properties = candidate.has_arch, candidate.slice_mm, verdicts[i].collapse_score
        unlinked[i] = Sample(level, bodies[i], points_mm, expected[i].heights_mm, *properties)
    samples = dict(zip(unlinked, link_samples(list(unlinked.values())), strict=True))

    vertebrae = []
    for i, (mask, seed_ras) in enumerate(zip(spine.masks, spine.seeds_ras, strict=True)):
        if i in samples:
            vertebra = Vertebra(mask, to_point(bodies[i].frame.center_ras), None, samples[i], verdicts[i].doubts)
        elif i in spine.candidates:
            vertebra = Vertebra(mask, to_point(seed_ras), verdicts[i].reason or Reason.FRAGMENT)
        else:
            vertebra = Vertebra(mask, to_point(seed_ras), Reason.CERVICAL if mask.level in CERVICAL else Reason.SACRUM)
        vertebrae.append(vertebra)
    return Spine(tuple(vertebrae), tuple(filter(None, (find_gap(*pair) for pair in pairwise(vertebrae)))))
