"""The stored record from which a network is built."""

from dataclasses import dataclass

from ...core import InputError
from .regions import INPUT_REGIONS

ENCODER_NAMES = ("conv", "point", "graph", "image")  # the paper's; "image" is the conv encoder on CT intensities
DECODER_NAMES = ("conv", "point", "pbshape")
PAIR_NAMES = ("restoring", "template")  # an encoder and a decoder that work only together, and share their name
CLASSIFIER_NAMES = ("graded", "mlp", "raw-mlp")
NETWORK_SIZES = ("narrow", "paper")
MIN_POINT_COUNT, MAX_POINT_COUNT = 64, 16_384


@dataclass(frozen=True)
class Architecture:
    """The names of a network's blocks. `size`, `points` and `region` apply to the paper's encoders and decoders."""

    encoder: str
    decoder: str | None  # None when trained end to end
    classifier: str | None  # None until fitted
    size: str
    points: int  # the size of the input cloud of a point or graph encoder
    region: str = "vertebra"

    def __post_init__(self) -> None:
        validate_choice("encoder", self.encoder, ENCODER_NAMES + PAIR_NAMES)
        validate_choice("size", self.size, NETWORK_SIZES)
        validate_choice("region", self.region, tuple(INPUT_REGIONS))
        if self.decoder is not None:
            validate_choice("decoder", self.decoder, DECODER_NAMES + PAIR_NAMES)
        if self.classifier is not None:
            validate_choice("classifier", self.classifier, CLASSIFIER_NAMES)
        if not isinstance(self.points, int) or not MIN_POINT_COUNT <= self.points <= MAX_POINT_COUNT:
            raise InputError(f"points must be from {MIN_POINT_COUNT} to {MAX_POINT_COUNT}, not {self.points}")
        pair = next((name for name in (self.encoder, self.decoder) if name in PAIR_NAMES), None)
        if pair and self.encoder != self.decoder:
            raise InputError(f"the {pair} encoder and the {pair} decoder work only together")
        if pair and (self.size, self.region) != ("narrow", "vertebra"):
            raise InputError(f"the {pair} pair needs size 'narrow' and region 'vertebra': choose another encoder")


def validate_choice(parameter_name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise InputError, listing `choices`, unless `value` is one of them."""
    if value not in choices:
        raise InputError(f"unknown {parameter_name} {value!r}: choose from {', '.join(choices)}")
