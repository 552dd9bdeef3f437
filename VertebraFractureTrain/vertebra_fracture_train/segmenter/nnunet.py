"""The worker process of segmenter training: nnU-Net's planner, preprocessor and trainer, for each of the two models."""

import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from vertebra_fracture.core import Listener, import_on_use, write_atomically
from vertebra_fracture.ct import (
    COARSE_DIRECTORY,
    StageReporter,
    find_checkpoint,
    read_json_object,
    report_stages,
    write_sanitized_checkpoint,
)
from vertebra_fracture.models import CPU_DEVICE, patch_numpy_bridge, select_device

from .raw_data import DATASET_NAMES
from .recipe import SegmenterRecipe

_CONFIGURATION, _PLANS = "3d_fullres", "nnUNetPlans"
_TRAINER_PACKAGE = "nnunetv2.training.nnUNetTrainer.variants"
_WORKER_VARIABLE = "nnUNet_n_proc_DA"
_ADAM_LEARNING_RATE = 5e-3
_PROCESS_COUNT = max(1, min(4, (os.cpu_count() or 1) // 2))  # each imports torch and holds a CT


def train_models(listener: Listener, output: Path, work: Path, recipe: SegmenterRecipe, device: str) -> None:
    """Train the unfinished models. Each is moved from `work` to `output` when it is finished."""
    for name in ("raw", "preprocessed", "results"):  # nnU-Net reads these on import
        os.environ[f"nnUNet_{name}"] = str(Path(work, name))
    os.environ.setdefault("nnUNet_compile", "false")  # it needs a C compiler
    os.environ["nnUNet_wandb_enabled"] = "0"  # noqa: SIM112
    patch_numpy_bridge()
    selected_device, warnings = select_device(device)
    for warning in warnings:
        listener.warn(warning)
    if selected_device == CPU_DEVICE and recipe.memory_gb > 1:
        listener.warn("this training is sized for a GPU and can take months on the CPU; see --preset small")
    with report_stages(listener) as reporter:
        for stage, dataset in DATASET_NAMES.items():
            if not Path(output, stage).exists():
                preprocessed_directory = Path(work, "preprocessed", dataset)
                if not (preprocessed_directory / "complete").exists():
                    _preprocess_stage(stage, recipe, reporter)
                    (preprocessed_directory / "complete").touch()
                _train_stage(stage, preprocessed_directory, recipe, selected_device, reporter).rename(
                    Path(output, stage)
                )
                shutil.rmtree(preprocessed_directory, ignore_errors=True)


def _preprocess_stage(stage: str, recipe: SegmenterRecipe, reporter: StageReporter) -> None:
    # nnU-Net is imported only after `train_models` has set its environment variables.
    extraction = import_on_use("nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor")
    planning = import_on_use("nnunetv2.experiment_planning.experiment_planners.default_experiment_planner")
    preprocessing = import_on_use("nnunetv2.experiment_planning.plan_and_preprocess_api")
    conversion = import_on_use("nnunetv2.utilities.dataset_name_id_conversion")

    reporter.start_stage(f"Planning and preprocessing for the {stage} model")
    dataset, spacing_mm = (
        DATASET_NAMES[stage],
        recipe.coarse_spacing_mm if stage == COARSE_DIRECTORY else recipe.spacing_mm,
    )
    fingerprint = extraction.DatasetFingerprintExtractor(dataset, _PROCESS_COUNT)
    fingerprint.num_foreground_voxels_for_intensitystats = 1e6  # 1% of the default; enough for three statistics
    fingerprint.run(overwrite_existing=True)
    spacing = spacing_mm and [float(spacing_mm)] * 3
    planner = planning.ExperimentPlanner(dataset, recipe.memory_gb, overwrite_target_spacing=spacing)
    planner.UNet_base_num_features = recipe.features
    planner.UNet_max_features_3d = planner.UNet_max_features_2d = 10 * recipe.features
    planner.lowres_creation_threshold = 0  # the coarse model replaces nnU-Net's cascade
    worker_count = os.environ.get(_WORKER_VARIABLE)
    os.environ[_WORKER_VARIABLE] = "1"  # the planner uses it as a thread count, so it must not be 0
    planner.plan_experiment()
    del os.environ[_WORKER_VARIABLE]
    if worker_count is not None:
        os.environ[_WORKER_VARIABLE] = worker_count
    dataset_id = conversion.convert_dataset_name_to_id(dataset)
    preprocessing.preprocess_dataset(dataset_id, _PLANS, [_CONFIGURATION], [_PROCESS_COUNT])


def _train_stage(
    stage: str, preprocessed_directory: Path, recipe: SegmenterRecipe, device: torch.device, reporter: StageReporter
) -> Path:
    """Train one model and return its directory. It uses all cases, since the held-out ones were never exported."""
    steps = recipe.coarse_steps if stage == COARSE_DIRECTORY else recipe.steps
    if device == CPU_DEVICE or sys.platform == "darwin":
        os.environ.setdefault(_WORKER_VARIABLE, "0")  # no workers for augmentation
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    plans = read_json_object(preprocessed_directory / f"{_PLANS}.json") | {
        "continue_training": True
    }  # required by newer releases
    trainer = _create_trainer_class(stage, recipe, reporter)(
        plans, _CONFIGURATION, "all", read_json_object(preprocessed_directory / "dataset.json"), device
    )
    trainer.device = device  # nnU-Net would select the first GPU
    trainer.num_epochs = math.ceil(steps / recipe.epoch_steps)
    trainer.num_iterations_per_epoch = math.ceil(steps / trainer.num_epochs)
    # used only for nnU-Net's plot
    trainer.num_val_iterations_per_epoch = math.ceil(trainer.num_iterations_per_epoch / 25)
    trainer.save_every = 1
    # With fewer stages, deep supervision would leave no loss term.
    trainer.enable_deep_supervision = len(trainer.configuration_manager.pool_op_kernel_sizes) > 2
    if recipe.adam:
        trainer.initial_lr = _ADAM_LEARNING_RATE
    fold_directory = Path(trainer.output_folder)
    if not find_checkpoint(fold_directory):
        torch.manual_seed(recipe.seed)
        if latest_path := find_checkpoint(fold_directory, "checkpoint_latest"):
            sanitized_path = Path(tempfile.gettempdir(), "checkpoint.pth")  # removed with the worker
            write_sanitized_checkpoint(latest_path, sanitized_path)
            trainer.load_checkpoint(str(sanitized_path))
        np.random.seed([recipe.seed % 2**32, trainer.current_epoch])
        verb = f"Resuming, after epoch {trainer.current_epoch}," if trainer.current_epoch else "Training"
        reporter.start_stage(f"{verb} the {stage} model on {device}")
        trainer.run_training()
    for temporary_path in fold_directory.glob(".*checkpoint_*"):  # left by a killed process
        temporary_path.unlink()
    return fold_directory.parent


def _create_trainer_class(stage: str, recipe: SegmenterRecipe, reporter: StageReporter) -> type:
    base_class = import_on_use(
        f"{_TRAINER_PACKAGE}.data_augmentation.nnUNetTrainerNoMirroring"
    ).nnUNetTrainerNoMirroring
    adam_class = import_on_use(f"{_TRAINER_PACKAGE}.optimizer.nnUNetTrainerAdam").nnUNetTrainerAdam

    # Mirroring would hide which end is the head, and swap left and right organs.
    class ReportingTrainer(*[base_class, adam_class] if recipe.adam else [base_class]):  # type: ignore[misc]
        def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
            super().on_train_epoch_end(train_outputs)
            self.mean_loss = float(np.mean([output["loss"] for output in train_outputs]))
            if not math.isfinite(self.mean_loss):
                raise FloatingPointError("the loss is not finite")

        def on_epoch_end(self) -> None:
            super().on_epoch_end()
            epoch = f"epoch {self.current_epoch} of {self.num_epochs}"
            reporter.start_stage(f"{stage.capitalize()} model: {epoch}, loss {self.mean_loss:.3f}")

        def save_checkpoint(self, filename: str) -> None:
            if Path(filename).stem != "checkpoint_best":  # best on the training cases, which is uninformative
                with write_atomically(Path(filename)) as temporary_path:
                    super().save_checkpoint(str(temporary_path))

    ReportingTrainer.__name__ = base_class.__name__  # nnU-Net's commands load the model by this name
    return ReportingTrainer
