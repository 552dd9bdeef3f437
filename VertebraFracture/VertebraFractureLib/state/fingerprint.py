"""Segmentation fingerprints, which change with any edit but not with saving, cropping or renumbering."""

import numpy as np

from vertebra_fracture.core import Steps, StepState

from .source import Source

Fingerprint = dict[str, list[float]]  # per segment: voxel count, RAS mean (3) and standard deviation (3) in mm

CT_CORNERS_KEY = "CT corners"  # an additional entry, for the position of the CT
_SLAB_VOXELS = 2_000_000
_TOLERANCE_MM = 1e-3  # files store geometry with fewer digits than the scene


def compute_fingerprint(source: Source) -> Steps[Fingerprint]:
    """Compute each segment's voxel count and moments, yielding after every slab of voxels."""
    fingerprint: Fingerprint = {}
    for layer in source.layers:
        slices = layer.volume.voxels.T  # VTK's memory order
        slab_size = max(1, _SLAB_VOXELS // slices[0].size)
        sums: dict[int, np.ndarray] = {}
        for start in range(0, len(slices), slab_size):
            slab = slices[start : start + slab_size]
            foreground = np.flatnonzero(slab != 0)
            values, label_indices = np.unique(np.rint(slab.ravel()[foreground]).astype(int), return_inverse=True)
            k, j, i = np.unravel_index(foreground, slab.shape)
            points_ras = layer.volume.ijk_to_ras[:3] @ np.stack([i, j, k + start, np.ones_like(i)]).astype(float)
            moments = [np.bincount(label_indices, weights) for weights in (None, *points_ras, *points_ras**2)]
            for value, row in zip(values.tolist(), np.transpose(moments), strict=True):
                sums[value] = sums.get(value, 0) + row
            yield StepState.WORKING
        fingerprint |= {
            _get_segment_key(value, layer.names.get(value)): _summarize_moments(sums[value]) for value in sums
        }
    return fingerprint


def is_same_fingerprint(first: Fingerprint, second: Fingerprint) -> bool:
    """Return whether both fingerprints have the same segments and agree within the tolerance."""
    return first.keys() == second.keys() and all(
        np.allclose(first[name], second[name], rtol=0, atol=_TOLERANCE_MM) for name in first
    )


def _get_segment_key(value: int, names: tuple[str, ...] | None) -> str:
    """Return the segment's ID and name, which are more stable than its label value."""
    return f"{names[-1]} {names[0]}" if names else str(value)


def _summarize_moments(sums: np.ndarray) -> list[float]:
    mean, squares = sums[1:4] / sums[0], sums[4:] / sums[0]
    return [float(sums[0]), *mean.tolist(), *np.sqrt(np.abs(squares - mean**2)).tolist()]
