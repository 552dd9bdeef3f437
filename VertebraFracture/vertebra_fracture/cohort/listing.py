"""The entries of a cohort's studies, and the paths that belong to them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..core import SOFTWARE_NAME, VERSION, Exam, InputError, serialize
from ..inputs import EDITED_MASK_STEM, Fingerprint, StudyFiles, compute_fingerprint, text_to_path
from ..outputs import Checksums, find_unused_path

FORMAT = 2
COHORT_FILE, STUDIES_TABLE_FILE = "cohort.json", "studies.csv"
CATEGORY_DESCRIPTIONS = {  # in descending order of suspicion
    "fracture": "moderate, severe or new fracture",
    "check": "too little assessed, a gap or a doubt",
    "mild": "mild height loss",
    "clean": "no moderate or severe fracture in the assessed levels",
    "failed": "failed",
}


@dataclass(frozen=True)
class CohortStudy:
    """A study's entry in the store. Its results are in the subdirectory `name`."""

    name: str
    patient: str  # the patient ID, a pseudonym, or else `default_patient`
    mask: str | None = None  # the input mask's path
    ct: str | None = None
    category: Literal["fracture", "check", "mild", "clean", "failed", "pending"] = "check"
    summary: str = ""  # or the error message of a failed study
    highest: float | None = None  # the highest fracture probability
    reused: bool = False  # set by a run that found the results up to date
    prior: str | None = None  # the name of the newest study that it was compared with
    outdated: tuple[str, ...] = ()  # the readers with decisions on a mask that has since changed
    id: str = ""  # permanent. It is the first name of a study that was screened before there were IDs
    key: str | None = None  # see `StudyFiles.key`
    error: str | None = None  # why the last attempt failed. Any results are then out of date
    labels: str | None = None  # the convention or table for the input mask
    exam: Exam = field(default_factory=Exam)  # from the manifest or a DICOM mask
    columns: dict[str, str] = field(default_factory=dict)  # the manifest's other columns, by heading
    default_patient: str = ""  # from the file names
    previous_name: str | None = None  # set while the directory is being renamed

    # What the current results were made from:
    version: str = ""  # a hash of the inputs, the options and the software
    patient_id: str | None = None
    study_date: str | None = None
    is_anonymous: bool = False
    mask_fingerprint: Fingerprint | None = None
    ct_fingerprint: Fingerprint | None = None
    segmentation: str | None = None  # the file name of the segmenter's mask
    mended_masks: dict[str, str] = field(default_factory=dict)  # by file name: the `content_hash` that it was made on
    priors: dict[str, str] = field(default_factory=dict)  # the `version` of each earlier scan by ID, newest first

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self.name)

    @property
    def has_results(self) -> bool:
        return self.category not in ("failed", "pending")

    @property
    def inputs_released(self) -> bool:
        """Whether the study no longer refers to input files. Its results stay valid."""
        return not (self.mask or self.ct)

    @property
    def content_hash(self) -> str:
        """The hash of the input mask, or else of the CT, that was analysed. Empty if it is unknown."""
        fingerprint = self.mask_fingerprint or self.ct_fingerprint
        return fingerprint.sha256 if fingerprint else ""

    @property
    def files(self) -> StudyFiles:
        """The inputs, for screening the study again."""
        mask, ct = (text_to_path(path) if path else None for path in (self.mask, self.ct))
        return StudyFiles(self.name, self.default_patient or self.patient, mask, ct, self.exam, key=self.key)

    def hash_current_input(self) -> str:
        """Return what `content_hash` would be for the files as they are now. Raises InputError."""
        files = self.files
        if not (path := files.mask or files.ct):
            raise InputError(f"the scans of {self.name} are no longer available")
        return compute_fingerprint(path, not files.mask, self.mask_fingerprint or self.ct_fingerprint).sha256


@dataclass(frozen=True)
class SkippedInput:
    """An input file that belongs to no study."""

    path: str
    reason: str


@dataclass(frozen=True)
class Cohort:
    """A snapshot of a results directory. The field names are keys of cohort.json."""

    folder: str
    studies: tuple[CohortStudy, ...] = ()  # in descending order of suspicion
    passed_over: tuple[SkippedInput, ...] = ()  # by the last `batch`
    pending_count: int = 0  # further studies, which have yet to be screened

    @property
    def screened_studies(self) -> list[CohortStudy]:
        """The studies that have results."""
        return [study for study in self.studies if study.has_results]

    def get_results_directory(self, study: CohortStudy) -> Path:
        directory = Path(self.folder) / text_to_path(study.name)
        if study.previous_name and not directory.exists():
            return Path(self.folder) / text_to_path(study.previous_name)
        return directory

    def get_mask_source(self, study: CohortStudy) -> tuple[Path | None, str | None]:
        """Return the path and `labels` of the study's mask: a reader's mended one, the input, or the segmenter's."""
        directory = self.get_results_directory(study)
        if mended_mask := find_mended_mask(directory, study.mended_masks, study.content_hash):
            return mended_mask, None
        if study.mask:
            return text_to_path(study.mask), study.labels
        if study.segmentation or study.content_hash:
            return directory / text_to_path(study.segmentation) if study.segmentation else None, None
        return _get_highest_numbered(directory.glob("*_vertebrae*.nii.gz")), None

    def to_json(self, files: Checksums) -> str:
        """Return the content of cohort.json, which also lists the overview's other `files`."""
        header = {"format": FORMAT, "software": f"{SOFTWARE_NAME} {VERSION}", "files": list(files), "checksums": files}
        return json.dumps(header | serialize(self), indent=1) + "\n"


def sort_by_suspicion(studies: Iterable[CohortStudy]) -> tuple[CohortStudy, ...]:
    """Sort by category, then by descending probability, then by name."""
    ranks = {category: rank for rank, category in enumerate(CATEGORY_DESCRIPTIONS)}
    return tuple(sorted(studies, key=lambda study: (ranks[study.category], -(study.highest or 0.0), study.name)))


def list_mended_masks(study_directory: Path) -> list[Path]:
    return list(study_directory.glob(f"{EDITED_MASK_STEM}*.nii.gz"))


def find_mended_mask(study_directory: Path, origins: dict[str, str], content_hash: str) -> Path | None:
    """Return the newest mended mask, except for those that `origins` attributes to an input other than this one."""
    paths = list_mended_masks(study_directory)
    return _get_highest_numbered(path for path in paths if origins.get(path.name, content_hash) == content_hash)


def get_next_edited_mask_path(study_directory: Path) -> Path:
    """Return an unused path for a mended mask, so that none is overwritten."""
    return find_unused_path(study_directory / f"{EDITED_MASK_STEM}.nii.gz")


def _get_highest_numbered(paths: Iterable[Path]) -> Path | None:
    return max(paths, key=lambda path: (len(path.name), path.name), default=None)
