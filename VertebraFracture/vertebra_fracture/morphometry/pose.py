"""The initial estimate of a vertebral body's position and orientation."""

from collections.abc import Sequence

import numpy as np

from ..core import Frame
from .norms import Norm
from .solid import Solid, compute_lengths, normalize_vectors, select_rows

ANTERIOR_RAS, SUPERIOR_RAS = np.eye(3)[1:]

# As fractions of the cube root of the vertebra's volume.
BLUR_SIGMA, BODY_RADIUS, ENDPLATE_RADIUS = 0.27, 0.7, 0.56
MIN_BODY_OCCUPANCY = 0.5  # of the blur kernel; no arch reaches it
START_COUNT, SEARCH_POINT_COUNT = 32, 750  # of the mean-shift search
COLUMN_DECAY_MM, MAX_COLUMN_DISTANCE_MM = 20, 70  # a peak's weight decays with its distance to other bodies

MIN_ARCH_SKEWNESS = 0.45  # of the point distribution of a vertebra with an arch
MIN_ARCH_EXTENT = 1.05  # from the center of mass, in diameters of the level's body
RING_MARGIN_MM, RING_WIDTH_MM, SECTOR_COUNT = 24, 4, 72  # the polar histogram extends this margin behind the body
MODE_CONCENTRATION = 6
MIN_UPRIGHT_COSINE = 0.7  # an isolated vertebra this close to the scan's axis adopts the scan's superior direction

_YAW_ANGLES = np.radians(np.arange(-35, 35.1, 0.25))
_HARMONIC_ORDERS = np.arange(1, 7)
_HARMONICS = np.exp(-2j * np.pi * np.outer(np.arange(SECTOR_COUNT + 1) / SECTOR_COUNT - 0.5, _HARMONIC_ORDERS))
_REFLECTION_PHASES = np.exp(2j * np.outer(_YAW_ANGLES, _HARMONIC_ORDERS))


def find_body_seeds(solids: Sequence[Solid]) -> np.ndarray:
    """Return a point in each solid's body, as (N, 3) in RAS.

    A collapsed body may have less mass than its arch, so weak peaks are searched again near the other bodies.
    """
    seeds_ras, occupancies = map(np.array, zip(*map(_find_density_peak, solids), strict=True))
    is_body = occupancies > MIN_BODY_OCCUPANCY
    if is_body.any():
        for i in np.flatnonzero(~is_body).tolist():
            seeds_ras[i], _ = _find_density_peak(solids[i], seeds_ras[is_body])
    return seeds_ras


def _find_density_peak(solid: Solid, near_ras: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Return the peak of the blurred solid and its occupancy from 0 to 1, favoring peaks close to `near_ras`."""
    points_ras, volumes_mm3 = solid.cloud
    sigma_mm, origin_ras = BLUR_SIGMA * np.cbrt(solid.volume_mm3), points_ras[len(points_ras) // 2]
    points = ((points_ras - origin_ras) / sigma_mm).T.astype(np.float32)
    half_squares = (points * points).sum(0) / 2
    weighted = np.vstack([points * volumes_mm3, volumes_mm3], dtype=np.float32)

    def run_mean_shift(peaks: np.ndarray, step_count: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Run mean shift on every `stride`-th point. Return the new peaks (N, 3) and their weights (N,)."""
        subset, subset_half_squares, subset_weighted = (
            values[..., ::stride].copy() for values in (points, half_squares, weighted)
        )
        for _ in range(step_count):
            log_kernel = peaks @ subset - subset_half_squares - (peaks * peaks).sum(1, keepdims=True) / 2
            sums = np.exp(np.maximum(log_kernel, -40)) @ subset_weighted.T
            peaks = sums[:, :3] / sums[:, 3:]
        return peaks, sums[:, 3]

    starts = points.T[:: len(volumes_mm3) // START_COUNT + 1]
    peaks, totals = run_mean_shift(starts, 2, len(volumes_mm3) // SEARCH_POINT_COUNT + 1)
    if near_ras is not None:
        distances_mm = compute_lengths((origin_ras + sigma_mm * peaks)[:, None] - near_ras).min(1)
        totals = totals * np.exp(-np.minimum(distances_mm, MAX_COLUMN_DISTANCE_MM) / COLUMN_DECAY_MM)
    (peak,), (total,) = run_mean_shift(peaks[[totals.argmax()]], 8, 1)
    return origin_ras + sigma_mm * peak, float(total / (np.sqrt(2 * np.pi) * sigma_mm) ** 3)


def estimate_initial_frame(solid: Solid, center_ras: np.ndarray, column_up: np.ndarray | None, has_arch: bool) -> Frame:
    """Return an approximate frame at `center_ras`. `column_up` is the column's superior direction, if known."""
    points_ras, volumes_mm3 = solid.cloud
    side_mm, offsets_mm = np.cbrt(solid.volume_mm3), points_ras - center_ras
    is_outer = compute_lengths(offsets_mm) > BODY_RADIUS * side_mm
    arch_mm = (volumes_mm3 * is_outer) @ offsets_mm / solid.volume_mm3
    has_arch &= bool(is_outer.any())

    is_central = solid.facets.compute_distances_mm(center_ras) < ENDPLATE_RADIUS * side_mm
    normals = select_rows(solid.facets.normals, is_central)
    if column_up is None:
        posterior = normalize_vectors(arch_mm)
        column_up = _estimate_isolated_up_axis(normals, offsets_mm[is_outer], posterior) if has_arch else SUPERIOR_RAS
    return _build_frame(center_ras, -arch_mm if has_arch else ANTERIOR_RAS, _estimate_endplate_axis(normals, column_up))


def align_to_symmetry_plane(solid: Solid, frame: Frame, depth_mm: float) -> Frame:
    """Rotate `frame` about its superior axis onto the symmetry plane of the body and the arch's ring."""
    points_ras, volumes_mm3 = solid.cloud
    right_mm, front_mm = (frame.axes_ras[:2] @ (points_ras - frame.center_ras).T).astype(np.float32)
    radii_mm = np.sqrt(right_mm**2 + front_mm**2)
    sectors = (np.arctan2(right_mm, front_mm) * (SECTOR_COUNT / 2 / np.pi) + (SECTOR_COUNT + 1) / 2).astype(int)
    bins = (radii_mm / RING_WIDTH_MM).astype(int) * len(_HARMONICS) + sectors
    bin_count = len(_HARMONICS) * (int(radii_mm.max() / RING_WIDTH_MM) + 1)
    weights = volumes_mm3 * (radii_mm < depth_mm / 2 + RING_MARGIN_MM)
    rings = np.bincount(bins, weights, bin_count).reshape(-1, len(_HARMONICS))
    # A ring best matches its reflection at the peak of its autoconvolution.
    best_index = (_REFLECTION_PHASES @ ((rings @ _HARMONICS) ** 2).sum(0)).real.argmax()
    angle = _YAW_ANGLES[best_index] if 0 < best_index < len(_YAW_ANGLES) - 1 else 0.0
    cos, sin = np.cos(angle), np.sin(angle)
    return Frame(frame.center_ras, np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ frame.axes_ras)


def measure_arch_extent_mm(solid: Solid) -> float:
    """Return the solid's maximum distance from its center of mass, or 0 if its skewness is below MIN_ARCH_SKEWNESS.

    Neither measure depends on the body's height, so the rim of a collapsed body is not mistaken for an arch.
    """
    points_ras, volumes_mm3 = solid.cloud
    weights = volumes_mm3 / solid.volume_mm3
    offsets_mm = points_ras.T - (weights @ points_ras)[:, None]
    precision = np.linalg.inv(offsets_mm * weights @ offsets_mm.T + 0.01 * np.eye(3))
    moment_mm = offsets_mm @ (weights * (precision @ offsets_mm * offsets_mm).sum(0))
    is_skewed = moment_mm @ precision @ moment_mm > MIN_ARCH_SKEWNESS**2
    return float(compute_lengths(offsets_mm.T).max()) if is_skewed else 0.0


def is_arch_extent(extent_mm: float, norm: Norm) -> bool:
    """Return whether `extent_mm`, from `measure_arch_extent_mm`, exceeds that of a body of the size `norm`."""
    return extent_mm**2 > MIN_ARCH_EXTENT**2 * float(norm.width_mm * norm.depth_mm)


def _build_frame(center_ras: np.ndarray, front: np.ndarray, up: np.ndarray) -> Frame:
    front = normalize_vectors(front - front @ up * up)
    right = front[[1, 2, 0]] * up[[2, 0, 1]] - front[[2, 0, 1]] * up[[1, 2, 0]]
    return Frame(center_ras, np.array([right, front, up]))


def _estimate_endplate_axis(normals: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the mean axis of the two modes of `normals` (N, 3) that are nearest to `up` and to `-up`."""
    modes = np.array([up, -up])
    for _ in range(5):
        modes = normalize_vectors(np.exp(MODE_CONCENTRATION * (modes @ normals.T - 1)) @ normals + 1e-3 * modes)
    return normalize_vectors(modes[0] - modes[1])


def _estimate_isolated_up_axis(normals: np.ndarray, arch_offsets_mm: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """Return the superior axis without neighbors: the endplates are the largest faces, and the arch slopes down."""
    projected_normals = normals - np.outer(normals @ posterior, posterior)
    up = _estimate_endplate_axis(normals, np.linalg.eigh(projected_normals.T @ projected_normals)[1][:, -1])
    if abs(up[2]) > MIN_UPRIGHT_COSINE:
        return up * np.sign(up[2])
    posterior_mm = arch_offsets_mm @ normalize_vectors(posterior - posterior @ up * up)
    return -up if (posterior_mm - posterior_mm.mean()) @ arch_offsets_mm @ up > 0 else up
