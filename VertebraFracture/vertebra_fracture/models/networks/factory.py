"""Construction of a network from its architecture record."""

from collections.abc import Callable

from .architecture import Architecture
from .network import Network
from .paper import CloudNetwork, ImageNetwork, PatchNetwork
from .restoring.network import RestoringNetwork
from .template import TemplateNetwork

NETWORK_TYPES: dict[str, Callable[[Architecture], Network]] = {  # by the encoder's name
    "conv": PatchNetwork,
    "point": CloudNetwork,
    "graph": CloudNetwork,
    "image": ImageNetwork,
    "restoring": RestoringNetwork,
    "template": TemplateNetwork,
}


def build_network(architecture: Architecture) -> Network:
    """Return an untrained network on the CPU."""
    return NETWORK_TYPES[architecture.encoder](architecture)
