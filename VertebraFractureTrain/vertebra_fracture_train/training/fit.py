"""Supervised training: the classifier on a frozen, pre-trained encoder, or both from scratch."""

from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

from vertebra_fracture.core import InputError
from vertebra_fracture.models import (
    ModelMetadata,
    Network,
    TrainingProvenance,
    build_network,
    compute_checksum,
    read_network,
    read_tensors,
    write_network,
)

from ..common import Settings
from ..data import Dataset, build_provenance
from ..engine import TrainingRun, build_recipe, join_process_group, seed_torch, set_dropout, train_stage
from ..objectives import create_fitting_stage
from .pretrain import read_autoencoder


def fit_model(
    dataset: Dataset,
    model_path: Path,
    settings: Settings,
    pretrained_directory: Path | None = None,
    initial_model_path: Path | None = None,
) -> None:
    """Train a classifier on the graded vertebrae and write a model file. An interrupted run resumes.

    Args:
        dataset: The training data.
        model_path: The file to write. The run's directory is `<model_path>.run`.
        settings: The architecture and the schedule.
        pretrained_directory: A finished pre-training run, whose architecture and frozen encoder are used.
        initial_model_path: A fitted model, whose classifier is adapted.

    Raises:
        InputError: `dataset` lacks a class, or `model_path` is the initial model or an existing non-model file.
        DivergenceError: The loss is not finite.
    """
    model_path = Path(model_path)
    if model_path.is_dir():
        raise InputError(f"{model_path} is a directory: name the model file to write")
    if initial_model_path and model_path.resolve() == Path(initial_model_path).resolve():
        raise InputError(f"{model_path} is the model to start from, and would be replaced: choose another output")
    if model_path.exists():
        read_tensors(model_path, "model file to replace")  # raises for any other kind of file
    if initial_model_path:
        network, initial_metadata = _read_fitted_network(Path(initial_model_path))
    else:
        network, initial_metadata = _initialize_network(settings, pretrained_directory)
    architecture, classifier = network.architecture, network.classifier
    assert classifier is not None
    dataset = _select_examples(dataset, classifier.CLASS_BY_GRADE, network.reads_ct)
    recipe = build_recipe(settings, dataset, excluded_prefixes=("pretrain_", "volume_loss")) | asdict(architecture)
    is_frozen = bool(initial_model_path or pretrained_directory)
    initial_weights = (network if initial_model_path else network.encoder).state_dict()
    recipe["pretrained"] = compute_checksum(initial_weights, {})[:16] if is_frozen else None
    run = TrainingRun(model_path.with_name(f"{model_path.name}.run"), recipe)

    with join_process_group(settings.device) as processes:
        train_stage(create_fitting_stage(network, dataset, settings, processes, is_frozen), run, settings)
        processes.barrier()  # until all have read the checkpoint
        if processes.is_main:
            notes = {**initial_metadata.notes, "fit": recipe}
            provenance = build_provenance(dataset, initial_metadata.trained_on)
            threshold = initial_metadata.threshold if initial_model_path else classifier.THRESHOLD
            write_network(model_path, network, ModelMetadata(model_path.stem, provenance, threshold, notes))
            run.checkpoint_path.unlink()


def _read_fitted_network(path: Path) -> tuple[Network, ModelMetadata]:
    network, metadata = read_network(path)
    if network.classifier is None:
        raise InputError(f"{path} is only pre-trained: give its run's directory as --pretrained")
    return network, metadata


def _initialize_network(settings: Settings, pretrained_directory: Path | None) -> tuple[Network, ModelMetadata]:
    """Return a network with an untrained classifier, and the metadata of its pre-training."""
    if pretrained_directory is None:
        seed_torch(settings.seed)
        network = build_network(replace(settings.replace_pair().architecture, decoder=None))
        set_dropout(network.encoder, settings.encoder_dropout)
        return network, ModelMetadata("", TrainingProvenance())
    autoencoder, metadata = read_autoencoder(pretrained_directory)
    seed_torch(settings.seed)
    network = build_network(replace(autoencoder.architecture, classifier=settings.classifier))
    network.encoder, network.decoder = autoencoder.encoder, autoencoder.decoder
    return network, metadata


def _select_examples(dataset: Dataset, grades: Collection[int], needs_ct: bool) -> Dataset:
    dataset = dataset.select_assessed().filter_records(lambda record: record.grade in grades)
    if needs_ct:
        records_with_ct = {record for i, record in enumerate(dataset.records) if dataset.has_intensities(i)}
        dataset = dataset.filter_records(records_with_ct.__contains__)
    normal_count = sum(record.grade == 0 for record in dataset.records)
    fracture_count = sum(record.grade in (2, 3) for record in dataset.records)
    if not (normal_count and fracture_count):
        raise InputError(
            f"fitting needs assessed vertebrae{' with a CT' * needs_ct} of grade 0 and of grade 2 or 3, "
            f"and {dataset.directory} has {normal_count} and {fracture_count}"
        )
    return dataset
