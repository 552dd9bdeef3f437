"""Resumable training of the built-in segmenter in its output directory."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import torch

from vertebra_fracture.core import InputError, Listener, write_atomically
from vertebra_fracture.ct import BUILTIN_WEIGHTS_FILE, find_builtin_weights, resolve_segmenter, to_hounsfield_units
from vertebra_fracture.ct.builtin import create_network, load_network, serialize_network
from vertebra_fracture.inputs import read_ct, read_vertebrae
from vertebra_fracture.models import UNet, select_device

from ...common import create_progress_bar
from ..cases import SegmenterDataset
from ..output_directory import WORK_DIRECTORY_NAME, lock_output_directory
from .cases import TrainingCase, read_case, write_case
from .recipe import RANDOM_WEIGHTS, BuiltinRecipe
from .targets import create_case
from .training import TrainingState, train_network

FINE_TUNING_RATE_FACTOR = 0.5


def train_builtin_segmenter(
    dataset: SegmenterDataset,
    output_directory: Path,
    recipe: BuiltinRecipe,
    device_name: str,
    labels: str | None,
    listener: Listener,
) -> None:
    """Train or resume. The prepared copies of the CTs in the work subdirectory are deleted when training ends.

    Args:
        dataset: The scans. A CT is synthesized for each of its `unpaired_masks`.
        output_directory: Receives the weights, and can then be given as a segmenter.
        recipe: The schedule and the initial weights.
        device_name: "auto", "cpu", "cuda" or "cuda:N".
        labels: The label convention of masks without names.
        listener: Receives the progress, and a warning for each skipped scan.

    Raises:
        InputError: `output_directory` has other files or a different run, or no CT is usable.
    """
    torch.manual_seed(recipe.seed)
    network = _create_initial_network(recipe.initial)
    work_directory = output_directory / WORK_DIRECTORY_NAME
    checkpoint_path, weights_path = work_directory / "checkpoint.safetensors", output_directory / BUILTIN_WEIGHTS_FILE
    description = {"backend": "builtin", **json.loads(json.dumps(asdict(recipe))), "data": dataset.digest}
    with lock_output_directory(output_directory, description):
        if not weights_path.exists():
            cases = list(_prepare_cases(dataset, labels, work_directory, listener))
            if not (ct_count := sum(case.has_ct for case in cases)):
                raise InputError("no training scan has both a readable CT and a mask with a vertebral body")
            state = TrainingState()
            if checkpoint_path.exists():
                network, provenance = load_network(checkpoint_path)
                state = TrainingState(**provenance["state"])

            def save_checkpoint(state: TrainingState) -> None:
                provenance = {"state": asdict(state), "ct_count": ct_count, "mask_only_count": len(cases) - ct_count}
                with write_atomically(checkpoint_path) as temporary_path:
                    temporary_path.write_bytes(serialize_network(network, provenance))
                listener.progress(f"Step {state.step}, {state.progress:.0%} done, loss {state.loss:.3f}")

            device, warnings = select_device(device_name)
            for warning in warnings:
                listener.warn(warning)
            if recipe.initial != RANDOM_WEIGHTS:
                recipe = replace(recipe, learning_rate=FINE_TUNING_RATE_FACTOR * recipe.learning_rate)
            train_network(network, cases, recipe, device, save_checkpoint, state)
            checkpoint_path.replace(weights_path)
        shutil.rmtree(work_directory, ignore_errors=True)


def _create_initial_network(initial: str) -> UNet:
    if initial == RANDOM_WEIGHTS:
        return create_network()
    if not (weights_path := find_builtin_weights(resolve_segmenter(initial))):
        raise InputError(f"--initial {initial} has no {BUILTIN_WEIGHTS_FILE}")
    return load_network(weights_path)[0]


def _prepare_cases(
    dataset: SegmenterDataset, labels: str | None, cache_directory: Path, listener: Listener
) -> Iterator[TrainingCase]:
    """Yield each usable scan as a training case, from the cache if it was prepared before."""
    scans = [(case.name, case.mask, case.ct) for case in dataset.train]
    unpaired_scans = [(scan.name, scan.mask, None) for scan in dataset.unpaired_masks if scan.mask]
    for name, mask_path, ct_path in create_progress_bar(iterable=[*scans, *unpaired_scans], desc="Preparing scans"):
        cache_path = cache_directory / f"{name}.npz"
        try:
            if not cache_path.exists():
                ct = to_hounsfield_units(read_ct(ct_path)) if ct_path else None
                write_case(create_case(read_vertebrae(mask_path, labels), ct), cache_path)
        except InputError as error:
            listener.warn(f"{name} is skipped: {error}")
        else:
            yield read_case(cache_path)
