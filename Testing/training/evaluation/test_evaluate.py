import csv
import json

import pytest

import graded_phantoms as phantoms
import vertebra_fracture
from training_runs import list_training_patients
from vertebra_fracture.models import load_model
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.data import reasons
from vertebra_fracture_train.data.dataset import Record, write_dataset


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_predictions(directory):
    return list(csv.DictReader((directory / "predictions.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A model that was pre-trained on `c` and fitted on `a`."""
    workspace = tmp_path_factory.mktemp("evaluate")
    entries = (
        phantoms.create_entries("a", "train")
        + phantoms.create_entries("b", "test")
        + phantoms.create_entries("c", "validation")
    )
    for level, grade, reason in [("L3", 3, "cut"), ("L5", 2, reasons.BEYOND_MASK), ("C7", None, "cervical")]:
        entries.append((Record("b-scan", "b", "test", level, grade, None, reason), None, None))
    data, short_run = (
        write_dataset(workspace / "data", entries).directory,
        ["--steps", 1, "--batch-size", 2, "--device", "cpu"],
    )
    assert (
        run_command(
            "pretrain", data, "--split", "validation", "--output", workspace / "run", "--points", 64, *short_run
        )
        == 0
    )
    assert (
        run_command(
            "fit",
            data,
            "--split",
            "train",
            "--pretrained",
            workspace / "run",
            "--output",
            workspace / "model",
            *short_run,
        )
        == 0
    )
    return workspace


def test_only_unseen_patients_are_scored_and_as_analyze_would(workspace, tmp_path, capsys):
    assert run_command("evaluate", workspace / "data", "--model", workspace / "model", "--output", tmp_path) == 0
    text, rows = capsys.readouterr().out, read_predictions(tmp_path)
    assert "left out 2 patients that the model was trained on: a, c." in text
    assert "1 of them of grade 2 or 3" in text
    assert [(row["patient"], row["level"]) for row in rows] == [("b", level) for level in ("T12", "L1", "L2", "L3")]
    assert (rows[3]["probability"], rows[3]["flagged"], rows[3]["reason"]) == ("0.0", "false", "cut")
    study = vertebra_fracture.analyze(phantoms.create_spine(), labels="verse", model=workspace / "model")
    for row, finding in zip(rows[:3], study.vertebrae, strict=True):
        assert float(row["probability"]) == pytest.approx(finding.probability, abs=2e-4)
        assert int(row["predicted_grade"]) == finding.grade
        assert 0 < float(row["distance_mm"]) < 10


def test_a_users_file_is_not_replaced(workspace, tmp_path, capsys):
    (tmp_path / "predictions.csv").write_text("mine")
    assert run_command("evaluate", workspace / "data", "--output", tmp_path) == 2
    assert "predictions.csv was not written by this command" in capsys.readouterr().err
    assert (tmp_path / "predictions.csv").read_text() == "mine"


def test_the_default_model_is_the_default(workspace, tmp_path):
    assert run_command("evaluate", workspace / "data", "--split", "test", "--output", tmp_path) == 0
    assert load_model().identity.sha256[:12] in (tmp_path / "evaluation.md").read_text()
    assert [row["flagged"] for row in read_predictions(tmp_path)] == ["false", "true", "false", "false"]


def test_cross_validation_leaks_no_patient_and_resumes(tmp_path):
    data = phantoms.create_dataset(tmp_path / "data", dict.fromkeys("ab"))
    held_out = phantoms.create_dataset(tmp_path / "held", {"h": None})
    shapes = phantoms.create_dataset(tmp_path / "shapes", dict.fromkeys("abhu"))
    output_directory = tmp_path / "out"
    command = [
        "evaluate",
        data.directory,
        "--output",
        output_directory,
        "--folds",
        2,
        "--seeds",
        2,
        *phantoms.MINIMAL_OPTIONS,
    ]
    command += ["--held-out", held_out.directory, "--pretrain-on", shapes.directory]
    assert run_command(*command) == 0
    models = {file: file.stat().st_mtime_ns for file in output_directory.glob("runs/fit-*/model.safetensors")}
    training_patients = sorted(list_training_patients(file, shapes) for file in models)
    assert training_patients == ["a b u", "a b u", "a u", "a u", "b u", "b u"]
    assert len(list(output_directory.glob("runs/pretrain-*"))) == 3
    rows = read_predictions(output_directory)
    assert len({(row["patient"], row["level"], row["seed"]) for row in rows}) == len(rows) == 3 * 3 * 2
    scores = json.loads((output_directory / "evaluation.json").read_text())["scores"]
    assert list(scores) == ["pooled", "data", "held"]
    assert {(row["patient"], row["fold"]) for row in rows} == {("a", "1"), ("b", "2"), ("h", "0")}
    assert (scores["data"]["folds"]["auc"]["cases"], scores["held"]["folds"]["auc"]) == (6, None)

    deleted_path = min(models)
    deleted_path.unlink()
    assert run_command(*command) == 0
    assert [file for file, time in models.items() if file.stat().st_mtime_ns != time] == [deleted_path]
    assert read_predictions(output_directory) == rows


def test_a_given_model_scores_the_held_out_set(workspace, tmp_path):
    data = phantoms.create_dataset(tmp_path / "own", dict.fromkeys("xy"))
    options = [
        "--folds",
        2,
        "--end-to-end",
        "--held-out",
        workspace / "data",
        "--model",
        workspace / "model",
        *phantoms.MINIMAL_OPTIONS,
    ]
    assert run_command("evaluate", data.directory, "--output", tmp_path, *options) == 0
    assert {row["patient"] for row in read_predictions(tmp_path)} == {"x", "y", "b"}
    assert len(list(tmp_path.glob("runs/*"))) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model model --split train", "trained on every patient"),
        ("--model model --held-out data", "cannot be pooled"),
        ("--model absent", "absent"),
        ("--fit-steps 5", "need --folds"),
        ("--folds 2 --model model", "needs a --held-out"),
        ("--folds 9", "folds must be from 2"),
    ],
)
def test_invalid_options_are_rejected(workspace, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(workspace)
    assert run_command("evaluate", "data", "--output", tmp_path, *options.split()) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
