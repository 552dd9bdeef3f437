"""The built-in vertebra segmenter: a small U-Net that runs in the caller's process.

Arrays cross to and from torch by DLPack, because torch 2.2 on macOS cannot exchange them with numpy 2 directly.
"""

from typing import TYPE_CHECKING

from ...core.imports import export_lazily

if TYPE_CHECKING:
    from .network import (
        AIR_HU,
        COARSE_SPACING_MM,
        FINE_SPACING_MM,
        MAXIMUM_HU,
        Output,
        create_network,
        encode_input,
        load_network,
        serialize_network,
    )
    from .segmenter import BuiltinSegmenter
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "AIR_HU", "COARSE_SPACING_MM", "FINE_SPACING_MM", "MAXIMUM_HU", "BuiltinSegmenter", "Output", "create_network",
    "encode_input", "load_network", "serialize_network",
]  # fmt: skip
