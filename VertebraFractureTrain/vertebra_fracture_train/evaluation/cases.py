"""The unit of scoring: one prediction with its reference."""

from dataclasses import dataclass

from vertebra_fracture.core import Shape

FRACTURE_GRADES = (2, 3)


@dataclass(frozen=True)
class Case:
    """The reference and the prediction of one vertebra. The field names are the columns of predictions.csv."""

    scan: str
    patient: str
    level: str
    grade: int | None = None  # the reference
    shape: Shape | None = None
    reason: str | None = None  # why it was not assessed; the probability and the predicted grade are then 0
    probability: float = 0.0
    flagged: bool = False
    predicted_grade: int = 0
    predicted_shape: Shape | None = None
    height_loss: float | None = None
    distance_mm: float | None = None  # between the key points and the true surface
    average_distance_mm: float | None = None  # the same for the level's average shape
    source: str = ""  # the data set
    seed: int = 0
    fold: int = 0  # of a cross-validation, from 1 on

    @property
    def fractured(self) -> bool | None:
        """Whether the reference is grade 2 or 3 rather than 0. None for mild and ungraded vertebrae."""
        return None if self.grade in (None, 1) else self.grade in FRACTURE_GRADES


@dataclass(frozen=True)
class Evaluation:
    """The result of one `evaluate` command."""

    cases: tuple[Case, ...]
    notes: tuple[str, ...] = ()  # the method, and what was excluded
