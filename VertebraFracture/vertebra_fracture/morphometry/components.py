"""Connected components of a mask, labeled on its run-length encoding.

Runs are far fewer than voxels. Testing/benchmarks/components.py compares the speed with scipy and scikit-image.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..core import Volume, unravel_indices

MIN_COMPONENT_FRACTION = 0.03  # of the largest component's size; smaller components are discarded
MAX_COMPONENT_DISTANCE_MM = 10  # from the largest component; more distant components are discarded


def select_main_components(mask: Volume) -> tuple[np.ndarray | None, float]:
    """Select the largest 6-connected component and the large components near it.

    Args:
        mask: Voxel counts, C-contiguous and with an empty border.

    Returns:
        The selected voxels as a boolean array (None if all are selected), and the voxel count of the largest
        distant component.
    """
    values, shape = mask.voxels.ravel(), mask.voxels.shape
    foreground = values != 0
    edges = np.flatnonzero(foreground[1:] != foreground[:-1]) + 1
    component_count, run_labels = _label_runs(edges[::2].copy(), edges[1::2].copy(), shape)
    if component_count == 1:
        return None, 0.0
    sizes = np.bincount(run_labels, np.add.reduceat(values, edges, dtype=np.int32)[::2])
    order = np.argsort(run_labels, kind="stable")
    first_indices = np.searchsorted(run_labels[order], range(component_count))
    box_starts = np.minimum.reduceat(unravel_indices(edges[::2][order], shape), first_indices, axis=1).T
    box_stops = np.maximum.reduceat(unravel_indices(edges[1::2][order] - 1, shape), first_indices, axis=1).T + 1
    largest = sizes.argmax()
    gaps = np.maximum(box_starts - box_stops[largest], box_starts[largest] - box_stops).clip(0)
    is_near = np.linalg.norm(gaps * mask.spacing_mm, axis=1) <= MAX_COMPONENT_DISTANCE_MM
    is_selected = is_near & (sizes >= MIN_COMPONENT_FRACTION * sizes[largest])
    if is_selected.all():
        return None, 0.0
    return _paint_runs(edges, is_selected[run_labels], shape), float(sizes[~is_near].max(initial=0))


def fill_holes(voxels: np.ndarray) -> np.ndarray:
    """Return `ndimage.binary_fill_holes` of C-contiguous boolean `voxels` with an empty border."""
    foreground = voxels.ravel()
    edges = np.concatenate([[0], np.flatnonzero(foreground[1:] != foreground[:-1]) + 1, [voxels.size]])
    run_labels = _label_runs(edges[::2].copy(), edges[1::2].copy(), voxels.shape)[1]
    return ~_paint_runs(edges, run_labels == run_labels[0], voxels.shape)


def _paint_runs(edges: np.ndarray, is_selected: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the voxels of the selected runs. `edges` holds the flat start and stop of each run in turn."""
    intervals = np.zeros(len(edges) + 1, bool)  # alternating gaps and runs
    intervals[1::2] = is_selected
    return intervals.repeat(np.diff(edges, prepend=0, append=np.prod(shape))).reshape(shape)


def _label_runs(starts: np.ndarray, stops: np.ndarray, shape: tuple[int, ...]) -> tuple[int, np.ndarray]:
    """Return the number of components and the component label of each run.

    Of two adjacent runs, one is the first that the other touches in that row, so four edges per run suffice.
    """
    runs, shifts = np.arange(len(starts)), np.outer([1, -1], [shape[2], shape[1] * shape[2]]).reshape(4, 1)
    first_indices = np.searchsorted(stops[:-1], starts + shifts, side="right")
    is_adjacent = (starts[first_indices] < stops + shifts) & (stops[first_indices] > starts + shifts)
    targets = np.where(is_adjacent, first_indices, runs).T.astype(np.int32, order="C").ravel()
    row_offsets = np.arange(0, len(targets) + 1, 4, dtype=np.int32)
    graph = csr_array((np.ones(len(targets)), targets, row_offsets), (len(runs),) * 2)
    return connected_components(graph, directed=False)
