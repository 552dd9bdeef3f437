"""The settings of the built-in segmenter's training."""

from dataclasses import dataclass

RANDOM_WEIGHTS = "random"


@dataclass(frozen=True)
class BuiltinRecipe:
    """The schedule ends after `steps` or after `minutes`, whichever comes first. The field names are stored."""

    steps: int
    batch_size: int
    patch_shape: tuple[int, int, int]  # in voxels, along the right, anterior and superior axes
    learning_rate: float  # the peak; continuing from trained weights uses half of it
    initial: str = "builtin"  # the shipped weights, RANDOM_WEIGHTS, or the directory of an earlier run
    minutes: float | None = None
    seed: int = 0


BUILTIN_RECIPES = {
    "default": BuiltinRecipe(10_000, 6, (64, 80, 80), 0.004),
    "small": BuiltinRecipe(2000, 2, (48, 56, 56), 0.006),
}
