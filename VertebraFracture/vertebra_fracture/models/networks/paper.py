"""The paper's networks: any of its encoders with any of its decoders."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...core import InputError
from ...morphometry import Sample
from .architecture import Architecture
from .clouds import sample_farthest_points
from .conv_encoder import ConvEncoder
from .decoders import PAPER_EMBEDDING_SIZE, ConvDecoder, Decoder, PointDecoder, ShapeDecoder
from .graph_encoder import GraphEncoder
from .grid import sample_intensity_patch
from .inputs import ImageInputs, NetworkInputs
from .network import Network, SampleCts
from .patch import convert_mm_to_unit, voxelize_surfaces
from .point_encoder import PointEncoder
from .regions import INPUT_REGIONS, InputRegion
from .transfer import create_tensor

CHANNEL_DIVISORS = {"paper": 1, "narrow": 4}


class PaperNetwork(Network):
    """One of the paper's encoders, with the decoder that the architecture names."""

    def __init__(self, architecture: Architecture, encoder: nn.Module) -> None:
        decoder = _build_decoder(architecture.decoder, INPUT_REGIONS[architecture.region])
        super().__init__(architecture, encoder, decoder, PAPER_EMBEDDING_SIZE)


class CloudNetwork(PaperNetwork):
    """The point or the graph encoder, on a fixed number of points."""

    def __init__(self, architecture: Architecture) -> None:
        encoder = {"point": PointEncoder, "graph": GraphEncoder}[architecture.encoder]
        super().__init__(architecture, encoder(CHANNEL_DIVISORS[architecture.size]))

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        return self.encoder(convert_mm_to_unit(inputs.take_points(self.architecture.points), self.region.grid)).float()

    def _subsample_points(self, points_mm: np.ndarray) -> np.ndarray:
        return sample_farthest_points(points_mm, self.architecture.points)


class PatchNetwork(PaperNetwork):
    """The conv encoder, on the surface patch."""

    def __init__(self, architecture: Architecture) -> None:
        shape = INPUT_REGIONS[architecture.region].grid.shape
        super().__init__(architecture, ConvEncoder(shape, CHANNEL_DIVISORS[architecture.size]))

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        return self.encoder(voxelize_surfaces(inputs.points_mm, self.region.grid)).float()


class ImageNetwork(PatchNetwork):
    """The conv encoder, on CT intensities."""

    reads_ct = True

    def build_inputs(self, samples: Sequence[Sample], cts: SampleCts, shuffled: bool = False) -> ImageInputs:
        patches_hu = []
        for sample, ct in zip(samples, cts, strict=True):
            if ct is None:
                raise InputError("this model reads CT intensities, so it needs the CT in addition to the mask")
            grid = self.region.grid.scale_extent(1 / self.region.get_scale_factor(sample.body))
            patches_hu.append(sample_intensity_patch(ct, sample.body.frame, grid))
        return ImageInputs(**vars(super().build_inputs(samples, cts, shuffled)), patches_hu=create_tensor(patches_hu))

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        assert isinstance(inputs, ImageInputs)
        return self.encoder(inputs.patches_hu / 1000).float()


def _build_decoder(name: str | None, region: InputRegion) -> Decoder:
    grid, key_point_count = region.grid, region.key_point_count
    match name:
        case "conv":
            return ConvDecoder(grid)
        case "point":
            return PointDecoder(grid, 2 * key_point_count)
        case "pbshape":  # random logits give both high and low values from the first step
            return ShapeDecoder(grid, PointDecoder(grid, key_point_count), torch.randn(key_point_count))
    return Decoder()
