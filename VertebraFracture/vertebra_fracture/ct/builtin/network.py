"""The segmenter's network: its inputs, its outputs and its weights file."""

import json
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ...core import InputError
from ...models import UNet

FINE_SPACING_MM = 1.5
COARSE_SPACING_MM = 4.0
AIR_HU = -1024.0
MAXIMUM_HU = 3071.0
WIDTHS = (8, 24, 48, 80)
INITIAL_LOGIT = -3.0  # most voxels are background
FORMAT_NAME = "vertebra-fracture-segmenter"
FORMAT_VERSION = 1


class Output(IntEnum):
    """The network's output channels. Each is an independent binary logit."""

    VERTEBRA = 0
    BODY = 1
    CORE = 2  # the inner part of a body; the cores of adjacent bodies do not touch
    CONTACT = 3  # where two vertebrae are adjacent, as in a facet joint
    CERVICAL = 4  # this and the following channels are defined only inside a body
    LUMBAR = 5
    ABOVE_SACRUM = 6


def create_network(widths: Sequence[int] = WIDTHS) -> UNet:
    """Return an untrained network. One network serves both the coarse and the fine spacing."""
    network = UNet(3, len(Output), widths)
    torch.nn.init.constant_(network.get_parameter("head.bias"), INITIAL_LOGIT)
    return network


def encode_input(volume_hu: Tensor, is_coarse: bool) -> Tensor:
    """Map a CT (X, Y, Z) to the input (3, X, Y, Z): compressed HU, a soft-tissue window and a flag for the spacing."""
    volume_hu = volume_hu.clamp(AIR_HU, MAXIMUM_HU)
    window = (volume_hu / 200 - 0.5).clamp(-1.5, 1.5)
    return torch.stack([torch.asinh(volume_hu / 300), window, torch.full_like(window, float(is_coarse))])


def serialize_network(network: UNet, provenance: Mapping[str, object]) -> bytes:
    """Return the content of a weights file: safetensors in half precision, with `provenance` as JSON metadata."""
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    header = {"version": FORMAT_VERSION, "widths": network.widths, "provenance": provenance}
    return save(tensors, {FORMAT_NAME: json.dumps(header)})


def load_network(path: Path) -> tuple[UNet, dict[str, Any]]:
    """Return the network of a weights file, and its provenance.

    Raises:
        InputError: If the file is not a segmenter's weights file, or has a newer format version.
    """
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[FORMAT_NAME])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["version"] > FORMAT_VERSION:
            raise InputError(f"{path} has format version {header['version']}; update VertebraFracture to read it")
        network = create_network(header["widths"])
        network.load_state_dict(tensors)
        return network, header["provenance"]
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a valid segmenter weights file: {error}") from error
