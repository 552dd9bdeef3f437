"""Name the vertebrae of a column from their masks."""

from collections.abc import Sequence
from functools import lru_cache

from ..core import Volume
from .decoding import LevelEstimate, LevelPrior, decode_levels
from .features import Column, PointCloud, build_column, sample_cloud
from .level_model import Evidence, load_level_model


def identify_levels(
    volumes: Sequence[Volume],
    priors: Sequence[LevelPrior] | None = None,
    above_sacrum: bool | None = None,
    names: Sequence[str] | None = None,
) -> list[LevelEstimate]:
    """Return a distinct level and its probability for each mask. Gaps are inferred from the distances.

    Args:
        volumes: Non-empty boolean masks of whole vertebrae or bodies, from cranial to caudal, without the sacrum.
        priors: For each mask, other evidence as relative likelihoods by level, such as
            `dict.fromkeys(THORACIC, 20.0)` for a vertebra with ribs. A level that is not listed has 1.
        above_sacrum: Whether the last mask lies directly on the sacrum, if that is known.
        names: The levels that a segmenter or a reader gave the masks. They count as evidence that is usually right.

    Raises:
        InputError: There are more masks than a spine has vertebrae.
    """
    if not volumes:
        return []
    _, evidence = evaluate_column(*map(sample_cloud, volumes))
    return decode_levels(evidence, priors, above_sacrum, names)


@lru_cache(8)  # inferring a numbering and checking the levels evaluate the same column
def evaluate_column(*clouds: PointCloud) -> tuple[Column, Evidence]:
    """Return the column of `clouds`, which are given from cranial to caudal, and the shipped model's evidence."""
    column = build_column(clouds)
    return column, load_level_model().predict(column)
