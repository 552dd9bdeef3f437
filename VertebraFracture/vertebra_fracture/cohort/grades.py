"""Collect every grade that the model or a reader gave in a cohort."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from ..core import Exam, Finding, InputError
from ..inputs import GradeTable, get_scan_key, read_grades
from ..outputs import read_results
from .consensus import apply_final_level_names, compute_final_grade_range, find_adjudication, get_grading_decisions
from .listing import STUDIES_TABLE_FILE, Cohort
from .readings import MODEL_READER, Reading, ReadingStore, add_missing_vertebrae

UNNAMED_READER = "unnamed reader"  # the reader whose decisions are stored in results.json
_KINDS_BY_HEADING = {
    "study": "study", "studyid": "study", "file": "file", "filename": "file",
    "patient": "patient", "patientid": "patient", "subject": "patient", "subjectid": "patient",
}  # fmt: skip


@dataclass(frozen=True)
class GradedVertebra:
    """One level of one study."""

    study: str
    patient: str  # the name of the patient's first study, so that no patient ID reaches a data set
    level: str  # as the readers name it
    exam: Exam
    grades: dict[str, int]  # by reader, including the model
    adjudicated: int | None = None
    reason: str | None = None  # why the model gave no grade
    change: str | None = None  # since the prior scan, if it was compared
    mask_level: str | None = None  # the mask's own name for it; None if the mask lacks it
    columns: dict[str, str] = field(default_factory=dict)  # the study's other columns in the manifest
    probability: float | None = None  # the model's
    is_training_scan: bool = False

    @property
    def final_grade_range(self) -> tuple[int, int] | None:
        """See `compute_final_grade_range`."""
        return compute_final_grade_range(
            [grade for reader, grade in self.grades.items() if reader != MODEL_READER], self.adjudicated
        )

    @property
    def is_final_fracture(self) -> bool | None:
        """Whether the final grade is 2 or 3. None if no reader graded it, or if the readers are split on that."""
        grades = self.final_grade_range
        return grades[0] >= 2 if grades and (grades[0] >= 2) == (grades[1] >= 2) else None


@dataclass(frozen=True)
class GradedCohort:
    """Every level of a cohort that is in scope or that a table grades."""

    readers: list[str] = field(default_factory=lambda: [MODEL_READER])
    vertebrae: list[GradedVertebra] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def collect_grades(cohort: Cohort, table_paths: Sequence[Path]) -> GradedCohort:
    """Collect the grades of the model, of the readers in Slicer, and of each table as a further reader.

    A reader in Slicer counts only with signed studies. An adjudicator contributes only final grades.

    Raises:
        InputError: A table is invalid, matches no study, or is ambiguous.
    """
    store, graded = ReadingStore(Path(cohort.folder)), GradedCohort()
    graded.warnings.extend(store.warnings)
    tables: dict[str, GradeTable] = {}
    scan_keys: dict[str, dict[str, str]] = {}  # by reader, then by study
    for path in table_paths:
        candidates = (path.stem, f"{path.absolute().parent.name}/{path.name}", f"{path.stem} {len(tables) + 1}")
        reader = next(name for name in candidates if name not in (MODEL_READER, *store.readers, *tables))
        table = tables[reader] = read_grades(path)
        scan_keys[reader] = _join_table(table, cohort, path)
        if not scan_keys[reader]:
            scans, studies = ", ".join(sorted(table.scans)[:3]), ", ".join(entry.name for entry in cohort.studies[:3])
            raise InputError(f"{path} names none of the studies. It has {scans}; the cohort has {studies}")
        if count := len(table.labels.keys() - scan_keys[reader].values()):
            graded.warnings.append(f"{count} of the {len(table.labels)} scans in {path.name} are not in this cohort")

    unsigned_count = outdated_count = 0
    first_studies = _group_patients(cohort, tables, scan_keys)
    for entry in sorted(cohort.screened_studies, key=attrgetter("name")):
        try:
            study, readings = read_results(cohort.get_results_directory(entry)), store.get_readings(entry)
        except InputError as error:
            graded.warnings.append(f"{entry.name} is left out: {error}")
            continue
        outdated_count += sum(len(reading.find_outdated_decisions(study)) for reading in readings)
        unsigned_count += sum(bool(reading.decisions) and not _is_final(reading) for reading in readings)
        readings = list(filter(_is_final, readings))
        study = apply_final_level_names(add_missing_vertebrae(study, readings), readings)
        table_grades: dict[str, dict[str, int]] = defaultdict(dict)  # by level, then by reader
        for reader, table in tables.items():
            for level, label in table.labels.get(scan_keys[reader].get(entry.name, ""), {}).items():
                if label.grade is not None:
                    table_grades[level][reader] = label.grade
        template = GradedVertebra(entry.name, first_studies[entry.name], "", study.exam, {}, columns=entry.columns)
        template = replace(template, is_training_scan=study.is_training_scan)
        for finding in study.vertebrae:
            if finding.name in table_grades or not (finding.reason and finding.reason.is_out_of_scope):
                vertebra = replace(template, level=finding.name, grades=table_grades.pop(finding.name, {}))
                graded.vertebrae.append(_add_finding(vertebra, finding, readings))
        graded.vertebrae.extend(
            replace(template, level=level, grades=grades, reason="the mask lacks this level")
            for level, grades in table_grades.items()
        )

    active_readers = {reader for vertebra in graded.vertebrae for reader in vertebra.grades}
    graded.readers.extend(reader for reader in (*store.readers, *tables, UNNAMED_READER) if reader in active_readers)
    if unsigned_count:
        graded.warnings.append(f"readings that are begun but not signed are left out: {unsigned_count}")
    if outdated_count:
        graded.warnings.append(f"decisions on a mask that has changed since are left out: {outdated_count}")
    if count := sum(bool(entry.error) for entry in cohort.screened_studies):
        graded.warnings.append(f"studies whose results are out of date, and still count: {count}")
    if cohort.pending_count:
        graded.warnings.append(f"studies that have yet to be screened are left out: {cohort.pending_count}")
    return graded


def _is_final(reading: Reading) -> bool:
    return bool(reading.signed) or any(decision.reader.adjudicator for decision in reading.decisions)


def _add_finding(vertebra: GradedVertebra, finding: Finding, readings: Sequence[Reading]) -> GradedVertebra:
    """Return `vertebra`, which holds the tables' grades, with the results and the readers' decisions added."""
    adjudication = find_adjudication(get_grading_decisions(finding, readings))
    return replace(
        vertebra,
        grades=_get_stored_grades(finding, readings) | vertebra.grades,
        adjudicated=adjudication.grade if adjudication else None,
        reason=finding.reason,
        probability=finding.probability,
        mask_level=None if finding.is_added else finding.level,
        change=finding.change.status if finding.change and finding.change.status != "not_compared" else None,
    )


def _get_stored_grades(finding: Finding, readings: Sequence[Reading]) -> dict[str, int]:
    grades = {MODEL_READER: finding.grade, UNNAMED_READER: 0 if finding.is_deformity else finding.reader_grade}
    for reading in readings:
        if reading.signed and (decision := reading.find_decision(finding)) and not decision.reader.adjudicator:
            grades[reading.reader] = decision.grade
    return {reader: grade for reader, grade in grades.items() if grade is not None}


def _join_table(table: GradeTable, cohort: Cohort, path: Path) -> dict[str, str]:
    """Return the table's scan key for each study that it contains, by study name. One kind of key joins all rows.

    Raises:
        InputError: A key fits several studies.
    """
    joins: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # names by kind of key, then by key
    for study in cohort.studies:
        aliases = [("study", study.name), ("id", study.id), ("patient", study.patient)]
        aliases += [("file", Path(file).name) for file in (study.mask, study.ct) if file]
        for kind, alias in aliases:
            if (key := get_scan_key(alias)) in table.scans:
                joins[kind][key].add(study.name)
    # The heading says which kind is meant. If it does not, every kind that matches must agree.
    stated_kinds = [kind for heading in table.key_headings if (kind := _KINDS_BY_HEADING.get(heading, "")) in joins]
    kinds = stated_kinds[:1] or [kind for kind in ("study", "id", "file", "patient") if kind in joins]
    kinds.sort(key=lambda kind: -len(joins[kind]))
    keys_by_name: dict[str, str] = {}
    for key, names in joins[kinds[0]].items() if kinds else ():
        rivals = [other for kind in kinds if (other := joins[kind].get(key)) and not names <= other]
        if len(candidates := sorted(names.union(*rivals))) > 1:
            raise InputError(
                f"{path}: {key!r} may be the study {' or '.join(candidates[:3])}. "
                f"Give it a column `study` with the names in {STUDIES_TABLE_FILE}"
            )
        if keys_by_name.setdefault(candidates[0], key) != key:
            raise InputError(f"{path}: both {key!r} and {keys_by_name[candidates[0]]!r} are the study {candidates[0]}")
    return keys_by_name


def _group_patients(
    cohort: Cohort, tables: dict[str, GradeTable], scan_keys: dict[str, dict[str, str]]
) -> dict[str, str]:
    """Return the name of the patient's first study, by study name. A table can merge patients, but not split one."""
    first_studies = {study.name: study.name for study in cohort.screened_studies}

    def find_first_study(name: str) -> str:
        while first_studies[name] != name:
            name = first_studies[name]
        return name

    members: dict[tuple[str, str], str] = {}  # a study of each patient, by reader and patient
    for study in cohort.screened_studies:
        patients = {
            reader: table.patients.get(scan_keys[reader].get(study.name, "")) for reader, table in tables.items()
        }
        for reader, patient in (patients | {MODEL_READER: study.patient}).items():
            if patient:
                first, second = sorted(
                    map(find_first_study, (study.name, members.setdefault((reader, patient), study.name)))
                )
                first_studies[second] = first
    return {name: find_first_study(name) for name in first_studies}
