"""Generate synthetic spines of known size for the demo and the tests. They are no evidence about real fractures."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..core import CERVICAL, LUMBAR, THORACIC, Frame, Heights, Shape, Volume

VERSE_NUMBERS = {level: number for number, level in enumerate(CERVICAL + THORACIC[:-1] + LUMBAR, 1)} | {"T13": 28}

# Width, depth, and anterior, middle and posterior height, by VerSe number. Other levels are interpolated.
_SIZES_MM = {
    1: (20, 15, 12, 11, 13),
    8: (28, 17, 15.5, 15, 17),
    10: (25, 21, 18, 17, 19),
    14: (29, 28, 18.5, 18, 20.5),
    19: (40, 30, 24.5, 23.5, 26.5),
    22: (44, 34, 27.5, 25, 27.5),
    24: (50, 34, 28, 23.5, 24),
}
# The relative loss of anterior, middle and posterior height.
_LOSS_FRACTIONS: dict[Shape, tuple[float, ...]] = {
    "wedge": (1, 0.65, 0.1),
    "biconcave": (0.1, 1, 0.05),
    "crush": (1, 1, 1),
}

Fracture = tuple[Shape, float]  # the shape, and the fraction of height lost


def get_phantom_heights(level: str, fracture: Fracture | None = None) -> Heights:
    """Return the true heights of a synthetic body, in mm."""
    heights_mm = _interpolate_sizes_mm(level)[2:]
    if fracture:
        heights_mm *= 1 - fracture[1] * np.array(_LOSS_FRACTIONS[fracture[0]])
    return Heights(*heights_mm.tolist())


def make_synthetic_spine(
    levels: Sequence[str] = ("T10", "T11", "T12", "L1", "L2", "L3", "L4"),
    fractures: Mapping[str, Fracture] | None = None,
    spacing_mm: float | Sequence[float] = 1.0,
    arches: bool = True,
) -> Volume:
    """Return a slightly curved spine as a uint8 label map in VerSe's numbering.

    Args:
        levels: The levels, from superior to inferior.
        fractures: The fracture of each fractured level.
        spacing_mm: The voxel size, for all axes or for each.
        arches: Whether the vertebrae have arches, or are bodies alone.
    """
    all_heights = [get_phantom_heights(level, (fractures or {}).get(level)) for level in levels]
    frames = _stack_frames(levels, all_heights)
    centers_ras = np.array([frame.center_ras for frame in frames])
    bounds_mm = np.array([[-50, -72, -40], [50, 28, 32]])  # of a vertebra, relative to its body's center
    steps_mm = np.broadcast_to(np.asarray(spacing_mm, float), 3)
    ijk_to_ras = np.diag([*steps_mm, 1.0])
    ijk_to_ras[:3, 3] = centers_ras.min(0) + bounds_mm[0] + 0.3
    shape = np.ceil((np.ptp(centers_ras, axis=0) + np.ptp(bounds_mm, axis=0)) / steps_mm).astype(int)
    spine = Volume(np.zeros(shape, np.uint8), ijk_to_ras)
    for level, heights, frame in zip(levels, all_heights, frames, strict=True):
        box = tuple(map(slice, *np.clip(spine.to_ijk(frame.center_ras + bounds_mm), 0, shape).astype(int)))
        axes = zip(np.ogrid[box], steps_mm, ijk_to_ras[:3, 3] - frame.center_ras, strict=True)
        x, y, z = ((indices * step_mm + origin_mm).astype(np.float32) for indices, step_mm, origin_mm in axes)
        cos, sin = frame.axes_ras[1, 1:].tolist()
        y, z = cos * y + sin * z, cos * z - sin * y
        width_mm, depth_mm, _, _, intact_height_mm = _interpolate_sizes_mm(level).tolist()
        is_bone = _rasterize_body(2 * x / width_mm, 2 * y / depth_mm, z, heights)
        if arches:
            is_bone |= _rasterize_arch(
                np.abs(x), y + depth_mm / 2, z, width_mm / 44, intact_height_mm / 27, heights.posterior
            )
        spine.voxels[box][is_bone] = VERSE_NUMBERS[level]
    return spine


def make_synthetic_ct(spine: Volume, trabecular_hu: float = 140.0) -> Volume:
    """Return a noisy int16 CT on the spine's grid: cortical and trabecular bone in soft tissue, with lateral air."""
    is_bone = spine.voxels > 0
    hu = np.where(is_bone, np.float32(550), np.float32(40))
    hu[ndimage.binary_erosion(is_bone, iterations=max(1, round(1.5 / spine.spacing_mm.min())))] = trabecular_hu
    hu[:3] = hu[-3:] = -1000
    hu = ndimage.gaussian_filter(hu, 0.5) + np.random.default_rng(0).normal(0, 12, hu.shape)
    return Volume(hu.round().astype(np.int16), spine.ijk_to_ras)


def _interpolate_sizes_mm(level: str) -> np.ndarray:
    number = 19.5 if level == "T13" else VERSE_NUMBERS[level]
    return np.array([np.interp(number, list(_SIZES_MM), sizes) for sizes in zip(*_SIZES_MM.values(), strict=True)])


def _stack_frames(levels: Sequence[str], all_heights: Sequence[Heights]) -> list[Frame]:
    """Return the frame of each body, placed below the previous one."""
    frames, top_ras = [], np.zeros(3)
    for level, heights, tilt_degrees in zip(levels, all_heights, np.linspace(7, -5, len(levels)), strict=True):
        axes_ras = Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix().T
        pitch_mm = max(heights.anterior, heights.posterior) + 0.3 * _interpolate_sizes_mm(level)[3]  # body and disc
        frames.append(Frame(top_ras - axes_ras[2] * pitch_mm / 2, axes_ras))
        top_ras = top_ras - axes_ras[2] * pitch_mm
    return frames


def _rasterize_body(x: np.ndarray, y: np.ndarray, z_mm: np.ndarray, heights: Heights) -> np.ndarray:
    """Return which points lie in the body. `x` and `y` run from -1 to 1 over its width and depth."""
    slope_mm, rim_mm = (heights.anterior - heights.posterior) / 2, (heights.anterior + heights.posterior) / 2
    concavity_mm = (rim_mm - heights.middle) * np.clip(1 - x**2 - y**2, 0, 1)
    z = 2 * z_mm / np.maximum(rim_mm + slope_mm * y - concavity_mm, 1)
    radius = 0.92 + 0.08 * np.minimum(z**2, 1)
    return (np.abs(z) <= 1) & (np.abs(x) ** 2.5 + np.abs(y) ** 2.5 <= radius**2.5)


def _rasterize_arch(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, width_scale: float, height_scale: float, wall_mm: float
) -> np.ndarray:
    """Return which points (mm; x >= 0; y = 0 at the posterior wall) lie in the arch, a union of scaled capsules."""
    capsules = [  # start, end, half-thickness and half-height, in mm for an L3
        ((13, 4, 0.2 * wall_mm / height_scale), (14, -11, 4), 4, min(6.5, 0.28 * wall_mm / height_scale)),  # pedicle
        ((13, -12, 2), (0, -21, -6), 3.5, 10),  # lamina
        ((0, -21, -6), (0, -44, -12), 3, 8),  # spinous process
        ((15, -11, 4), (38, -17, 5), 3, 5),  # transverse process
        ((15, -13, 5), (16, -15, 14), 4.5, 6),  # superior articular process
        ((10, -18, -8), (11, -21, -21), 4, 6),  # inferior articular process
    ]
    coordinates = (x / width_scale, y / width_scale**0.6, z / height_scale)
    is_arch = np.zeros(np.broadcast_shapes(x.shape, y.shape), bool)
    for start, end, half_thickness, half_height in capsules:
        radii = (half_thickness, half_thickness, half_height)
        dx, dy, dz = (
            (value - origin) / radius for value, origin, radius in zip(coordinates, start, radii, strict=True)
        )
        sx, sy, sz = (np.subtract(end, start) / radii).tolist()
        t = ((dx * sx + (dy * sy + dz * sz)) / (sx**2 + sy**2 + sz**2)).clip(0, 1)
        is_arch |= (dx - t * sx) ** 2 + (dy - t * sy) ** 2 + (dz - t * sz) ** 2 <= 1
    return is_arch
