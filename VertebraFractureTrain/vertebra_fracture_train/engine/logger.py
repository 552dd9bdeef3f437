"""A run's progress bar, loss file, TensorBoard events and preview images."""

from pathlib import Path

import numpy as np
from matplotlib.image import imsave
from torch.utils.tensorboard import SummaryWriter

from vertebra_fracture.core import write_atomically

from ..common import LOSS_FILE_NAME, PREVIEW_DIRECTORY_NAME, create_progress_bar


class TrainingLogger:
    """Logs a stage from `start_step` on. It does nothing unless `is_main`."""

    def __init__(
        self, directory: Path, label: str, start_step: int, step_count: int, is_main: bool, show_progress: bool
    ) -> None:
        self._directory = directory
        # purge_step discards the events that a killed run wrote after its checkpoint.
        self._writer = SummaryWriter(str(directory / "tensorboard"), purge_step=start_step + 1) if is_main else None
        mode = "a" if start_step else "w"
        self._loss_file = (directory / LOSS_FILE_NAME).open(mode, 1, "utf-8") if is_main else None
        disable = not (is_main and show_progress)
        self._bar = create_progress_bar(desc=label, initial=start_step, total=step_count, unit="step", disable=disable)

    def log_step(self, step: int, loss: float, learning_rate: float) -> None:
        self._bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
        self._bar.update()
        if self._writer and self._loss_file:
            print(f"{step},{loss:.6g}", file=self._loss_file)
            self._writer.add_scalar("loss", loss, step)
            self._writer.add_scalar("learning_rate", learning_rate, step)

    def log_preview(self, step: int, rgb: np.ndarray) -> None:
        """Write an image (H, W, 3) to the run's directory and to TensorBoard."""
        with write_atomically(self._directory / PREVIEW_DIRECTORY_NAME / f"step-{step:06d}.png") as temporary_path:
            imsave(temporary_path, rgb)
        if self._writer:
            self._writer.add_image("reconstructions", rgb, step, dataformats="HWC")

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        self._bar.close()
        if self._writer and self._loss_file:
            self._loss_file.close()
            self._writer.close()
