"""The interface of all networks: build inputs, embed, reconstruct and predict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...core import Surfaces, Volume
from ...morphometry import Sample
from .architecture import Architecture
from .classifiers import CLASSIFIER_TYPES, Classifier, ClassifierOutput
from .decoders import Decoder, PatchDecoder
from .grid import VERTEBRA_GRID, create_patch_volume
from .inputs import NetworkInputs, stack_clouds
from .patch import compute_target_patches
from .regions import INPUT_REGIONS, InputRegion
from .transfer import create_tensor

SampleCts = Sequence[Volume | None]  # for each sample, a CT that contains it, or None


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread. A study's tensors are small, and thread synchronization stalls on a busy core."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@dataclass(frozen=True, kw_only=True)
class Prediction(ClassifierOutput):
    """The probabilities and the reconstruction of one vertebra."""

    surfaces: Surfaces
    embedding: np.ndarray  # (E,)


class Network(nn.Module):
    """An encoder with a decoder, a classifier or both. `build_network` selects the subclass for an architecture."""

    CLASSIFIER_TYPES: ClassVar = CLASSIFIER_TYPES
    reads_ct = False

    def __init__(self, architecture: Architecture, encoder: nn.Module, decoder: Decoder, embedding_size: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.region = INPUT_REGIONS[architecture.region]
        self.encoder = encoder
        self.decoder = decoder
        self.classifier: Classifier | None = None
        if architecture.classifier:
            self.classifier = self.CLASSIFIER_TYPES[architecture.classifier](embedding_size)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def build_inputs(self, samples: Sequence[Sample], cts: SampleCts, shuffled: bool = False) -> NetworkInputs:
        """Return the inputs of `compute_embeddings`, on the CPU.

        Args:
            samples: The vertebrae of the batch.
            cts: A CT or None for each sample.
            shuffled: Whether the points are in random order, as in training. Otherwise they are subsampled
                deterministically.
        """
        clouds_mm, bodies_mm = [], []
        for sample in samples:
            body, scale_factor = sample.body, self.region.get_scale_factor(sample.body)
            points_mm = scale_factor * self.region.crop_points(sample.points_mm, body)
            clouds_mm.append(points_mm if shuffled else self._subsample_points(points_mm))
            bodies_mm.append(scale_factor * np.array([body.width_mm, body.depth_mm, body.heights_mm.mean()]))
        counts = create_tensor([len(cloud) for cloud in clouds_mm])
        return NetworkInputs(stack_clouds(clouds_mm), counts, create_tensor(bodies_mm))

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        """Return float32 embeddings (B, E) of inputs that are on this network's device."""
        raise NotImplementedError

    @torch.no_grad()
    def reconstruct_surfaces(
        self, samples: Sequence[Sample], inputs: NetworkInputs, embeddings: Tensor
    ) -> list[Surfaces]:
        """Return each sample's input points and reconstruction in RAS. The network and tensors must be on the CPU."""
        input_points_mm, counts = np.from_dlpack(inputs.points_mm), inputs.counts.long().tolist()
        key_points_mm, values = self.decoder.decode_points_mm(embeddings), self.decoder.values
        surfaces = []
        for i, sample in enumerate(samples):
            frame, inverse_scale = sample.body.frame, 1 / self.region.get_scale_factor(sample.body)
            key_points_ras = render_patch = points_mm = None
            if key_points_mm is not None:
                points_mm = key_points_mm[i].clone()
                key_points_ras = frame.to_ras(np.multiply(np.from_dlpack(points_mm), inverse_scale))
            if isinstance(self.decoder, PatchDecoder):
                render_patch = partial(
                    _render_vertebra_patch, self.decoder, embeddings[i : i + 1], points_mm, sample, self.region
                )
            points_ras = frame.to_ras(np.multiply(input_points_mm[i, : counts[i]], inverse_scale))
            key_values = None if values is None else np.from_dlpack(values)
            surfaces.append(Surfaces(points_ras, key_points_ras, key_values, render_patch))
        return surfaces

    @torch.no_grad()
    def predict(
        self, samples: Sequence[Sample], cts: SampleCts, embed: Callable[[NetworkInputs], Tensor] | None = None
    ) -> list[Prediction]:
        """Return the predictions of a fitted network on the CPU for one batch.

        Args:
            samples: The vertebrae of the batch.
            cts: A CT or None for each sample.
            embed: Replaces `compute_embeddings`, to run it on a GPU. Its inputs and its result are on the CPU.

        Raises:
            RuntimeError: A probability is not finite.
        """
        assert self.classifier is not None
        inputs = self.build_inputs(samples, cts)
        embeddings = (embed or self.compute_embeddings)(inputs)
        height_features = create_tensor(self.classifier.compute_height_features(samples))
        outputs = self.classifier.predict_probabilities(embeddings, height_features)
        if not np.isfinite([output.probability for output in outputs]).all():
            raise RuntimeError("the network returned a probability that is not finite")
        rows = zip(outputs, self.reconstruct_surfaces(samples, inputs, embeddings), embeddings, strict=True)
        return [
            Prediction(surfaces=surfaces, embedding=np.array(np.from_dlpack(embedding)), **vars(output))
            for output, surfaces, embedding in rows
        ]

    def _subsample_points(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the surface points (M, 3) that the encoder takes at inference."""
        return points_mm


@torch.no_grad()
@use_single_thread()
def _render_vertebra_patch(
    decoder: PatchDecoder, embedding: Tensor, points_mm: Tensor | None, sample: Sample, region: InputRegion
) -> Volume:
    """Return the patch of the whole vertebra. Parts outside the network's input region come from the mask."""
    body = sample.body
    grid = region.grid.scale_extent(1 / region.get_scale_factor(body))
    voxels, origin_ijk = decoder.decode_cropped_patch(embedding, points_mm)
    empty_patch = create_patch_volume(np.empty(0), body.frame, grid)
    decoded = empty_patch.with_voxels_at(np.from_dlpack(voxels), np.array(origin_ijk))
    excluded_mm = sample.points_mm[~region.contains_points(sample.points_mm, body)]
    if not len(excluded_mm):
        return decoded
    excluded_voxels = compute_target_patches(create_tensor([excluded_mm]), VERTEBRA_GRID)[0]
    excluded_patch = create_patch_volume(np.from_dlpack(excluded_voxels), body.frame)
    centers_ras = excluded_patch.to_ras(np.moveaxis(np.indices(VERTEBRA_GRID.shape), 0, -1))
    return Volume(np.maximum(excluded_patch.voxels, decoded.sample(centers_ras)), excluded_patch.ijk_to_ras)
