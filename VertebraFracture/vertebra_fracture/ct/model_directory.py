"""The contents of a `--segmenter` directory: one nnU-Net model, or a coarse and a fine one. No weights are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import InputError, read_json

SEGMENTER_FORMAT = 1
SEGMENTER_DESCRIPTION_FILE, COARSE_DIRECTORY, FINE_DIRECTORY = "segmenter.json", "coarse", "fine"
_CHECKPOINT_STEMS = ("checkpoint_final", "checkpoint_best")
_CHECKPOINT_SUFFIXES = (".safetensors", ".pth")  # nnU-Net writes the first from version 2.9 on


@dataclass(frozen=True)
class NnunetModel:
    """One trained configuration of nnU-Net v2."""

    directory: Path
    names: dict[int, str]
    checkpoints: tuple[Path, ...]  # one for each fold of the ensemble

    @property
    def files(self) -> list[Path]:
        return [self.directory / "dataset.json", self.directory / "plans.json", *self.checkpoints]


@dataclass(frozen=True)
class NnunetModels:
    """A fine model that segments, and an optional coarse model that first locates the structures."""

    fine: NnunetModel
    coarse: NnunetModel | None = None

    @property
    def files(self) -> list[Path]:
        """Every file that affects the segmentation."""
        return (self.coarse.files if self.coarse else []) + self.fine.files


def read_segmenter_directory(directory: str | Path) -> NnunetModels:
    """Read a model directory, the parent of exactly one, or the output of `vertebra-fracture-train segmenter`.

    Raises:
        InputError: The directory is missing, incomplete or ambiguous.
    """
    directory = Path(directory).absolute()
    if not directory.is_dir():
        cause = "the segmenter must be a directory" if directory.exists() else "no such directory"
        raise InputError(f"{directory}: {cause}")
    if (directory / SEGMENTER_DESCRIPTION_FILE).exists():
        read_segmenter_description(directory)
        if not (directory / FINE_DIRECTORY).is_dir():
            raise InputError(f"{directory}: its training has not finished; run the same command again to resume it")
        return NnunetModels(
            read_model_directory(directory / FINE_DIRECTORY), read_model_directory(directory / COARSE_DIRECTORY)
        )
    subdirectories = (
        [] if (directory / "plans.json").exists() else sorted(path.parent for path in directory.glob("*/plans.json"))
    )
    if len(subdirectories) > 1:
        names = ", ".join(path.name for path in subdirectories)
        raise InputError(f"{directory} contains several nnU-Net models; choose one of {names}")
    return NnunetModels(read_model_directory(subdirectories[0] if subdirectories else directory))


def read_model_directory(directory: Path) -> NnunetModel:
    """Read one model. Its numbered folds form an ensemble, as in nnU-Net; `fold_all` is used if there are none."""
    if missing_files := [name for name in ("dataset.json", "plans.json") if not (directory / name).is_file()]:
        hint = "; nnU-Net v1 is not supported" if (directory / "plans.pkl").exists() else ""
        raise InputError(
            f"{directory} is not an nnU-Net model directory: it has no {' and no '.join(missing_files)}{hint}"
        )
    dataset = read_json_object(directory / "dataset.json")
    read_json_object(directory / "plans.json")
    if len(channels := dataset.get("channel_names") or dataset.get("modality") or ()) > 1:
        raise InputError(f"{directory}: this model needs {len(channels)} images of a patient, and a CT is one")
    candidates = (
        [file for fold in sorted(directory.glob(pattern)) if (file := find_checkpoint(fold, stem))]
        for stem in _CHECKPOINT_STEMS
        for pattern in ("fold_[0-9]*", "fold_all")
    )
    if not (checkpoints := next(filter(None, candidates), None)):
        raise InputError(f"{directory} has no trained weights, such as fold_0/checkpoint_final.pth or .safetensors")
    return NnunetModel(directory, read_label_names(directory / "dataset.json"), tuple(checkpoints))


def find_checkpoint(fold_directory: Path, stem: str = "checkpoint_final") -> Path | None:
    """Return the checkpoint named `stem` in either of nnU-Net's formats, or None if there is none."""
    return next(filter(Path.is_file, (fold_directory / f"{stem}{suffix}" for suffix in _CHECKPOINT_SUFFIXES)), None)


def read_label_names(path: Path) -> dict[int, str]:
    """Return the foreground names by label value from a dataset.json of nnU-Net (regions too) or the Decathlon."""
    dataset = read_json_object(path)
    try:
        labels = dataset["labels"]
        if "0" in labels and isinstance(labels["0"], str):
            labels = {name: number for number, name in labels.items()}
        labels = {name: value for name, value in labels.items() if name != "ignore" and value not in (0, "0", [0])}
        first_values = [value[0] if isinstance(value, list) else value for value in labels.values()]
        numbers = dataset.get("regions_class_order") or first_values
        return {int(number): name for number, name in zip(numbers, labels, strict=True)}
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f'{path}: "labels" must map names to numbers') from error


def read_segmenter_description(directory: Path) -> dict[str, Any]:
    """Read the segmenter.json that training wrote, and check its format version."""
    description = read_json_object(path := directory / SEGMENTER_DESCRIPTION_FILE)
    if (version := description.get("format")) != SEGMENTER_FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads format {SEGMENTER_FORMAT}")
    return description


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a JSON object. Raises an InputError that names `path` for anything else."""
    try:
        content = read_json(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"cannot read {path}: it is not a JSON object")
    return content
