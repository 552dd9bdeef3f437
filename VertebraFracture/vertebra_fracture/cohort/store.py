"""The study store: the index of a cohort's studies, which several processes can read and write at once."""

import os
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..core import InputError, OutputError, deserialize, pause_garbage_collection, serialize
from ..inputs import StudyFiles, normalize_patient_id, path_to_text, text_to_path
from ..outputs import delete_results, hold_lock
from .journal import Journal, Record
from .listing import (
    COHORT_FILE,
    Cohort,
    CohortStudy,
    SkippedInput,
    get_next_edited_mask_path,
    list_mended_masks,
    sort_by_suspicion,
)
from .matching import match_studies
from .migration import read_listing
from .overview import OVERVIEW_FILES, write_overview
from .readings import READINGS_DIRECTORY, ReadingStore
from .sources import read_sources

STORE_FILE = "store.jsonl"
_LOCK_FILE = ".store.lock"
_RESERVED_NAMES = {READINGS_DIRECTORY, STORE_FILE, COHORT_FILE, *OVERVIEW_FILES}


class StudyStore:
    """The studies of one results directory, by permanent ID. Nothing is created before the first change.

    Raises:
        InputError: The store's file is damaged, or has a newer format.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).absolute()
        self._journal = Journal(self.directory / STORE_FILE)
        self._thread_lock = threading.RLock()
        self._studies: dict[str, CohortStudy] = {}
        self._skipped_inputs: tuple[SkippedInput, ...] = ()
        self._is_in_transaction = False
        self.refresh()

    @cached_property
    def readings(self) -> ReadingStore:
        """The readers' decisions. Call its `refresh` to see later ones."""
        return ReadingStore(self.directory)

    @property
    def studies(self) -> list[CohortStudy]:
        """All entries as of the last refresh, including pending ones, in the order in which they were added."""
        with self._thread_lock:
            return list(self._studies.values())

    @property
    def cohort(self) -> Cohort:
        """A snapshot as of the last refresh."""
        studies = self.studies
        finished = sort_by_suspicion(study for study in studies if study.category != "pending")
        return Cohort(str(self.directory), finished, self._skipped_inputs, len(studies) - len(finished))

    @pause_garbage_collection()
    def refresh(self) -> None:
        """Read the changes that other processes have made."""
        with self._thread_lock:
            is_replaced, records = self._journal.read_changes()
            if not self._journal.header:
                listing = read_listing(self.directory)
                self._skipped_inputs = listing.passed_over
                self._studies = {
                    study.id: self._validate_and_relocate(study, listing.folder) for study in listing.studies
                }
                return
            try:
                self._apply_records(is_replaced, records)
            except (ValueError, KeyError, TypeError) as error:
                self._journal.header = {}  # so that the next call fails too
                raise InputError(f"{self._journal.path} cannot be read: {error}") from error

    def get_study(self, study_id: str) -> CohortStudy | None:
        """Return the entry with this permanent ID, or None if it was removed."""
        return self._studies.get(study_id)

    def find_study(self, key: str) -> CohortStudy | None:
        """Return the entry that was added with this `StudyFiles.key`."""
        return next((study for study in self.studies if study.key == key), None)

    def get_results_directory(self, study: CohortStudy) -> Path:
        return Cohort(str(self.directory)).get_results_directory(study)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Refresh, and exclude other writers until the block ends. Transactions can be nested.

        Raises:
            OutputError: The directory cannot be written.
        """
        with self._thread_lock:
            if self._is_in_transaction:
                yield
                return
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                with hold_lock(self.directory / _LOCK_FILE):
                    self._is_in_transaction = True
                    self.refresh()
                    if self._journal.header.get("folder") != path_to_text(self.directory):  # new, migrated or moved
                        self._compact()
                    yield
            except OSError as error:
                raise OutputError(f"cannot write to {self.directory}: {error.strerror or error}") from error
            finally:
                self._is_in_transaction = False

    def save_studies(self, studies: Iterable[CohortStudy]) -> None:
        """Add or replace entries. To modify one, read it inside the same transaction."""
        with self.open_transaction():
            self._append_records([serialize(study) for study in studies if study != self.get_study(study.id)])

    def add_studies(
        self, inputs: Sequence[StudyFiles], labels: str | None = None, anonymous: bool = False
    ) -> list[CohortStudy]:
        """Return the entry of each of `inputs`, with its current paths. An unknown study gets a pending entry.

        Args:
            inputs: The studies' files. See `match_studies` for how they are recognized.
            labels: The label convention or table of their masks.
            anonymous: Whether to store nothing that identifies the patients.
        """
        with self.open_transaction():
            for study in self.studies:
                self._finish_renaming(study)
            matches = match_studies(self.studies, inputs)
            self._detach_unmatched_studies(matches, inputs)
            self._follow_given_names(
                {
                    study.id: files.name
                    for study, files in zip(matches, inputs, strict=True)
                    if study and files.has_given_name
                }
            )
            used_names, entries = self._get_used_names(), []
            for match, files in zip(matches, inputs, strict=True):
                entry = self._studies[match.id] if match else self._create_entry(files, used_names)
                mask, ct = (path_to_text(path.absolute()) if path else None for path in (files.mask, files.ct))
                exam, columns = (files.exam.without_identity(), ()) if anonymous else (files.exam, files.columns)
                entry = replace(entry, mask=mask, ct=ct, labels=labels, exam=exam, columns=dict(columns))
                entries.append(entry)
            self.save_studies(entries)
            return entries

    def reserve_mended_mask(self, study: CohortStudy, content_hash: str) -> Path:
        """Return the path for a new mended mask, and record that it derives from the input with `content_hash`.

        Write the file inside the same transaction.

        Raises:
            InputError: The study was removed.
        """
        with self.open_transaction():
            if not (current := self.get_study(study.id)):
                raise InputError(f"{study.name} has been removed from the cohort")
            path = get_next_edited_mask_path(self.get_results_directory(current))
            if content_hash:
                self.save_studies([replace(current, mended_masks=current.mended_masks | {path.name: content_hash})])
            return path

    def release_inputs(self, study: CohortStudy) -> None:
        """Forget the paths of a study's inputs, so that they can be deleted without making its results out of date."""
        with self.open_transaction():
            if current := self.get_study(study.id):
                self.save_studies([replace(current, mask=None, ct=None)])

    def remove_studies(self, studies: Iterable[CohortStudy]) -> None:
        """Delete the entries and their results. Masks, edited files and the readers' files are left in place."""
        with self.open_transaction():
            removed = {study.id: self._studies[study.id] for study in studies if study.id in self._studies}
            error = "an earlier scan that it was compared with has been removed; run `vertebra-fracture batch` again"
            self.save_studies(
                replace(study, error=error) for study in self.studies if study.priors.keys() & removed.keys()
            )
            self._append_records([{"id": study_id, "is_removed": True} for study_id in removed])
            for study in removed.values():
                directory = self.get_results_directory(study)
                if study.category != "pending" or read_sources(directory).get("study") == study.id:
                    delete_results(directory)

    def delete_if_unused(self) -> None:
        """Delete a store that has no study and no overview, and then its directory if that is empty."""
        with self.open_transaction():
            if not self._studies and not (self.directory / COHORT_FILE).exists():
                self._journal.path.unlink()
        with suppress(OSError):
            self.directory.rmdir()

    def write_overview(self, skipped_inputs: Sequence[SkippedInput] | None = None) -> Cohort:
        """Write the index page and the tables with the readers' newest decisions, and return the cohort as listed.

        Args:
            skipped_inputs: The input files that belong to no study. Defaults to those of the previous call.
        """
        self.refresh()
        before = self.cohort if skipped_inputs is None else replace(self.cohort, passed_over=tuple(skipped_inputs))
        cohort = write_overview(before)
        with self.open_transaction():
            unchanged_ids = {study.id for study in before.studies if study == self.get_study(study.id)}
            self._studies |= {study.id: study for study in cohort.screened_studies if study.id in unchanged_ids}
            self._skipped_inputs = cohort.passed_over
            self._compact()
        return cohort

    def _apply_records(self, is_replaced: bool, records: Sequence[Record]) -> None:
        header, studies = self._journal.header, {} if is_replaced else self._studies
        for study_id, record in {record["id"]: record for record in records}.items():
            if record.get("is_removed"):
                studies.pop(study_id, None)
            else:
                studies[study_id] = self._validate_and_relocate(deserialize(CohortStudy, record), header["folder"])
        if is_replaced:
            self._studies, self._skipped_inputs = studies, deserialize(tuple[SkippedInput, ...], header["passed_over"])

    def _append_records(self, records: Sequence[Record]) -> None:
        if records:
            self._journal.append_records(records)
            self.refresh()

    def _compact(self) -> None:
        """Rewrite the file with one line per study, which also erases the identities in superseded lines."""
        header = {"folder": path_to_text(self.directory), "passed_over": list(map(serialize, self._skipped_inputs))}
        self._journal.replace_records(header, map(serialize, self._studies.values()))
        self.refresh()

    def _validate_and_relocate(self, study: CohortStudy, stored_directory: str) -> CohortStudy:
        """Reject names that lead out of the directory, and update the paths of scans that were moved along with it."""
        for name in filter(None, (study.name, study.previous_name, study.segmentation)):
            if os.path.basename(name) != name or name in (".", ".."):  # noqa: PTH119 (faster, in a large cohort)
                raise InputError(f"the cohort in {self.directory} names a study outside its directory")
        if stored_directory == path_to_text(self.directory):
            return study

        def relocate_path(path: str | None) -> str | None:
            if not path or text_to_path(path).exists() or Path(path).anchor != Path(stored_directory).anchor:
                return path
            return path_to_text(os.path.normpath(self.directory / os.path.relpath(path, stored_directory)))

        mask, ct, labels = map(relocate_path, (study.mask, study.ct, study.labels))
        return replace(study, mask=mask, ct=ct, labels=labels)

    def _create_entry(self, files: StudyFiles, used_names: set[str]) -> CohortStudy:
        name = self._allocate_name(files.name, used_names)
        is_from_file_names = files.patient not in (files.name, files.exam.patient_id)
        default_patient = path_to_text(files.patient) if is_from_file_names else name
        return CohortStudy(
            name,
            default_patient,
            category="pending",
            id=uuid.uuid4().hex,
            key=files.key,
            default_patient=default_patient,
        )

    def _get_used_names(self) -> set[str]:
        return {name.casefold() for name in (*_RESERVED_NAMES, *(study.name for study in self.studies))}

    def _allocate_name(self, requested_name: str, used_names: set[str], must_not_exist: bool = False) -> str:
        """Return `requested_name`, numbered if it is in use or if its directory holds another study's files."""

        def is_available(name: str) -> bool:
            path = self.directory / text_to_path(name)
            is_occupied = must_not_exist or path.is_file() or list_mended_masks(path) or "study" in read_sources(path)
            return name.casefold() not in used_names and not (path.exists() and is_occupied)

        name = base_name = path_to_text(requested_name)
        copy_number = 1
        while not is_available(name):
            copy_number += 1
            name = f"{base_name}_{copy_number}"
        used_names.add(name.casefold())
        return name

    def _follow_given_names(self, given_names: dict[str, str]) -> None:
        """Rename studies as their manifest asks. They first move to temporary names, so that names can be swapped."""
        used_names = self._get_used_names()
        kept_names = {study.name.casefold() for study in self.studies if study.id not in given_names}
        input_directories = {
            parent
            for study in self.studies
            for path in (study.mask, study.ct)
            if path
            for parent in Path(path, "_").parents
        }
        renamed = {
            study_id: name
            for study_id, name in given_names.items()
            if name.casefold() not in kept_names
            and name.casefold() != self._studies[study_id].name.casefold()
            and self.get_results_directory(self._studies[study_id]) not in input_directories
        }
        for study_id in renamed:
            used_names.discard(self._studies[study_id].name.casefold())
            self._rename_study(study_id, f"{self._studies[study_id].name}_{uuid.uuid4().hex[:8]}")
        for study_id, name in renamed.items():
            self._rename_study(study_id, self._allocate_name(name, used_names, must_not_exist=True))

    def _rename_study(self, study_id: str, name: str) -> None:
        study = self._studies[study_id]
        default_patient = name if study.default_patient in ("", study.name) else study.default_patient
        patient = name if study.patient == study.name and not normalize_patient_id(study.patient_id) else study.patient
        study = replace(study, name=name, previous_name=study.name, patient=patient, default_patient=default_patient)
        self.save_studies([study])
        self._finish_renaming(study)

    def _finish_renaming(self, study: CohortStudy) -> None:
        if study.previous_name:
            if (directory := self.get_results_directory(study)).exists():
                directory.rename(self.directory / text_to_path(study.name))
            self.save_studies([replace(study, previous_name=None)])

    def _detach_unmatched_studies(self, matches: Sequence[CohortStudy | None], inputs: Sequence[StudyFiles]) -> None:
        """Release the paths that now hold another study, and drop pending entries that have lost their input."""
        matched_ids = {study.id for study in matches if study}
        input_paths = {path.absolute() for files in inputs if (path := files.mask or files.ct)}
        for study in self.studies:
            if study.id not in matched_ids and (path := study.files.mask or study.files.ct):
                if study.category == "pending" and (path in input_paths or not path.exists()):
                    self.remove_studies([study])
                elif path in input_paths:
                    self.release_inputs(study)


def open_cohort(directory: str | Path) -> Cohort:
    """Return the current state of a results directory, even while studies are being screened into it.

    Raises:
        InputError: The directory has no results, or its index is invalid or of a newer format.
    """
    store = StudyStore(directory)
    if has_index(store.directory):
        return store.cohort
    cohort = read_listing(store.directory, require_table=False)
    if not cohort.screened_studies:
        raise InputError(f"{store.directory} contains no results of `batch`: no subdirectory has a results.json")
    return cohort


def has_index(directory: Path) -> bool:
    """Return whether `directory` is a cohort that records where its scans are."""
    return (directory / STORE_FILE).is_file() or (directory / COHORT_FILE).is_file()
