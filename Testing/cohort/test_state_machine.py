"""Random histories of a cohort. No finding or decision may appear under another study, and none may vanish.

Each scan lies at its own position in space, so a finding's coordinates tell whose it is.
"""

import itertools
import os
import resource
import shutil
import tempfile
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cohort_files import LABEL_NAMES, create_spine
from screened_phantoms import OPTIONS, run_tasks_in_process
from vertebra_fracture import OutputError
from vertebra_fracture.cohort import Reader, StudyStore, screen_cohort
from vertebra_fracture.cohort.journal import Journal
from vertebra_fracture.inputs import write_nifti
from vertebra_fracture.outputs import read_results

SHIFT_VOXELS, SHIFT_MM = 60, 90
MAX_PATIENT_COUNT = 4
indices = st.integers(0, 11)


@dataclass
class Patient:
    name: str  # in the manifest's column `study`
    path: Path
    scan: int  # the position of the current scan
    change: str | None = None  # "moved" or "replaced" since the last complete run. Both at once make a new study
    study_id: str | None = None
    mended_scans: set = field(default_factory=set)
    grades: dict = field(default_factory=dict)  # by reader, scan and mask volume


def create_scan(scan, is_mended=False):
    return create_spine(0.5 * is_mended, scan * SHIFT_VOXELS, ("L1",))


def get_scan(center_ras):
    return round(center_ras[0] / SHIFT_MM)


class CohortMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.results, self.numbers = self.root / "results", itertools.count(1)
        self.patients, self.owners = {}, {}  # by patient ID; the patient ID by scan

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(has_names=st.booleans())
    def create_cohort(self, has_names):
        self.has_names = has_names
        self.add_patient()
        self.add_patient()
        self.run_batch(0)

    @precondition(lambda self: len(self.patients) < MAX_PATIENT_COUNT)
    @rule()
    def add_patient(self):
        patient_id = f"P{next(self.numbers)}"
        self.patients[patient_id] = Patient(f"s{next(self.numbers)}", self.create_path(), 0)
        self.write_scan(patient_id)

    @rule(index=indices)
    def replace_scan(self, index):
        patient_id, patient = self.select_patient(index)
        if patient.change != "moved":
            self.write_scan(patient_id)
            patient.change = "replaced"

    @rule(index=indices)
    def move_scan(self, index):
        if (patient := self.select_patient(index)[1]).change != "replaced":
            patient.path, patient.change = patient.path.rename(self.create_path()), "moved"

    @rule(index=indices)
    def swap_files(self, index):
        first, second = (self.select_patient(index + offset)[1] for offset in (0, 1))
        if "replaced" not in (first.change, second.change):
            temporary_path = first.path.rename(self.create_path())
            first.path, second.path = second.path, second.path.rename(first.path)
            temporary_path.rename(first.path)
            first.change = second.change = "moved"

    @rule(index=indices, is_swap=st.booleans())
    def rename_study(self, index, is_swap):
        first, second = (self.select_patient(index + offset)[1] for offset in (0, 1))
        if "replaced" not in (first.change, second.change):
            first.name, second.name = (second.name, first.name) if is_swap else (f"s{next(self.numbers)}", second.name)
            first.change = second.change = "moved"

    @rule()
    def sort_manifest(self):
        self.patients = dict(reversed(self.patients.items()))

    @rule(index=indices)
    def mend_mask(self, index):
        patient, store = self.select_patient(index)[1], StudyStore(self.results)
        if (entry := store.get_study(patient.study_id)) and patient.change != "replaced":
            path = store.reserve_mended_mask(entry, entry.content_hash)
            write_nifti(create_scan(patient.scan, is_mended=True), path, LABEL_NAMES)
            patient.mended_scans.add(patient.scan)

    @rule(index=indices, reader=st.sampled_from(["One", "Two"]), grade=st.integers(0, 3))
    def grade_study(self, index, reader, grade):
        patient, store = self.select_patient(index)[1], StudyStore(self.results)
        if entry := store.get_study(patient.study_id):
            (finding,) = read_results(store.get_results_directory(entry))
            store.readings.record_decisions(Reader(reader), entry, [finding.with_review(grade=grade)], sign=True)
            patient.grades[reader, get_scan(finding.center_ras), finding.mask_mm3] = grade

    @rule(skipped_count=st.integers(0, 1))
    def run_batch(self, skipped_count):
        patients = dict(list(self.patients.items())[skipped_count:])
        entries = {entry.patient: entry for entry in self.screen_patients(patients)}
        assert entries.keys() == patients.keys()
        for patient_id, patient in patients.items():
            entry = entries[patient_id]
            study = read_results(self.results / entry.name)
            assert (entry.error, get_scan(study["L1"].center_ras)) == (None, patient.scan)
            assert any("which a reader mended" in text for text in study.warnings) == (
                patient.scan in patient.mended_scans
            )
            assert patient.study_id in (None, entry.id)
            assert entry.name == patient.name or skipped_count or not self.has_names
            files = {path.name for path in (self.results / entry.name).iterdir() if "mended" not in path.name}
            assert files == {"results.json", "results.csv", "sources.json"}
            patient.study_id, patient.change = entry.id, None

    @rule(operation_count=st.integers(0, 20))
    def kill_batch(self, operation_count):
        def exit_after_count(function):
            return lambda *arguments: os._exit(0) if next(counter) == operation_count else function(*arguments)

        with self.fork_process() as is_child:
            if is_child:
                counter = itertools.count()
                for owner, name in (Path, "replace"), (Path, "rename"), (Journal, "append_records"):
                    setattr(owner, name, exit_after_count(getattr(owner, name)))
                self.screen_patients(self.patients)

    @rule(max_bytes=st.sampled_from([0, 300, 2000, 4000, 8000]))
    def fill_disk(self, max_bytes):
        with self.fork_process() as is_child:
            if is_child:
                self.screen_patients(self.patients, max_bytes)

    @rule()
    def unmount_scans(self):
        (self.root / "scans").rename(self.root / "unmounted")
        if not any(patient.change for patient in self.patients.values()):
            assert all(entry.error for entry in self.screen_patients(self.patients))
        (self.root / "unmounted").rename(self.root / "scans")

    @invariant()
    def check_cohort(self):
        store = StudyStore(self.results)
        entries = store.cohort.screened_studies
        assert len({entry.patient for entry in entries}) == len(entries)
        assert {patient.study_id for patient in self.patients.values()} - {None} <= {entry.id for entry in entries}
        for entry in entries:
            assert (
                self.owners[get_scan(read_results(store.get_results_directory(entry))["L1"].center_ras)]
                == entry.patient
            )
            grades = {
                (reading.reader, get_scan(decision.center_ras), decision.mask_mm3): decision.grade
                for reading in store.readings.get_readings(entry)
                for decision in reading.decisions
            }
            assert grades == self.patients[entry.patient].grades

    def select_patient(self, index):
        return list(self.patients.items())[index % len(self.patients)]

    def create_path(self):
        """Return a new path. Only a distant parent directory distinguishes the paths."""
        (directory := self.root / f"scans/{next(self.numbers)}/baseline").mkdir(parents=True)
        return directory / "seg.nii.gz"

    def write_scan(self, patient_id):
        patient = self.patients[patient_id]
        patient.scan = len(self.owners)
        self.owners[patient.scan] = patient_id
        write_nifti(create_scan(patient.scan), patient.path)

    def screen_patients(self, patients, max_bytes=None):
        rows = [f"{patient.name * self.has_names},{key},{patient.path}" for key, patient in patients.items()]
        (self.root / "manifest.csv").write_text("\n".join(["study,patient,mask", *rows]))
        if max_bytes is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
        return screen_cohort(None, self.results, OPTIONS, manifest=self.root / "manifest.csv")

    @contextmanager
    def fork_process(self):
        """Yield whether this is the child, which exits without cleanup. Only an OutputError is expected in it."""
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            yield False
            return
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a captured stream is a file, to which the limit applies
            with Path(os.devnull).open("w") as sink, redirect_stderr(sink), suppress(OutputError):
                yield True
            os._exit(0)
        finally:
            os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_history_mixes_or_loses_anything():
    options = settings(
        max_examples=int(os.environ.get("HISTORY_COUNT", 10)),
        stateful_step_count=20,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with run_tasks_in_process():
        run_state_machine_as_test(CohortMachine, settings=options)
