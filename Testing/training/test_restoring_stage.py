"""The second pre-training stage of the restoring pair, and adaptation of the built-in model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import graded_phantoms as phantoms
from vertebra_fracture.models import DEFAULT_MODEL_PATH, load_model
from vertebra_fracture.models.networks.factory import build_network
from vertebra_fracture.models.networks.restoring.pillars import VertebraWindows
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.data.dataset import write_dataset
from vertebra_fracture_train.objectives.restoring import RestorationObjective, SimulatedBatches
from vertebra_fracture_train.simulation.columns import ColumnPool

SINGLE_PROCESS = SimpleNamespace(rank=0, size=1)


@pytest.fixture(scope="module")
def pool():
    return ColumnPool(VertebraWindows.from_samples(phantoms.create_samples()))


def test_collapses_change_the_targets_and_mask_errors_do_not(pool):
    both, collapses, mask_errors = (
        SimulatedBatches(pool, name, 64, 0, SINGLE_PROCESS).get_batch(0) for name in ("both", "collapses", "poor-masks")
    )
    np.testing.assert_array_equal(both.severity, collapses.severity)
    np.testing.assert_array_equal(both.lost_height, collapses.lost_height)
    assert not np.array_equal(both.inputs[0], collapses.inputs[0])
    assert not mask_errors.lost_height.any()

    has_target = both.loss_mask.any(axis=(2, 3))
    assert both.severity[~has_target].min() > 0.3, "only the real wedge has no known former shape"
    max_depression = (both.lost_height * both.loss_mask).sum(axis=2).max(axis=2)
    assert np.corrcoef(max_depression[has_target], both.severity[has_target])[0, 1] > 0.9


def test_the_restorer_learns(pool):
    torch.manual_seed(0)
    objective = RestorationObjective(build_network(PRESETS["default"].architecture))
    batches, optimizer = (
        SimulatedBatches(pool, "both", 16, 0, SINGLE_PROCESS),
        torch.optim.Adam(objective.parameters(), 0.003),
    )
    validation_batch = replace(batches, size=64).get_batch(999)
    before = objective(validation_batch, 0).item()
    for step in range(60):
        optimizer.zero_grad()
        objective(batches.get_batch(step), step).backward()
        optimizer.step()
    assert objective(validation_batch, 0).item() < 0.4 * before


def test_fit_adapts_the_shipped_model_to_a_stricter_reader(tmp_path):
    """This reader calls a wedge moderate that the shipped model does not."""
    built_in = load_model(device="cpu")
    samples = next(
        candidates
        for loss in (0.2, 0.17, 0.14)
        if built_in.predict(candidates := phantoms.create_samples(loss))[1].probability < 0.4
    )
    entries = [
        (replace(record, grade=min(record.grade, 2)), sample, None)
        for patient in range(12)
        for (record, _, _), sample in zip(phantoms.create_entries(f"p{patient}"), samples, strict=True)
    ]
    write_dataset(tmp_path / "own", entries)
    command = ["fit", str(tmp_path / "own"), "--start-from", "--no-progress", "--device", "cpu", "--output"]
    assert main([*command, str(tmp_path / "adapted"), "--steps", "150"]) == 0
    adapted = load_model(tmp_path / "adapted", "cpu")
    before, after = built_in.predict(samples), adapted.predict(samples)
    assert [prediction.probability > 0.5 for prediction in after] == [False, True, False]
    np.testing.assert_array_equal(after[1].surfaces.restored_points_ras, before[1].surfaces.restored_points_ras)
    assert set(adapted.trained_on.fingerprints) > set(built_in.trained_on.fingerprints)

    assert main([*command, str(tmp_path / "untouched"), "--steps", "1", "--learning-rate", "1e-9"]) == 0
    untouched = load_model(tmp_path / "untouched", "cpu").predict(samples)
    assert untouched[1].probability == pytest.approx(before[1].probability, abs=1e-4)


def test_fit_does_not_replace_the_model_that_it_starts_from(phantom_dataset, tmp_path, capsys):
    (existing_path := tmp_path / "own").write_bytes(DEFAULT_MODEL_PATH.read_bytes())
    assert (
        main(
            ["fit", str(phantom_dataset.directory), "--start-from", str(existing_path), "--output", str(existing_path)]
        )
        == 2
    )
    assert "would be replaced" in capsys.readouterr().err
    assert existing_path.read_bytes() == DEFAULT_MODEL_PATH.read_bytes()


def test_fit_does_not_replace_a_file_that_is_not_a_model(phantom_dataset, tmp_path):
    (existing_path := tmp_path / "grades.csv").write_text("scan,level,grade")
    assert main(["fit", str(phantom_dataset.directory), "--start-from", "--output", str(existing_path)]) == 2
    assert existing_path.read_text() == "scan,level,grade"
