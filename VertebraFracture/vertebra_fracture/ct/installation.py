"""The models that the installed TotalSegmentator defines, and which of them are missing. torch is not imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import import_on_use, read_requirements
from .model_directory import find_checkpoint
from .structures import ALL_VERTEBRAE, select_labels

TOTAL_TASK, BODIES_TASK = "total", "vertebrae_pp"
WEIGHTS_SOURCE = "github.com/wasserth/TotalSegmentator"
_TASKS_MODULE, _LABELS_MODULE = "totalsegmentator.map_tasks_config", "totalsegmentator.map_to_binary"


@dataclass(frozen=True)
class TaskModel:
    """One nnU-Net model of TotalSegmentator."""

    number: int
    directory: Path
    spacing_mm: float  # to which TotalSegmentator resamples the input
    names: Mapping[int, str]  # by the model's own label values

    @property
    def is_downloaded(self) -> bool:
        return find_checkpoint(self.directory / "fold_0") is not None


@dataclass(frozen=True)
class TaskModels:
    """The models that segment a set of structures."""

    locator: TaskModel
    parts: tuple[TaskModel, ...]  # of the task `total`
    bodies: TaskModel | None  # separates the vertebrae; None if it is not needed


@dataclass(frozen=True)
class MissingComponents:
    """False if nothing is missing. Its string tells the user what would be installed or downloaded."""

    package: bool  # whether a supported TotalSegmentator or nnU-Net is missing; the models are then unknown
    models: tuple[int, ...] = ()  # TotalSegmentator's model numbers
    is_essential: bool = True  # whether segmentation is impossible; `total` works without the bodies' model

    def __bool__(self) -> bool:
        return self.package or bool(self.models)

    def __str__(self) -> str:
        source = f"downloaded from {WEIGHTS_SOURCE} into {get_weights_directory()}"
        if self.package:
            return f"the Python package TotalSegmentator with nnU-Net, installed from PyPI, and its weights, {source}"
        return f"TotalSegmentator's weights (model {' and '.join(map(str, self.models))}), {source}" if self else ""


def find_missing_components(structures: Sequence[str] | None = None) -> MissingComponents:
    """Return what must be installed or downloaded to segment `structures`, by default the vertebrae."""
    if not all(requirement.is_satisfied() for requirement in read_requirements("ct")):
        return MissingComponents(package=True)
    models = select_models(structures)
    essential = [model.number for model in (models.locator, *models.parts) if not model.is_downloaded]
    optional = [models.bodies.number] if models.bodies and not models.bodies.is_downloaded else []
    return MissingComponents(False, (*essential, *optional), bool(essential))


def get_weights_directory() -> Path:
    """Return the weights directory of the user's own TotalSegmentator, which is shared to avoid a second download."""
    home = Path(os.environ.get("TOTALSEG_HOME_DIR") or Path.home() / ".totalsegmentator")
    return Path(os.environ.get("TOTALSEG_WEIGHTS_PATH") or home / "nnunet" / "results").absolute()


def get_total_task_labels(structures: Sequence[str] | None = None) -> dict[int, str]:
    """Return the names of `structures`, by default the vertebrae, by their label value in the task `total`."""
    names = import_on_use(_LABELS_MODULE).class_map[TOTAL_TASK]
    return select_labels(names, structures or [ALL_VERTEBRAE], "TotalSegmentator")


def select_models(structures: Sequence[str] | None = None) -> TaskModels:
    """Return the best models for `structures` that the installed version offers without a license."""
    tasks, labels = import_on_use(_TASKS_MODULE).TASK_CONFIGS, import_on_use(_LABELS_MODULE)
    requested_names, modes = set(get_total_task_labels(structures).values()), tasks[TOTAL_TASK]["sub_modes"]
    parts = [
        _describe_model(number, modes["default"], labels.class_map_5_parts[labels.map_taskid_to_partname_ct[number]])
        for number in modes["default"]["task_id"]
    ]
    bodies = _describe_model(tasks[BODIES_TASK]["task_id"], tasks[BODIES_TASK], labels.class_map[BODIES_TASK])
    has_bodies = BODIES_TASK not in labels.commercial_models and requested_names & set(bodies.names.values())
    return TaskModels(
        _describe_model(modes["fast"]["task_id"], modes["fast"], labels.class_map[TOTAL_TASK]),
        tuple(part for part in parts if requested_names & set(part.names.values())),
        bodies if has_bodies else None,
    )


def _describe_model(number: int, task: Mapping[str, Any], names: Mapping[int, str]) -> TaskModel:
    dataset = import_on_use(_TASKS_MODULE).TASK_ID_WEIGHTS_CONFIGS[number]["foldername"]
    configuration = f"{task['trainer']}__{task.get('plans') or 'nnUNetPlans'}__{task.get('model', '3d_fullres')}"
    return TaskModel(number, get_weights_directory() / dataset / configuration, task["resample"], names)
