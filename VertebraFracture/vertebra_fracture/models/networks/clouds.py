"""Subsampling of point clouds that is invariant to the order of the points."""

import numpy as np
import torch
from torch import Tensor

CELL_SIZE_MM = 4.0
GRID_EXTENT_MM = 160  # larger than any vertebra


def compute_cell_means(points_mm: Tensor, weights: Tensor, cell_size_mm: float = CELL_SIZE_MM) -> Tensor:
    """Pool weighted points on a coarse grid.

    Args:
        points_mm: Points (B, N, 3).
        weights: Their weights (B, N).
        cell_size_mm: The spacing of the grid.

    Returns:
        (B, 4, M): the mean point and the total weight of each occupied cell. Clouds with fewer than M cells are
        padded with weight 0.
    """
    columns_mm, grid_size = points_mm.mT.contiguous(), round(GRID_EXTENT_MM / cell_size_mm)
    cells = (columns_mm / cell_size_mm + 0.382).floor_()  # the offset keeps cell boundaries off symmetry planes
    cells = (cells - cells.amin(dim=2, keepdim=True)).clamp_(max=grid_size - 1)
    index = ((cells[:, 0] * grid_size + cells[:, 1]) * grid_size + cells[:, 2]).nan_to_num_().long()
    occupied_counts = index.new_zeros(len(index), grid_size**3, dtype=torch.int32).scatter_(1, index, 1).cumsum_(dim=1)
    cell_indices = occupied_counts.gather(1, index).long() - 1
    sums = columns_mm.new_zeros(len(index), 4, int(occupied_counts[:, -1].max()))
    weighted = torch.cat([columns_mm, torch.ones_like(weights)[:, None]], 1) * weights[:, None]
    sums.scatter_add_(2, cell_indices[:, None].expand(-1, 4, -1), weighted)
    return torch.cat([sums[:, :3] / sums[:, 3:].clamp(min=1e-12), sums[:, 3:]], dim=1)


def sample_farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of `points` (N, 3) by farthest point sampling, starting at the lowest x.

    A new point lowers distances only within its own distance, so with the points sorted by x only a slab is
    updated. If N is less than `count`, points are repeated.
    """
    rounded = points.round(2).astype(np.float32)  # makes ties independent of earlier rounding errors
    order = np.lexsort(rounded.T[::-1])
    columns = np.ascontiguousarray(rounded[order].T)
    min_squared_distances = np.full(len(points), np.inf, np.float32)  # to the selected points
    selected = []
    for _ in range(min(count, len(points))):
        index = min_squared_distances.argmax()
        selected.append(index)
        x, radius = float(columns[0, index]), float(min_squared_distances[index]) ** 0.5 + 0.01
        start, stop = columns[0].searchsorted(np.array([x - radius, x + radius], np.float32))
        squares = np.square(columns[:, start:stop] - columns[:, index, None])
        slab = min_squared_distances[start:stop]
        np.minimum(slab, squares[0] + squares[1] + squares[2], out=slab)
    return points[order[np.resize(selected, count)]]
