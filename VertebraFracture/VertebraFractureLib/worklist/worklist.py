"""One reader's filtered list of a cohort's studies. Requires neither Slicer nor Qt."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from vertebra_fracture.cohort import (
    CohortStudy,
    Reader,
    Reading,
    StudyStore,
    find_disputed_levels,
    has_index,
    open_cohort,
)
from vertebra_fracture.core import Finding, InputError, Steps, StepState
from vertebra_fracture.inputs import normalize_text
from vertebra_fracture.outputs import read_results

_STUDIES_PER_STEP = 100


class StatusFilter(StrEnum):
    """Selects studies by their reading status."""

    UNREAD = "Unread"
    UNCLAIMED = "Read by nobody"
    DISPUTED = "Disputed"
    ALL = "Read or not"


def open_store(directory: Path) -> StudyStore:
    """Return the store of a cohort that can be read. Raises InputError if `directory` has none."""
    if not has_index(directory):
        open_cohort(directory)  # raises if there are no results at all
        raise InputError(f"{directory} does not say where its scans are; run `vertebra-fracture batch` on it again")
    return StudyStore(directory)


class Worklist:
    """`rows` holds the studies that matched when the filters were applied. Their indices stay fixed afterwards."""

    def __init__(self, store: StudyStore, name: str, blind: bool = False, adjudicator: bool = False) -> None:
        Reader(name)  # validates the name
        # A separate name keeps an adjudicator's grade from replacing the same person's grade as a reader.
        self.reader = Reader(f"{name} (adjudicator)" if adjudicator else name, blind, adjudicator)
        self.store = store
        self.cohort, self.readings = self.store.cohort, self.store.readings
        self.rows: list[CohortStudy] = []
        self.remaining: set[str] = set()  # IDs of the rows that are not done
        self.category: str | None = None
        self.status_filter = StatusFilter.UNREAD
        self.has_recorded = False
        self._reader_key = normalize_text(self.reader.name)
        self._visited: set[str] = set()
        self._is_outdated: dict[tuple[str, str], bool] = {}  # by study ID and version, as seen by this worklist

    def apply_filters(self, category: str | None, status_filter: StatusFilter) -> Steps[None]:
        """Rebuild `rows`, including studies that were screened meanwhile. `category` is ignored for a blind reader."""
        category, rows, remaining = None if self.reader.blind else category, [], set()
        for index, study in enumerate(self._refresh_studies()):
            if category in (None, study.category) and self._matches_filter(study, status_filter):
                rows.append(study)
                if not self._is_done(study):
                    remaining.add(study.id)
            if index % _STUDIES_PER_STEP == 0:
                yield StepState.WORKING
        self.category, self.status_filter, self.rows, self.remaining = category, status_filter, rows, remaining
        self._visited.clear()

    def append_new_studies(self) -> int:
        """Append the studies that have come to match the filters, as while `batch` runs. Return their number."""
        listed_ids = {study.id for study in self.rows}
        studies = [
            study
            for study in self._refresh_studies()
            if study.id not in listed_ids
            and self.category in (None, study.category)
            and self._matches_filter(study, self.status_filter)
        ]
        if studies:
            self.rows = self.rows + studies  # a new list, by which the panel notices the change
            self.remaining.update(study.id for study in studies if not self._is_done(study))
        return len(studies)

    def refresh_row(self, row: int) -> CohortStudy:
        """Update and return the entry in `row`, since the study may have been screened again or renamed."""
        self.store.refresh()
        self.rows[row] = self.store.get_study(self.rows[row].id) or self.rows[row]
        return self.rows[row]

    def find_adjacent_row(self, row: int, direction: int) -> int | None:
        """Return the adjacent row in `direction`, skipping studies that another reader has since completed."""
        self.readings.refresh()
        for index in range(row + direction, len(self.rows) if direction > 0 else -1, direction):
            study = self.rows[index]
            if study.id in self._visited or self._matches_filter(study, self.status_filter):
                return index
            self.remaining.discard(study.id)
        return None

    def mark_visited(self, study: CohortStudy, is_outdated: bool) -> None:
        """Record that `study` was opened. `is_outdated` means that a mask changed after the reader's decision."""
        self._visited.add(study.id)
        self._is_outdated[study.id, study.version] = is_outdated
        self._update_remaining(study)

    def record_decisions(
        self, study: CohortStudy, findings: Iterable[Finding], blind: bool, sign: bool = False
    ) -> None:
        """Write the reviews of `findings` to disk before returning."""
        self.readings.record_decisions(Reader(self.reader.name, blind, self.reader.adjudicator), study, findings, sign)
        self.has_recorded = True
        if sign:
            self._is_outdated[study.id, study.version] = False
        self._update_remaining(study)

    def get_own_reading(self, study: CohortStudy) -> Reading:
        """Return this reader's reading of `study`, which is empty before the first decision."""
        return self.readings.get_reading(self.reader.name, study)

    def get_other_readings(self, study: CohortStudy) -> list[Reading]:
        """Return the other readers' readings, or an empty list while `study` is blinded."""
        readings = [] if self.is_blinded(study) else self.readings.get_readings(study)
        return [reading for reading in readings if normalize_text(reading.reader) != self._reader_key]

    def is_blinded(self, study: CohortStudy) -> bool:
        """Return whether the model's findings and other readers' grades must still be hidden."""
        return self.reader.blind and not self._is_signed(study)

    def get_disputed_levels(self, study: CohortStudy, include_settled: bool = False) -> set[str]:
        """Return the levels on which signed readings disagree. `include_settled` adds adjudicated ones."""
        if len(self.readings.get_signatures(study)) < 2:
            return set()
        return find_disputed_levels(self.readings.get_grade_summaries(study), include_settled)

    def format_caption(self, study: CohortStudy) -> str:
        """Return the study's text in the list."""
        state = "mask changed" if self._has_outdated_reading(study) else "signed" if self._is_signed(study) else ""
        notes = ", ".join(
            filter(None, ["" if self.is_blinded(study) else study.category, state, "out of date" * bool(study.error)])
        )
        return f"{study.name} ({notes})" if notes else study.name

    def _matches_filter(self, study: CohortStudy, status_filter: StatusFilter) -> bool:
        if self.reader.adjudicator:
            return bool(
                self.get_disputed_levels(study, include_settled=status_filter is StatusFilter.ALL)
            ) or self._has_outdated_reading(study)
        if status_filter is StatusFilter.UNREAD:
            return not self._is_done(study)
        if status_filter is StatusFilter.UNCLAIMED:
            return not self.readings.get_signatures(study)
        return status_filter is StatusFilter.ALL or (
            not self.is_blinded(study) and bool(self.get_disputed_levels(study))
        )

    def _is_done(self, study: CohortStudy) -> bool:
        is_settled = not self.get_disputed_levels(study) if self.reader.adjudicator else self._is_signed(study)
        return is_settled and not self._has_outdated_reading(study)

    def _update_remaining(self, study: CohortStudy) -> None:
        (self.remaining.discard if self._is_done(study) else self.remaining.add)(study.id)

    def _refresh_studies(self) -> list[CohortStudy]:
        """Return the screened studies in this reader's order."""
        self.store.refresh()
        self.readings.refresh()
        self.cohort = self.store.cohort
        studies = self.cohort.screened_studies
        return sorted(studies, key=self._get_shuffle_key) if self.reader.blind else studies

    def _is_signed(self, study: CohortStudy) -> bool:
        return self.readings.get_reader_name(self.reader.name) in self.readings.get_signatures(study)

    def _has_outdated_reading(self, study: CohortStudy) -> bool:
        """Return whether a mask changed after the reader's decision. Results are read only if the entry says so."""
        key = study.id, study.version
        if key not in self._is_outdated and self._reader_key in map(normalize_text, study.outdated):
            with suppress(InputError):  # opening the study reports the cause
                results = read_results(self.cohort.get_results_directory(study))
                self._is_outdated[key] = self.get_own_reading(study).is_outdated(results)
        return self._is_outdated.get(key, False)

    def _get_shuffle_key(self, study: CohortStudy) -> bytes:
        """Return a pseudorandom sort key that is stable for this reader."""
        return hashlib.sha256(f"{self._reader_key}/{study.id}".encode(errors="replace")).digest()
