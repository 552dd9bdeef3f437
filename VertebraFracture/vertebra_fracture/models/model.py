"""A trained network on a device, for inference."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from ..core import InputError, ModelIdentity, Volume
from ..morphometry import Sample
from .model_file import ModelMetadata, read_network
from .networks.inputs import NetworkInputs
from .networks.network import Network, Prediction, use_single_thread
from .runner import NetworkRunner

DEFAULT_MODEL_PATH = Path(__file__).with_name("default.safetensors")


class Model:
    """A fitted network with its identity, provenance and device."""

    def __init__(self, network: Network, metadata: ModelMetadata, sha256: str, device: str | None = None) -> None:
        self.network = network
        self.identity = ModelIdentity(metadata.name, sha256, metadata.threshold)
        self.trained_on = metadata.trained_on
        self.device_name = device  # as requested
        self._runner = NetworkRunner(network, device)

    @property
    def device(self) -> str:
        """The name of the device in use."""
        return str(self._runner.device)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why `device` is the CPU in place of a GPU."""
        return self._runner.warnings

    @use_single_thread()
    def predict(self, samples: Sequence[Sample], ct: Volume | None = None) -> list[Prediction]:
        """Return one prediction for each sample, computed as one batch.

        If the GPU fails, this batch is computed on the CPU, and `device` and `warnings` say so.

        Args:
            samples: The measured vertebrae.
            ct: The CT that contains them. Only a network with the image encoder needs it.
        """
        if not samples:
            return []
        return self.network.predict(samples, [ct] * len(samples), partial(self._runner.run, _compute_embeddings))


def _compute_embeddings(network: Network, inputs: NetworkInputs) -> Tensor:
    embeddings = network.compute_embeddings(inputs)
    if not embeddings.isfinite().all():
        raise RuntimeError("the network returned an embedding that is not finite")
    return embeddings


def load_model(path: str | os.PathLike[str] | None = None, device: str | None = None) -> Model:
    """Load a fitted model.

    Args:
        path: The model file. None loads the built-in model.
        device: "cpu", "cuda", "cuda:N" or "mps". None selects CUDA if it is available.

    Raises:
        InputError: The file is missing, damaged, too new or has no classifier, or `device` is unknown.
    """
    model_path = DEFAULT_MODEL_PATH if path is None else Path(path)
    network, metadata = read_network(model_path)
    if network.classifier is None:
        raise InputError(f"{model_path} is only pre-trained: run `vertebra-fracture-train fit` to add a classifier")
    return Model(network, metadata, hashlib.sha256(model_path.read_bytes()).hexdigest(), device)
