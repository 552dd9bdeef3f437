"""The result of a search for studies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core import Exam

Location = tuple[str, ...]  # the parent directories of a file, without role directories


@dataclass(frozen=True)
class StudyFiles:
    """The input paths of one study."""

    name: str  # unique in the cohort, and a valid directory name
    patient: str  # from the manifest or the file names
    mask: Path | None  # a file, or a directory of binary masks
    ct: Path | None  # a file, or a DICOM directory
    exam: Exam = field(default_factory=Exam)  # from the manifest or a DICOM mask
    ct_exam: Exam = field(default_factory=Exam)  # from one CT header; the CT may later prove not to match the mask
    key: str | None = None  # the caller's identifier, such as a StudyInstanceUID. A cohort has one study per key
    has_given_name: bool = field(default=False, compare=False)  # `name` is from a manifest, not from the paths
    columns: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # a manifest's other cells, by heading

    @property
    def presumed_exam(self) -> Exam:
        """The exam metadata that is available before the study is read."""
        return self.exam.fill_from(self.ct_exam)


@dataclass(frozen=True)
class Discovery:
    """The studies found. Every non-hidden file belongs to one of `studies` or is in `skipped`."""

    studies: tuple[StudyFiles, ...]
    skipped: dict[Path, str]  # the reason, by path


def make_names_unique(studies: Sequence[StudyFiles], locations: Sequence[Location]) -> Iterator[StudyFiles]:
    """Prefix duplicate study names with their location, and append a number if they still collide."""
    name_counts = Counter(study.name.casefold() for study in studies)
    used_names: set[str] = set()
    for study, location in zip(studies, locations, strict=True):
        base_name = "_".join([*location, study.name]) if name_counts[study.name.casefold()] > 1 else study.name
        name, copy_number = base_name, 1
        while name.casefold() in used_names:
            copy_number += 1
            name = f"{base_name}_{copy_number}"
        used_names.add(name.casefold())
        yield replace(study, name=name, patient=base_name if study.patient == study.name else study.patient)
