"""Training of a segmenter, nnU-Net or the built-in network, on CTs and their masks."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .builtin.recipe import BUILTIN_RECIPES, BuiltinRecipe
    from .builtin.run import train_builtin_segmenter
    from .cases import collect_cases
    from .recipe import SEGMENTER_RECIPES, SegmenterRecipe
    from .scoring import compute_mean_dice, score_segmenter
    from .train import train_segmenter
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BUILTIN_RECIPES", "SEGMENTER_RECIPES", "BuiltinRecipe", "SegmenterRecipe", "collect_cases", "compute_mean_dice",
    "score_segmenter", "train_builtin_segmenter", "train_segmenter",
]  # fmt: skip
