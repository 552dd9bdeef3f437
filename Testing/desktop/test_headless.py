"""Training in the desktop application, without its window."""

import re

import pytest

from desktop.application import start_training
from graded_phantoms import create_dataset

pytestmark = pytest.mark.timeout(3600)


def test_progress_shows_before_the_stage_ends(launcher, tmp_path):
    create_dataset(tmp_path / "dataset", {"first": None, "second": None})
    sizes = ["--preset", "template", "--steps", "200", "--batch-size", "2"]
    run = start_training(launcher, tmp_path, "pretrain", "dataset", "--output", "run", *sizes)
    run.wait_until(lambda: re.search(r"\d+/200", run.output))
    assert "200/200" not in run.output
    assert run.wait() == 0, run.output
    assert "200/200" in run.output and any((tmp_path / "run").glob("*.safetensors"))
