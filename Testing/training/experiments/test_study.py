import csv
import json
from dataclasses import astuple, replace
from itertools import product

import pytest
import torch
from scipy.integrate import trapezoid

import graded_phantoms as phantoms
from training_runs import list_training_patients
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.common.presets import Settings
from vertebra_fracture_train.data.dataset import write_dataset
from vertebra_fracture_train.evaluation.cases import Case
from vertebra_fracture_train.evaluation.trials import Recipe
from vertebra_fracture_train.experiments import runner
from vertebra_fracture_train.experiments.figures import compute_mean_roc
from vertebra_fracture_train.experiments.plan import EXPERT_MASKS, VARIANTS
from vertebra_fracture_train.experiments.report import write_study_report
from vertebra_fracture_train.experiments.runner import Experiment, Outcome, subsample_dataset
from vertebra_fracture_train.experiments.summary import estimate_median_auc

PATIENTS = {"a": "train", "b": "train", "t": "test", "v": "validation"}


def run_study(data, output, *options):
    return main(["study", str(data.directory), "--output", str(output), *phantoms.MINIMAL_OPTIONS, *map(str, options)])


def read_table_cells(output):
    rows = [line.split("|")[1:-1] for line in (output / "study.md").read_text().splitlines() if line.startswith("|")]
    return {name.strip(): [cell.strip() for cell in rest] for name, *rest in rows[2:]}


def test_intensities_and_two_kinds_of_mask(tmp_path):
    data = phantoms.create_dataset(tmp_path / "expert", PATIENTS, ct=True)
    coarse = phantoms.create_entries("t", spacing_mm=2.0)
    automatic = write_dataset(tmp_path / "automatic", [coarse[0], coarse[2]])  # the segmenter lost the fracture
    options = ["--automatic", automatic.directory, "--seeds", 1, "--percents", 100]
    assert run_study(data, tmp_path, *options, "--models", "image-end-to-end", "point-point") == 0
    table = read_table_cells(tmp_path)
    assert [bool(cell) for cell in table["image-end-to-end"]] == [True, False]
    assert table["point-point"][0]
    assert table["point-point"][1].startswith("0.000")
    assert "With automatic masks, 1 not assessed" in (tmp_path / "study.md").read_text()
    for file in tmp_path.glob("runs/fit-*/model.safetensors"):
        assert list_training_patients(file, data) == "a b"
    (stored,) = tmp_path.glob("runs/cases/fit-point-*")
    by_masks = {case["source"]: case["height_loss"] for case in json.loads(stored.read_text()) if case["level"] == "L2"}
    assert by_masks["expert"] != by_masks["automatic"]


def test_a_stopped_study_resumes_to_the_result_of_parallel_jobs(tmp_path, monkeypatch):
    data = phantoms.create_dataset(tmp_path / "data", PATIENTS)
    options = ["--seeds", 2, "--percents", 50, "--models", "point-point", "image-end-to-end"]
    torch.set_num_threads(1)  # the count changes the rounding
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert run_study(data, tmp_path / "uninterrupted", *options, "--jobs", 2) == 0
    assert read_table_cells(tmp_path / "uninterrupted")["image-end-to-end"] == ["", ""]

    scored, predict = [], runner.predict_cases

    def interrupt_third_prediction(model, test):
        scored.append(model.identity.sha256)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return predict(model, test)

    monkeypatch.setattr(runner, "predict_cases", interrupt_third_prediction)
    assert run_study(data, tmp_path / "resumed", *options) == 1
    assert run_study(data, tmp_path / "resumed", *options) == 0
    assert (len(scored), len(set(scored))) == (5, 4)
    uninterrupted, resumed = (
        {file.name: file.read_text() for file in (tmp_path / name).glob("runs/cases/*")}
        for name in ("uninterrupted", "resumed")
    )
    assert uninterrupted == resumed
    rows = list(csv.DictReader((tmp_path / "resumed" / "auc.csv").read_text().splitlines()))
    assert [(float(row["percent"]), row["seed"]) for row in rows] == [(100, "0"), (100, "1"), (50, "0"), (50, "1")]
    assert [len(list(tmp_path.glob(f"resumed/runs/{kind}-*"))) for kind in ("pretrain", "fit")] == [1, 2]


def test_subsets_keep_both_classes_and_are_nested(tmp_path):
    data = phantoms.create_dataset(tmp_path, {f"p{n}": None for n in range(20)})
    subsets = [set(subsample_dataset(data, percent, 0).records) for percent in (2, 25, 50)]
    assert [(len(subset), sum(record.grade == 3 for record in subset)) for subset in subsets] == [
        (2, 1),
        (15, 5),
        (30, 10),
    ]
    assert subsets[0] < subsets[1] < subsets[2] != set(subsample_dataset(data, 50, 1).records)


def create_outcome(name, auc, percent=100, seed=0, patients=("p",), folds=(1,)):
    """Return an outcome with this AUC in each fold. All scores of a fold exceed those of the previous one."""
    cases = [
        Case("s", f"{patient}{fold}", "L1", grade, probability=(fold + score) / 10, fold=fold)
        for fold, patient in product(folds, patients)
        for grade, score in [*((0, n / 10) for n in range(10)), (3, auc - 0.05)]
    ]
    return Outcome(VARIANTS[name], percent, seed, EXPERT_MASKS, tuple(cases))


def test_the_table_has_the_medians_on_all_data_and_their_differences(tmp_path):
    aucs = {("graph-conv", 100): (0.9, 0.2, 0.8), ("graph-conv", 10): (0.1,) * 3, ("graph-end-to-end", 100): (0.6,) * 3}
    aucs["graph-end-to-end", 10] = (0.1,) * 3
    outcomes = [
        create_outcome(name, auc, subset, seed)
        for (name, subset), seed_aucs in aucs.items()
        for seed, auc in enumerate(seed_aucs)
    ]
    variants = [VARIANTS["graph-conv"], VARIANTS["graph-end-to-end"]]
    write_study_report(Experiment([], Recipe(Settings(), None, 3), variants, [10]), outcomes, tmp_path)
    table = read_table_cells(tmp_path)
    assert [table[name][0] for name in ("graph-conv", "Pre-trained, less end to end")] == ["0.800", "+0.200"]
    assert {file.name for file in tmp_path.glob("*.png")} == {"roc.png", "hold-out.png"}


def test_folds_are_averaged_and_not_pooled():
    outcome = create_outcome("graph-conv", 0.9, folds=(1, 2, 3))
    false_positive_rates, sensitivities = compute_mean_roc(outcome.cases)
    assert (outcome.auc, trapezoid(sensitivities, false_positive_rates)) == pytest.approx((0.9, 0.9), abs=2e-3)


def test_intervals_span_the_patients():
    cases = (
        create_outcome("graph-conv", 1.0, patients="ab").cases + create_outcome("graph-conv", 0.2, patients="cd").cases
    )
    estimate = estimate_median_auc([replace(create_outcome("graph-conv", 0), cases=cases)])
    assert astuple(estimate) == pytest.approx((0.6, 0.2, 1.0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--split train test", "both contain the patient t"),
        ("--test-split other", "no split 'other'"),
        ("--automatic unrelated", "none of the test scans"),
        ("--models image-end-to-end", "--intensities"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    phantoms.create_dataset(tmp_path / "unrelated", {"x": None})
    assert run_study(phantoms.create_dataset(tmp_path / "data", PATIENTS), tmp_path / "out", *options.split()) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
