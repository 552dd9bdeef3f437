"""Split the network's output into one column of separate vertebrae."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ...core import Volume
from .network import FINE_SPACING_MM, Output
from .prediction import ColumnPrediction
from .resampling import resample_onto

CORE_THRESHOLDS = (0.85, 0.7, 0.5, 0.2)
MINIMUM_BODY_MM3 = 900.0
MINIMUM_ARCH_MM3 = 300.0
MAXIMUM_FREE_LINK = 1.6  # the distance between consecutive bodies, in cube roots of a body's volume
LINK_COST = 0.5  # in body volumes
SAME_BODY_CONTACT = 0.3  # two parts are one body if the contact probability between them is lower
SAME_BODY_AREA_FRACTION = 0.5  # and their interface covers this much of the smaller part's cross section
SAME_BODY_OFFSET = 0.47  # and their heights differ by less, in cube roots of their joint volume
_VOXEL_MM3 = FINE_SPACING_MM**3


@dataclass(frozen=True, eq=False)
class VertebraInstance:
    """One outlined vertebra, not yet named."""

    volume: Volume  # bool, on the CT's grid, cropped tightly
    center_ras: np.ndarray  # (3,) of the body
    # Both are volumes per area of the body's surface, so that they do not grow as a body collapses.
    disagreement_mm: float  # the mean distance between the outlines of the two passes
    ambiguity_mm: float  # the error of the outline that the probabilities imply
    cervical_probability: float
    lumbar_probability: float
    above_sacrum_probability: float


def extract_instances(prediction: ColumnPrediction, ct: Volume) -> list[VertebraInstance]:
    """Return the vertebrae of the column from superior to inferior, with their masks on the grid of `ct`."""
    vertebra, body, core, contact = prediction.probabilities[: Output.CERVICAL].astype(np.float32)
    bodies = _separate_bodies(body, core, contact)
    centers_ijk, sizes = _measure_labels(bodies)
    column = _select_column(centers_ijk * FINE_SPACING_MM, sizes * _VOXEL_MM3)
    if not column:
        return []
    vertebra = np.maximum(vertebra, body)
    labels = _attach_arches(bodies, vertebra, contact, centers_ijk[[column[-1], column[0]], 2])
    territories = np.where(labels > 0, labels, ndimage.maximum_filter(labels, 3))
    boxes = ndimage.find_objects(territories)
    instances = []
    for label in column:
        box = boxes[label - 1]
        is_inside = territories[box] == label
        volume = _upsample_mask(Volume(vertebra[box] * is_inside, prediction.grid.crop(box).ijk_to_ras), ct)
        if volume is None:
            continue
        body_probabilities = body[box][is_inside]
        surface_area = np.linalg.norm(np.gradient(np.pad(body[box] * is_inside, 1)), axis=0).sum() / FINE_SPACING_MM
        regions = prediction.probabilities[(slice(Output.CERVICAL, None), *box)][:, bodies[box] == label]
        instances.append(
            VertebraInstance(
                volume,
                prediction.grid.to_ras(centers_ijk[label]),
                float(prediction.disagreement[box][is_inside].sum(dtype=float) / surface_area),
                float(np.minimum(body_probabilities, 1 - body_probabilities).sum() / surface_area),
                *regions.mean(1, dtype=float).tolist(),
            )
        )
    return instances


def _measure_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroids (L + 1, 3) and voxel counts (L + 1,), indexed by label. The background's count is 0."""
    indices = np.nonzero(labels)
    values = labels[indices]
    sizes = np.bincount(values, minlength=1)
    sums = np.stack([np.bincount(values, coordinates, minlength=1) for coordinates in indices], axis=1)
    return sums / np.maximum(sizes, 1)[:, None], sizes


def _separate_bodies(body: np.ndarray, core: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """Label the bodies by a watershed from their cores. A weak core counts unless it contains a stronger one."""
    is_body, is_seed = body > 0.5, np.zeros(body.shape, bool)
    for threshold in CORE_THRESHOLDS:
        cores, core_count = ndimage.label(is_body & (core > threshold))
        is_new = np.arange(core_count + 1) > 0
        is_new[cores[is_seed]] = False
        is_seed |= is_new[cores]
    seeds, _ = ndimage.label(is_seed)
    return _merge_parts(watershed(contact - body - core, seeds, mask=is_body), contact)


def _merge_parts(bodies: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """Merge labels that share a wide face which is no contact surface, as when a body's core is in two parts."""
    larger = ndimage.maximum_filter(bodies, 3)
    is_interface = (bodies > 0) & (larger > bodies)
    pairs, pair_indices = np.unique([bodies[is_interface], larger[is_interface]], axis=1, return_inverse=True)
    areas = np.bincount(pair_indices.ravel())
    contacts = np.bincount(pair_indices.ravel(), contact[is_interface]) / areas
    centers_ijk, sizes = _measure_labels(bodies)
    is_wide = areas > SAME_BODY_AREA_FRACTION * sizes[pairs].min(0) ** (2 / 3)
    is_level = np.ptp(centers_ijk[pairs, 2], axis=0) < SAME_BODY_OFFSET * np.cbrt(sizes[pairs].sum(0))
    merged = np.arange(bodies.max() + 1, dtype=bodies.dtype)
    for first, second in pairs.T[(contacts < SAME_BODY_CONTACT) & is_wide & is_level]:
        merged[merged == merged[second]] = merged[first]
    return merged[bodies]


def _select_column(centers_mm: np.ndarray, volumes_mm3: np.ndarray) -> list[int]:
    """Return the chain of labels, from superior to inferior, whose total volume most exceeds its links' costs."""
    empty_chain: tuple[float, list[int]] = (0.0, [])
    chains: list[tuple[float, list[int]]] = []
    for label in sorted(np.flatnonzero(volumes_mm3 >= MINIMUM_BODY_MM3).tolist(), key=lambda i: -centers_mm[i, 2]):
        candidates = [empty_chain]
        for score, labels in chains:
            pair = [labels[-1], label]
            candidates.append((score - _compute_link_cost(centers_mm[pair], volumes_mm3[pair].max()), labels))
        score, labels = max(candidates)
        chains.append((score + volumes_mm3[label], [*labels, label]))
    return max(chains, default=empty_chain)[1]


def _compute_link_cost(centers_mm: np.ndarray, volume_mm3: float) -> float:
    """Return the cost in mm3 of consecutive bodies at `centers_mm` (2, 3), of which the larger has `volume_mm3`.

    A sideways offset or a gap costs more than a stray blob adds, but less than the rest of a true column.
    """
    offset = (centers_mm[0] - centers_mm[1]) / np.cbrt(volume_mm3)
    gap = max(float(np.linalg.norm(offset)) - MAXIMUM_FREE_LINK, 0.0)
    return float(LINK_COST * volume_mm3 * (offset[0] ** 2 + offset[1] ** 2 + gap))


def _attach_arches(bodies: np.ndarray, vertebra: np.ndarray, contact: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Grow `bodies` through the pedicles. An arch without a body, beyond the slices `extent`, gets its own label."""
    is_vertebra = vertebra > 0.5
    parts, _ = ndimage.label(is_vertebra & (contact < 0.5))
    centers_ijk, sizes = _measure_labels(parts)
    is_orphan = (sizes * _VOXEL_MM3 > MINIMUM_ARCH_MM3) & (
        np.abs(centers_ijk[:, 2] - extent.mean()) > np.ptp(extent) / 2
    )
    is_orphan[parts[bodies > 0]] = False
    seeds = np.where(is_orphan[parts], bodies.max() + 1, bodies)
    return np.asarray(watershed(contact - vertebra, seeds, mask=is_vertebra))


def _upsample_mask(probabilities: Volume, ct: Volume) -> Volume | None:
    """Interpolate probabilities onto the grid of `ct` and threshold them. Return None if no voxel is left."""
    corners_ijk = ct.to_ijk(probabilities.to_ras(np.array([(-1, -1, -1), probabilities.voxels.shape])))
    start_ijk, stop_ijk = np.ceil(corners_ijk).astype(int).clip(0, ct.voxels.shape)
    grid = ct.crop(tuple(map(slice, start_ijk, stop_ijk)))
    mask = np.from_dlpack(resample_onto(probabilities, grid)) > 0.5
    boxes = ndimage.find_objects(mask.view(np.uint8))
    return Volume(mask, grid.ijk_to_ras).crop(boxes[0]) if boxes else None
