import pytest

from screened_phantoms import run_tasks_in_process
from vertebra_fracture.cli import main


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Return a function that runs `batch` on `scans`, or on a manifest's lines, and returns the exit status."""

    def run_batch(*options, manifest=None, directory="scans", report=False):
        if manifest:
            (tmp_path / "manifest.csv").write_text("\n".join(manifest), encoding="utf-8")
        source = ["--manifest", "manifest.csv"] if manifest else [directory]
        defaults = ["--output", "results", "--labels", "verse", "--no-models", *["--no-report"] * (not report)]
        return main(["batch", *source, *defaults, *options])

    monkeypatch.chdir(tmp_path)
    with run_tasks_in_process():
        yield run_batch
