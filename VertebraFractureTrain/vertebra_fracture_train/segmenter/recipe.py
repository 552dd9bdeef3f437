"""The settings of nnU-Net training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SegmenterRecipe:
    """The settings that, with the data, determine both models. The field names are stored."""

    steps: int  # of the fine model
    epoch_steps: int  # between checkpoints, and between changes of the learning rate
    spacing_mm: float | None  # of the fine model; None leaves it to nnU-Net
    coarse_spacing_mm: float
    memory_gb: float  # from which nnU-Net's planner derives the patch and the depth
    features: int  # of the first stage
    adam: bool  # instead of nnU-Net's SGD, which is tuned for long runs
    seed: int = 0

    @property
    def coarse_steps(self) -> int:
        """The step count of the coarse model, whose task is easier."""
        return max(self.steps // 5, 1)


SEGMENTER_RECIPES = {
    "default": SegmenterRecipe(250_000, 250, None, 4.0, 8.0, 32, adam=False),  # nnU-Net's defaults, for a GPU
    "small": SegmenterRecipe(2000, 100, 2.5, 6.0, 0.08, 8, adam=True),
}
