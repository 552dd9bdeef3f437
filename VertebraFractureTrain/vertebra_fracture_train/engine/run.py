"""A run's directory: its settings and its checkpoint."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from vertebra_fracture.core import InputError, read_json
from vertebra_fracture.models import MODEL_FORMAT_VERSION, migrate_architecture_names, read_tensors, write_tensors

from ..common import Settings, describe_difference, write_text
from ..data import Dataset, Record

RUNTIME_SETTINGS = ("device", "checkpoint_every", "progress")
FORMAT_1_DEFAULTS = {  # the implicit values of the settings that format 2 added
    "encoder_dropout": 0.5,
    "pretrain_chamfer_share": 0.0,
    "pretrain_restoring_steps": 0,
    "pretrain_simulation": "both",
    "fit_copies": 0,
}
SETTINGS_FILE_NAME, CHECKPOINT_FILE_NAME = "settings.json", "checkpoint.safetensors"


@dataclass(frozen=True)
class TrainingRun:
    """The directory and the recipe of one stage."""

    directory: Path
    recipe: dict[str, Any]  # the settings and data that determine the result

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / CHECKPOINT_FILE_NAME

    def initialize_directory(self) -> None:
        """Write the settings of a new run, and delete temporary checkpoint files that a killed process left."""
        if not self.checkpoint_path.exists():
            settings = {"format": MODEL_FORMAT_VERSION, **self.recipe}
            write_text(self.directory / SETTINGS_FILE_NAME, json.dumps(settings, indent=2) + "\n")
        for temporary_path in self.directory.glob(f".????????.{self.checkpoint_path.name}"):
            temporary_path.unlink()

    def save_checkpoint(self, step: int, state: dict[str, torch.Tensor]) -> None:
        """Write `state`, from `copy_training_state`, as the checkpoint of `step`."""
        write_tensors(self.checkpoint_path, state, {"step": step, "recipe": self.recipe})

    def load_checkpoint(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the checkpoint, if any, and return the number of completed steps.

        Raises:
            InputError: The checkpoint is damaged or belongs to another recipe.
        """
        if not self.checkpoint_path.exists():
            return 0
        tensors, record = read_tensors(self.checkpoint_path, "checkpoint")
        recipe = record.get("recipe", {})
        if record["format"] == 1:
            defaults = {name: value for name, value in FORMAT_1_DEFAULTS.items() if name in self.recipe}
            recipe = migrate_architecture_names(recipe) | defaults
        if difference := describe_difference(self.recipe, recipe):
            raise InputError(f"{self.directory} holds a run that {difference}")
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        network.load_state_dict(groups.pop("network"))
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(i): state for i, state in groups.items()}})
        return record["step"]


def copy_training_state(network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Return a flat copy of the weights and of the optimizer's state."""
    groups = {"network": network.state_dict(), **optimizer.state_dict()["state"]}
    return {f"{group}/{name}": tensor.clone() for group, state in groups.items() for name, tensor in state.items()}


def build_recipe(settings: Settings, dataset: Dataset, excluded_prefixes: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings that determine a stage's result, without `excluded_prefixes`, and a hash of its data."""
    excluded_prefixes += RUNTIME_SETTINGS
    values = {name: value for name, value in asdict(settings).items() if not name.startswith(excluded_prefixes)}
    records = ", ".join(_serialize_record(record) for record in dataset.records) + "," * (len(dataset) == 1)
    digest = hashlib.sha256(f"({dataset.identity!r}, ({records}))".encode())
    return values | {"vertebrae": len(dataset), "data": digest.hexdigest()[:16]}


def is_format_1_run(directory: Path) -> bool:
    """Return whether `directory` has the checkpoint of a run that version 0.1 started."""
    try:
        settings = read_json(directory / SETTINGS_FILE_NAME)
        return (directory / CHECKPOINT_FILE_NAME).is_file() and settings["format"] == 1
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _serialize_record(record: Record) -> str:
    """Return a record's text in the data hash. It is part of the run format, so fields added to Record stay out."""
    names = ("scan", "patient", "split", "level", "grade", "shape", "reason")
    return f"Record({', '.join(f'{name}={getattr(record, name)!r}' for name in names)})"
