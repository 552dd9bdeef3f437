"""Register vertebral arches rigidly by point-to-plane iterative closest point (ICP)."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

MAX_RESIDUAL_MM = 2.5  # residuals are clipped, so that a process that one mask lacks does not dominate
POINT_SPACING_MM = 2.5  # a point within this distance of its nearest neighbor projects onto the surface

# For each iteration: the number of points, and the scale in mm of their robust weights.
_ICP_SCHEDULE = ((64, 8), (64, 6), (64, 4), (96, 3), (128, 3), (256, 2.5))
_DAMPING = np.diag([50, 50, 50, 0.2, 0.2, 0.2])  # rotation, then translation


class ArchSurface:
    """A point cloud (N, 3) in mm, with a normal at each point."""

    def __init__(self, points_mm: np.ndarray) -> None:
        self._center_mm = points_mm.mean(0)
        self._tree = KDTree(points_mm - self._center_mm)
        neighbors_mm = self._tree.data[self._tree.query(self._tree.data, 6)[1]]
        neighbors_mm -= neighbors_mm.mean(1, keepdims=True)
        self._normals = np.linalg.eigh(neighbors_mm.transpose(0, 2, 1) @ neighbors_mm)[1][..., 0]

    def register_clouds(self, clouds_mm: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Register K clouds to this surface. Return their mean residuals (K,) in mm and transforms (K, 4, 4)."""
        rotations = np.tile(np.eye(3), (len(clouds_mm), 1, 1))
        shifts_mm = -np.array([cloud_mm.mean(0) for cloud_mm in clouds_mm])
        for count, scale_mm in _ICP_SCHEDULE:
            points_mm = np.array([cloud_mm[np.arange(count) * len(cloud_mm) // count] for cloud_mm in clouds_mm])
            points_mm = points_mm @ rotations.transpose(0, 2, 1) + shifts_mm[:, None]
            distances_mm, nearest = self._tree.query(points_mm)
            normals = self._normals[nearest]
            plane_errors_mm = np.sum((points_mm - self._tree.data[nearest]) * normals, -1, keepdims=True)
            jacobians = np.dstack([np.cross(points_mm, normals), normals])
            weighted = (jacobians / (1 + (distances_mm[..., None] / scale_mm) ** 2) ** 2).transpose(0, 2, 1)
            steps = np.linalg.solve(weighted @ jacobians + _DAMPING, -weighted @ plane_errors_mm)
            update = Rotation.from_rotvec(steps[:, :3, 0]).as_matrix()
            rotations, shifts_mm = update @ rotations, (update @ shifts_mm[..., None] + steps[:, 3:])[..., 0]
        residuals_mm = np.hypot(
            (plane_errors_mm + jacobians @ steps)[..., 0], (distances_mm - POINT_SPACING_MM).clip(0)
        )
        transforms = np.tile(np.eye(4), (len(clouds_mm), 1, 1))
        transforms[:, :3, :3], transforms[:, :3, 3] = rotations, shifts_mm + self._center_mm
        return residuals_mm.clip(max=MAX_RESIDUAL_MM).mean(1), transforms
