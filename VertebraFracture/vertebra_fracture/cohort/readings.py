"""Readers' decisions on a cohort, stored in one append-only JSON Lines file per reader."""

import datetime
import hashlib
import json
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..core import (
    CENTER_TOLERANCE_MM,
    Finding,
    InputError,
    Reason,
    Review,
    Signature,
    Study,
    deserialize,
    pause_garbage_collection,
    serialize,
)
from ..inputs import normalize_text
from .listing import CohortStudy
from .reading_log import ReadingLog, StudyLog

READINGS_DIRECTORY = "readings"
MODEL_READER = "model"  # the model's name among the readers
_WITHDRAWN_REVIEW = Review()


@dataclass(frozen=True)
class Reader:
    """A reader's name and role."""

    name: str
    blind: bool = False  # to the model and to the other readers
    adjudicator: bool = False  # this reader's grades are final

    def __post_init__(self) -> None:
        if normalize_text(self.name) in ("", MODEL_READER):
            raise InputError(f"a reader needs a name, other than {MODEL_READER!r}")


@dataclass(frozen=True)
class Decision:
    """A reader's review of one vertebra, with the position and volume of the reviewed mask."""

    level: str
    center_ras: tuple[float, float, float]
    mask_mm3: float | None
    review: Review
    reader: Reader
    time: str  # ISO 8601
    is_added: bool = False  # the mask lacks this vertebra, so only its level and `content_hash` identify it
    content_hash: str = ""  # of the study's input at that time; empty if unknown
    is_of_other_input: bool = field(default=False, compare=False)  # the input has been replaced since

    @property
    def grade(self) -> int | None:
        """The Genant grade. A deformity is no fracture, so it has grade 0."""
        return 0 if self.review.deformity else self.review.grade

    def applies_to(self, finding: Finding) -> bool:
        """Return whether `finding` has the mask that was reviewed."""
        if self.is_added or finding.is_added:
            is_same_level = self.is_added and finding.is_added and finding.level == self.level
            return is_same_level and not self.is_of_other_input
        return self._is_near(finding.center_ras) and finding.has_same_mask(self.mask_reference)

    def supersedes(self, earlier: "Decision") -> bool:
        """Return whether `earlier` concerns the same mask."""
        return (self.is_added or self._is_near(earlier.center_ras)) and self.applies_to(earlier.mask_reference)

    @property
    def mask_reference(self) -> Finding:
        """A finding with only the fields that identify the reviewed mask."""
        return Finding(
            self.level, self.center_ras, Reason.NOT_IN_MASK if self.is_added else None, mask_mm3=self.mask_mm3
        )

    def _is_near(self, center_ras: tuple[float, float, float]) -> bool:
        """Test the distance alone, which avoids constructing a `Finding` for most pairs."""
        return math.dist(self.center_ras, center_ras) < CENTER_TOLERANCE_MM


class GradeSummary(NamedTuple):
    """The part of a reading that decides whether it is disputed. A worklist has it without parsing decisions."""

    time: str  # of the last change
    is_signed: bool
    grades: str  # "level:mask:grade" for each graded vertebra, with "!" after an adjudicator's grade


@dataclass(frozen=True)
class Reading:
    """One reader's current decisions on one study."""

    reader: str
    decisions: tuple[Decision, ...] = ()
    signed: str | None = None  # the time of the signature, ISO 8601
    is_of_other_input: bool = False  # the study's input has been replaced since the signature
    is_changed_since_signed: bool = False

    @property
    def grade_summary(self) -> GradeSummary:
        grades = (
            f"{decision.level}:{round(decision.center_ras[2])}/{round(decision.mask_mm3 or 0)}:{decision.grade}"
            + "!" * decision.reader.adjudicator
            for decision in {decision.level: decision for decision in self.decisions}.values()
            if decision.grade is not None
        )
        time = max((decision.time for decision in self.decisions), default="")
        return GradeSummary(time, bool(self.signed), " ".join(grades))

    def find_decision(self, finding: Finding) -> Decision | None:
        """Return the newest decision on the mask of `finding`."""
        return next((decision for decision in reversed(self.decisions) if decision.applies_to(finding)), None)

    def find_outdated_decisions(self, study: Study) -> list[Decision]:
        """Return the decisions whose mask has changed, unless the reader has decided on that level again."""
        study = add_missing_vertebrae(study, [self])
        decided_levels = {finding.level for finding in study.vertebrae if self.find_decision(finding)}
        unmatched = [decision for decision in self.decisions if not any(map(decision.applies_to, study.vertebrae))]
        return [decision for decision in unmatched if decision.level not in decided_levels]

    def is_outdated(self, study: Study) -> bool:
        """Return whether a reviewed mask has changed, or a new input shows vertebrae that the reader has not seen."""
        has_unseen_vertebrae = self.is_of_other_input and not all(map(self.find_decision, study.assessed))
        return bool(self.find_outdated_decisions(study)) or (has_unseen_vertebrae and not self.is_adjudication)

    @property
    def is_adjudication(self) -> bool:
        return bool(self.decisions) and all(decision.reader.adjudicator for decision in self.decisions)

    def apply_to_study(self, study: Study) -> Study:
        """Return `study` with this reader's decisions and no others, and with the signature if it covers them."""
        vertebrae = [
            replace(finding, review=decision.review if (decision := self.find_decision(finding)) else None)
            for finding in add_missing_vertebrae(study, [self]).vertebrae
        ]
        is_current = not (self.is_changed_since_signed or self.is_outdated(study))
        signature = Signature(self.reader, self.signed) if self.signed and is_current else None
        return replace(study, vertebrae=tuple(vertebrae), signature=signature)


def add_missing_vertebrae(study: Study, readings: Iterable[Reading]) -> Study:
    """Return `study` with a finding for each vertebra that a reader has added and that the mask still lacks."""
    vertebrae = list(study.vertebrae)
    for decision in (decision for reading in readings for decision in reading.decisions):
        is_missing = decision.is_added and all(finding.level != decision.level for finding in vertebrae)
        if is_missing and not decision.is_of_other_input:
            index = sum(finding.center_ras[2] > decision.center_ras[2] for finding in vertebrae)
            vertebrae.insert(index, replace(decision.mask_reference, review=Review(level=decision.level)))
    return study if len(vertebrae) == len(study.vertebrae) else replace(study, vertebrae=tuple(vertebrae))


class ReadingStore:
    """The readers' files of a cohort. Readers can write concurrently, since each has a separate file.

    Raises:
        InputError: A file is unreadable, or has a newer format.
    """

    def __init__(self, cohort_directory: Path) -> None:
        self._directory = cohort_directory / READINGS_DIRECTORY
        self._files: dict[Path, ReadingLog] = {}
        self._logs: dict[str, dict[str, StudyLog]] = defaultdict(dict)  # the newest, by study ID and then by reader
        self._reader_names: dict[str, str] = {}
        self._lock = threading.RLock()
        self.refresh()

    @property
    def readers(self) -> list[str]:
        """The readers' names, each in its first spelling."""
        return list(self._reader_names.values())

    @property
    def warnings(self) -> list[str]:
        """A message for each file that has damaged lines or is a stray copy."""
        warnings = []
        for path, file in self._files.items():
            if numbers := file.damaged_line_numbers:
                warnings.append(
                    f"{path} is damaged in line {', '.join(map(str, numbers[:10]))}. "
                    "A reading whose newest line is damaged is left out until its reader signs it again"
                )
            if (log := next(iter(file.studies.values()), None)) and path.name != _get_file_name(log.reader):
                warnings.append(f"{path} is a copy of {log.reader}'s file; of each study, only the newest state counts")
        return warnings

    @pause_garbage_collection()
    def refresh(self) -> set[str]:
        """Read the lines that were appended since the last call, and return the IDs of the affected studies."""
        with self._lock:
            paths, changed_ids = sorted(self._directory.glob("[!.]*.jsonl")), set[str]()
            try:
                for path, file in list(self._files.items()):
                    if path not in paths or not file.is_appended_only():
                        changed_ids.update(self._files.pop(path).studies)
                for path in paths:
                    changed_ids.update(self._files.setdefault(path, ReadingLog(path)).read_new_lines())
            except OSError as error:
                raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
            for file in self._files.values():
                if log := next(iter(file.studies.values()), None):
                    self._reader_names.setdefault(_normalize_name(log.reader), log.reader)
            for study_id in changed_ids:
                self._logs[study_id] = self._select_newest_logs(study_id)
            return changed_ids

    def get_reader_name(self, name: str) -> str:
        """Return the spelling under which the reader `name` is listed."""
        return self._reader_names.get(_normalize_name(name), name)

    def get_readings(self, study: CohortStudy) -> list[Reading]:
        """Return the reading of each reader who has started `study`, except for damaged ones."""
        logs = self._logs.get(study.id, {})
        return [self.get_reading(name, study) for name, log in logs.items() if not log.is_damaged]

    def get_signatures(self, study: CohortStudy) -> dict[str, str]:
        """Return the time of each reader's last signature of `study`. Much faster than `get_readings`."""
        logs = self._logs.get(study.id, {})
        return {name: log.signed for name, log in logs.items() if log.signed and not log.is_damaged}

    def get_grade_summaries(self, study: CohortStudy) -> list[GradeSummary]:
        """Return the `grade_summary` of each of `get_readings`, much faster."""
        return [
            self.get_reading(name, study).grade_summary
            if log.grades is None
            else GradeSummary(log.time, bool(log.signed), log.grades)
            for name, log in self._logs.get(study.id, {}).items()
            if not log.is_damaged
        ]

    def get_reading(self, reader: str, study: CohortStudy) -> Reading:
        """Return the reading of `study` by `reader`, which is empty if it has not been started.

        If its newest line is damaged, the state before that is returned, unsigned.
        """
        name = self.get_reader_name(reader)
        log, decisions, signed_hash = self._logs.get(study.id, {}).get(name) or StudyLog(name), list[Decision](), ""
        for record in map(json.loads, log.lines):
            origin = {"reader": record["reader"], "time": record["time"]}
            new_decisions = [deserialize(Decision, origin | stored) for stored in record["decisions"]]
            decisions, signed_hash = _merge_decisions(decisions, new_decisions), record.get("signed_content_hash", "")
        decisions = [
            replace(decision, is_of_other_input=True) if _is_other_input(decision.content_hash, study) else decision
            for decision in decisions
        ]
        signed = None if log.is_damaged else log.signed
        return Reading(name, tuple(decisions), signed, _is_other_input(signed_hash, study), not log.signs)

    def record_decisions(
        self, reader: Reader, study: CohortStudy, findings: Iterable[Finding], sign: bool = False
    ) -> None:
        """Store the `review` of each of `findings` if it has changed. A review of None withdraws the decision.

        Raises:
            OutputError: The reader's file cannot be written.
        """
        with self._lock:
            self.refresh()
            previous, time = (
                self.get_reading(reader.name, study),
                datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            )
            decisions = [
                Decision(
                    finding.level, finding.center_ras, finding.mask_mm3, finding.review or Review(), reader, time,
                    finding.is_added, study.content_hash,
                )
                for finding in findings
                if _is_changed(finding, previous, reader)
            ]  # fmt: skip
            if not (decisions or sign):
                return
            reading = Reading(reader.name, tuple(_merge_decisions(previous.decisions, decisions)))
            log = self._logs.get(study.id, {}).get(previous.reader) or StudyLog(reader.name)
            signed_hash = json.loads(log.lines[-1]).get("signed_content_hash", "") if log.lines else ""
            header = {
                "study": study.id,
                "reader": serialize(reader),
                "time": time,
                "revision": log.revision + 1,
                "signs": sign,
                "signed": time if sign else previous.signed,
                "signed_content_hash": study.content_hash if sign else signed_hash,
                "grades": reading.grade_summary.grades,
            }
            path = self._directory / _get_file_name(reader.name)
            file = self._files.get(path) or ReadingLog(path)
            file.append_line(header, [_serialize_decision(decision, header) for decision in reading.decisions])
            self.refresh()

    def _select_newest_logs(self, study_id: str) -> dict[str, StudyLog]:
        """Return each reader's log with the highest revision, among all copies of the reader's file."""
        newest: dict[str, StudyLog] = {}
        for path, file in self._files.items():
            if log := file.studies.get(study_id):
                name = self._reader_names.setdefault(_normalize_name(log.reader), log.reader)
                other = newest.setdefault(name, log)
                is_own_file = path.name == _get_file_name(name)
                if (log.revision, not log.is_damaged, is_own_file) > (other.revision, not other.is_damaged, False):
                    newest[name] = log
        return newest


_normalize_name = cache(normalize_text)


@cache
def _get_file_name(reader: str) -> str:
    key = normalize_text(reader)
    slug, digest = re.sub(r"\W+", "-", key, flags=re.ASCII), hashlib.sha256(key.encode()).hexdigest()
    return f"{slug[:40].strip('-') or 'reader'}_{digest[:6]}.jsonl"


def _is_other_input(content_hash: str, study: CohortStudy) -> bool:
    return content_hash not in ("", study.content_hash)


def _merge_decisions(earlier_decisions: Iterable[Decision], new_decisions: list[Decision]) -> list[Decision]:
    kept = [earlier for earlier in earlier_decisions if not any(new.supersedes(earlier) for new in new_decisions)]
    return kept + [decision for decision in new_decisions if decision.review != _WITHDRAWN_REVIEW]


def _serialize_decision(decision: Decision, header: dict[str, Any]) -> dict[str, Any]:
    """Omit the values that equal those of the line's `header`, and the review's defaults."""
    record, defaults = serialize(decision), serialize(_WITHDRAWN_REVIEW)
    record["review"] = {name: value for name, value in record["review"].items() if value != defaults[name]}
    return {name: value for name, value in record.items() if name not in header or value != header[name]}


def _is_changed(finding: Finding, reading: Reading, reader: Reader) -> bool:
    """Return whether the review must be stored. An unchanged grade that was given blind stays recorded as blind."""
    if (previous := reading.find_decision(finding)) is None:
        is_withdrawal = any(decision.is_added and decision.level == finding.level for decision in reading.decisions)
        return finding.review is not None or (is_withdrawal and finding.is_added)
    return finding.review != previous.review or reader.adjudicator > previous.reader.adjudicator
