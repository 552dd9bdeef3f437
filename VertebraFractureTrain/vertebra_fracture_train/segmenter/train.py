"""Resumable training of a segmenter in its output directory."""

import shutil
from dataclasses import asdict
from pathlib import Path

from vertebra_fracture.core import Listener, SegmenterError, Worker, WorkerError
from vertebra_fracture.ct import (
    FINE_DIRECTORY,
)

from .cases import SegmenterDataset
from .output_directory import WORK_DIRECTORY_NAME, lock_output_directory
from .raw_data import write_raw_data
from .recipe import SegmenterRecipe


def train_segmenter(
    dataset: SegmenterDataset, output_directory: Path, recipe: SegmenterRecipe, device: str, listener: Listener
) -> None:
    """Train or resume both models. The CT copies in the work subdirectory are deleted when both are finished.

    Raises:
        InputError: `output_directory` has other files or a different run, or another process is training in it.
    """
    output_directory = output_directory.absolute()
    with lock_output_directory(output_directory, {**asdict(recipe), "data": dataset.digest}):
        if not (output_directory / FINE_DIRECTORY).exists():
            write_raw_data(
                dataset, output_directory / WORK_DIRECTORY_NAME / "raw", recipe.coarse_spacing_mm, listener.warn
            )
            _run_nnunet(output_directory, recipe, device, listener)
        shutil.rmtree(output_directory / WORK_DIRECTORY_NAME, ignore_errors=True)


def _run_nnunet(output_directory: Path, recipe: SegmenterRecipe, device: str, listener: Listener) -> None:
    listener.progress("Starting nnU-Net")
    worker, arguments = Worker(), (output_directory, output_directory / WORK_DIRECTORY_NAME, recipe, device)
    try:
        worker.run_job(f"{__package__}.nnunet:train_models", *arguments, listener=listener)
    except WorkerError as error:
        raise SegmenterError(f"nnU-Net failed: {error}") from error
    finally:
        worker.stop()
