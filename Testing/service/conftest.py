import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from dicom_nodes import MISSING_PROGRAMS, Orthanc, StoreScp, find_free_port, wait_until, write_study
from screened_phantoms import run_tasks_in_process
from vertebra_fracture.cohort import BatchOptions
from vertebra_fracture.service import NodeOptions, run_node


@pytest.fixture(scope="session", autouse=True)
def require_programs():
    if MISSING_PROGRAMS:
        pytest.skip(f"not installed: {', '.join(MISSING_PROGRAMS)}")


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc") / "database") as server:
        yield server


@pytest.fixture
def archive(tmp_path):
    with StoreScp(tmp_path / "archive") as server:
        yield server


@pytest.fixture(scope="session")
def fractured_study(tmp_path_factory):
    """The StudyInstanceUID and the files of a study with a wedge at L1."""
    return write_study(tmp_path_factory.mktemp("fractured"), {"L1": ("wedge", 0.5)}, PatientID="P1")


@pytest.fixture(scope="session")
def earlier_study(tmp_path_factory):
    """The same patient, a year earlier and without a fracture."""
    return write_study(tmp_path_factory.mktemp("earlier"), PatientID="P1", StudyDate="20230302")


@pytest.fixture
def start_node(tmp_path, caplog):
    """A context manager that runs a node in this process, with its cohort in tmp_path/results, and yields its port."""
    caplog.set_level("INFO", "vertebra_fracture.service")

    @contextmanager
    def run_in_thread(report=False, **options):
        options = {"port": find_free_port(), "idle_timeout_s": 1, "min_free_mb": 0} | options
        analysis = BatchOptions(report=report, models=False, segmenter="builtin")
        stop_event, start_count = threading.Event(), caplog.text.count("listening as")
        with run_tasks_in_process(), ThreadPoolExecutor() as executor:
            future = executor.submit(run_node, NodeOptions(tmp_path / "results", **options), analysis, stop_event)
            try:
                wait_until(lambda: future.done() or caplog.text.count("listening as") > start_count)
                assert not future.done(), future.result()
                yield options["port"]
            finally:
                stop_event.set()
            future.result()

    return run_in_thread
