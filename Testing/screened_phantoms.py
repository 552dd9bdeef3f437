"""A cohort of synthetic spines, screened as `batch` does it but in this process."""

from unittest import mock

from graded_phantoms import write_volume
from vertebra_fracture.cohort import BatchOptions, StudyScreener, StudyStore, processes, task
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.inputs.discovery import StudyFiles
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine

LEVELS = ("T12", "L1", "L2", "L3")
OPTIONS = BatchOptions("verse", report=False, models=False)
EXAM = Exam(age_years=71, sex="F")


def run_tasks_in_process():
    """Return a context in which no worker process starts, since each takes seconds to import torch."""
    return mock.patch.object(
        processes.WorkerPool, "run_tasks", lambda _, tasks, *__: (task.run_task(item) for item in tasks)
    )


def screen_files(directory, inputs, options=OPTIONS):
    """Screen `inputs`, a list of StudyFiles, into the cohort in `directory`, and return their entries."""
    store = StudyStore(directory)
    with run_tasks_in_process(), StudyScreener(store, options) as screener:
        entries = screener.screen_studies(inputs)
    store.write_overview()
    return entries


def screen_phantoms(directory):
    """Write scans/ and results/, and return the latter. In order of suspicion: wedged, bare (no CT), sound."""
    for name, fractures in {"wedged": {"L2": ("wedge", 0.55)}, "bare": {"L1": ("wedge", 0.3)}, "sound": {}}.items():
        spine = make_synthetic_spine(LEVELS, fractures, spacing_mm=1.5)
        write_volume(spine, directory / "scans" / f"{name}_seg.nii.gz")
        if name != "bare":
            write_volume(make_synthetic_ct(spine), directory / "scans" / f"{name}_ct.nii.gz")
    rescreen_phantoms(directory)
    return directory / "results"


def rescreen_phantoms(directory):
    """Return the names of the studies that were analysed again."""
    inputs = []
    for name in ("wedged", "bare", "sound"):
        mask, ct = (directory / "scans" / f"{name}_{kind}.nii.gz" for kind in ("seg", "ct"))
        inputs.append(StudyFiles(name, name, mask, ct if ct.exists() else None, EXAM))
    entries = screen_files(directory / "results", inputs)
    assert not any(entry.error for entry in entries), entries
    return [entry.name for entry in entries if not entry.reused]
