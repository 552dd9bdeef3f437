"""Training of many models in one directory. Each run is named by a hash of its inputs, so finished runs are reused."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path

from vertebra_fracture.models import Model, load_model

from ..common import Settings, write_progress_line
from ..data import Dataset, Partition, exclude_patients
from ..training import AUTOENCODER_FILE_NAME, fit_model, pretrain_autoencoder


@dataclass(frozen=True)
class Trial:
    """One model to train."""

    graded: Dataset
    unlabeled: Dataset | None  # None: trained end to end
    settings: Settings
    pretrain_seed: int

    @property
    def name(self) -> str:
        settings = self.settings if self.unlabeled is not None else self.settings.replace_pair()
        blocks = f"{settings.encoder}-{settings.decoder if self.unlabeled is not None else 'end-to-end'}"
        fingerprint = compute_fingerprint(self.graded, settings, self._get_pretraining()[0])
        return f"fit-{blocks}-seed{settings.seed}-{fingerprint}"

    def get_model_path(self, runs_directory: Path) -> Path:
        """Return the path of the fitted model."""
        return runs_directory / self.name / "model.safetensors"

    def get_pretraining_directory(self, runs_directory: Path) -> Path | None:
        """Return the directory of the pre-training run, which other trials may share, or None."""
        name, _ = self._get_pretraining()
        return runs_directory / name if name else None

    def run_pretraining(self, runs_directory: Path) -> None:
        """Run the pre-training, if there is one and it is unfinished."""
        directory = self.get_pretraining_directory(runs_directory)
        if self.unlabeled is not None and directory and not (directory / AUTOENCODER_FILE_NAME).exists():
            pretrain_autoencoder(self.unlabeled, directory, self._get_pretraining()[1])

    def train_model(self, runs_directory: Path, title: str) -> Model:
        """Run the unfinished stages, report `title`, and return the model."""
        model_path = self.get_model_path(runs_directory)
        write_progress_line(title + (": already trained" if model_path.exists() else ""))
        if not model_path.exists():
            self.run_pretraining(runs_directory)
            fit_model(self.graded, model_path, self.settings, self.get_pretraining_directory(runs_directory))
        return load_model(model_path, self.settings.device)

    def _get_pretraining(self) -> tuple[str, Settings]:
        """Return the pre-training's name and settings. These omit the classifier's, so that classifiers share a run."""
        defaults = {name: value for name, value in vars(Settings()).items() if name.startswith(("fit_", "classifier"))}
        settings = replace(self.settings, **defaults, seed=self.pretrain_seed)
        if self.unlabeled is None:
            return "", settings
        fingerprint = compute_fingerprint(self.unlabeled, settings)
        return f"pretrain-{settings.encoder}-{settings.decoder}-{fingerprint}", settings


@dataclass(frozen=True)
class Recipe:
    """A training procedure, independent of the graded patients."""

    settings: Settings
    unlabeled: Dataset | None  # the pre-training data; None: trained end to end
    seed_count: int = 1
    pretrain_each_seed: bool = False

    def create_trials(self, partition: Partition) -> list[Trial]:
        """Return one trial per seed. The test patients are excluded from pre-training too."""
        test, first_seed = partition.test, self.settings.seed
        unlabeled = None if self.unlabeled is None else exclude_patients(self.unlabeled, test.patients, test.scans)
        seeds = range(first_seed, first_seed + self.seed_count)
        settings = [replace(self.settings, seed=seed) for seed in seeds]
        pretrain_seeds = seeds if self.pretrain_each_seed else repeat(first_seed)
        return list(map(partial(Trial, partition.train, unlabeled), settings, pretrain_seeds))


def compute_fingerprint(*parts: object) -> str:
    """Return a short hash of data sets, settings and plain values."""

    def normalize_part(part: object) -> object:
        if isinstance(part, Dataset):
            return part.identity, part.records
        return replace(part, device=None, checkpoint_every=1, progress=False) if isinstance(part, Settings) else part

    return hashlib.sha256(repr([normalize_part(part) for part in parts]).encode()).hexdigest()[:12]
