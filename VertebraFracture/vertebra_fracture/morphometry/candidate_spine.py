"""The first stage of measuring a spine: fit a body to every thoracic and lumbar mask, whatever its quality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..core import LEVELS, THORACOLUMBAR, Body, Frame, VertebraMask, Volume, map_in_threads
from .candidate import Candidate, Neighbor
from .endplates import fit_body
from .expected_heights import estimate_expected_sizes, estimate_patient_scale, select_norms
from .hull import build_hull
from .norms import Norm, get_level_rank, interpolate_norm
from .pose import estimate_initial_frame, find_body_seeds, is_arch_extent, measure_arch_extent_mm
from .solid import Solid, build_solid, normalize_vectors
from .thick_slices import smooth_slice_steps

MAX_DIRECTION_DISTANCE_MM = 75  # more distant bodies do not contribute to the local column direction
AXIS_WEIGHT_MM = 3  # of the whole column's axis, which dominates if no body is that near
FRAGMENT_VOLUME_FRACTION = 0.2  # of the volume of the scan's larger vertebrae


@dataclass(frozen=True, eq=False)
class CandidateSpine:
    """A scan's vertebrae after measuring and before quality control."""

    masks: tuple[VertebraMask, ...]  # in cranial-to-caudal order, by position
    seeds_ras: np.ndarray  # (N, 3): a point in each mask's body
    candidates: dict[int, Candidate]  # the thoracic and lumbar vertebrae, by index into `masks`
    solids: dict[Volume, Solid]  # by each mask's volume

    def estimate_expected(self, bodies: Mapping[int, Body]) -> dict[int, Norm]:
        """Return the unfractured size of each of `bodies`, by index into `masks`. No other vertebra contributes."""
        levels, values = [mask.level for mask in self.masks], list(bodies.values())
        norms = select_norms(values, [levels[index] for index in bodies], levels)
        return dict(zip(bodies, estimate_expected_sizes(values, norms), strict=True))


def measure_candidates(masks: Sequence[VertebraMask], previous: CandidateSpine | None = None) -> CandidateSpine:
    """Order one scan's `masks` by position, and fit a body to each thoracic and lumbar one.

    Args:
        masks: The vertebrae, in any order.
        previous: The result for other masks of this scan, such as those before a repair. It only saves time.
    """
    masks = sorted(masks, key=lambda mask: LEVELS.index(mask.level))
    levels, volumes = [mask.level for mask in masks], [mask.volume for mask in masks]
    by_content = {(mask.level, mask.volume): mask for mask in masks}
    if previous and by_content.keys() == {(mask.level, mask.volume) for mask in previous.masks}:
        return replace(previous, masks=tuple(by_content[mask.level, mask.volume] for mask in previous.masks))
    known = previous.solids if previous else {}
    # The arrays of later steps are too small to benefit from threads.
    solids = map_in_threads(lambda volume: known.get(volume) or build_solid(volume), volumes)
    seeds_ras = find_body_seeds(solids)
    order, up_axes = _trace_column(seeds_ras, np.array([solid.volume_mm3 for solid in solids]))
    ranks = {i: get_level_rank(level, levels) for i, level in enumerate(levels) if level in THORACOLUMBAR}
    norms = {i: interpolate_norm(rank) for i, rank in ranks.items()}
    candidates = _build_candidates(list(map(Neighbor, volumes, solids, seeds_ras)), norms, up_axes)
    by_position = {order.index(i): candidate for i, candidate in candidates.items()}
    by_volume = dict(zip(volumes, solids, strict=True))
    return CandidateSpine(tuple(masks[i] for i in order), seeds_ras[order], by_position, by_volume)


def _build_candidates(
    vertebrae: list[Neighbor], norms: dict[int, Norm], up_axes: list[np.ndarray | None]
) -> dict[int, Candidate]:
    """Fit a body to each vertebra that has a norm, and scale the norms to the patient."""
    solids = [vertebra.solid for vertebra in vertebrae]
    extents_mm = {i: measure_arch_extent_mm(solids[i]) for i in norms}

    @cache
    def fit_pose(i: int, has_arch: bool) -> tuple[Frame, Body | None]:
        frame = estimate_initial_frame(solids[i], vertebrae[i].center_ras, up_axes[i], has_arch)
        return frame, fit_body(solids[i], frame)

    scale = estimate_patient_scale(
        [(body, norm) for i, norm in norms.items() if (body := fit_pose(i, is_arch_extent(extents_mm[i], norm))[1])]
    )
    norms = {i: norm.scale_by(scale) for i, norm in norms.items()}
    arches, hull = {i: is_arch_extent(extents_mm[i], norm) for i, norm in norms.items()}, build_hull(solids)
    lacks_arches, candidates = not any(arches.values()), {}
    for i, norm in norms.items():
        frame, body = fit_pose(i, arches[i])
        body = body and smooth_slice_steps(body, solids[i].mask, norm)
        neighbors = vertebrae[:i] + vertebrae[i + 1 :]
        candidates[i] = Candidate(
            solids[i], neighbors, hull, norm, scale, frame, up_axes[i], arches[i], lacks_arches, body
        )
    return candidates


def _trace_column(seeds_ras: np.ndarray, volumes_mm3: np.ndarray) -> tuple[list[int], list[np.ndarray | None]]:
    """Return the cranial-to-caudal order, and the column's superior direction at each vertebra, ignoring fragments."""
    typical_mm3 = np.median(volumes_mm3[volumes_mm3 >= np.median(volumes_mm3)])
    complete = np.flatnonzero(volumes_mm3 > FRAGMENT_VOLUME_FRACTION * typical_mm3)
    if len(complete) < 2:
        return np.argsort(-seeds_ras[:, 2], kind="stable").tolist(), [None] * len(seeds_ras)
    offsets_mm = seeds_ras[complete] - seeds_ras[complete].mean(0)
    axis = np.linalg.svd(offsets_mm, full_matrices=False)[2][0]
    # Level names determine only which end is cranial. Each consecutive pair votes, so one stray label cannot.
    axis *= -1 if np.sign(np.diff(offsets_mm @ axis)).sum() - axis[2] / 2 > 0 else 1
    up_axes: list[np.ndarray | None] = []
    for seed_ras in seeds_ras:
        steps_mm = seeds_ras[complete] - seed_ras
        steps_mm = steps_mm[np.linalg.norm(steps_mm, axis=1) < MAX_DIRECTION_DISTANCE_MM]
        up_axes.append(normalize_vectors(np.sign(steps_mm @ axis) @ steps_mm + AXIS_WEIGHT_MM * axis))
    # A fragment is often a process that lies beside the next body, so it is ordered by its level name.
    positions_mm = np.interp(range(len(seeds_ras)), complete, -seeds_ras[complete] @ axis, -np.inf, np.inf)
    return np.argsort(positions_mm, kind="stable").tolist(), up_axes
