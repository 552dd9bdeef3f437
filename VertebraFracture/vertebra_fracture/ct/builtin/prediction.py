"""Run the network: coarsely on the whole CT to locate the spine, then finely on the column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ...core import Volume
from ...models import NetworkRunner, UNet
from .network import AIR_HU, COARSE_SPACING_MM, FINE_SPACING_MM, Output, encode_input
from .resampling import create_subgrid, resample_onto

TILE_VOXELS = 2_000_000  # bounds the memory of one forward pass
TILE_OVERLAP = 16  # slices of context on each side of a tile
COARSE_THRESHOLD = 0.3
MINIMUM_COMPONENT_FRACTION = 0.2  # of the largest component of the coarse mask
COLUMN_MARGIN_MM = np.array([20.0, 20.0, 45.0])
ROUNDING_TOLERANCE = 0.01  # in voxels, so that a rounding error in the spacing cannot shift the grid

ReportProgress = Callable[[float], None]


@dataclass(frozen=True, eq=False)
class ColumnPrediction:
    """The network's output around the spine, from a plain and a mirrored pass."""

    grid: Volume
    probabilities: np.ndarray  # (len(Output), X, Y, Z) float16: the mean of both passes
    disagreement: np.ndarray  # (X, Y, Z) float16: the absolute difference of their body probabilities


def locate_column(runner: NetworkRunner[UNet], ct: Volume, report_progress: ReportProgress) -> Volume | None:
    """Return a fine grid around the spine of `ct`, whose axes are in RAS order, or None if it shows no spine."""
    last_ijk = np.array(ct.voxels.shape) - 1
    grid = create_subgrid(ct, np.zeros(3), last_ijk, COARSE_SPACING_MM)
    is_vertebra = _predict_tiles(partial(runner.run, _predict_coarse), ct, grid, report_progress)[0] > COARSE_THRESHOLD
    if not is_vertebra.any():
        return None
    components = ndimage.label(ndimage.maximum_filter(is_vertebra, (3, 3, 7)))[0] * is_vertebra
    sizes = np.bincount(components[is_vertebra])
    column_ijk = ct.to_ijk(grid.to_ras(np.argwhere((sizes >= MINIMUM_COMPONENT_FRACTION * sizes.max())[components])))
    margin = COLUMN_MARGIN_MM / ct.spacing_mm
    start_ijk = np.floor(column_ijk.min(0) - margin + ROUNDING_TOLERANCE).clip(0, last_ijk)
    return create_subgrid(ct, start_ijk, (column_ijk.max(0) + margin).clip(0, last_ijk), FINE_SPACING_MM)


def predict_column(
    runner: NetworkRunner[UNet], ct: Volume, grid: Volume, report_progress: ReportProgress
) -> ColumnPrediction:
    """Segment `ct` on `grid` twice, the second time mirrored from left to right."""
    channels = _predict_tiles(partial(runner.run, _predict_fine), ct, grid, report_progress)
    return ColumnPrediction(grid, channels[:-1], channels[-1])


def _predict_coarse(network: UNet, tile_hu: Tensor) -> Tensor:
    return _run_network(network, tile_hu, is_coarse=True)[Output.VERTEBRA, None].half()


def _predict_fine(network: UNet, tile_hu: Tensor) -> Tensor:
    plain = _run_network(network, tile_hu, is_coarse=False)
    mirrored = _run_network(network, tile_hu.flip(0), is_coarse=False).flip(1)
    return torch.cat([(plain + mirrored) / 2, (plain[Output.BODY] - mirrored[Output.BODY]).abs()[None]]).half()


@torch.inference_mode()
def _predict_tiles(
    predict_tile: Callable[[Tensor], Tensor], ct: Volume, grid: Volume, report_progress: ReportProgress
) -> np.ndarray:
    """Apply `predict_tile` to overlapping axial slabs of `ct` on `grid`, and join its outputs (C, X, Y, Z)."""
    width, depth, length = grid.voxels.shape
    tile_count = -(-length // max(TILE_VOXELS // (width * depth) - 2 * TILE_OVERLAP, 2 * TILE_OVERLAP))
    edges = np.linspace(0, length, tile_count + 1).astype(int)
    outputs = []
    for index in range(tile_count):
        report_progress(index / tile_count)
        start, stop = edges[index : index + 2]
        context_start = max(start - TILE_OVERLAP, 0)
        tile_grid = grid.crop(np.s_[:, :, context_start : stop + TILE_OVERLAP])
        output = predict_tile(resample_onto(ct, tile_grid, AIR_HU, minimum=AIR_HU))
        outputs.append(np.from_dlpack(output[..., start - context_start : stop - context_start].half()))
    return np.concatenate(outputs, axis=-1)


def _run_network(network: UNet, volume_hu: Tensor, is_coarse: bool) -> Tensor:
    """Return the probabilities (len(Output), X, Y, Z) for a volume (X, Y, Z) of any size."""
    excesses = [-size % network.size_multiple for size in volume_hu.shape]
    padding = [amount for excess in reversed(excesses) for amount in (excess // 2, excess - excess // 2)]
    padded_hu = functional.pad(volume_hu, padding, value=AIR_HU)
    logits: Tensor = network(encode_input(padded_hu, is_coarse)[None])[0]
    box = [slice(excess // 2, excess // 2 + size) for excess, size in zip(excesses, volume_hu.shape, strict=True)]
    return logits[(slice(None), *box)].sigmoid()
