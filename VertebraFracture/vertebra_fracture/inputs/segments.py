"""Extract the labels of an image in one pass as run-length encodings, without holding the volume in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core import UNCERTAIN_WORD, InputError, Volume
from .image import Image
from .limits import MAX_LABEL_NUMBER, MAX_LABELS
from .names import resolve_level, split_words

ROUNDING_TOLERANCE = 0.25  # the maximum distance of a floating-point label from an integer
# Outliers lie beyond the first nearly empty spherical shell around a label's center that is at least
# MIN_OUTLIER_DISTANCE_MM away and encloses MIN_RETAINED_FRACTION of the label's volume.
MIN_OUTLIER_DISTANCE_MM, MIN_RETAINED_FRACTION, SHELL_MM, EMPTY_SHELL_MM3 = 70, 0.97, 10, 50


class NotLabelsError(InputError):
    """The voxels are intensities or probabilities, not labels."""


@dataclass(frozen=True, eq=False)
class Segment:
    """The run-length encoded voxels of one label. It is never empty."""

    number: int
    names: tuple[str, ...]  # in order of priority
    ijk_to_ras: np.ndarray  # (4, 4)
    axes: tuple[int, ...]  # as Image.axes; runs lie along the last axis
    runs: np.ndarray  # (4, N) int16: the index of each run's first voxel in the order of `axes`, then its length

    @property
    def level(self) -> str | None:
        """The level that its names denote, if any."""
        return resolve_level(self.names)

    @property
    def is_uncertain(self) -> bool:
        """Whether its name marks the outline as uncertain."""
        return any(UNCERTAIN_WORD in split_words(name) for name in self.names[:1])

    @cached_property
    def volume_mm3(self) -> float:
        return float(self.runs[3].sum() * abs(np.linalg.det(self.ijk_to_ras[:3, :3])))

    @cached_property
    def center_ras(self) -> np.ndarray:
        """The per-axis median (3,), which is robust to outlier voxels."""
        return np.sort(self.points_ras, axis=0)[128]

    @cached_property
    def length_mm(self) -> float:
        """The superior-inferior extent, without the outermost 5% of the voxels at each end."""
        return float(np.ptp(np.sort(self.points_ras[:, 2])[13:-13]))

    @cached_property
    def vertebra_volume(self) -> Volume:
        """The voxels without outliers, as a tightly cropped boolean volume."""
        return rasterize_segments([remove_outlier_voxels(self)])

    @cached_property
    def points_ras(self) -> np.ndarray:
        """An even sample (256, 3) of the voxel centers."""
        run_ends = np.cumsum(self.runs[3])
        voxel_indices = np.linspace(0, run_ends[-1] - 1, 256).astype(np.int64)
        run_indices = np.searchsorted(run_ends, voxel_indices, side="right")
        points = self.runs[:3, run_indices].T.astype(np.int64)
        points[:, 2] += voxel_indices - (run_ends[run_indices] - self.runs[3, run_indices])
        return points @ self.ijk_to_ras[:3, self.axes].T + self.ijk_to_ras[:3, 3]


def remove_outlier_voxels(segment: Segment) -> Segment:
    """Remove a vertebra's distant outlier voxels, which would make its bounding box as large as the scan."""
    to_mm = segment.ijk_to_ras[:3, segment.axes]
    offsets_mm = to_mm @ segment.runs[:3].astype(float) + (segment.ijk_to_ras[:3, 3] - segment.center_ras)[:, None]
    shells = (np.sqrt((offsets_mm**2).sum(0)) / SHELL_MM).astype(int)
    shells_mm3 = np.bincount(shells, segment.runs[3]) * segment.volume_mm3 / segment.runs[3].sum()
    is_boundary = (shells_mm3 < EMPTY_SHELL_MM3) & (shells_mm3.cumsum() > MIN_RETAINED_FRACTION * segment.volume_mm3)
    is_boundary[: MIN_OUTLIER_DISTANCE_MM // SHELL_MM] = False
    return replace(segment, runs=segment.runs[:, shells <= is_boundary.argmax()]) if is_boundary.any() else segment


def rasterize_segments(segments: Sequence[Segment]) -> Volume:
    """Return the union of segments as a tightly cropped boolean volume. Raise InputError if their grids differ."""
    reference = segments[0]
    if not all(np.allclose(segment.ijk_to_ras, reference.ijk_to_ras, atol=1e-3) for segment in segments[1:]):
        raise InputError("labels on different grids cannot be merged; name them alike")
    runs = np.concatenate([segment.runs for segment in segments], axis=1).astype(np.int64)
    starts, lengths = runs[:3], runs[3]
    corner = starts.min(axis=1)
    starts -= corner[:, None]
    shape = (starts[0].max() + 1, starts[1].max() + 1, (starts[2] + lengths).max())
    flat_indices = np.repeat(np.ravel_multi_index(tuple(starts), shape) - (np.cumsum(lengths) - lengths), lengths)
    flat_indices += np.arange(len(flat_indices))
    voxels = np.zeros(shape, bool)
    voxels.reshape(-1)[flat_indices] = True
    to_ijk = np.argsort(reference.axes)
    return Volume(voxels, reference.ijk_to_ras).with_voxels_at(voxels.transpose(to_ijk), corner[to_ijk])


def find_segments(image: Image) -> list[Segment]:
    """Return the segments of an image, sorted by label number.

    Raises:
        NotLabelsError: At the first slab whose values cannot be labels.
    """
    slab_numbers, slab_runs, first_plane = [], [], image.first_plane
    label_numbers: set[int] = set()
    for slab in image.iter_slabs():
        if encoded := _encode_runs(slab):
            numbers, runs = encoded
            runs[0] += first_plane
            slab_numbers.append(numbers)
            slab_runs.append(runs)
            label_numbers.update(numbers[:1].tolist(), numbers[1:][numbers[1:] != numbers[:-1]].tolist())
            if len(label_numbers) > MAX_LABELS:
                raise NotLabelsError(f"it has over {MAX_LABELS:,} different values, the limit for labels")
        first_plane += len(slab)
    if not slab_runs:
        return []
    # NumPy sorts 16-bit integers in linear time.
    ranks = np.searchsorted(sorted(label_numbers), np.concatenate(slab_numbers)).astype(np.int16)
    sorted_runs = np.concatenate(slab_runs, axis=1).take(np.argsort(ranks, kind="stable"), axis=1)
    label_runs = np.split(sorted_runs, np.cumsum(np.bincount(ranks))[:-1], axis=1)
    return [
        Segment(number, image.names.get(number, ()), image.ijk_to_ras, image.axes, runs)
        for number, runs in zip(sorted(label_numbers), label_runs, strict=True)
    ]


def _encode_runs(slab: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the label numbers (N,) and runs (4, N) of the slab's foreground, or None if it has none."""
    values = np.ascontiguousarray(slab).reshape(-1)
    bits = values.view(f"u{values.itemsize}")  # fast to compare in any byte order, and NaN equals NaN
    if not bits.max():
        return None
    is_run_start = np.empty(len(bits) + 1, bool)
    np.not_equal(bits[1:], bits[:-1], out=is_run_start[1:-1])
    is_run_start[:: slab.shape[2]] = True
    edges = np.flatnonzero(is_run_start)
    indices = np.flatnonzero(bits[edges[:-1]])
    numbers = _round_to_labels(values[edges[indices]])
    indices, numbers = indices[numbers != 0], numbers[numbers != 0]
    if not len(indices):
        return None
    starts = edges[indices]
    return numbers, np.array([*np.unravel_index(starts, slab.shape), edges[indices + 1] - starts], np.int16)


def _round_to_labels(values: np.ndarray) -> np.ndarray:
    """Round voxel values to int32 label numbers, or raise NotLabelsError."""
    values = values.astype(np.float64)
    values[np.isnan(values)] = 0  # resamplers write NaN outside the source image
    if values.min() < -ROUNDING_TOLERANCE:
        raise NotLabelsError(f"it has negative values, such as {values.min():g}")
    if values.max() > MAX_LABEL_NUMBER:
        raise NotLabelsError(f"it has values as large as {values.max():g}")
    numbers = np.rint(values)
    errors = np.abs(values - numbers)
    if errors.max() > ROUNDING_TOLERANCE:
        raise NotLabelsError(
            f"it has fractions, such as {values[errors.argmax()]:.2f}, "
            "like a probability map or labels that were resampled with interpolation"
        )
    return numbers.astype(np.int32)
