import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import auc, cohen_kappa_score, roc_auc_score

from example_studies import create_cohort, get_entry, grade_findings, hash_directory
from shared_data import DATA, needs_data
from vertebra_fracture import analyze
from vertebra_fracture.cli import main
from vertebra_fracture.cohort.grades import GradedCohort, GradedVertebra
from vertebra_fracture.cohort.listing import Cohort
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.cohort.summary import summarize_cohort
from vertebra_fracture.cohort.summary.figures import compute_cohort_statistics
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.outputs.results_directory import read_results, write_results


def write_table(path, **grades):
    rows = [
        f"{scan},L{number},{grade}"
        for scan, scan_grades in grades.items()
        for number, grade in enumerate(scan_grades, 1)
    ]
    path.write_text("\n".join(["scan,level,grade", *rows]))
    return path


def test_the_statistics_equal_a_direct_count(tmp_path, capsys):
    rng = np.random.default_rng(0)
    names = [f"{patient}{scan}" for patient in "abcdefgh" for scan in (1, 2)]
    model = rng.choice(4, (len(names), 3), p=[0.7, 0.15, 0.1, 0.05])
    reader = np.clip(model + rng.choice([-1, 0, 0, 0, 1], model.shape), 0, 3)
    create_cohort(tmp_path, **dict(zip(names, model.tolist(), strict=True)))
    table = write_table(tmp_path / "=site <b>.csv", **dict(zip(names, reader, strict=True)))
    assert main(["summarize", str(tmp_path), "--grades", str(table)]) == 0
    statistics = json.loads((tmp_path / "statistics.json").read_text())
    for name, grades in {"model": model, "=site <b>": reader}.items():
        proportion = statistics["prevalence"][name]
        assert (
            proportion["low"]
            < proportion["estimate"]
            == (grades.reshape(8, -1) >= 2).any(1).mean()
            < proportion["high"]
        )
    (pair,) = statistics["agreement"]
    assert (pair["a"], pair["b"], pair["vertebrae"]) == ("model", "=site <b>", model.size)
    for name, weights in {"kappa": None, "quadratic_kappa": "quadratic"}.items():
        assert pair[name]["estimate"] == pytest.approx(cohen_kappa_score(model.flat, reader.flat, weights=weights))
    sensitivity = statistics["accuracy"]["sensitivity"]
    assert (sensitivity["count"], sensitivity["of"]) == (((model >= 2) & (reader >= 2)).sum(), (reader >= 2).sum())
    assert "<b>" not in (tmp_path / "statistics.html").read_text(encoding="utf-8")
    assert "model,'=site" in (tmp_path / "agreement.csv").read_text()
    assert "Quadratic kappa" in capsys.readouterr().out


def test_signed_readings_and_tables_are_readers_and_an_adjudicator_is_final(tmp_path):
    cohort = create_cohort(tmp_path, a=[2, 0, 0], b=[0, 0, 0])
    for name, exam in {"a": Exam(age_years=81, sex="F"), "b": Exam(age_years=55, sex="M")}.items():
        write_results(replace(read_results(tmp_path / name), exam=exam), tmp_path / name, report=False)
    store = ReadingStore(tmp_path)
    store.record_decisions(Reader("One"), get_entry(tmp_path, "a"), grade_findings(cohort, "a", 2, 2, 0), sign=True)
    store.record_decisions(Reader("One"), get_entry(tmp_path, "b"), grade_findings(cohort, "b", 3, None, None))
    store.record_decisions(
        Reader("Chief", adjudicator=True), get_entry(tmp_path, "a"), grade_findings(cohort, "a", 3, None, None)
    )
    statistics = summarize_cohort(tmp_path, [write_table(tmp_path / "two.csv", a=[1, 0, 0, 2], c=[0])])
    assert statistics.readers == ["model", "One", "two"]
    assert (tmp_path / "final_grades.csv").read_text().split()[1:] == ["a,a,L1,3", "a,a,L3,0", "a,a,L4,2"]
    assert statistics.counts["vertebrae on whose fracture the readers are split"] == 1
    assert statistics.counts["final fractures not assessed"] == 1
    assert [warning.split(":")[0][:22] for warning in statistics.warnings] == [
        "1 of the 2 scans in tw",
        "readings that are begu",
    ]
    groups = {
        prevalence.group: prevalence.figure.count
        for prevalence in statistics.prevalences
        if prevalence.reader == "model"
    }
    assert groups.items() >= {"80 to 89": 1, "50 to 59": 0, "F": 1, "M": 0, "L1": 1, "0": 5}.items()


def test_a_table_of_other_scans_or_with_an_output_name_is_rejected_and_kept(tmp_path, capsys):
    create_cohort(tmp_path, a=[0])
    for name, scan, cause in [
        ("other.csv", "z", "names none of the studies"),
        ("final_grades.csv", "a", "is an input"),
    ]:
        table, before = write_table(tmp_path / name, **{scan: [0]}), hash_directory(tmp_path)
        assert main(["summarize", str(tmp_path), "--grades", str(table)]) == 2
        assert cause in capsys.readouterr().err
        assert hash_directory(tmp_path) == before


def test_a_cohort_of_release_0_1_is_summarized(tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(Path(__file__).parents[1] / "outputs/results_0.1.0.json", tmp_path / "a/results.json")
    (tmp_path / "studies.csv").write_text(
        "study,patient,category,highest_probability,summary\na,p,check,0,\nb,q,failed,,x"
    )
    statistics = summarize_cohort(tmp_path)
    assert (statistics.counts["studies"], statistics.counts["studies failed"], statistics.counts["vertebrae"]) == (
        2,
        1,
        3,
    )
    assert statistics.readers == ["model", "unnamed reader"]


def update_study(directory, **values):
    write_results(replace(read_results(directory), **values), directory, report=False, models=False)


def test_accuracy_omits_training_patients_and_lists_disagreements(tmp_path):
    create_cohort(tmp_path, a=[2, 0], b=[0, 3], c=[0, 0], d=[3, 3])
    update_study(tmp_path / "d", is_training_scan=True)
    table = write_table(tmp_path / "reader.csv", a=[2, 2], b=[0, 0], c=[0, 0, 0], d=[3, 3])
    statistics = summarize_cohort(tmp_path, [table])
    counts = [(p.count, p.of) for p in (statistics.accuracy["sensitivity"], *statistics.patient_accuracy.values())]
    assert counts == [(1, 2), (1, 1), (1, 2), (1, 2), (1, 1)]
    assert statistics.agreement[0].vertebrae == 6
    assert (statistics.counts["vertebrae"], statistics.counts["vertebrae not assessed"]) == (8, 0)
    assert statistics.counts["graded levels that the masks lack"] == 1
    expected_auc = roc_auc_score([1, 1, 0, 0, 0, 0], [0.8, 0.02, 0.02, 0.98, 0.02, 0.02])
    curve = statistics.roc["vertebrae"]
    assert curve.auc.estimate == pytest.approx(expected_auc)
    assert auc(curve.false_positive_rates, curve.true_positive_rates) == pytest.approx(expected_auc)
    assert [(row.study, row.level) for row in statistics.disagreements] == [("a", "L2"), ("b", "L2")]
    assert 'href="./a/results.csv"' in (tmp_path / "statistics.html").read_text(encoding="utf-8")
    assert 'href="statistics.html"' in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert (tmp_path / "roc.pdf").read_bytes().startswith(b"%PDF")


def test_levels_option_restricts_the_statistics(tmp_path, capsys):
    create_cohort(tmp_path, a=[2, 0, 0], b=[0, 0, 3])
    assert main(["summarize", str(tmp_path), "--levels", "T12-l2"]) == 0
    statistics = json.loads((tmp_path / "statistics.json").read_text())
    assert (statistics["levels"], statistics["prevalence"]["model"]["estimate"]) == (["L1", "L2"], 0.5)
    assert main(["summarize", str(tmp_path), "--levels", "L1-X9"]) == 2
    assert "'L1-X9' is neither a level" in capsys.readouterr().err


def test_prevalence_is_grouped_by_manifest_columns():
    vertebrae = [
        GradedVertebra(name, name, "L1", Exam(), {"model": grade}, mask_level="L1", columns={"site": site})
        for name, grade, site in [("a", 2, "north"), ("b", 0, "north"), ("c", 0, "south")]
    ]
    statistics = compute_cohort_statistics(Cohort("", ()), GradedCohort(vertebrae=vertebrae))
    rows = [(row.group, row.figure.count, row.figure.of) for row in statistics.prevalences if row.by == "column:site"]
    assert rows == [("north", 1, 2), ("south", 0, 1)]


@needs_data
@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("train/verse/sub-verse006_seg-vert_msk.nii.gz", "renamed.nii.gz", True),
        ("check/verse073_seg.nii.gz", "verse006_seg.nii.gz", True),
        ("check/verse073_seg.nii.gz", "verse073_seg.nii.gz", False),
    ],
)
def test_training_scan_is_recognized_by_voxels_or_name(tmp_path, source, name, expected):
    assert analyze(shutil.copy(DATA / source, tmp_path / name), labels="verse").is_training_scan == expected
