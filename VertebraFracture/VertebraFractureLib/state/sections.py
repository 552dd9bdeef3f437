"""Choose the plane and the field of view of a slice view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vertebra_fracture.core import Finding, Frame, Volume

from .straightening import is_in_bounds

MAX_OPENING_TILT_DEG = 15.0  # between the first section of a study and its sagittal plane
_MAX_FILL_ZOOM = 1.5  # magnification that may be used to fill a view with a small CT
_SEARCH_MM = np.arange(-600.0, 601.0)


@dataclass(frozen=True, eq=False)
class Framing:
    """What a slice view shows. Lengths are (width, height) in the view's plane."""

    min_size_mm: tuple[float, float]
    extent_mm: np.ndarray  # (2, 2): the image's lower and upper bounds, relative to the section's center
    fill: bool = False  # magnify until the image fills the view
    center_margin_mm: tuple[float, float] = (-np.inf, -np.inf)  # stays in view around the center, on the image or not

    def compute_field_of_view_mm(self, size_px: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the field of view (2,), and the shift (2,) of its center that keeps it on the image."""
        lower_mm, upper_mm = self.extent_mm
        pixel_mm = np.divide(self.min_size_mm, size_px).max()
        if self.fill:
            pixel_mm = np.clip(((upper_mm - lower_mm) / size_px).min(), pixel_mm / _MAX_FILL_ZOOM, pixel_mm)
        size_mm = pixel_mm * np.array(size_px)
        shift_mm = np.clip(0, lower_mm + size_mm / 2, upper_mm - size_mm / 2)
        shift_mm = np.where(upper_mm - lower_mm > size_mm, shift_mm, (lower_mm + upper_mm) / 2)
        max_shift_mm = np.maximum(size_mm / 2 - self.center_margin_mm, 0)
        return size_mm, np.clip(shift_mm, -max_shift_mm, max_shift_mm)


def measure_extent_mm(image: Volume | None, center_ras: np.ndarray, axes_ras: np.ndarray) -> np.ndarray:
    """Return the bounds (2, 2) of `image` along two `axes_ras` (2, 3) from `center_ras`; 0 if that lies outside."""
    if image is None or not is_in_bounds(image, center_ras):
        return np.zeros((2, 2))
    inside_mm = [_SEARCH_MM[is_in_bounds(image, center_ras + np.outer(_SEARCH_MM, axis))] for axis in axes_ras]
    return np.array([(distances_mm[0], distances_mm[-1]) for distances_mm in inside_mm]).T


def compute_median_axes_ras(vertebrae: Sequence[Finding]) -> np.ndarray:
    """Return the patient's right, anterior and superior axes (3, 3): those of the scanner, turned with the spine."""
    rights_ras = [finding.body.frame.axes_ras[0] for finding in vertebrae if finding.body] or [np.eye(3)[0]]
    return compute_upright_axes_ras(np.median(rights_ras, axis=0), np.eye(3)[2])


def compute_upright_axes_ras(normal_ras: np.ndarray, up_ras: np.ndarray) -> np.ndarray:
    """Return orthonormal axes (3, 3): `normal_ras` first, and last the direction in its plane nearest to `up_ras`."""
    if np.linalg.norm(anterior_ras := np.cross(up_ras, normal_ras)) < 0.1:  # the plane has no such direction
        return np.eye(3)
    axes_ras = np.array([normal_ras, anterior_ras, np.cross(normal_ras, anterior_ras)])
    return np.asarray(axes_ras / np.linalg.norm(axes_ras, axis=1, keepdims=True))


def limit_tilt(frame: Frame, vertebrae: Sequence[Finding]) -> Frame:
    """Return `frame`, or the spine's sagittal plane through its center if it is tilted too far from that."""
    axes_ras = compute_median_axes_ras(vertebrae)
    is_sagittal = frame.axes_ras[0] @ axes_ras[0] >= np.cos(np.radians(MAX_OPENING_TILT_DEG))
    return frame if is_sagittal else Frame(frame.center_ras, axes_ras)
