import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from vertebra_fracture_train.evaluation.cases import Case, Evaluation
from vertebra_fracture_train.evaluation.report import write_evaluation
from vertebra_fracture_train.evaluation.scoring import find_disagreements, score
from vertebra_fracture_train.evaluation.statistics import compute_auc, compute_grade_kappa, compute_macro_f1


def create_case(patient, level, grade, probability, **fields):
    return Case(patient, patient, level, grade, probability=probability, flagged=probability >= 0.5, **fields)


def sample_cases(patients=30, seed=0):
    rng = np.random.default_rng(seed)
    return [
        create_case(
            f"p{p}", f"L{n}", grade, round(min(1, rng.random() * 0.7 + 0.15 * grade), 1), predicted_grade=predicted
        )
        for p in range(patients)
        for n, (grade, predicted) in enumerate(rng.choice(4, (5, 2), p=[0.7, 0.1, 0.1, 0.1]).tolist(), 1)
    ]


EXAMPLE_CASES = [
    create_case("a", "L1", 3, 0.9, shape="wedge", predicted_shape="wedge", distance_mm=1.0, average_distance_mm=3.0),
    create_case("a", "L2", 0, 0.1, distance_mm=2.0, average_distance_mm=2.0),
    Case("b", "b", "L1", 2, "crush", reason="cut"),
    create_case("b", "L2", 0, 0.2),
    create_case("c", "L1", 0, 0.6),
    create_case("c", "L2", None, 0.99),
    create_case("d", "L1", 1, 0.8, shape="wedge", predicted_shape="biconcave"),
    create_case("e", "L1", None, 0.7),
    create_case("e", "L2", None, 0.1),
]


def test_metrics_equal_manually_computed_values():
    values = {
        key: {name: estimate and estimate.value for name, estimate in section.items()}
        for key, section in score(EXAMPLE_CASES).items()
    }
    brier = (0.01 + 0.01 + 1 + 0.04 + 0.36) / 5
    assert values["vertebra"] == pytest.approx({"auc": 0.5, "sensitivity": 0.5, "specificity": 2 / 3, "brier": brier})
    assert values["patient"] == pytest.approx({"auc": 0.5, "sensitivity": 0.5, "specificity": 0, "brier": 1.01 / 3})
    assert values["coverage"] == pytest.approx({"graded_assessed": 5 / 6, "all_assessed": 8 / 9})
    assert (values["grading"]["shape_agreement"], values["ungraded"]["flagged"]) == (0.5, 0.5)
    assert values["reconstruction"] == pytest.approx({"distance_mm": 1.5, "average_mm": 2.5, "gain": 0.4})
    assert values["fracture_reconstruction"]["distance_mm"] == 1


def test_weighted_statistics_agree_with_scikit_learn():
    cases = sample_cases()
    binary = [case for case in cases if case.grade != 1]
    for weights in np.random.default_rng(1).integers(0, 4, (5, len(cases))):
        labels, predictions = [case.grade for case in cases], [case.predicted_grade for case in cases]
        expected = metrics.f1_score(labels, predictions, average="macro", sample_weight=weights)
        assert compute_macro_f1(cases, weights[None])[0] == pytest.approx(expected)
        for cost in (None, "quadratic"):
            expected = metrics.cohen_kappa_score(labels, predictions, weights=cost, sample_weight=weights)
            assert compute_grade_kappa(cases, weights[None], quadratic=bool(cost))[0] == pytest.approx(expected)
        labels, scores = [case.grade > 1 for case in binary], [case.probability for case in binary]
        expected = metrics.roc_auc_score(labels, scores, sample_weight=weights[: len(binary)])
        assert compute_auc(binary, weights[None, : len(binary)])[0] == pytest.approx(expected)


def test_intervals_resample_patients_and_not_vertebrae_or_seeds():
    cases = [create_case(f"p{n}", "L1", 0, 0.9 * (n < 30)) for n in range(100)]
    baseline = score(cases)["vertebra"]["specificity"]
    assert baseline.interval == pytest.approx((0.61, 0.79), abs=0.015)  # 0.7 +- 1.96 sqrt(0.7 * 0.3 / 100)
    for copies in ([replace(case, level="L2") for case in cases], [replace(case, seed=1) for case in cases]):
        assert score(cases + copies)["vertebra"]["specificity"].interval == pytest.approx(baseline.interval)


def test_seeds_are_scored_separately_and_averaged():
    first, second = (
        sample_cases(),
        [replace(case, probability=case.probability / 100, seed=1) for case in sample_cases(seed=1)],
    )
    separate = [score(cases)["vertebra"]["auc"].value for cases in (first, second)]
    combined = score(first + second)["vertebra"]["auc"]
    assert (combined.by_seed, combined.value) == (pytest.approx(separate), pytest.approx(np.mean(separate)))


def test_a_perfect_small_sample_is_not_shown_as_certain():
    scores = score([create_case(f"p{n}", "L1", 3 * (n < 3), 0.9 * (n < 3)) for n in range(6)])["vertebra"]
    assert scores["sensitivity"].interval == pytest.approx((0.292, 1), abs=1e-3)  # Clopper-Pearson for 3 of 3
    assert (scores["auc"].value, scores["auc"].interval) == (1, None)


def test_disagreements_are_sorted_by_descending_error():
    named = [(item.case.scan, item.case.level) for item in find_disagreements(EXAMPLE_CASES)]
    assert named == [("b", "L1"), ("c", "L1"), ("c", "L2"), ("e", "L1")]


def test_the_report_pools_sources_and_keeps_names_as_text(tmp_path):
    markup_case = create_case("=1+1|<b>", "L1", 0, 0.95, source="other")
    text = write_evaluation(
        Evaluation((*(replace(case, source="few") for case in EXAMPLE_CASES), markup_case)), tmp_path
    )
    assert r"=1+1\|\<b> L1" in text
    assert "not assessed: cut" in text
    assert "1 not assessed" in text
    scores = json.loads((tmp_path / "evaluation.json").read_text())["scores"]
    assert [scores[name]["vertebra"]["specificity"]["cases"] for name in ("pooled", "few", "other")] == [4, 3, 1]
    assert scores["other"]["vertebra"]["auc"] is None
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert (len(rows), rows[-1]["scan"], rows[2]["probability"]) == (10, "'=1+1|<b>", "0.0")
    assert {path.stem for path in tmp_path.glob("*.png")} == {"roc", "reliability", "confusion"}

    assert "Scans without grades" in write_evaluation(Evaluation(tuple(EXAMPLE_CASES[-2:])), tmp_path)
    assert not list(tmp_path.glob("*.png"))
