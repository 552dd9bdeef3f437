"""One nnU-Net model that stays in memory and predicts volumes in memory."""

import pydoc
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from ...core import InputError, Volume
from ..model_directory import NnunetModel, read_json_object, read_model_directory
from ..regions import reorient_volume
from .checkpoints import write_sanitized_checkpoint
from .reporting import StageReporter

_SANITIZED_NAME = "checkpoint.pth"  # every supported nnU-Net reads this format
_NETWORK_PACKAGES = ("torch.nn.", "dynamic_network_architectures.")


class Predictor:
    """nnU-Net's predictor, without mirroring. `stage` names it in progress messages, and `tile_step` is in patches."""

    def __init__(self, model: NnunetModel, device: torch.device, stage: str, tile_step: float = 0.5) -> None:
        _validate_plan_imports(model.directory / "plans.json")
        self._nnunet, self._stage = nnUNetPredictor(tile_step, use_mirroring=False, device=device), stage
        try:
            self._load_weights(model)
        except (RuntimeError, ImportError):  # the trainer is not installed; few trainers deviate from the plans
            self._load_weights(model, trainer_name="nnUNetTrainer")
        self._previous_stage = None
        if previous_name := self._nnunet.configuration_manager.previous_stage_name:  # the model is part of a cascade
            sibling = model.directory.with_name(f"{model.directory.name.rpartition('__')[0]}__{previous_name}")
            if not sibling.is_dir() or sibling == model.directory:
                raise InputError(
                    f"{model.directory} is the second stage of a cascade, and needs {sibling.name} beside it"
                )
            self._previous_stage = Predictor(read_model_directory(sibling), device, "Segmenting at low resolution")

    def _load_weights(self, model: NnunetModel, **overrides: object) -> None:
        with tempfile.TemporaryDirectory() as directory:
            for name in ("dataset.json", "plans.json"):
                shutil.copyfile(model.directory / name, Path(directory, name))
            for fold, checkpoint in enumerate(model.checkpoints):
                target = Path(directory, f"fold_{fold}", _SANITIZED_NAME)
                write_sanitized_checkpoint(checkpoint, target, optimizer_state=None, **overrides)
            folds = tuple(range(len(model.checkpoints)))
            self._nnunet.initialize_from_trained_model_folder(directory, folds, _SANITIZED_NAME)

    @property
    def min_spacing_mm(self) -> float:
        return min(self._nnunet.configuration_manager.spacing)

    def predict_labels(self, ct: Volume, reporter: StageReporter) -> np.ndarray:
        """Return labels on the grid of `ct`. The network gets the axes as the plans' reader orders them."""
        is_reoriented = "Reorient" in self._nnunet.plans_manager.plans.get("image_reader_writer", "")

        def to_network_axes(voxels: np.ndarray) -> Volume:
            volume = Volume(voxels, ct.ijk_to_ras)
            return reorient_volume(volume) if is_reoriented else volume

        image, previous_labels = to_network_axes(ct.voxels), None
        if self._previous_stage:
            previous_volume = to_network_axes(self._previous_stage.predict_labels(ct, reporter))
            previous_labels = previous_volume.voxels.T[None].astype(np.int16)
        reporter.start_stage(self._stage, self._nnunet.device)
        channels, properties = image.voxels.T[None].astype(np.float32), {"spacing": image.spacing_mm[::-1].tolist()}
        labels = self._nnunet.predict_single_npy_array(channels, properties, previous_labels)
        return reorient_volume(Volume(labels.T, image.ijk_to_ras), like=ct).voxels


def _validate_plan_imports(plans_path: Path) -> None:
    """Reject plans that name anything but networks and layers, because nnU-Net imports and calls what they name."""
    configurations: dict[str, Any] = read_json_object(plans_path).get("configurations", {})
    architectures = [entry["architecture"] for entry in configurations.values() if "architecture" in entry]
    # Configurations inherit from each other, so a key that any of them imports counts for all.
    imported_keys = {key for architecture in architectures for key in architecture.get("_kw_requires_import", ())}
    for architecture in architectures:
        arguments = architecture.get("arch_kwargs", {})
        for name in filter(None, [architecture.get("network_class_name"), *map(arguments.get, imported_keys)]):
            target = pydoc.locate(name) if str(name).startswith(_NETWORK_PACKAGES) else object
            if target is not None and not (isinstance(target, type) and issubclass(target, torch.nn.Module)):
                raise InputError(f"{plans_path} names {name}, which is no network of nnU-Net and no layer of torch")
