"""The models and data fractions that a study compares. This module does not import torch."""

from dataclasses import dataclass

from vertebra_fracture.models import DECODER_NAMES

DEFAULT_PERCENTS = (2, 5, 10, 25, 50, 75, 100)  # of the graded training vertebrae
EXPERT_MASKS, AUTOMATIC_MASKS = "expert", "automatic"


@dataclass(frozen=True)
class Variant:
    """A row of the paper's Table 2."""

    encoder: str
    decoder: str | None  # None: trained end to end

    @property
    def reads_ct(self) -> bool:
        return self.encoder == "image"

    @property
    def name(self) -> str:
        return f"{self.encoder}-{self.decoder or 'end-to-end'}"


VARIANTS = {  # in the order of the paper's Table 2
    variant.name: variant
    for variant in (
        *(Variant(encoder, None) for encoder in ("image", "conv", "point", "graph")),
        *(Variant(encoder, decoder) for encoder in ("conv", "point", "graph") for decoder in DECODER_NAMES),
    )
}
