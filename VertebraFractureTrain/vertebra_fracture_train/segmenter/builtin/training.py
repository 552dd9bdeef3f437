"""The optimization loop of the built-in segmenter."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.core import SegmenterError
from vertebra_fracture.ct.builtin import Output
from vertebra_fracture.models import UNet

from ...engine import ConvolutionOptimizer, disable_heap_trimming
from .cases import TrainingCase
from .recipe import RANDOM_WEIGHTS, BuiltinRecipe
from .sampling import PatchSampler

REGION_LOSS_WEIGHT = 0.5
CHECKPOINT_INTERVAL_S = 60.0
# Batch normalization is frozen after this fraction of a run from random weights, and throughout fine-tuning. A small
# batch's statistics absorb the flag of a coarse patch, so a network that relies on them fails to locate the spine.
BATCH_STATISTICS_FRACTION = 0.3


@dataclass(frozen=True)
class TrainingState:
    """The position in the schedule, which a checkpoint stores."""

    step: int = 0
    progress: float = 0.0  # from 0 to 1
    loss: float = 0.0  # the mean since the previous checkpoint


def train_network(
    network: UNet,
    cases: Sequence[TrainingCase],
    recipe: BuiltinRecipe,
    device: torch.device,
    save_checkpoint: Callable[[TrainingState], None],
    initial_state: TrainingState,
) -> None:
    """Train `network` in place from `initial_state`. `save_checkpoint` is called periodically, and at the end."""
    is_cuda = device.type == "cuda"
    sampler = PatchSampler(cases, recipe.patch_shape, recipe.seed + initial_state.step, device)
    network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    disable_heap_trimming()
    optimizer = ConvolutionOptimizer(network, recipe.learning_rate, outer_layers=("stem.", "head."))
    use_bfloat16 = is_cuda and torch.cuda.is_bf16_supported()
    start_s = checkpoint_s = time.monotonic()
    step, progress, losses = initial_state.step, initial_state.progress, []
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        while progress < 1:
            network.train(recipe.initial == RANDOM_WEIGHTS and progress < BATCH_STATISTICS_FRACTION)
            inputs, targets, weights = sampler.draw_batch(recipe.batch_size)
            with torch.autocast("cuda", torch.bfloat16, enabled=use_bfloat16):
                logits = network(inputs)
            loss = compute_loss(logits.to(torch.float32, memory_format=torch.contiguous_format), targets, weights)
            optimizer.take_step(loss, progress)
            losses.append(loss.detach())

            step, now_s = step + 1, time.monotonic()
            time_fraction = (now_s - start_s) / (60 * (recipe.minutes or math.inf))
            progress = min(max(step / recipe.steps, initial_state.progress + time_fraction), 1)
            if progress >= 1 or now_s - checkpoint_s > CHECKPOINT_INTERVAL_S:
                if not math.isfinite(mean_loss := torch.stack(losses).mean().item()):
                    raise SegmenterError(f"training diverged: the loss is {mean_loss} at step {step}")
                save_checkpoint(TrainingState(step, progress, mean_loss))
                checkpoint_s, losses = now_s, []


def compute_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return cross entropy plus Dice loss. All arguments are (B, len(Output), X, Y, Z).

    The Dice denominator is squared, so that a partial-volume target is its own optimum.
    """
    dimensions, mask_count = (0, 2, 3, 4), int(Output.CERVICAL)
    entropies = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    entropies = entropies.sum(dimensions) / (weights.sum(dimensions) + 100)
    probabilities = logits[:, :mask_count].sigmoid() * weights[:, :mask_count]
    mask_targets = targets[:, :mask_count] * weights[:, :mask_count]
    squared_errors = ((probabilities - mask_targets) ** 2).sum(dimensions)
    dice_losses = squared_errors / ((probabilities**2 + mask_targets**2).sum(dimensions) + 100)
    mask_losses = (3 * entropies[:mask_count] + dice_losses).unbind()
    return (
        mask_losses[Output.VERTEBRA]
        + mask_losses[Output.BODY]
        + 0.5 * (mask_losses[Output.CORE] + mask_losses[Output.CONTACT])
        + REGION_LOSS_WEIGHT * entropies[mask_count:].mean()
    )
