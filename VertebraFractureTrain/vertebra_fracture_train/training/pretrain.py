"""Unsupervised pre-training of an encoder and a decoder by reconstruction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from vertebra_fracture.core import InputError
from vertebra_fracture.models import ModelMetadata, Network, build_network, read_network, write_network

from ..common import Settings
from ..data import Dataset, build_provenance
from ..engine import (
    ProcessGroup,
    TrainingRun,
    TrainingStage,
    build_recipe,
    join_process_group,
    seed_torch,
    set_dropout,
    train_stage,
)
from ..objectives import (
    compute_cloud_loss,
    compute_patch_loss,
    compute_shape_loss,
    create_reconstruction_stages,
    create_restoring_stages,
    create_template_stages,
)

AUTOENCODER_FILE_NAME = "autoencoder.safetensors"
# By decoder name. The first stage writes to the run's directory, and each later one to a subdirectory.
STAGE_FACTORIES: dict[str, Callable[[Network, Dataset, Settings, ProcessGroup], Iterable[TrainingStage]]] = {
    "conv": partial(create_reconstruction_stages, compute_patch_loss),
    "point": partial(create_reconstruction_stages, compute_cloud_loss),
    "pbshape": partial(create_reconstruction_stages, compute_shape_loss),
    "restoring": create_restoring_stages,
    "template": create_template_stages,
}


def pretrain_autoencoder(dataset: Dataset, run_directory: Path, settings: Settings) -> None:
    """Train on every assessed vertebra of `dataset`, and write the autoencoder to `run_directory`.

    An interrupted run resumes from its checkpoint.

    Raises:
        InputError: `dataset` is empty, the encoder cannot be pre-trained, or `run_directory` has a different run.
        DivergenceError: The loss is not finite.
    """
    dataset = dataset.select_assessed()
    if not len(dataset):
        raise InputError(f"the data set {dataset.directory} has no assessed vertebra to learn from")
    seed_torch(settings.seed)
    network = build_network(replace(settings.architecture, classifier=None))
    if network.reads_ct:
        raise InputError("the image encoder is trained end to end only: run `fit` without a pre-trained run")
    set_dropout(network.encoder, settings.encoder_dropout)
    run = TrainingRun(Path(run_directory), build_recipe(settings, dataset, excluded_prefixes=("fit_", "classifier")))
    with join_process_group(settings.device) as processes:
        for index, stage in enumerate(STAGE_FACTORIES[settings.decoder](network, dataset, settings, processes)):
            train_stage(stage, replace(run, directory=run.directory / stage.name) if index else run, settings)
        if processes.is_main:
            metadata = ModelMetadata("autoencoder", build_provenance(dataset), notes={"pretrain": run.recipe})
            write_network(run.directory / AUTOENCODER_FILE_NAME, network, metadata)


def read_autoencoder(run_directory: Path) -> tuple[Network, ModelMetadata]:
    """Return the network, in evaluation mode, and the metadata of a finished pre-training run."""
    path = Path(run_directory) / AUTOENCODER_FILE_NAME
    if not path.is_file():
        raise InputError(f"{run_directory} is not a finished pre-training run: it has no {AUTOENCODER_FILE_NAME}")
    return read_network(path)
