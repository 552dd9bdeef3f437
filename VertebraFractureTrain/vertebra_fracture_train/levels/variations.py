"""Random variations of a labelled spine: other patients, fractures, fields of view and segmenters' errors."""

import numpy as np
from scipy.spatial.transform import Rotation

from vertebra_fracture import anatomy

from .spines import POOL_POINT_COUNT, LabeledSpine


def sample_variation(
    spine: LabeledSpine, generator: np.random.Generator
) -> tuple[anatomy.Column, np.ndarray, np.ndarray]:
    """Return a random part of `spine` as another patient and another segmenter might give it.

    Returns:
        The column, its targets (N, 25) whose last class is debris, and its pitches (N,) in mm, NaN if unknown.
    """
    count = len(spine.levels)
    length = min(count, generator.choice([1, 2, 3, 5, 8, 24]))
    first = np.clip(generator.integers(1 - length, count), 0, count - length)
    indices = [index for index in range(first, first + length) if index == first or generator.random() > 0.04]
    scale = np.exp(generator.normal(0, 0.07)) * (generator.uniform(0.4, 1) if generator.random() < 0.12 else 1)
    stretch = scale * np.exp(generator.normal(0, (0.045, 0.045, 0.06)))
    rotation = Rotation.from_rotvec(generator.normal(0, (0.2, 0.08, 0.1))).as_matrix()
    transform = rotation * stretch
    has_arches, arch_change = generator.random() > 0.3, generator.normal(0, 1, 5)
    clouds = []
    for index in indices:
        points_mm, wall_mm = spine.column.points_mm[index].copy(), float(spine.walls_mm[index])
        is_retained = has_arches | (points_mm[1] > -wall_mm - generator.uniform(0, 3))
        _deform_arch(points_mm, wall_mm, arch_change + generator.normal(0, 0.5, 5))
        if generator.random() < 0.15:
            is_retained &= _collapse_body(points_mm, wall_mm, generator)
        if index in (indices[0], indices[-1]) and generator.random() < 0.25:  # truncated by the scan
            side = 1 if index == indices[0] else -1
            heights_mm = side * (points_mm[2] + generator.normal(0, 0.25) * points_mm[1])
            is_retained &= heights_mm < generator.uniform(-0.4, 0.6) * spine.column.radii_mm[index]
        for _ in range(generator.poisson(0.5)):  # missing pieces
            offsets_mm = points_mm - points_mm[:, [generator.integers(POOL_POINT_COUNT)]]
            is_retained &= (offsets_mm**2).sum(0) > (generator.uniform(0.2, 0.7) * spine.column.radii_mm[index]) ** 2
        if generator.random() < 0.12:  # a narrow field of view, or thin processes that a segmenter missed
            axis = generator.integers(2)
            is_retained &= np.abs(points_mm[axis]) < generator.uniform(1.1, 2.2) * spine.column.radii_mm[index]
        points_mm += generator.normal(0, 0.6, (3, 1))
        clouds.append(spine.build_cloud(index, points_mm, is_retained, transform))
    is_debris = generator.random(len(clouds)) < generator.choice([0.0, 0.15, 0.9], p=[0.7, 0.22, 0.08])
    clouds = [
        _sample_debris(clouds[index : index + generator.integers(1, 4)], generator) if is_debris[index] else cloud
        for index, cloud in enumerate(clouds)
    ]
    targets = np.column_stack([spine.shape_weights[indices] * ~is_debris[:, None], is_debris])
    return anatomy.build_column(clouds), targets, np.where(is_debris, np.nan, stretch[2] * spine.pitches_mm[indices])


def _deform_arch(points_mm: np.ndarray, wall_mm: float, change: np.ndarray) -> None:
    """Scale and shear the arch in place. `change` (5,) is in standard deviations."""
    depths_mm = np.maximum(-points_mm[1] - wall_mm, 0)
    arch_weights = np.minimum(depths_mm / 6, 1)
    points_mm[0] *= 1 + 0.06 * change[0] * arch_weights
    points_mm[2] *= 1 + 0.06 * change[1] * arch_weights
    points_mm[1] -= 0.08 * change[2] * depths_mm + 0.06 * change[3] * arch_weights * np.abs(points_mm[0])
    points_mm[2] += 0.07 * change[4] * depths_mm


def _collapse_body(points_mm: np.ndarray, wall_mm: float, generator: np.random.Generator) -> np.ndarray:
    """Flatten and widen the body in place. Return the points (P,) to retain so that the density stays even."""
    loss, posterior_fraction = generator.uniform(0.15, 0.7), generator.random()
    losses = loss * np.interp(points_mm[1] / wall_mm, (-1.3, -1, 0.5), (0, posterior_fraction, 1))
    points_mm[2] *= 1 - losses
    points_mm[:2] *= 1 + generator.uniform(0, 0.3) * losses
    return generator.random(len(losses)) > 0.8 * losses


def _sample_debris(clouds: list[anatomy.PointCloud], generator: np.random.Generator) -> anatomy.PointCloud:
    """Return random pieces of `clouds`, or a random blob, as a segmenter leaves on bone that it does not know."""
    points_ras = np.concatenate([cloud.points_ras for cloud in clouds])
    volume_mm3 = sum(cloud.volume_mm3 for cloud in clouds)
    if generator.random() < 0.3:
        sides_mm = generator.uniform(10, 70, 3)
        points_ras = points_ras.mean(0) + sides_mm * generator.uniform(-0.5, 0.5, (2 * anatomy.POINT_COUNT, 3))
        volume_mm3 = sides_mm.prod()
    frequencies = generator.normal(0, generator.uniform(0.03, 0.12), (3, 5))
    field = np.sin(points_ras @ frequencies + generator.uniform(0, 2 * np.pi, 5)).sum(1)
    fraction = generator.uniform(0.03, 0.3 if len(clouds) == 1 else 0.6)
    retained = np.flatnonzero(field <= np.quantile(field, fraction))
    selected = retained[np.linspace(0, len(retained) - 1, anatomy.POINT_COUNT).astype(int)]
    return anatomy.PointCloud(points_ras[selected].astype("f4"), volume_mm3 * fraction)
