"""The restoring pair: one branch reconstructs the vertebra, and the other estimates the height that it lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....core import Frame, Surfaces
from ....morphometry import NEIGHBORS_PER_SIDE, Sample
from ..architecture import Architecture
from ..classifiers import CLASSIFIER_TYPES
from ..decoders import PatchDecoder, ShapeDecoder
from ..inputs import NetworkInputs
from ..network import Network, SampleCts
from ..template import TemplateEncoder
from ..transfer import create_tensor
from . import reconstruction, restorer
from .classifier import OrdinalFusionClassifier
from .pillars import PILLAR_GRID_SIZE, ColumnFeatures, VertebraWindows

RIM_RADIUS = 0.85  # in half widths; points beyond it move with the pillars at this radius
PEDICLE_FADE_DEPTH = 0.5  # in half depths behind the posterior wall, over which the displacement fades
ENDPLATE_FRACTION = 0.15  # the fraction at either end of a pillar that moves rigidly


@dataclass(frozen=True, eq=False)
class ColumnInputs(ColumnFeatures, NetworkInputs):
    """Inputs with the pillars of each vertebra and of its neighbors."""


class RestoringEncoder(nn.Module):
    """Concatenates the shape embedding from the anchors and the column embedding from the pillars."""

    def __init__(self, anchors: TemplateEncoder) -> None:
        super().__init__()
        self.anchors = anchors
        self.column = restorer.ColumnEncoder()

    def forward(self, inputs: ColumnInputs) -> Tensor:
        return torch.cat([self.anchors(inputs), self.column(inputs)[:, NEIGHBORS_PER_SIDE]], dim=1)


class RestoringDecoder(PatchDecoder):
    """Decodes key points and their patch from the shape embedding, and lost height from the column embedding."""

    def __init__(self, shape: ShapeDecoder) -> None:
        super().__init__(shape.grid)
        self.shape = shape
        self.lost = restorer.HeightLossDecoder()

    def decode_points_mm(self, embeddings: Tensor) -> Tensor:
        return self.shape.decode_points_mm(embeddings)

    @property
    def values(self) -> Tensor:
        return self.shape.values

    def decode_patches(self, embeddings: Tensor) -> Tensor:
        return self.shape.decode_patches(embeddings)

    def decode_cropped_patch(self, embedding: Tensor, points_mm: Tensor | None) -> tuple[Tensor, list[int]]:
        return self.shape.decode_cropped_patch(embedding, points_mm)


class RestoringNetwork(Network):
    """Reconstructs the key points in their current positions and in those before a collapse."""

    CLASSIFIER_TYPES: ClassVar = CLASSIFIER_TYPES | {"graded": OrdinalFusionClassifier}
    encoder: RestoringEncoder
    decoder: RestoringDecoder

    def __init__(self, architecture: Architecture) -> None:
        branch = reconstruction.ReconstructionNetwork(replace(architecture, classifier=None))
        encoder, decoder = RestoringEncoder(branch.encoder), RestoringDecoder(branch.decoder)
        embedding_size = reconstruction.SHAPE_EMBEDDING_SIZE + restorer.COLUMN_EMBEDDING_SIZE
        super().__init__(architecture, encoder, decoder, embedding_size)

    def get_reconstruction_network(self) -> reconstruction.ReconstructionNetwork:
        """Return the reconstruction branch as a network that shares its weights with this one."""
        branch = reconstruction.ReconstructionNetwork(replace(self.architecture, classifier=None))
        branch.encoder, branch.decoder = self.encoder.anchors, self.decoder.shape
        return branch

    def build_inputs(self, samples: Sequence[Sample], cts: SampleCts, shuffled: bool = False) -> ColumnInputs:
        windows = VertebraWindows.from_samples(samples)
        column = {name: create_tensor(values[windows.indices]) for name, values in windows.compute_features().items()}
        inputs = super().build_inputs(samples, cts, shuffled)
        return ColumnInputs(**vars(inputs), **column, present=create_tensor(windows.present))

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # distances need float32, and the network is small
            return self.encoder(inputs)

    @torch.no_grad()
    def reconstruct_surfaces(
        self, samples: Sequence[Sample], inputs: NetworkInputs, embeddings: Tensor
    ) -> list[Surfaces]:
        assert isinstance(inputs, ColumnInputs)
        results = super().reconstruct_surfaces(samples, inputs, embeddings)
        frames = [sample.body.frame for sample in samples]
        key_points_ras = np.array([surfaces.key_points_ras for surfaces in results])
        points_mm = create_tensor(list(map(Frame.to_local, frames, key_points_ras)))
        displacements_mm = np.from_dlpack(self._compute_displacements_mm(points_mm, inputs, embeddings))
        for index, (sample, frame) in enumerate(zip(samples, frames, strict=True)):
            restored_ras = key_points_ras[index] + np.outer(displacements_mm[index], frame.axes_ras[2])
            all_ras = frame.to_ras(sample.points_mm)  # the column encoder uses all points
            results[index] = replace(results[index], points_ras=all_ras, restored_points_ras=restored_ras)
        return results

    def _subsample_points(self, points_mm: np.ndarray) -> np.ndarray:
        return reconstruction.subsample_by_position(points_mm)

    def _compute_displacements_mm(self, points_mm: Tensor, inputs: ColumnInputs, embeddings: Tensor) -> Tensor:
        """Return the superior shift (B, K) of points (B, K, 3) that stretches each pillar to its original ends."""
        pillars = self.encoder.column.normalizer.fill_holes(inputs.pillars[:, NEIGHBORS_PER_SIDE])
        lost_height = self.decoder.lost(embeddings[:, reconstruction.SHAPE_EMBEDDING_SIZE :]).clamp(min=0)
        maps_mm = torch.cat([pillars, lost_height], dim=1) * inputs.size_mm[:, NEIGHBORS_PER_SIDE, None, None]
        right, anterior, superior_mm = points_mm.mT.contiguous().unbind(dim=1)
        right, anterior = 2 * right / inputs.bodies_mm[:, :1], 2 * anterior / inputs.bodies_mm[:, 1:2]
        radial_scale = (RIM_RADIUS / right.hypot(anterior)).clamp(max=1)
        sample_grid = torch.stack([anterior * radial_scale, right * radial_scale], dim=2)[:, None]
        sampled = functional.grid_sample(maps_mm.unflatten(2, (PILLAR_GRID_SIZE, -1)), sample_grid, align_corners=False)
        top, bottom, rise, drop = sampled[:, :, 0].unbind(dim=1)
        relative_height = (superior_mm + bottom) / (top + bottom).clamp(min=1)
        height_fraction = (relative_height - ENDPLATE_FRACTION) / (1 - 2 * ENDPLATE_FRACTION)
        body_weight = ((anterior + 1 + PEDICLE_FADE_DEPTH) / PEDICLE_FADE_DEPTH).clamp(0, 1)
        return body_weight * torch.lerp(-drop, rise, height_fraction.clamp(0, 1))
