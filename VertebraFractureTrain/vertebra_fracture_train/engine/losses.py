"""Reconstruction losses, each the mean over a batch."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

CHUNK_ROW_COUNT = 512  # rows of a distance matrix in GPU memory at once


def compute_squared_distances(points: Tensor, targets: Tensor) -> Tensor:
    """Return the differentiable squared distances (B, N) from `points` (B, N, 3) to the nearest `targets` (B, M, 3)."""
    nearest = _find_nearest_indices(points.detach(), targets.detach())
    return (points - targets.gather(1, nearest[..., None].expand(-1, -1, 3))).square().sum(dim=2)


def compute_chamfer_loss(points: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared distance to the other cloud, summed over both directions."""
    return compute_squared_distances(points, target).mean() + compute_squared_distances(target, points).mean()


def compute_volume_loss(name: str, patches: Tensor, targets: Tensor) -> Tensor:
    """Return the loss `name`, one of VOLUME_LOSSES, between patches (B, D, H, W) with values in [0, 1]."""
    if name == "smooth-l1":  # of both inputs times 4, as in the paper
        return 4 * functional.smooth_l1_loss(patches, targets, beta=1 / 4)
    if name == "dice":
        intersection, total = (patches * targets).flatten(1).sum(dim=1), (patches + targets).flatten(1).sum(dim=1)
        return 1 - ((2 * intersection + 1) / (total + 1)).mean()
    patches = 1e-4 + (1 - 2e-4) * patches  # pbShape renders exact zeros
    positive_loss, negative_loss = -targets * patches.log(), -(1 - targets) * (-patches).log1p()
    if name == "focal":  # with a gamma of 2
        positive_loss, negative_loss = positive_loss * (1 - patches).square(), negative_loss * patches.square()
    return (positive_loss + negative_loss).mean()


def _find_nearest_indices(points: Tensor, targets: Tensor) -> Tensor:
    """Return indices (B, N) into `targets`, from k-d trees on the CPU and from the dense matrix elsewhere."""
    if points.device.type != "cpu":
        half_norms = targets.square().sum(dim=2)[:, None] / 2
        chunks = points.split(CHUNK_ROW_COUNT, 1)
        return torch.cat([half_norms.baddbmm(rows, targets.mT, alpha=-1).argmin(dim=2) for rows in chunks], 1)
    # Non-finite points must propagate to the loss rather than make KDTree raise.
    trees = (KDTree(cloud, 24, compact_nodes=False, balanced_tree=False) for cloud in targets.nan_to_num().numpy())
    indices = [tree.query(cloud)[1] for tree, cloud in zip(trees, points.nan_to_num().numpy(), strict=True)]
    return torch.from_numpy(np.stack(indices))
