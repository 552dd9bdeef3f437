"""Resample an image along the spine's centerline, so that one plane shows every vertebra."""

from collections.abc import Sequence

import numpy as np

from vertebra_fracture import outputs
from vertebra_fracture.core import Finding, Volume, map_in_threads

SAGITTAL_AXIS, CORONAL_AXIS = 0, 1  # the normal of a slab, in straightened coordinates
# Slicer shows the user's own nodes in every view, so the straightened spine lies far from any patient.
_TOP_MM = -10_000.0
_MARGIN_MM = 30.0  # above the first center and below the last
_PIXEL_MM, _HALF_WIDTH_MM = 0.8, 88.0
_SLICE_OFFSETS_MM = np.arange(-12.0, 13.0, 3.0)


class StraightenedSpine:
    """A coordinate system in millimetres: x points right, y anterior and z superior. The centerline is the z axis."""

    def __init__(self, vertebrae: Sequence[Finding]) -> None:
        self._centerline = outputs.compute_centerline(vertebrae)
        distances_mm = np.array([self._centerline.locate_point_mm(finding.center_ras) for finding in vertebrae])
        self.level_positions_mm: np.ndarray = _TOP_MM - distances_mm  # (N,): the z of each vertebra
        last_mm = len(self._centerline.points_ras) - 1
        self._range_mm = np.clip([distances_mm.min() - _MARGIN_MM, distances_mm.max() + _MARGIN_MM], 0, last_mm)

    def find_nearest_level(self, z_mm: float) -> int:
        """Return the index of the vertebra nearest to the coordinate `z_mm`."""
        return int(np.abs(self.level_positions_mm - z_mm).argmin())

    def compute_extent_mm(self, image: Volume | None) -> tuple[float, float]:
        """Return the lowest and highest z of the spine, without the ends that lie outside `image`."""
        distances_mm = np.arange(*self._range_mm).astype(int)
        if image and (is_inside := is_in_bounds(image, self._centerline.points_ras[distances_mm])).sum() > 1:
            distances_mm = distances_mm[is_inside]
        return _TOP_MM - distances_mm[-1], _TOP_MM - distances_mm[0]

    def resample_slab(self, image: Volume, normal_axis: int, outside: float, center_only: bool = False) -> Volume:
        """Return parallel curved sections of `image` around the centerline, in straightened coordinates.

        Args:
            image: A volume in RAS.
            normal_axis: SAGITTAL_AXIS or CORONAL_AXIS.
            outside: The value beyond `image`.
            center_only: Whether every section is a copy of the central one, which takes a ninth of the time.
        """
        distances_mm = np.arange(len(self._centerline.points_ras) - 1, 0, -_PIXEL_MM)
        centers_ras, beside_ras = self._centerline.compute_surface_ras(distances_mm, np.array([0, -1])).swapaxes(0, 1)
        anterior_ras = beside_ras - centers_ras
        right_ras = np.cross(anterior_ras, np.gradient(centers_ras, axis=0))
        right_ras /= np.maximum(np.linalg.norm(right_ras, axis=1, keepdims=True), 1e-9)
        normal_ras, lateral_ras = (right_ras, anterior_ras)[:: 1 if normal_axis == SAGITTAL_AXIS else -1]
        lateral_mm = np.arange(-_HALF_WIDTH_MM, _HALF_WIDTH_MM, _PIXEL_MM)
        section_ras = centers_ras + lateral_mm[:, None, None] * lateral_ras
        if center_only:
            sections = [image.sample(section_ras, outside)] * len(_SLICE_OFFSETS_MM)
        else:
            sections = map_in_threads(
                lambda offset_mm: image.sample(section_ras + offset_mm * normal_ras, outside), list(_SLICE_OFFSETS_MM)
            )
        ijk_to_mm = np.diag([_PIXEL_MM, _PIXEL_MM, _PIXEL_MM, 1.0])
        ijk_to_mm[:3, 3] = -_HALF_WIDTH_MM, -_HALF_WIDTH_MM, _TOP_MM - distances_mm[0]
        ijk_to_mm[normal_axis, [normal_axis, 3]] = np.diff(_SLICE_OFFSETS_MM)[0], _SLICE_OFFSETS_MM[0]
        return Volume(np.stack(sections, axis=normal_axis), ijk_to_mm)


def is_in_bounds(volume: Volume, points_ras: np.ndarray) -> np.ndarray:
    """Return whether each point (..., 3) lies within the voxel grid of `volume`."""
    points_ijk = volume.to_ijk(points_ras)
    return np.asarray(((points_ijk >= -0.5) & (points_ijk <= np.array(volume.voxels.shape) - 0.5)).all(axis=-1))
