"""Find the levels of an unnamed label map: by the known convention that fits its shapes, or by the shapes alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .. import anatomy
from ..core import LEVELS, SACRAL, TRANSITIONAL_LEVELS, InputError
from .conventions import CONVENTION_LABEL_NUMBERS, CONVENTIONS, EXPLICIT_ONLY_CONVENTIONS
from .segments import Segment

MAX_VERTEBRA_VOLUME_MM3 = 250_000  # a large lumbar vertebra has 100,000
MAX_VERTEBRA_LENGTH_MM = 110.0  # superior-inferior, without outliers; two bodies under one label are shorter
MAX_LEVEL_STEP_MM = 70.0  # between the centers of consecutive levels
HEIGHT_TOLERANCE_MM = 8.0  # labels this close, such as two on one body, give no evidence about the order
MIN_VOLUME_FRACTION = 0.25  # of the median volume; the position of a smaller fragment is ignored
MIN_SACRUM_VOLUME_RATIO = 1.8  # to the volume of the last lumbar vertebra
MIN_STEP_COUNT = 0.55  # in levels; two labels that are closer are not two vertebrae
MIN_LEVEL_OFFSET = 3  # shapes never decide between conventions that differ by fewer levels
# Probabilities of an assignment of levels, given the shapes.
MIN_CONVENTION_PROBABILITY = 0.02
MIN_SEQUENTIAL_PROBABILITY = 0.5  # for the labels 1 to N, which may be an arbitrary count
MIN_CHOICE_PROBABILITY = 0.05  # within one level, for a convention to be offered
MIN_CONVENTION_ODDS = 20  # over the next best assignment
MIN_SHAPE_CONFIDENCE = 0.85  # to name the levels without a convention

LevelAssignment = dict[Segment, str]  # the level of each vertebra above the sacrum


class UnknownNumberingError(InputError):
    """The shapes of the vertebrae rule out every convention that could be inferred."""


@dataclass(frozen=True)
class _Fit:
    """How well the shapes of the vertebrae fit one assignment of levels."""

    ranks: dict[Segment, float]  # of the vertebrae that are not fragments
    probability: float  # of the assignment
    near_probability: float  # that it is at most one level off
    shape_span: str  # the most probable levels


def infer_convention(segments: Sequence[Segment]) -> str:
    """Return the only convention that fits. Conventions that assign the same levels to `segments` count as one.

    Raises:
        UnknownNumberingError: No convention fits.
        InputError: Several conventions may fit. The message lists them.
    """
    numbers = {segment.number for segment in segments}
    prefix = f"the labels ({format_numbers(numbers)}) have no names"
    assignments = _list_assignments(segments)
    if all(len(numbers & CONVENTIONS[names[0]].keys()) < min(2, len(numbers)) for names in assignments):
        raise UnknownNumberingError(  # a single vertebra among other labels has no order to check
            f"no vertebrae found: {prefix}, and no known convention fits their numbers and order. "
            "If they are vertebrae, give --labels with a convention or a table of levels"
        )
    is_sequential = numbers == set(range(1, len(numbers) + 1))
    fits = {names: _fit_assignment(assignment) for names, assignment in assignments.items()}
    best, *others = ranked = sorted(fits, key=lambda names: -fits[names].probability)
    is_ambiguous = any(_is_competitive(fits[names], fits[best]) for names in others)
    min_probability, min_count = (MIN_SEQUENTIAL_PROBABILITY, 3) if is_sequential else (MIN_CONVENTION_PROBABILITY, 2)
    is_likely = fits[best].probability >= min_probability and len(numbers) >= min_count
    if is_likely and not is_ambiguous and best[0] not in EXPLICIT_ONLY_CONVENTIONS:
        return best[0]
    candidates = [
        names for names in ranked if len(numbers) < 3 or fits[names].near_probability > MIN_CHOICE_PROBABILITY
    ]
    choices = "; ".join(f"{' or '.join(names)} ({_format_span(assignments[names].values())})" for names in candidates)
    shape_span = max((fits[names] for names in ranked), key=lambda fit: len(fit.ranks)).shape_span
    is_unknown = is_sequential or not candidates
    if is_likely and is_ambiguous and not is_unknown:
        raise InputError(
            f"{prefix} and fit several conventions: {choices}. The vertebrae are shaped most like {shape_span}. "
            "Give --labels with a table of levels, or with one of these"
        )
    raise (UnknownNumberingError if is_unknown else InputError)(
        f"{prefix}, and their levels are not certain: the vertebrae are shaped most like {shape_span}. "
        f"Give --labels with a table of levels (CSV lines like 1,T12){choices and f', or one of: {choices}'}"
    )


def identify_segments(segments: Sequence[Segment]) -> dict[Segment, tuple[str, float | None]] | None:
    """Return each segment's level and its confidence by shape alone, or None unless they clearly form one column."""
    *vertebrae, last = ordered = sorted(segments, key=lambda segment: -segment.center_ras[2])
    has_sacrum = bool(vertebrae) and last.volume_mm3 > MIN_SACRUM_VOLUME_RATIO * max(s.volume_mm3 for s in vertebrae)
    vertebrae = vertebrae if has_sacrum else ordered
    is_too_large = any(segment.volume_mm3 > MAX_VERTEBRA_VOLUME_MM3 or is_too_long(segment) for segment in vertebrae)
    if is_too_large or not 3 <= len(vertebrae) <= len(LEVELS) - len(SACRAL):
        return None
    vertebrae.sort(key=lambda segment: -anatomy.sample_cloud(segment.vertebra_volume).center_ras[2])
    _, evidence = anatomy.evaluate_column(*(anatomy.sample_cloud(segment.vertebra_volume) for segment in vertebrae))
    estimates = anatomy.decode_levels(evidence, above_sacrum=has_sacrum or None)
    is_column = evidence.shape_probabilities.sum(1).mean() > 0.6 and evidence.step_counts.min() > MIN_STEP_COUNT
    if not is_column or min(estimate.confidence for estimate in estimates) < MIN_SHAPE_CONFIDENCE:
        return None
    levels: dict[Segment, tuple[str, float | None]] = {last: ("sacrum", None)} if has_sacrum else {}
    return levels | {segment: (item.level, item.confidence) for segment, item in zip(vertebrae, estimates, strict=True)}


def _list_assignments(segments: Sequence[Segment]) -> dict[tuple[str, ...], LevelAssignment]:
    """Return each distinct assignment that keeps the levels in order, keyed by the conventions that produce it."""
    numbers = {segment.number for segment in segments}
    spine_numbers = {
        name: numbers & levels.keys()
        for name, levels in CONVENTIONS.items()
        if numbers <= CONVENTION_LABEL_NUMBERS[name] and is_plausible_spine(segments, levels)
    }
    names_by_assignment: dict[tuple[tuple[Segment, str], ...], list[str]] = {}
    for name, covered in spine_numbers.items():
        # Organs do not line up like vertebrae, so reject a convention that covers only part of an ordered spine.
        if not any(covered < other and len(other - covered) > 1 for other in spine_numbers.values()):
            pairs = ((segment, CONVENTIONS[name][segment.number]) for segment in segments if segment.number in covered)
            names_by_assignment.setdefault(tuple(pair for pair in pairs if pair[1] not in SACRAL), []).append(name)
    return {tuple(names): dict(pairs) for pairs, names in names_by_assignment.items()}


def _fit_assignment(assignment: LevelAssignment) -> _Fit:
    """Compare `assignment` with the levels that the shapes give."""
    min_volume_mm3 = MIN_VOLUME_FRACTION * np.median([segment.volume_mm3 for segment in assignment])
    vertebrae = [segment for segment in assignment if segment.volume_mm3 >= min_volume_mm3]
    vertebrae.sort(key=lambda segment: LEVELS.index(assignment[segment]))
    estimates = anatomy.identify_levels([segment.vertebra_volume for segment in vertebrae])
    levels = [assignment[segment] for segment in vertebrae]
    pairs, ranks = list(zip(estimates, levels, strict=True)), anatomy.get_ranks(levels)
    exact, near = (float(np.mean([item.sum_near(level, offset) for item, level in pairs])) for offset in (0, 1))
    if set(levels) & set(TRANSITIONAL_LEVELS):  # the shapes rarely reveal an extra level, and the label is evidence
        exact = near
    shape_span = _format_span(estimate.level for estimate in estimates)
    return _Fit(dict(zip(vertebrae, ranks.tolist(), strict=True)), exact, near, shape_span)


def _is_competitive(other: _Fit, best: _Fit) -> bool:
    """Return whether `other` is too close to `best`, in levels or in probability, to be ruled out."""
    shared = other.ranks.keys() & best.ranks.keys()
    if shared and all(abs(other.ranks[segment] - best.ranks[segment]) < MIN_LEVEL_OFFSET for segment in shared):
        return True
    return best.probability < MIN_CONVENTION_ODDS * other.probability


def is_plausible_spine(segments: Sequence[Segment], levels: dict[int, str]) -> bool:
    """Return whether the segments that `levels` names have the size of vertebrae and lie in anatomical order."""
    indices = {segment: LEVELS.index(levels[segment.number]) for segment in segments if segment.number in levels}
    presacral = [segment for segment in indices if levels[segment.number] not in SACRAL]
    volumes_mm3 = [segment.volume_mm3 for segment in presacral]
    if not volumes_mm3 or max(volumes_mm3) > MAX_VERTEBRA_VOLUME_MM3:
        return False
    min_volume_mm3 = MIN_VOLUME_FRACTION * np.median(volumes_mm3)
    vertebrae = sorted(
        (segment for segment in indices if segment.volume_mm3 >= min_volume_mm3), key=indices.__getitem__
    )
    if 2 * sum(is_too_long(segment) for segment in vertebrae if segment in presacral) > len(presacral):
        return False
    descending_count = 0
    for upper, lower in pairwise(vertebrae):
        step_ras, level_distance = lower.center_ras - upper.center_ras, indices[lower] - indices[upper]
        if step_ras[2] > HEIGHT_TOLERANCE_MM or np.linalg.norm(step_ras) > MAX_LEVEL_STEP_MM * level_distance:
            return False
        descending_count += step_ras[2] < -HEIGHT_TOLERANCE_MM
    return 2 * descending_count >= len(vertebrae) - 1


def is_too_long(segment: Segment) -> bool:
    """Return whether a segment is too long to be one vertebra."""
    return segment.length_mm > MAX_VERTEBRA_LENGTH_MM


def format_numbers(numbers: set[int]) -> str:
    """Format numbers as up to eight ranges, such as "1-3, 5"."""
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number for number in numbers if number + 1 not in numbers)
    ranges = [f"{start}-{end}" if end > start else f"{start}" for start, end in zip(starts, ends, strict=True)]
    return ", ".join([*ranges[:8], "..."] if len(ranges) > 8 else ranges)


def _format_span(levels: Iterable[str]) -> str:
    ordered = sorted(levels, key=LEVELS.index)
    return " to ".join(dict.fromkeys([ordered[0], ordered[-1]]))
