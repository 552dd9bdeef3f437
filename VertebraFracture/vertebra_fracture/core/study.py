"""The result for one scan."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from .density import Density
from .exam import Exam
from .finding import Finding
from .finding_parts import Point
from .imports import import_on_use
from .levels import LEVELS
from .review import Signature
from .volume import Volume

Category = Literal["fracture", "check", "mild", "clean"]

DEFORMITY_INDEX_LEVELS = LEVELS[LEVELS.index("T4") : LEVELS.index("L5")]
_NOTEBOOK_MODULE = "vertebra_fracture.outputs.notebook"  # a higher layer, loaded only by the display methods
GAP_RADIUS_MM = 20.0  # a vertebra that is added this near to the centre of a gap fills it
MAX_EDGE_LEVEL_COUNT = 2  # the edge of a scan truncates at most one body and the arch of the next


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    sha256: str
    threshold: float  # `fractured` means a probability of at least this


@dataclass(frozen=True)
class Angle:
    """A Cobb angle, from the upper endplate of level `upper` to the lower endplate of level `lower`."""

    degrees: float
    upper: str
    lower: str
    position: str | None = None  # the patient's, as in `Exam`

    @property
    def extent(self) -> str:
        return f"{self.upper}-{self.lower}, {self.position or 'recumbent'}"


@dataclass(frozen=True)
class Gap:
    """An unlabelled part of the column that is tall enough to hold a vertebra."""

    above: str
    below: str
    center_ras: Point

    def __str__(self) -> str:
        return f"possible missing vertebra between {self.above} and {self.below}"


@dataclass(frozen=True)
class DeformityIndex:
    """The sum of the Genant grades from T4 to L4."""

    points: int
    extent: str  # the levels that it covers


@dataclass(frozen=True)
class Prior:
    """The scan that a study was compared with. `study` and `ct` are used for figures and are not stored."""

    study_date: str | None = None
    study: "Study | None" = field(default=None, compare=False, repr=False)
    ct: Volume | None = field(default=None, compare=False, repr=False)
    other_studies: "dict[str, Study]" = field(default_factory=dict, compare=False, repr=False)  # used instead, by level


@dataclass(frozen=True)
class Study:
    """All findings of one scan."""

    vertebrae: tuple[Finding, ...]  # from head to foot
    model: ModelIdentity
    device: str
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()  # about the whole study, such as a CT that is not in Hounsfield units
    exam: Exam = field(default_factory=Exam)
    is_of_another_ct: bool = False  # the masks do not fit the CT, so none of its data belongs to this study
    recommendation: str | None = None  # a site's own advice for a fracture
    prior: Prior | None = None
    segmenter: str | None = None  # what made the masks, if the pipeline did
    is_training_scan: bool = False  # the model learned from this patient, so the findings say nothing of its accuracy
    density: Density | None = None
    local_kyphosis: Angle | None = None
    thoracic_kyphosis: Angle | None = None
    lumbar_lordosis: Angle | None = None
    coronal_cobb: Angle | None = None
    signature: Signature | None = None
    inputs: tuple[Path, ...] = field(default=(), compare=False, repr=False)  # files that no output may replace
    series: tuple[Path | zipfile.Path, ...] = field(default=(), compare=False, repr=False)  # the CT's DICOM files

    def __getitem__(self, level: str) -> Finding:
        """Return the vertebra with this name, such as "L1". A reader's name for a level takes precedence."""
        if (finding := next((finding for finding in self.vertebrae if finding.name == level), None)) is None:
            raise KeyError(f"no level {level!r}; the study has {', '.join(f.name for f in self.vertebrae)}")
        return finding

    def __contains__(self, level: object) -> bool:
        return any(finding.name == level for finding in self.vertebrae)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.vertebrae)

    def _repr_html_(self) -> str:
        return import_on_use(_NOTEBOOK_MODULE).render_summary(self)

    def to_dataframe(self) -> Any:
        """Return a pandas DataFrame with one row per vertebra and the columns of results.csv."""
        return import_on_use(_NOTEBOOK_MODULE).create_dataframe(self)

    def plot(self, ct: Volume | None = None) -> Any:
        """Return a matplotlib Figure of the spine with each level's heights and probability, over `ct` if given."""
        return import_on_use(_NOTEBOOK_MODULE).create_figure(self, ct)

    @property
    def in_scope(self) -> list[Finding]:
        """The thoracic and lumbar levels."""
        return [finding for finding in self.vertebrae if not (finding.reason and finding.reason.is_out_of_scope)]

    @property
    def assessed(self) -> list[Finding]:
        return [finding for finding in self.vertebrae if not finding.reason]

    @property
    def ungraded(self) -> list[Finding]:
        """The levels in scope that neither the model nor the reader has graded."""
        return [finding for finding in self.in_scope if finding.reason and not finding.is_reader_graded]

    @property
    def open_gaps(self) -> list[Gap]:
        """The gaps in which the reader has not added a vertebra."""
        centers_ras = [finding.center_ras for finding in self.vertebrae if finding.is_added]
        return [gap for gap in self.gaps if all(math.dist(gap.center_ras, c) > GAP_RADIUS_MM for c in centers_ras)]

    @property
    def is_incomplete(self) -> bool:
        """Whether more is ungraded than the ends that every scan truncates. A collapse can look like a fragment."""
        levels, ungraded = self.in_scope, self.ungraded
        indices = [index for index, finding in enumerate(levels) if finding not in ungraded]
        if len(indices) < max(len(ungraded), 1) or indices[-1] - indices[0] >= len(indices):
            return True
        are_at_edges = all(finding.reason and finding.reason.is_scan_edge for finding in ungraded)
        return not are_at_edges or max(indices[0], len(levels) - 1 - indices[-1]) > MAX_EDGE_LEVEL_COUNT

    @property
    def category(self) -> Category:
        """The triage category, by the effective grades."""
        if any(finding.effective_grade in (2, 3) or finding.has_progressed for finding in self.vertebrae):
            return "fracture"
        has_doubts = any(
            (finding.doubts or finding.possible_fracture) and not finding.is_reader_graded for finding in self.vertebrae
        )
        if self.open_gaps or self.is_incomplete or has_doubts:
            return "check"
        return "mild" if any(finding.effective_grade for finding in self.vertebrae) else "clean"

    @property
    def deformity_index(self) -> DeformityIndex | None:
        """The index by the effective grades. None if none of its levels is graded."""
        findings = [finding for finding in self.vertebrae if finding.name in DEFORMITY_INDEX_LEVELS]
        if not (graded := [finding for finding in findings if not finding.reason or finding.is_reader_graded]):
            return None
        extent = f"{len(graded)} {'level' if len(graded) == 1 else 'levels'} from {graded[0].name} to {graded[-1].name}"
        return DeformityIndex(sum(finding.effective_grade or 0 for finding in graded), extent)

    def get_progressed(self, status: Literal["new", "worsened"]) -> list[Finding]:
        """Return the vertebrae that have lost height since the prior scan and have this `status`."""
        return [f for f in self.vertebrae if f.has_progressed and f.change and f.change.status == status]

    def with_reviews_from(self, previous: "Study") -> "Study":
        """Return a copy in which each unreviewed vertebra has the review that `previous` holds for the same voxels."""
        reviewed = [finding for finding in previous.vertebrae if finding.review]

        def add_review(finding: Finding) -> Finding:
            review = finding.review or next((old.review for old in reviewed if old.has_same_mask(finding)), None)
            return replace(finding, review=review)

        return replace(self, vertebrae=tuple(map(add_review, self.vertebrae)))

    def contains_reviews_of(self, previous: "Study") -> bool:
        """Return whether every review in `previous`, and its signature, is also in this study."""
        reviewed = [finding for finding in previous.vertebrae if finding.review]
        return previous.signature in (None, self.signature) and all(
            any(new.review == old.review and new.has_same_mask(old) for new in self.vertebrae) for old in reviewed
        )

    def without_reader_text(self) -> "Study":
        """Return a copy without the signature and the reader's notes, which may name people and dates."""
        return replace(self, vertebrae=tuple(f.with_review(note="") for f in self.vertebrae), signature=None)

    def anonymous(self) -> "Study":
        """Return a copy without the patient's ID, age, sex and dates, the DICOM series and the arch descriptors."""
        prior = self.prior and Prior(
            None,
            self.prior.study and self.prior.study.anonymous(),
            self.prior.ct,
            {level: study.anonymous() for level, study in self.prior.other_studies.items()},
        )
        study = self.without_reader_text()
        vertebrae = tuple(finding.with_values(arch=None) for finding in study)  # an arch identifies the patient
        return replace(study, vertebrae=vertebrae, exam=self.exam.without_identity(), series=(), prior=prior)

    def with_warnings(self, *warnings: str) -> "Study":
        """Return a copy with these warnings appended, without duplicates."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))
