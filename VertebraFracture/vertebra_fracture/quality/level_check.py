"""Check the level names of a scan's masks against their shapes and positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import anatomy
from ..core import LEVELS, SACRAL, THORACOLUMBAR, USUAL_LEVELS, Reason, Study, VertebraMask
from ..morphometry import Spine, Vertebra, get_level_rank, interpolate_norm, measure_candidates, to_point
from .field_of_view import find_field_of_view

MAX_LEVEL_OFFSET = 3  # a shape supports the names within this many levels of its own
MIN_SUPPORT = 0.25  # the mean probability of that, over a run of consecutive labels
MIN_NEAR_PROBABILITY = 0.05  # the probability of that for each label, given the whole column
MIN_RUN_COUNT = 3  # fewer masks that support no name may all be truncated or collapsed, so they are still measured
ADJACENT_DISTANCE_MM = 60.0  # a nearer stray label may hold bone of a vertebra, so quality control must see it
MAX_SACRUM_DISTANCE = 0.85  # from the center of the last body, in distances between bodies
MAX_MISCOUNT_CONFIDENCE = 0.5
MIN_SPINE_SCALE = 0.7  # the cube root of a vertebra's volume over that of its level's box; an adult has 0.95 to 1.3

NAMED_BY_SHAPE_WARNING = (
    "the labels follow no known numbering, so the levels were named from the shapes of the vertebrae: "
    "check them, or give --labels with a table of levels"
)


@dataclass(frozen=True)
class LevelCheck:
    """The result of `check_levels`. Its dictionaries are keyed by level name."""

    masks: tuple[VertebraMask, ...]  # those to measure
    excluded: tuple[Vertebra, ...]  # those not to measure, with the reason
    stray_levels: frozenset[str]  # labels that are not on the vertebra of their name
    confidences: dict[str, float]
    warnings: tuple[str, ...]

    def measure_spine(self, measure: Callable[[Sequence[VertebraMask]], Spine]) -> Spine:
        """Apply `measure` to `masks`, reject the stray labels that it accepts, and insert the excluded vertebrae."""
        spine = measure(self.masks) if self.masks else Spine((), ())
        vertebrae = [
            replace(vertebra, reason=Reason.WRONG_LEVEL, sample=None, doubts=())
            if vertebra.sample and vertebra.mask.level in self.stray_levels
            else vertebra
            for vertebra in spine.vertebrae
        ]
        for vertebra in self.excluded:
            vertebrae.insert(sum(other.center_ras[2] > vertebra.center_ras[2] for other in vertebrae), vertebra)
        return replace(spine, vertebrae=tuple(vertebrae))

    def apply_to(self, study: Study) -> Study:
        """Return `study` with each finding's `level_confidence`, and with the warnings."""
        findings = (replace(f, level_confidence=self.confidences.get(f.level)) for f in study.vertebrae)
        return replace(study, vertebrae=tuple(findings)).with_warnings(*self.warnings)


def check_levels(masks: Sequence[VertebraMask], segmenter: str | None = None) -> LevelCheck:
    """Find the probability that each mask's name is right, stray labels, miscounts, and a spine that is too small.

    Args:
        masks: The masks of one scan, in any order. One that has a `level_confidence` keeps it.
        segmenter: What made the masks, if the pipeline did. The built-in segmenter takes its names from the same
            level model, so they are no further evidence.
    """
    sacral = [mask for mask in masks if mask.level in SACRAL]
    presacral = sorted((mask for mask in masks if mask not in sacral), key=lambda mask: LEVELS.index(mask.level))
    if not presacral:
        return LevelCheck(tuple(masks), (), frozenset(), {}, ())
    clouds = dict(zip((mask.level for mask in presacral), sample_clouds(presacral), strict=True))
    column = _select_supported(clouds)
    has_independent_names = not (segmenter or "").startswith("builtin")
    estimates = _decode_column(column, sacral, has_independent_names=has_independent_names)
    estimates = {
        level: item
        for level, item in estimates.items()
        if item.sum_near(level, MAX_LEVEL_OFFSET) > MIN_NEAR_PROBABILITY
    }
    strays, column = clouds.keys() - estimates.keys(), {level: column[level] for level in estimates}
    confidences = dict.fromkeys(clouds, 0.0) | {level: item.probabilities[level] for level, item in estimates.items()}
    preset = {mask.level: mask.level_confidence for mask in masks if mask.level_confidence is not None}
    confidences |= {level: confidence for level, confidence in preset.items() if level in column}

    is_cut = not column and find_field_of_view([mask.volume for mask in presacral])  # halves resemble no vertebra
    detached = [level for level in strays if _is_detached(clouds[level], column, len(clouds))]
    reasons = dict.fromkeys(detached, Reason.CUT if is_cut else Reason.WRONG_LEVEL)
    if _is_too_small(column):
        reasons |= {level: Reason.TOO_SMALL for level in clouds if level in THORACOLUMBAR}
    excluded = [
        Vertebra(mask, to_point(_locate_center_ras(mask)), reasons[mask.level])
        for mask in presacral
        if mask.level in reasons
    ]
    warnings = [NAMED_BY_SHAPE_WARNING] * bool(preset and not segmenter)
    if not preset and has_independent_names:
        warnings += describe_miscount(estimates)
    return LevelCheck(
        tuple(mask for mask in masks if mask.level not in reasons),
        tuple(excluded),
        frozenset(strays),
        {level: round(confidence, 3) for level, confidence in confidences.items()},
        tuple(warnings),
    )


def sample_clouds(masks: Sequence[VertebraMask], point_count: int = anatomy.POINT_COUNT) -> list[anatomy.PointCloud]:
    """Sample each mask. A single vertebra has no column to define its direction, so it is rotated upright."""
    clouds = [anatomy.sample_cloud(mask.volume, point_count) for mask in masks]
    if len(masks) == 1 and (candidate := measure_candidates(masks).candidates.get(0)):
        frame = candidate.body.frame if candidate.body else candidate.initial_frame
        return [anatomy.PointCloud(frame.to_local(clouds[0].points_ras).astype(np.float32), clouds[0].volume_mm3)]
    return clouds


def _locate_center_ras(mask: VertebraMask) -> np.ndarray:
    return anatomy.sample_cloud(mask.volume).center_ras


def _select_supported(clouds: dict[str, anatomy.PointCloud]) -> dict[str, anatomy.PointCloud]:
    """Return the labels whose run is shaped like its names, from cranial to caudal.

    A run is a sequence of adjacent labels whose names and distances agree, so the neighbors of a collapsed or
    truncated vertebra support it.
    """
    levels = np.array(list(clouds))[anatomy.sort_along_column(list(clouds.values()))].tolist()
    steps = np.diff(anatomy.get_ranks(levels))
    if steps[np.abs(steps) <= 1].sum() < -1:  # the image is upside down, or the names are reversed
        levels = levels[::-1]
    column, evidence = anatomy.evaluate_column(*(clouds[level] for level in levels))
    ranks = anatomy.get_ranks(levels)
    steps = np.ceil(np.diff(ranks))
    is_near = np.abs(ranks[:, None] - np.arange(len(USUAL_LEVELS))) <= MAX_LEVEL_OFFSET
    is_linked = (steps > 0) & (np.abs(evidence.step_counts - steps) < 1 + 0.3 * steps)
    runs, supports = np.append(0, np.cumsum(~is_linked)), (evidence.shape_probabilities * is_near).sum(1)
    is_supported = np.bincount(runs, (supports - MIN_SUPPORT) * column.volumes_mm3) > 0
    return {level: clouds[level] for level, run in zip(levels, runs, strict=True) if is_supported[run]}


def _decode_column(
    column: dict[str, anatomy.PointCloud], sacral: Sequence[VertebraMask], has_independent_names: bool
) -> dict[str, anatomy.LevelEstimate]:
    """Return the estimate for each label of `column`. A sacrum directly below it is an anchor."""
    if not column:
        return {}
    (frames, evidence), above_sacrum = anatomy.evaluate_column(*column.values()), None
    if sacral and len(column) > 1:
        sacrum_ras = np.concatenate([anatomy.sample_cloud(mask.volume).points_ras for mask in sacral])
        distance_mm = np.linalg.norm(sacrum_ras - frames.centers_ras[-1], axis=1).min()
        above_sacrum = bool(distance_mm < MAX_SACRUM_DISTANCE * np.median(frames.distances_mm[-3:])) or None
    names = list(column) if has_independent_names else None
    return dict(zip(column, anatomy.decode_levels(evidence, None, above_sacrum, names), strict=True))


def _is_detached(cloud: anatomy.PointCloud, column: dict[str, anatomy.PointCloud], mask_count: int) -> bool:
    """Return whether a stray label is too far from `column` to matter to it."""
    distances_mm = [np.linalg.norm(cloud.center_ras - other.center_ras) for other in column.values()]
    return bool(min(distances_mm) > ADJACENT_DISTANCE_MM) if column else mask_count >= MIN_RUN_COUNT


def _is_too_small(column: dict[str, anatomy.PointCloud]) -> bool:
    """Return whether even the largest vertebra is too small for the norms, which are of adults."""
    norms = {level: interpolate_norm(get_level_rank(level)) for level in column if level in THORACOLUMBAR}
    fractions = [
        column[level].volume_mm3 / (n.width_mm * n.depth_mm * n.heights_mm.mean()) for level, n in norms.items()
    ]
    return len(fractions) > 1 and np.quantile(fractions, 0.75) < MIN_SPINE_SCALE**3


def describe_miscount(estimates: dict[str, anatomy.LevelEstimate]) -> list[str]:
    """Return a warning if the shapes contradict the names of two or more vertebrae."""
    renamed = [
        (level, estimate.level)
        for level, estimate in estimates.items()
        if estimate.level != level and estimate.probabilities[level] < MAX_MISCOUNT_CONFIDENCE
    ]
    if len(renamed) < 2:
        return []
    (first, first_shape), (last, last_shape) = renamed[0], renamed[-1]
    return [
        f"the levels may be miscounted: the vertebrae named {first} to {last} are shaped and positioned like "
        f"{first_shape} to {last_shape}"
    ]
