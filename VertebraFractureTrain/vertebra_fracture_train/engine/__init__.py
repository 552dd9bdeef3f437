"""What pre-training and fitting share: batches, losses, the training loop and checkpoints."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .augmentation import build_augmented_inputs
    from .batches import BatchSource, Example, ExampleBatches, IndexBatches
    from .loop import TrainingStage, seed_torch, set_dropout, train_stage
    from .losses import compute_chamfer_loss, compute_squared_distances, compute_volume_loss
    from .memory import disable_heap_trimming
    from .muon import ConvolutionOptimizer
    from .precision import create_autocast
    from .previews import render_reconstructions
    from .processes import ProcessGroup, join_process_group
    from .run import TrainingRun, build_recipe, is_format_1_run
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BatchSource", "ConvolutionOptimizer", "Example", "ExampleBatches", "IndexBatches", "ProcessGroup", "TrainingRun",
    "TrainingStage", "build_augmented_inputs", "build_recipe", "compute_chamfer_loss", "compute_squared_distances",
    "compute_volume_loss", "create_autocast", "disable_heap_trimming", "is_format_1_run", "join_process_group",
    "render_reconstructions", "seed_torch", "set_dropout", "train_stage",
]  # fmt: skip
