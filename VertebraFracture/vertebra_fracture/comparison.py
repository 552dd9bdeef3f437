"""Measure the overlap and surface distances between two segmentations of any structures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from .core import LEVELS, InputError, Volume
from .inputs import (
    Labels,
    Segment,
    Source,
    assign_levels,
    check_size,
    get_file_name,
    get_image_stem,
    is_placeholder,
    rasterize_segments,
    read_segments,
    split_words,
)

TOLERANCE_MM = 2.0


@dataclass(frozen=True)
class Agreement:
    """The metrics of one structure. Distances are between border voxel centers, and None if either mask is empty."""

    name: str
    dice: float
    jaccard: float
    hausdorff_mm: float | None
    hd95_mm: float | None  # the larger of the two directed 95th percentiles
    average_surface_distance_mm: float | None  # over the border voxels of both masks
    surface_dice: float  # the fraction of all border voxels within the tolerance of the other border


@dataclass(frozen=True)
class Comparison:
    """The metrics of the structures in both segmentations, and the names of the other structures."""

    structures: tuple[Agreement, ...]
    only_in_reference: tuple[str, ...]
    only_in_candidate: tuple[str, ...]
    tolerance_mm: float


@dataclass(frozen=True, eq=False)
class Structure:
    """The segments of one segmentation that share a name or a level."""

    name: str
    aliases: frozenset[str]  # all its names, normalized for matching
    segments: list[Segment]


def compare(
    reference: Source, candidate: Source, labels: Labels = None, tolerance_mm: float = TOLERANCE_MM
) -> Comparison:
    """Compare two segmentations. Structures are matched by level, else by name, else by label number.

    Args:
        reference: The ground truth, on whose grid the metrics are computed.
        candidate: The segmentation to evaluate.
        labels: A numbering convention or the path of a label table, for a segmentation without names.
        tolerance_mm: The tolerance of the surface Dice.

    Raises:
        InputError: A segmentation is unreadable, the reference is empty, or they have no structure in common.
    """
    if not 0 <= tolerance_mm < np.inf:
        raise InputError(f"the tolerance must be 0 mm or more, not {tolerance_mm:g}")
    sources = (reference, candidate)
    segmentations = [read_segments(source) for source in sources]
    if not segmentations[0]:
        raise InputError(f"the reference {get_file_name(reference)} is empty")
    if (
        all(len(segments) == 1 for segments in segmentations)
        and not all(map(has_names, segmentations))
        and labels is None
    ):
        name = next((segment.names[0] for (segment,) in segmentations if has_names([segment])), "foreground")
        segmentations = [[replace(segment, names=(name,))] for (segment,) in segmentations]
    by_number = (
        labels is None and not any(map(has_names, segmentations)) and _are_numbered_alike(segmentations, sources)
    )
    references, candidates = (group_structures(segmentations[i], sources[i], labels, by_number) for i in (0, 1))
    matches: dict[Structure, Structure] = {}
    for structure in references:
        if options := [
            other for other in candidates if structure.aliases & other.aliases and other not in matches.values()
        ]:
            matches[structure] = max(options, key=lambda other: other.name == structure.name)
    if candidates and not matches:
        names = [", ".join(structure.name for structure in structures[:5]) for structures in (references, candidates)]
        raise InputError(
            f"the segmentations have no structure in common: the reference has {names[0]}, and the candidate "
            f"{names[1]}. Name the structures alike, or give --labels"
        )
    agreements = (
        measure_agreement(
            first.name, rasterize_segments(first.segments), rasterize_segments(second.segments), tolerance_mm
        )
        for first, second in matches.items()
    )
    return Comparison(
        tuple(agreements),
        tuple(structure.name for structure in references if structure not in matches),
        tuple(structure.name for structure in candidates if structure not in matches.values()),
        tolerance_mm,
    )


def measure_agreement(name: str, reference: Volume, candidate: Volume, tolerance_mm: float = TOLERANCE_MM) -> Agreement:
    """Compute the metrics of two boolean masks on the grid of `reference`."""
    candidate = resample_to_grid(reference, candidate)
    voxel_counts = int(np.count_nonzero(reference.voxels)), int(np.count_nonzero(candidate.voxels))
    if not all(voxel_counts):
        return Agreement(name, 0.0, 0.0, None, None, None, 0.0)
    common_count = _count_common_voxels(reference, candidate)
    borders_ras = _find_border_ras(reference), _find_border_ras(candidate)
    directed_mm = [
        KDTree(target, balanced_tree=False).query(source)[0] for source, target in (borders_ras, borders_ras[::-1])
    ]
    pooled_mm = np.concatenate(directed_mm)
    return Agreement(
        name,
        dice=2 * common_count / sum(voxel_counts),
        jaccard=common_count / (sum(voxel_counts) - common_count),
        hausdorff_mm=float(pooled_mm.max()),
        hd95_mm=max(float(np.percentile(distances_mm, 95)) for distances_mm in directed_mm),
        average_surface_distance_mm=float(pooled_mm.mean()),
        surface_dice=float(np.mean(pooled_mm <= tolerance_mm + 1e-4)),  # headers store single precision
    )


def has_names(segments: Sequence[Segment]) -> bool:
    """Return whether any segment has a level or a name that is not a placeholder."""
    return any(segment.level or not all(map(is_placeholder, segment.names[:1])) for segment in segments)


def group_structures(
    segments: list[Segment], source: Source, labels: Labels, by_number: bool = False
) -> list[Structure]:
    """Group segments into named structures: vertebrae from superior to inferior, then the others.

    Args:
        segments: The segments of `source`.
        source: Its file name is the name of a single unnamed segment.
        labels: A numbering convention or the path of a label table, for segments without names.
        by_number: Whether to name unnamed segments by their label number instead of inferring levels.
    """
    levels = {segment: segment.level for segment in segments}
    if not by_number and not has_names(segments) and segments:
        levels |= _infer_levels(segments, source) if labels is None else assign_levels(segments, labels)
    structures: dict[str, Structure] = {}
    for segment in segments:
        names = [name for name in segment.names if not is_placeholder(name) and "~" not in name]
        if level := levels[segment]:
            names = [level]
        elif not has_names([segment]):
            stem = get_image_stem(get_file_name(source))
            names = [stem if stem and len(segments) == 1 and not by_number else f"label {segment.number}"]
        aliases = frozenset(" ".join(sorted(split_words(name))) for name in names)
        structures.setdefault(names[0], Structure(names[0], aliases, [])).segments.append(segment)
    return [structures[name] for name in dict.fromkeys([*LEVELS, *structures]) if name in structures]


def resample_to_grid(reference: Volume, candidate: Volume) -> Volume:
    """Resample `candidate` by nearest neighbor to the grid of `reference`, extended to cover all of `candidate`."""
    corners = np.array(list(product(*((-0.5, side - 0.5) for side in candidate.voxels.shape))))
    corners_ijk = reference.to_ijk(candidate.to_ras(corners))
    start_ijk = np.ceil(corners_ijk.min(axis=0) - 0.01)
    shape = tuple(np.maximum(np.floor(corners_ijk.max(axis=0) + 0.01) - start_ijk + 1, 1).astype(int).tolist())
    check_size(shape)
    grid = reference.with_voxels_at(candidate.voxels, start_ijk)
    to_candidate = np.linalg.inv(candidate.ijk_to_ras) @ grid.ijk_to_ras
    if np.allclose(to_candidate, np.eye(4), rtol=0, atol=1e-4):
        return grid
    to_candidate[:3, 3] += 1e-3  # breaks ties between two voxels consistently
    voxels = ndimage.affine_transform(candidate.voxels, to_candidate, output_shape=shape, order=0, mode="grid-constant")
    return replace(grid, voxels=voxels)


def _are_numbered_alike(segmentations: Sequence[list[Segment]], sources: Sequence[Source]) -> bool:
    """Return whether two segmentations share label numbers, and no number has a different inferred level in each."""
    first, second = (
        {segment.number: levels.get(segment) for segment in segments}
        for segments, levels in zip(segmentations, map(_infer_levels, segmentations, sources), strict=True)
    )
    shared_numbers = first.keys() & second.keys()
    return bool(shared_numbers) and all(len({first[number], second[number]} - {None}) < 2 for number in shared_numbers)


def _infer_levels(segments: list[Segment], source: Source) -> dict[Segment, str]:
    try:
        return assign_levels(segments, None, get_file_name(source))
    except InputError:  # the segments need not be vertebrae
        return {}


def _count_common_voxels(reference: Volume, candidate: Volume) -> int:
    """Count the intersection of two masks whose grids differ only by an integer offset."""
    offset = np.rint(reference.to_ijk(candidate.ijk_to_ras[:3, 3])).astype(int)
    start, stop = np.maximum(offset, 0), np.minimum(reference.voxels.shape, offset + candidate.voxels.shape)
    if (stop <= start).any():
        return 0
    reference_box, candidate_box = (tuple(map(slice, start - shift, stop - shift)) for shift in (0, offset))
    return int(np.count_nonzero(reference.voxels[reference_box] & candidate.voxels[candidate_box]))


def _find_border_ras(mask: Volume) -> np.ndarray:
    """Return the centers (N, 3) of the foreground voxels that share a face with the background."""
    padded = np.pad(mask.voxels, 1)  # shifted slices are faster than ndimage.binary_erosion
    is_interior = padded[:-2, 1:-1, 1:-1] & padded[2:, 1:-1, 1:-1]
    is_interior &= padded[1:-1, :-2, 1:-1] & padded[1:-1, 2:, 1:-1]
    is_interior &= padded[1:-1, 1:-1, :-2] & padded[1:-1, 1:-1, 2:]
    return Volume(mask.voxels & ~is_interior, mask.ijk_to_ras).get_foreground_points_ras()
