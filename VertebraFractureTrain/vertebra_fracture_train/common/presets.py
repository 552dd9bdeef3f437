"""The settings of a training run, and their presets. This module does not import torch."""

import math
from dataclasses import dataclass, replace
from typing import Any

from vertebra_fracture.core import InputError
from vertebra_fracture.models import PAIR_NAMES, Architecture, validate_choice

VOLUME_LOSSES = ("smooth-l1", "bce", "focal", "dice")
AUGMENTATIONS = ("none", "affine", "anatomical")
SIMULATIONS = ("both", "collapses", "poor-masks")  # the training data of the restoring pair's second stage
PRECISIONS = ("auto", "mixed", "full")  # auto: mixed on a GPU that has bfloat16
_ARCHITECTURE_FIELDS = {"encoder", "decoder", "size", "region"}


@dataclass(frozen=True)
class Settings:
    """The architecture and the schedule of both stages. The class and field names are stored in runs and models."""

    encoder: str = "template"
    decoder: str = "template"
    classifier: str = "graded"
    size: str = "narrow"
    points: int = 1024
    region: str = "vertebra"
    encoder_dropout: float = 0.5

    pretrain_steps: int = 1000
    pretrain_batch_size: int = 8
    pretrain_learning_rate: float = 0.002
    pretrain_augmentation: str = "anatomical"
    pretrain_chamfer_share: float = 0.0  # the initial fraction of the steps in which pbShape uses the Chamfer loss
    pretrain_restoring_steps: int = 0  # of the restoring pair's second stage; 0: as many as of its first
    pretrain_simulation: str = "both"
    volume_loss: str = "smooth-l1"

    fit_steps: int = 400
    fit_batch_size: int = 16
    fit_learning_rate: float = 0.003
    fit_augmentation: str = "affine"
    fit_copies: int = 0  # augmented copies of a vertebra that a frozen encoder embeds once; 0: new ones in each step

    restarts: int = 0  # of the cosine schedule
    warmup: float = 0.02  # the fraction of the steps over which the learning rate rises
    seed: int = 0
    precision: str = "auto"

    # These do not affect the result, so a resumed run may change them.
    device: str | None = None  # None: CUDA if there is one
    checkpoint_every: int = 100
    progress: bool = True

    def __post_init__(self) -> None:
        _ = self.architecture  # validates the block names
        validate_choice("volume loss", self.volume_loss, VOLUME_LOSSES)
        validate_choice("augmentation", self.pretrain_augmentation, AUGMENTATIONS)
        validate_choice("augmentation", self.fit_augmentation, AUGMENTATIONS[:2])  # a collapse would change the grade
        validate_choice("simulation", self.pretrain_simulation, SIMULATIONS)
        validate_choice("precision", self.precision, PRECISIONS)
        for name, value in vars(self).items():
            if name in ("restarts", "warmup", "seed", "fit_copies", "pretrain_restoring_steps"):
                if not 0 <= value < math.inf:
                    raise InputError(f"{name} must be 0 or more, not {value}")
            elif name.endswith(("steps", "batch_size", "learning_rate", "every")) and not 0 < value < math.inf:
                raise InputError(f"{name.replace('_', ' ')} must be above 0, not {value}")

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.encoder, self.decoder, self.classifier, self.size, self.points, self.region)

    def apply_overrides(self, **overrides: Any) -> "Settings":
        """Return a copy with the `overrides` that are not None.

        A pair's name selects both its encoder and its decoder. Overriding another block, the size or the region
        replaces the pair, as `replace_pair` does.
        """
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if pairs := [overrides[block] for block in ("encoder", "decoder") if overrides.get(block) in PAIR_NAMES]:
            return replace(self, **{"encoder": pairs[0], "decoder": pairs[0], **overrides})
        changed_names = {name for name, value in overrides.items() if value != getattr(self, name)}
        return replace(self.replace_pair() if changed_names & _ARCHITECTURE_FIELDS else self, **overrides)

    def replace_pair(self) -> "Settings":
        """Return a copy with the paper's point encoder and pbShape instead of a pair, if there is one."""
        return replace(self, encoder="point", decoder="pbshape") if self.encoder in PAIR_NAMES else self


PRESETS = {
    "default": Settings(encoder="restoring", decoder="restoring", fit_copies=1),
    "template": Settings(),
    "small": Settings(
        encoder="point",
        decoder="pbshape",
        classifier="mlp",
        points=384,
        region="body",
        encoder_dropout=0.0,
        pretrain_steps=1500,
        pretrain_batch_size=16,
        pretrain_chamfer_share=1 / 3,
        fit_steps=100,
        fit_learning_rate=0.0001,  # at a higher rate the MLP overfits a dozen fractures
        fit_copies=8,
    ),
    "paper": Settings(
        encoder="point",
        decoder="pbshape",
        classifier="mlp",
        size="paper",
        points=3840,
        pretrain_steps=15_000,
        pretrain_batch_size=64,
        pretrain_learning_rate=0.005,  # as in the paper's text; its code has 0.0005
        pretrain_augmentation="affine",
        fit_steps=6000,
        fit_batch_size=16,
        fit_learning_rate=0.0001,
        restarts=2,
        warmup=0.0,
    ),
}
