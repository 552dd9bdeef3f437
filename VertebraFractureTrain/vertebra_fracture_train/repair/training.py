"""Batches, losses and the optimization loop."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.models.repair_network import CROP_SIZE, VOXEL_MM, RepairNetwork, Score, apply_gates

from ..engine import ConvolutionOptimizer, disable_heap_trimming
from .anatomy import Anatomy, draw_anatomy, sum_voxels
from .corruptions import corrupt_labels
from .random_fields import SHIFT_MARGIN, FieldSampler, blur_field
from .templates import Templates

logger = logging.getLogger(__name__)

ERROR_PATCH_VOXELS = 6  # the side of the endplate patch over which height errors are averaged
HEIGHT_TOLERANCE = 0.17  # the height error, as a fraction of the intact height, at which a target score is 0.5
DAMAGE_TOLERANCE = 0.14  # the same for the damage score
FRACTURE_LOSS = 0.27
MIN_TRUNCATED_FRACTION = 0.1
ARCH_WEIGHT = 0.25
SCORE_WEIGHT = 0.012
OUTER_LAYERS = ("encode_fine.", "decode_fine.2.", "score_head.4.", "refinement_head.", "gate_bias")
REPORT_COUNT = 20
BATCH_NORM_BATCH_COUNT = 40
ANATOMY_REUSE, ANATOMY_POOL_SIZE = 4, 32


@dataclass(frozen=True)
class TrainingBatch:
    """Fields (B, 40, 40, 40) and scalars (B,)."""

    crops: Tensor  # (B, 3, 40, 40, 40)
    target: Tensor
    body_column: Tensor
    intact_height_mm: Tensor
    height_loss: Tensor
    truncated_fraction: Tensor
    is_stray: Tensor


def generate_batches(templates: Templates, batch_size: int) -> Iterator[TrainingBatch]:
    """Yield batches without end. Drawing anatomy is slow, so each draw is corrupted ANATOMY_REUSE times on average."""
    pool: deque[Anatomy] = deque(maxlen=ANATOMY_POOL_SIZE)
    while True:
        pool.append(draw_anatomy(templates.select(torch.multinomial(templates.sampling_weights, batch_size, True))))
        for index in torch.randint(len(pool), (ANATOMY_REUSE,)).tolist():
            yield draw_batch(pool[index])


def draw_batch(anatomy: Anatomy) -> TrainingBatch:
    """Draw corrupted examples. As in inference, a crop is centered on the corrupted label, not on the true body."""
    own, others, is_stray = corrupt_labels(anatomy)
    sampler = FieldSampler(len(own), own.device)
    weights = own * anatomy.body_column * (0.15 + anatomy.own)
    center_mm = sum_voxels(weights * sampler.coordinates_mm[2]) / sum_voxels(weights).clamp(min=1)
    shift = ((center_mm + sampler.draw_normal(2)) / VOXEL_MM).round().clamp(-SHIFT_MARGIN, SHIFT_MARGIN).long()
    indices = (torch.arange(CROP_SIZE, device=own.device) + SHIFT_MARGIN + shift).expand(-1, CROP_SIZE, CROP_SIZE, -1)
    # A stray label lies on no vertebra. Reorienting the CT keeps its presence uninformative.
    ct = torch.lerp(anatomy.ct, anatomy.ct.transpose(1, 2).flip(2), is_stray)
    own, others, ct, target, body_column = (
        field.gather(3, indices) for field in (own, others, ct, anatomy.own, anatomy.body_column)
    )
    scalars = anatomy.sizes_mm[:, 2], anatomy.height_loss, anatomy.truncated_fraction, is_stray
    crops = torch.stack([own, others, ct], dim=-1).movedim(-1, 1)
    return TrainingBatch(crops, target, body_column, *(scalar.flatten() for scalar in scalars))


def compute_height_error(occupancy: Tensor, batch: TrainingBatch) -> Tensor:
    """Return the thickness (B,) of wrong voxels in the body's worst patch, as a fraction of its intact height."""
    wrong = ((occupancy - batch.target).abs() - 0.25).clamp(min=0) / 0.75 * batch.body_column
    footprint = ((batch.target * batch.body_column).sum(3) > 1).float()
    thickness_mm = wrong.sum(3) * VOXEL_MM * (0.4 + 0.6 * footprint)
    return functional.avg_pool2d(thickness_mm, ERROR_PATCH_VOXELS, 1).amax((1, 2)) / batch.intact_height_mm


def compute_losses(network: RepairNetwork, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
    """Return the voxel loss and the losses (2 * len(Score),) of the scores before and after their refinement."""
    with torch.autocast("cuda", torch.bfloat16, enabled=batch.crops.is_cuda):
        logits, features = network.encode(batch.crops)
        gates = network.decode(features)
    repaired = apply_gates(batch.crops, gates).clamp(1e-5, 1 - 1e-5)
    is_vertebra = 1 - batch.is_stray
    # A thin body has few voxels, so those near the true body count more.
    body = batch.target * batch.body_column
    weights = (ARCH_WEIGHT + batch.body_column * (1 - ARCH_WEIGHT) + blur_field(body, 3)) * is_vertebra[
        :, None, None, None
    ]
    voxel_loss = functional.binary_cross_entropy(repaired, batch.target, weights)

    with torch.no_grad():
        # A severe collapse remains a fracture under a larger error.
        tolerance = HEIGHT_TOLERANCE + 0.6 * (batch.height_loss - FRACTURE_LOSS).clamp(min=0)
        error = compute_height_error((2 * repaired - 0.5).clamp(0, 1), batch)
        targets = torch.empty_like(logits, dtype=torch.float32)
        targets[:, Score.QUALITY] = ((tolerance - error) / 0.04).sigmoid() * is_vertebra
        damage = ((compute_height_error(batch.crops[:, 0], batch) - DAMAGE_TOLERANCE) / 0.03).sigmoid()
        targets[:, Score.DAMAGE] = torch.maximum(damage, batch.is_stray)
        targets[:, Score.TRUNCATION] = (
            (batch.truncated_fraction - MIN_TRUNCATED_FRACTION) / 0.02
        ).sigmoid() * is_vertebra
        targets[:, Score.COLLAPSE] = ((batch.height_loss - FRACTURE_LOSS) / 0.03).sigmoid() * is_vertebra
    both_logits = torch.cat([logits.float(), network.refine_scores(logits, batch.crops, repaired)], dim=1)
    score_losses = functional.binary_cross_entropy_with_logits(both_logits, targets.repeat(1, 2), reduction="none")
    return voxel_loss, score_losses.mean(0)


def train_network(
    network: RepairNetwork,
    templates: Templates,
    step_count: int,
    batch_size: int,
    learning_rate: float,
    save_checkpoint: Callable[[int], None],
) -> None:
    """Optimize `network` in place. The learning rate decays to 0 at `step_count`."""
    network.to(templates.volumes.device, memory_format=torch.channels_last_3d).train()  # type: ignore[call-overload]
    disable_heap_trimming()
    optimizer = ConvolutionOptimizer(network, learning_rate, OUTER_LAYERS)
    batches, history = generate_batches(templates, batch_size), []
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step in range(1, step_count + 1):
            voxel_loss, score_losses = compute_losses(network, next(batches))
            optimizer.take_step(20 * (voxel_loss + SCORE_WEIGHT * score_losses.sum()), (step - 1) / step_count)
            history.append(torch.cat([voxel_loss[None], score_losses]).detach())
            if step % math.ceil(step_count / REPORT_COUNT) == 0:
                means = " ".join(f"{mean:.4f}" for mean in torch.stack(history).mean(0).tolist())
                logger.info("step %d: voxel and score losses %s", step, means)
                save_checkpoint(step)
                history = []
    update_batch_norm(network, islice(batches, min(BATCH_NORM_BATCH_COUNT, step_count)))
    save_checkpoint(step_count)


@torch.no_grad()
def update_batch_norm(network: RepairNetwork, batches: Iterable[TrainingBatch]) -> None:
    """Replace the running statistics, which are noisy after small batches, with their mean over `batches`."""
    for module in network.train().modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.reset_running_stats()
            module.momentum = None
    for batch in batches:
        network.decode(network.encode(batch.crops)[1])
