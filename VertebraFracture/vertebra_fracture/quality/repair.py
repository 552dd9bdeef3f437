"""Score each thoracic and lumbar mask, and repair those that are damaged."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import combinations

import numpy as np
import torch
from scipy import ndimage

from ..core import LEVELS, THORACOLUMBAR, VertebraMask, Volume, find_bounding_box
from ..models import NetworkRunner, create_tensor, use_single_thread
from ..models.repair_network import (
    CROP_SIZE,
    VOXEL_MM,
    RepairNetwork,
    Score,
    apply_gates,
    fuse_batch_norms,
    load_repair_network,
    normalize_ct,
)
from .repair_crops import RepairCrops, build_crops
from .repair_grid import GridBlock, RepairGrid

GOOD_QUALITY = 0.65  # a mask with a lower score is repaired, and its finding gets a doubt
MIN_COLLAPSE = 0.18  # the scores of real moderate fractures start here
MIN_POSSIBLE_COLLAPSE = 0.1
MIN_DAMAGE = 0.5  # a mask with a lower damage score is measured as it is
MIN_REPAIR_QUALITY = 0.2  # a repair with a lower score would invent a vertebra
MAX_REPAIR_TRUNCATION = 0.5  # a repair with a higher score would hide the edge of the scan
MIN_SUSPICION = 0.15  # a lower score of the encoder skips the CT and the decoder
# Voxels whose occupancy the network changes less keep their label. A bridge is too thin to change it by much.
MIN_ADDED_OCCUPANCY, MIN_REMOVED_OCCUPANCY = 0.25, 0.1
MAX_DISTANT_FRACTION = 0.2  # of a label, above and below its crop; more is a second body
MAX_CONTACT_MM2 = 100.0  # a body with a larger contact may share bone with the other label
MIN_BRIDGE_MM2 = 450.0  # such a contact raises the rims, which the damage score hardly counts
MAX_REMOVED_FRACTION = 0.3
MAX_CAVITY_MM3 = 250.0
ATTACHED_MM = 25.0  # a piece that comes no closer to the body's axial plane belongs to another level
MAX_CONTESTED_FRACTION = 0.4  # of a repaired mask, claimed by a better one; more means that both lie on one body


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredMask(VertebraMask):
    """A thoracic or lumbar mask to measure, which may be a repair of `original`. The scores are probabilities."""

    original: VertebraMask
    quality: float  # that this mask has the heights of the bone
    damage: float  # that `original` is wrong
    truncation: float  # that the scan ends inside the body
    collapse: float  # that the bone has lost a quarter of its height
    # Either of these reverts a repair.
    has_planar_cut: bool = False  # the body of `original` ends at the edge of the scan
    has_smooth_defect: bool = False  # it may be collapsed, and there is no CT to tell

    @property
    def is_repaired(self) -> bool:
        return self.volume is not self.original.volume

    @property
    def is_collapsed(self) -> bool:
        return self.collapse > MIN_COLLAPSE

    @property
    def may_be_collapsed(self) -> bool:
        return self.collapse > MIN_POSSIBLE_COLLAPSE

    @property
    def has_spill(self) -> bool:
        """Whether the repair removed so much of `original` that another body may be left without a label."""
        if not self.is_repaired:
            return False
        is_kept = self.volume.contains(self.original.volume.get_foreground_points_ras())
        return bool(1 - is_kept.mean() > MAX_REMOVED_FRACTION)


@cache
def get_repair_runner(device: str | None) -> NetworkRunner[RepairNetwork]:
    """Return this process's repair network on `device`."""
    return NetworkRunner(fuse_batch_norms(load_repair_network()), device)


def repair_masks(
    masks: Sequence[VertebraMask], ct: Volume | None = None, device: str | None = "cpu"
) -> list[VertebraMask]:
    """Score the thoracic and lumbar masks, and repair those that are damaged and not locked.

    Args:
        masks: The vertebrae of one scan. They are never modified.
        ct: Their CT in Hounsfield units, which shows bone that a mask lacks.
        device: The device of the network. None selects CUDA if it is available.

    Returns:
        `masks` in their order, each thoracic and lumbar one replaced by a `ScoredMask`.
    """
    scored: list[ScoredMask] = []
    pending = sorted((mask for mask in masks if mask.level in THORACOLUMBAR), key=lambda mask: LEVELS.index(mask.level))
    while pending:  # one pass, unless the masks come from files with different voxel axes
        grid = RepairGrid(pending[0].volume, np.eye(3))
        aligned = [mask for mask in masks if mask is pending[0] or grid.is_aligned_with(mask.volume)]
        with use_single_thread(), torch.inference_mode():
            crops = build_crops([mask for mask in pending if mask in aligned], aligned)
            scored += _repair_crops(crops, ct, get_repair_runner(device))
        pending = [mask for mask in pending if mask not in aligned]
    replacements = {mask.original: mask for mask in _resolve_overlaps(scored)}
    return [replacements.get(mask, mask) for mask in masks]


def _repair_crops(crops: RepairCrops, ct: Volume | None, runner: NetworkRunner[RepairNetwork]) -> list[ScoredMask]:
    filled, cavities_mm3 = crops.fill_cavities()
    batch = torch.from_dlpack(filled)  # stays channels-last
    logits, features = runner.run(RepairNetwork.encode, batch)
    if ct is not None:
        needs_ct = logits[:, [Score.DAMAGE, Score.COLLAPSE]].amax(1).sigmoid() > MIN_SUSPICION
        if indices := needs_ct.nonzero()[:, 0].tolist():
            ct_hu = create_tensor([crops.sample_ct(ct, index) for index in indices])
            batch[indices, 2] = normalize_ct(ct_hu).nan_to_num(0)
            logits[indices], ct_features = runner.run(RepairNetwork.encode, batch[indices])
            for feature, ct_feature in zip(features, ct_features, strict=True):
                feature[indices] = ct_feature

    contacts_mm2 = crops.measure_contacts_mm2()
    has_contact, is_bridged = contacts_mm2 > MAX_CONTACT_MM2, contacts_mm2 > MIN_BRIDGE_MM2
    is_defective = (crops.distant_fractions > MAX_DISTANT_FRACTION) | (cavities_mm3 > MAX_CAVITY_MM3) | is_bridged
    is_suspect = (logits[:, Score.DAMAGE].sigmoid() > MIN_SUSPICION) | create_tensor(is_defective | has_contact).bool()
    if ct is not None:  # only the CT can tell a smooth bite from a collapse
        is_suspect |= logits[:, Score.COLLAPSE].sigmoid() > MIN_COLLAPSE
    occupancies = {}
    if indices := is_suspect.nonzero()[:, 0].tolist():
        suspect_features = [feature[indices] for feature in features]
        logits[indices], repaired = runner.run(_decode_crops, batch[indices], logits[indices], suspect_features)
        occupancies = dict(zip(indices, np.from_dlpack(repaired), strict=True))

    probabilities = np.from_dlpack(logits.sigmoid())
    damages = probabilities[:, Score.DAMAGE]
    is_damaged = (damages > MIN_DAMAGE) | is_defective | (probabilities[:, Score.QUALITY] < GOOD_QUALITY)
    # Labels in contact exchange voxels, so they are repaired together.
    needs_repair = is_damaged | (has_contact & ndimage.binary_dilation(is_damaged) & (damages > MIN_SUSPICION))
    results = []
    for index, (mask, scores) in enumerate(zip(crops.masks, probabilities.tolist(), strict=True)):
        quality, damage, truncation, collapse = scores
        volume = mask.volume
        if index in occupancies and needs_repair[index]:
            if mask.is_locked:
                quality = min(quality, 1 - max(damage, MIN_DAMAGE))
            elif quality > MIN_REPAIR_QUALITY and truncation < MAX_REPAIR_TRUNCATION:
                after = GridBlock(occupancies[index], crops.starts[index])
                volume = _apply_repair(volume, crops.grid, crops.values[index, 0], after)
        inherited = {field.name: getattr(mask, field.name) for field in fields(VertebraMask)}
        scored = ScoredMask(
            **inherited, original=mask, quality=quality, damage=damage, truncation=truncation, collapse=collapse
        )
        results.append(replace(scored, volume=volume))
    return results


def _decode_crops(
    network: RepairNetwork, crops: torch.Tensor, logits: torch.Tensor, features: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the refined score logits and the repaired occupancies (B, X, Y, Z)."""
    repaired = apply_gates(crops, network.decode(features))
    return network.refine_scores(logits, crops, repaired), repaired


def _apply_repair(mask: Volume, grid: RepairGrid, before: np.ndarray, after: GridBlock) -> Volume:
    """Transfer the change from occupancy `before` to `after` onto the voxels of `mask`."""
    padded = grid.pad_to_block(mask, after)
    change = grid.upsample_block(replace(after, values=np.abs(after.values - before)), padded)
    is_changed = change > np.where(padded.voxels, MIN_REMOVED_OCCUPANCY, MIN_ADDED_OCCUPANCY)
    voxels = np.where(is_changed, grid.upsample_block(after, padded) > 0.5, padded.voxels)
    components, component_count = ndimage.label(voxels)
    heights_mm = (grid.get_positions(padded)[2] - after.start[2] - CROP_SIZE / 2) * VOXEL_MM
    is_attached = np.zeros(component_count + 1, bool)
    is_attached[components[..., np.abs(heights_mm) < ATTACHED_MM]] = True
    voxels &= is_attached[components]
    return _crop_tightly(padded, voxels) if voxels.any() and not np.array_equal(voxels, padded.voxels) else mask


def _crop_tightly(grid: Volume, voxels: np.ndarray) -> Volume:
    return Volume(voxels, grid.ijk_to_ras).crop(find_bounding_box(voxels))


def _resolve_overlaps(masks: list[ScoredMask]) -> list[ScoredMask]:
    """Remove from each repaired mask the voxels that an unchanged mask or a better repair holds."""
    masks = sorted(masks, key=lambda mask: (mask.is_repaired, -mask.quality))
    for better, worse in combinations(range(len(masks)), 2):
        winner, loser = masks[better], masks[worse]
        if not loser.is_repaired or (winner.quality <= MIN_REPAIR_QUALITY and not winner.is_locked):
            continue
        bounds_ras = np.array([winner.volume.bounds_ras, loser.volume.bounds_ras])
        if (bounds_ras[:, 0].max(0) > bounds_ras[:, 1].min(0)).any():
            continue
        is_contested = winner.volume.contains(loser.volume.get_foreground_points_ras())
        if is_contested.mean() > MAX_CONTESTED_FRACTION:
            masks[worse] = replace(loser, volume=loser.original.volume, quality=0.0)
        elif is_contested.any():
            voxels = loser.volume.voxels.copy()
            voxels[loser.volume.voxels] = ~is_contested
            masks[worse] = replace(loser, volume=_crop_tightly(loser.volume, voxels))
    return masks
