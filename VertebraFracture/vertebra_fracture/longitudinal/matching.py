"""Match the vertebrae of the current and the prior scan by shape and order. Their level names need not agree."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from ..core import MIDLINE, Study
from ..morphometry import get_level_rank
from .similarity import Similarity, VertebraShape, compute_similarities

MIN_EVIDENCE_MARGIN = 4.0  # by which an alignment must exceed every conflicting alignment
CONSISTENT_DISTANCE_EVIDENCE = 8.0  # for being equally far from a confident alignment in both scans
LEVEL_PITCH = 1.25  # the distance between the centers of consecutive bodies, in body heights
MAX_DISC_FRACTION = 0.75  # of a body's height; a wider space contains a vertebra that is not assessed


@dataclass(frozen=True, eq=False)
class VertebraMatch:
    """One vertebra in both scans."""

    current: VertebraShape
    prior: VertebraShape
    similarity: Similarity
    is_confident: bool

    @property
    def prior_to_current(self) -> np.ndarray:
        """The rigid transform (4, 4) from the prior scan's RAS to the current scan's, at this vertebra."""
        to_prior_frame = np.linalg.inv(self.prior.body.frame.local_to_ras)
        return self.current.body.frame.local_to_ras @ self.similarity.transform @ to_prior_frame


@dataclass(frozen=True, eq=False)
class _Alignment:
    """The overlap of one run of adjacent vertebrae from each scan, at one offset."""

    pairs: list[tuple[int, int]]  # current index, prior index
    score: float


class VertebraSequence:
    """The assessed vertebrae of one study, from superior to inferior."""

    def __init__(self, study: Study) -> None:
        self.vertebrae = [VertebraShape(finding, finding.body) for finding in study.assessed if finding.body]

    @cached_property
    def runs(self) -> list[range]:
        """The index ranges of vertebrae that are separated only by a disc and skip no level name."""
        ranks = [get_level_rank(vertebra.finding.level) for vertebra in self.vertebrae]
        pairs = enumerate(pairwise(self.vertebrae), 1)
        breaks = [i for i, pair in pairs if ranks[i] > ranks[i - 1] + 1 or not _are_adjacent(*pair)]
        return [range(*bounds) for bounds in pairwise([0, *breaks, len(self.vertebrae)])]

    @cached_property
    def neighbor_evidence(self) -> np.ndarray:
        """The mean evidence (N,) that each vertebra is the same as its neighbors. NaN for a single vertebra."""
        evidence = [compute_similarities(upper, [lower])[0].evidence for upper, lower in pairwise(self.vertebrae)]
        return np.array([np.mean(evidence[max(i - 1, 0) : i + 1] or np.nan) for i in range(len(self.vertebrae))])


def match_vertebrae(current: VertebraSequence, prior: VertebraSequence) -> list[VertebraMatch]:
    """Return the most likely matches, even between two patients; `compute_patient_evidence` detects that case."""
    if not current.vertebrae or not prior.vertebrae:
        return []
    similarities = [compute_similarities(vertebra, prior.vertebrae) for vertebra in current.vertebrae]
    evidence = np.array([[similarity.evidence for similarity in row] for row in similarities])
    # Neighbors can be nearly identical, so only the evidence in excess of that between neighbors counts.
    scores = evidence - np.nan_to_num(np.fmin.outer(current.neighbor_evidence, prior.neighbor_evidence)).clip(0)
    # If one scan omits a flattened vertebra without a visible gap, an alignment is wrong from that level on.
    has_better_match = np.maximum.outer(evidence.max(1), evidence.max(0)) > evidence.clip(0) + 2 * MIN_EVIDENCE_MARGIN
    alignments = []
    for run, prior_run in product(current.runs, prior.runs):
        for offset in range(prior_run[0] - run[-1], prior_run[-1] - run[0] + 1):
            pairs = [(i, i + offset) for i in run if i + offset in prior_run]
            alignments.append(_Alignment(pairs, sum(scores[pair] for pair in pairs)))
    return [
        VertebraMatch(
            current.vertebrae[i], prior.vertebrae[j], similarities[i][j], is_confident and not has_better_match[i, j]
        )
        for alignment, is_confident in _select_alignments(alignments, current.vertebrae, prior.vertebrae)
        for i, j in alignment.pairs
    ]


def _select_alignments(
    alignments: list[_Alignment], current: Sequence[VertebraShape], prior: Sequence[VertebraShape]
) -> Iterator[tuple[_Alignment, bool]]:
    """Greedily yield the best alignment that is compatible with those before it, and whether it is confident."""
    scores = {alignment: alignment.score for alignment in alignments}
    anchored = {max(scores, key=scores.__getitem__)}  # the best, and those at a consistent distance from a selected one
    while scores:
        best = max(scores, key=scores.__getitem__)
        score, compatible = scores.pop(best), {other for other in scores if _are_in_order(best, other)}
        is_confident = score >= MIN_EVIDENCE_MARGIN + max([0, *(scores[other] for other in scores.keys() - compatible)])
        if not is_confident and best not in anchored:
            return
        yield best, bool(is_confident)
        consistent = {other for other in compatible if _have_equal_separation(best, other, current, prior)}
        anchored |= consistent
        scores = {
            other: other.score + CONSISTENT_DISTANCE_EVIDENCE if is_confident and other in consistent else other_score
            for other, other_score in scores.items()
            if other in compatible
        }


def _are_adjacent(upper: VertebraShape, lower: VertebraShape) -> bool:
    """Return whether only a disc separates two bodies. It is measured at the rims, which stay close if concave."""
    bottom_ras = upper.body.frame.to_ras(upper.body.lower_mm[MIDLINE, [1, -2]].mean(0))
    top_ras = lower.body.frame.to_ras(lower.body.upper_mm[MIDLINE, [1, -2]].mean(0))
    distance_mm = abs((bottom_ras - top_ras) @ (upper.body.frame.axes_ras[2] + lower.body.frame.axes_ras[2])) / 2
    return bool(distance_mm < MAX_DISC_FRACTION * _estimate_intact_height_mm(upper, lower))


def _are_in_order(first: _Alignment, second: _Alignment) -> bool:
    """Return whether two alignments are disjoint and have the same order in both scans."""
    upper, lower = sorted([first.pairs, second.pairs])
    return upper[-1][0] < lower[0][0] and upper[-1][1] < lower[0][1]


def _have_equal_separation(
    first: _Alignment, second: _Alignment, current: Sequence[VertebraShape], prior: Sequence[VertebraShape]
) -> bool:
    """Return whether two alignments are equally far apart in both scans, to half a level.

    A collapse between them changes the distance, so this adds evidence but is not required.
    """
    upper, lower = sorted([first.pairs, second.pairs])
    (i, j), (k, m) = upper[-1], lower[0]
    current_mm = math.dist(current[i].finding.center_ras, current[k].finding.center_ras)
    prior_mm = math.dist(prior[j].finding.center_ras, prior[m].finding.center_ras)
    return abs(current_mm - prior_mm) < LEVEL_PITCH / 2 * _estimate_intact_height_mm(current[i], current[k])


def _estimate_intact_height_mm(*vertebrae: VertebraShape) -> float:
    """Return the mean expected height, using the measured heights of a vertebra that has no expected ones."""
    grids_mm = [(vertebra.finding.expected_mm, vertebra.body.heights_mm) for vertebra in vertebrae]
    return float(np.mean([measured if expected is None else expected for expected, measured in grids_mm]))
