"""The training loop."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from vertebra_fracture.core import InputError

from ..common import Settings
from .batches import BatchSource
from .logger import TrainingLogger
from .memory import disable_heap_trimming
from .run import TrainingRun, copy_training_state

PREVIEW_COUNT = 5  # in one run


class DivergenceError(FloatingPointError):
    """The loss or a gradient is not finite."""


@dataclass(frozen=True)
class TrainingStage:
    """An objective with its batches and schedule."""

    name: str
    objective: nn.Module  # forward(batch, step) -> its mean loss
    batches: BatchSource
    steps: int
    learning_rate: float
    render_preview: Callable[[], np.ndarray] | None = None  # returns an RGB image of the current state


def train_stage(stage: TrainingStage, run: TrainingRun, settings: Settings) -> None:
    """Train with Adam from the run's checkpoint, if any, to the last step.

    Raises:
        InputError: The batch is too small, or the checkpoint belongs to another recipe.
        DivergenceError: The loss or a gradient is not finite.
    """
    processes = stage.batches.processes
    objective = stage.objective.to(processes.device).train()
    has_batch_norm = any(isinstance(module, nn.BatchNorm1d) and module.training for module in objective.modules())
    if stage.batches.size < (min_batch_size := processes.size * (2 if has_batch_norm else 1)):
        cause = "a batch norm needs two" if has_batch_norm else "there must be one"
        raise InputError(f"the batch size must be at least {min_batch_size} vertebrae: {cause} in each process")
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, foreach=True)
    saved_step = run.load_checkpoint(objective, optimizer)
    if saved_step == stage.steps:
        return
    module = DistributedDataParallel(objective, find_unused_parameters=True) if processes.size > 1 else objective
    if processes.is_main:
        run.initialize_directory()
    if processes.device.type == "cpu":
        disable_heap_trimming()

    label = f"{stage.name} on {processes.device}"
    logger = TrainingLogger(run.directory, label, saved_step, stage.steps, processes.is_main, settings.progress)
    preview_interval = max(stage.steps // PREVIEW_COUNT, 50)
    with closing(logger):
        for step in range(saved_step, stage.steps):
            # A checkpoint is written only once its weights have given a finite loss.
            is_checkpoint_due = step > saved_step and step % settings.checkpoint_every == 0
            state = copy_training_state(objective, optimizer) if is_checkpoint_due and processes.is_main else None
            loss = compute_gradients(module, stage, step, parameters)
            if not math.isfinite(loss):
                note = (
                    f"the checkpoint of step {saved_step} is kept in {run.directory}"
                    if saved_step
                    else "nothing was saved"
                )
                raise DivergenceError(f"the loss is not finite at step {step + 1}; {note}. Try a lower learning rate")
            if state is not None:
                logger.flush()
                run.save_checkpoint(step, state)
                saved_step = step
            rate = stage.learning_rate * compute_rate_factor(step, stage.steps, settings.restarts, settings.warmup)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            logger.log_step(step + 1, loss, rate)
            if processes.is_main and stage.render_preview and (stage.steps - step - 1) % preview_interval == 0:
                logger.log_preview(step + 1, stage.render_preview())
    if processes.is_main:
        run.save_checkpoint(stage.steps, copy_training_state(objective, optimizer))


def compute_rate_factor(step: int, step_count: int, restarts: int, warmup: float) -> float:
    """Return the learning rate factor: cosine annealing in `restarts + 1` cycles, with a linear `warmup` fraction."""
    phase = step * (restarts + 1) % step_count / step_count
    return min((step + 1) / max(warmup * step_count, 1), 1) * (1 + math.cos(math.pi * phase)) / 2


def set_dropout(module: nn.Module, probability: float) -> None:
    """Set the probability of every dropout layer in `module`."""
    for layer in module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = probability


def seed_torch(*keys: int) -> None:
    """Seed torch's generators from several numbers."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would spend milliseconds on unused devices
    torch.mps.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def compute_gradients(objective: nn.Module, stage: TrainingStage, step: int, parameters: list[nn.Parameter]) -> float:
    """Run one forward and backward pass, and return the loss over all processes, or NaN if a gradient is not finite."""
    batches, processes = stage.batches, stage.batches.processes
    seed_torch(batches.seed, step, processes.rank + 1)  # for dropout
    examples = batches.get_batch(step)
    loss = objective(examples, step) * (len(examples) * processes.size / batches.size)  # the parts may differ in size
    objective.zero_grad()
    loss.backward()
    gradients = torch.stack([parameter.grad.sum() for parameter in parameters if parameter.grad is not None])
    return processes.reduce_mean(loss + 0 * gradients.sum())
