import pytest

import graded_phantoms as phantoms
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.evaluation.adaptation import compare_adaptation
from vertebra_fracture_train.evaluation.cases import Case


def create_cases(patient_count, error):
    """Return a fracture and a normal vertebra per patient, whose probabilities are wrong by about `error`."""
    return [
        Case(f"p{i}", f"p{i}", "L1", grade, probability=abs(grade / 2 - error - i / 500), flagged=grade == 2)
        for i in range(patient_count)
        for grade in (0, 2)
    ]


@pytest.mark.parametrize(
    ("patient_count", "adapted_error", "expected"),
    [(12, 0.1, "Adapting helps"), (12, 0.6, "worse"), (12, 0.3, "no measurable difference"), (4, 0.1, "cannot show")],
)
def test_recommendation_follows_the_evidence(patient_count, adapted_error, expected):
    lines = compare_adaptation(create_cases(patient_count, 0.3), create_cases(patient_count, adapted_error))
    assert expected in lines[0]
    assert lines[1].startswith(f"Unchanged model: {patient_count} of {patient_count} fractures found, 0 false alarms")


def test_command_cross_validates_the_adaptation(tmp_path, capsys):
    phantoms.create_dataset(tmp_path / "dataset", dict.fromkeys("ab"))
    command = ["evaluate", str(tmp_path / "dataset"), "--start-from", "--output", str(tmp_path / "evaluation")]
    assert main(command) == 2
    assert main([*command, "--folds", "2", "--fit-steps", "2", "--fit-batch-size", "2", "--no-progress"]) == 0
    assert "cannot show whether adapting helps: 2 patients" in capsys.readouterr().out
    assert len(list(tmp_path.glob("evaluation/runs/adapt-*/model.safetensors"))) == 2
