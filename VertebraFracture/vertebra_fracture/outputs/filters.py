"""Filters for the small volumes from which meshes are made. Each is several times faster than that of ndimage."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

# Neighbors are found by shifting the flattened array, so this many empty voxels on each side must separate its rows.
FILTER_PADDING = 2


def blur_voxels(voxels: np.ndarray, sigma: float, radius: int) -> np.ndarray:
    """Return `ndimage.gaussian_filter` along the last three axes, as float32."""
    first, second, third = (_get_gaussian_matrix(size, sigma, radius) for size in voxels.shape[-3:])
    blurred = second @ (np.ascontiguousarray(voxels, np.float32) @ third.T)
    return np.ascontiguousarray((first @ blurred.swapaxes(-3, -2)).swapaxes(-3, -2))


def compute_ridge_values(voxels: np.ndarray) -> np.ndarray:
    """Return the 3x3x3 mean of the 7x7x7 maximum of padded `voxels`. It is valid inside the padding."""
    values, strides = voxels.ravel(), _get_strides(voxels)
    for combine, step in ((np.maximum, 1), (np.maximum, 2), (np.add, 1)):
        for stride in strides:
            values = _combine_neighbors(combine, values.copy(), values, step * stride)
    return values.reshape(voxels.shape) / 27


def erode_voxels(voxels: np.ndarray) -> np.ndarray:
    """Return the minimum of each of the padded `voxels` and of its 14 neighbors at a distance of about two."""
    values, strides = voxels.ravel(), _get_strides(voxels)
    corners, eroded = values, values.copy()
    for stride in strides:
        corners = np.minimum(corners[: -2 * stride], corners[2 * stride :])
        _combine_neighbors(np.minimum, eroded, values, 2 * stride)
    inner = eroded[sum(strides) : -sum(strides)]
    np.minimum(inner, corners, out=inner)
    return eroded.reshape(voxels.shape)


def _combine_neighbors(combine: np.ufunc, target: np.ndarray, source: np.ndarray, offset: int) -> np.ndarray:
    """Combine each value of `target`, in place, with the values of `source` at `offset` before and after it."""
    combine(target[offset:], source[:-offset], out=target[offset:])
    combine(target[:-offset], source[offset:], out=target[:-offset])
    return target


def _get_strides(voxels: np.ndarray) -> tuple[int, int, int]:
    return voxels[0].size, voxels.shape[2], 1


@lru_cache(512)
def _get_gaussian_matrix(size: int, sigma: float, radius: int) -> np.ndarray:
    identity = np.eye(size, dtype=np.float32)
    return ndimage.gaussian_filter1d(identity, sigma, axis=0, radius=radius) if sigma else identity
