"""Fixtures and hooks for every test."""

import os
import re
from unittest import mock

import pytest
import torch

from shared_data import SHARED

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def restore_process_state():
    """Restore the environment and the thread count, which Dask and `batch` change and which affects rounding."""
    threads = torch.get_num_threads()
    with mock.patch.dict(os.environ):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session", autouse=True)
def isolate_configuration(tmp_path_factory):
    """Redirect the user's configuration directory, in which training stores a key."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("configuration"))


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Resolve "cuda" to the device "cpu:0", which a `NetworkRunner` treats as a GPU."""
    devices = {"cuda": torch.device("cpu", 0), "cpu": torch.device("cpu")}
    monkeypatch.setattr("vertebra_fracture.models.runner.resolve_device", lambda name: (devices[name], ()))


@pytest.fixture(scope="session")
def session_host():
    """Start the stand-in for Slicer once, so that its environment variables outlive each test."""
    from slicer_host import host

    return host.get_host()


def forbid_skip(report):
    """Fail a skipped test in CI, unless it needs a GPU, a desktop Slicer, or real scans that this clone lacks."""
    allowed = "GPU|desktop Slicer" if SHARED.is_dir() else "GPU|desktop Slicer|shared"
    if os.environ.get("CI") and report.skipped and not re.search(allowed, str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
