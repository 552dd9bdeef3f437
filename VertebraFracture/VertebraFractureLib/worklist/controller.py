"""Control one reader's worklist: the open study, its decisions and navigation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.cohort import CohortStudy, Decision
from vertebra_fracture.core import Finding, InputError, Reason, Steps, StepState, Study, VertebraFractureError

from ..logic import Logic
from ..scene import input_nodes, node_factory, visibility
from ..scene.layout import activate_layout
from ..scene.result import SceneResult
from ..state import signing
from ..state.blinding import blind_study
from ..state.fingerprint import Fingerprint, is_same_fingerprint
from . import jobs
from .loader import StudyLoader
from .nodes import StudyNodes
from .worklist import StatusFilter, Worklist

_unblinded_readings: set[tuple[str, str, str]] = set()  # (directory, study, reader), since Slicer's startup


@dataclass
class OpenStudy:
    """The study that is currently displayed."""

    entry: CohortStudy
    loaded: jobs.LoadedStudy
    nodes: StudyNodes
    saved_fingerprint: Fingerprint  # of the mask on disk
    is_blind: bool  # recorded with decisions: the reader has never seen the model's findings
    disputed_levels: set[str] | None  # the only levels that an adjudicator sees


class WorklistController:
    """Methods that return `Steps` run in a `TaskRunner`, and return a status message for the reader."""

    def __init__(
        self, worklist: Worklist, loader: StudyLoader, logic: Logic, show_result: Callable[[SceneResult | None], None]
    ) -> None:
        self.worklist, self.loader = worklist, loader
        self.row = -1
        self._logic, self._show_result = logic, show_result
        self._open_study: OpenStudy | None = None

    @property
    def current(self) -> OpenStudy | None:
        """The open study, or None if there is none or its nodes were removed from the scene."""
        return self._open_study if self._open_study and self._open_study.nodes.result.exists else None

    def apply_filters(
        self, category: str | None, status_filter: StatusFilter, show_list: Callable[[], None]
    ) -> Steps[str]:
        """List the studies that match the filters, call `show_list`, and then open the first remaining study."""
        self._logic.progress("Listing the studies")
        yield from self.worklist.apply_filters(category, status_filter)
        self.row, rows = -1, self.worklist.rows
        first_row = next((row for row, entry in enumerate(rows) if entry.id in self.worklist.remaining), 0)
        try:
            self.loader.prefetch_study(rows[first_row] if rows else None)
            show_list()
            yield StepState.WAITING  # lets Qt paint the list
            activate_layout()  # early, so that the views are sized before the first study is displayed
            return (yield from self.go_to_row(first_row)) if rows else "No study passes the filters."
        finally:
            if self.row < 0:  # otherwise the next study has reused the nodes of the previous one
                self._clear_study()

    def go_to_adjacent(self, direction: int) -> Steps[str]:
        """Open the next study (`direction` 1) or the previous one (-1)."""
        if (row := self.worklist.find_adjacent_row(self.row, direction)) is None:
            return f"This is the {'last' if direction > 0 else 'first'} study of the list."
        return (yield from self.go_to_row(row, direction))

    def go_to_row(self, row: int, direction: int = 1, level: str | None = None) -> Steps[str]:
        """Open the study in `row`, select `level` if given, and prefetch the adjacent study in `direction`.

        Raises:
            InputError: If the study cannot be loaded. Its row still becomes current, with empty views.
        """
        entry, previous_entry = self.worklist.refresh_row(row), self._open_study.entry if self._open_study else None
        self._logic.progress(f"Loading {entry.name}")
        loaded: jobs.LoadedStudy | Exception
        try:
            loaded = yield from self.loader.get_study(entry)
        except VertebraFractureError as error:
            loaded = error
        self.worklist.readings.refresh()
        with slicer.util.RenderBlocker():
            self.row = row
            if isinstance(loaded, Exception):
                self._clear_study()
            else:
                self._display_study(entry, loaded, level)
        next_row = self.worklist.find_adjacent_row(row, direction)
        next_entry = None if next_row is None else self.worklist.rows[next_row]
        self.loader.evict_studies(keep=[previous_entry, entry, next_entry])
        self.loader.prefetch_study(next_entry)
        yield StepState.WAITING  # discards keys pressed during loading, which were not meant for this study
        if isinstance(loaded, Exception):
            raise InputError(f"cannot show {entry.name}: {loaded}")
        return ""

    def record_review(self, reviewed: Study) -> None:
        """Write the decisions to disk before displaying them, so that a crash cannot lose a displayed decision."""
        current = self._require_gradable_study()
        levels = {finding.level for finding in reviewed.vertebrae}
        removed = [replace(f, review=None) for f in current.nodes.result.study.vertebrae if f.level not in levels]
        self.worklist.record_decisions(current.entry, [*removed, *reviewed.vertebrae], current.is_blind)
        self._logic.store_review(current.nodes.result, reviewed)
        node_factory.update_part_names(current.nodes.result)

    def sign_study(self, advance: bool, seen_levels: Collection[str]) -> Steps[str]:
        """Accept the displayed grades and sign. Then open the next study if `advance`, or else unblind this one.

        A blinded level that is not in `seen_levels` stays without a grade, and the returned status names it.
        """
        current = self._require_gradable_study()
        result, was_blinded = current.nodes.result, self.worklist.is_blinded(current.entry)
        if current.disputed_levels is None:
            signed = signing.accept_displayed_grades(result.study, seen_levels, self.get_outdated_decisions())
        else:
            signed = signing.require_adjudicated(result.study, current.disputed_levels)
        signed = signing.add_signature(signed, self.worklist.reader.name)
        # Findings without a review withdraw them.
        superseded = [decision.mask_reference for decision in self.get_outdated_decisions()]
        self.worklist.record_decisions(current.entry, [*superseded, *signed.vertebrae], current.is_blind, sign=True)
        current.is_blind = False
        row = self.worklist.find_adjacent_row(self.row, 1) if advance else None
        if row is not None:
            try:
                yield from self.go_to_row(row)
            finally:
                if self.current is current:  # cancelled
                    self._logic.store_review(result, signed)
        elif was_blinded:
            yield from self.go_to_row(self.row, level=signed.vertebrae[result.selected or 0].level)
        else:
            self._logic.store_review(result, signed)
        statuses = ["Signed. This is the last study of the list."] if advance and row is None else []
        if unseen := signing.format_unseen_levels(signed):
            statuses.append(f"Never in the sagittal close-up, so not graded: {unseen} of {current.entry.name}.")
        return " ".join(statuses)

    def get_outdated_decisions(self) -> list[Decision]:
        """Return the reader's decisions on masks that have changed since."""
        current = self.current
        return (
            self.worklist.get_own_reading(current.entry).find_outdated_decisions(current.loaded.study)
            if current
            else []
        )

    def has_unsaved_edits(self) -> bool:
        """Return whether the segmentation node differs from the mask on disk."""
        fingerprint = self._open_study.nodes.compute_fingerprint() if self._open_study else None
        return bool(
            self._open_study
            and fingerprint is not None
            and not is_same_fingerprint(fingerprint, self._open_study.saved_fingerprint)
        )

    def reanalyze_study(self, options: AnalysisOptions) -> Steps[str]:
        """Save the mask if it was edited, and screen the study again."""
        current, directory = self.current, self.worklist.store.directory
        assert current
        entry, nodes, status = current.entry, current.nodes, ""
        level = nodes.result.study.vertebrae[nodes.result.selected or 0].level
        if self.has_unsaved_edits():
            source, fingerprint = input_nodes.read_source(nodes.source), nodes.compute_fingerprint()
            path = yield from self._logic.run_job(
                "Saving the mask", jobs.save_edited_mask, source, directory, entry, current.loaded.content_hash
            )
            current.saved_fingerprint, status = fingerprint or {}, f"The mended mask is kept as {path}"
        yield from self._logic.run_job("Analysing", jobs.rescreen_study, directory, entry, options)
        self.worklist.has_recorded = True
        yield from self.go_to_row(self.row, level=level)
        return status

    def close(self) -> None:
        """Stop the loader and remove the study from the scene."""
        self.loader.stop()
        self._clear_study()

    def update_overview(self) -> Steps[str]:
        """Rewrite the cohort's index page and tables. Called on closing, because it is slow for large cohorts."""
        directory = Path(self.worklist.cohort.folder)
        yield from self._logic.run_job(
            "All is saved. Updating the cohort's index page", jobs.update_overview, directory
        )
        return f"The index page and the tables in {directory} are up to date."

    def _display_study(self, entry: CohortStudy, loaded: jobs.LoadedStudy, level: str | None) -> None:
        worklist = self.worklist
        own_reading, is_blinded = worklist.get_own_reading(entry), worklist.is_blinded(entry)
        study = own_reading.apply_to_study(blind_study(loaded.study) if is_blinded else loaded.study)
        reading_key = worklist.cohort.folder, entry.id, worklist.reader.name
        if not is_blinded:
            _unblinded_readings.add(reading_key)
        is_blind = reading_key not in _unblinded_readings and all(
            decision.reader.blind for decision in own_reading.decisions
        )
        levels = {finding.level for finding in study.vertebrae}
        changed_levels = {decision.level for decision in own_reading.find_outdated_decisions(study)} & levels
        disputed_levels = (
            (worklist.get_disputed_levels(entry, include_settled=True) & levels)
            if worklist.reader.adjudicator
            else None
        )
        worklist.mark_visited(
            entry, bool(changed_levels) or (own_reading.is_of_other_input and own_reading.is_outdated(study))
        )

        previous, self._open_study = self._open_study, None
        nodes = StudyNodes(entry.name, loaded, study, previous.nodes if previous else None)
        self._open_study = OpenStudy(entry, loaded, nodes, loaded.fingerprint, is_blind, disputed_levels)
        selectable_indices = [
            index
            for index, finding in enumerate(study.vertebrae)
            if not disputed_levels or finding.level in disputed_levels
        ]
        nodes.result.selected = max(
            selectable_indices, key=lambda index: _get_selection_priority(study.vertebrae[index], level, changed_levels)
        )
        visibility.display_result(nodes.result)
        self._show_result(nodes.result)

    def _clear_study(self) -> None:
        if self._open_study:
            nodes, self._open_study = self._open_study.nodes, None
            self._show_result(None)
            nodes.remove_from_scene()

    def _require_gradable_study(self) -> OpenStudy:
        assert self.current
        if self.current.nodes.result.stale:
            raise InputError("the mask is no longer the one that was analysed; press Apply first")
        return self.current


def _get_selection_priority(
    finding: Finding, requested_level: str | None, changed_levels: set[str]
) -> tuple[float, ...]:
    """Return the sort key for the initial selection. Ties, as in a blind reading, go to the top level."""
    return (
        finding.level == requested_level,
        finding.level in changed_levels,
        finding.has_progressed,
        finding.effective_grade or 0,
        bool(finding.doubts),
        finding.probability or 0,
        finding.reason in (None, Reason.BLIND),
    )
