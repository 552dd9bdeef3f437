"""The files of one training project, and the command of each step. Needs neither Slicer nor Qt."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from vertebra_fracture.core import InputError

FOLD_COUNT = 5


@dataclass(frozen=True)
class TrainingProject:
    """The user's choices. Every step writes into `directory`, and resumes if it is run again."""

    directory: Path
    masks: str = ""
    grades: str = ""
    test_masks: str = ""
    options: str = ""  # further command-line options of `pretrain` and `fit`

    @property
    def pretraining_directory(self) -> Path:
        return self.directory / "pretraining"

    @property
    def model_path(self) -> Path:
        return self.directory / "model.safetensors"

    def get_run_directory(self, step: str) -> Path | None:
        """Return the directory in which `step` logs its loss, or None if it does not train one network."""
        return {"pretrain": self.pretraining_directory, "fit": Path(f"{self.model_path}.run")}.get(step)

    def build_commands(self, step: str) -> list[list[str]]:
        """Return the arguments of each call of the headless script that `step` needs.

        Raises:
            InputError: An input is not chosen, or an earlier step has not been run.
        """
        dataset, test_dataset = self.directory / "dataset", self.directory / "test-dataset"
        if step == "prepare":
            if not self.masks:
                raise InputError("choose the directory of masks")
            sources = {dataset: self.masks, test_dataset: self.test_masks}
            grades = ["--grades", self.grades] if self.grades else []
            return [["prepare", source, *grades, "--output", str(path)] for path, source in sources.items() if source]
        if not dataset.is_dir():
            raise InputError("press Prepare first")
        is_pretrained = self.pretraining_directory.is_dir()
        output = ["--output", self.directory / "evaluation"]
        arguments: list[object]
        if step == "pretrain":
            arguments = [dataset, "--output", self.pretraining_directory, *self._split_options()]
        elif step == "fit":
            source = ["--pretrained", self.pretraining_directory] if is_pretrained else ["--start-from"]
            arguments = [dataset, *source, "--output", self.model_path, *self._split_options()]
        elif self.test_masks:
            arguments = [test_dataset, "--model", self.model_path, *output]
        else:
            arguments = [dataset, "--folds", FOLD_COUNT, *([] if is_pretrained else ["--start-from"]), *output]
        return [[step, *map(str, arguments)]]

    def _split_options(self) -> list[str]:
        try:
            return shlex.split(self.options)
        except ValueError as error:
            raise InputError(f"the options cannot be parsed: {error}") from error
