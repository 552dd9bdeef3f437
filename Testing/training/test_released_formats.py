"""Data sets, models and runs of earlier releases still work. tools/make_released_training_files.py wrote them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from training_runs import list_training_patients, read_events, read_losses
from vertebra_fracture import load_model
from vertebra_fracture.models import model_file
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.data import Dataset


@pytest.fixture
def expected(version, tmp_path, monkeypatch):
    """Extract the archive of format `version` to the working directory, and return that release's results."""
    with tarfile.open(Path(__file__).with_name(f"format_{version}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    # As after a later geometry change.
    monkeypatch.setattr(model_file, "PREPROCESSING_VERSION", model_file.PREPROCESSING_VERSION + 1)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize(("version", "name"), [(1, "template"), (1, "graph"), (2, "restoring"), (2, "small")])
def test_a_model_gives_its_released_predictions_and_recognizes_its_patients(expected, name):
    dataset, file_name = Dataset.open("data"), f"{name}.safetensors"
    predictions = load_model(file_name, "cpu").predict([dataset.read_sample(0), dataset.read_sample(1)])
    actual = np.array([[item.probability, *np.std(item.surfaces.key_points_ras, axis=0)] for item in predictions])
    released = np.array(expected["predictions"][file_name])
    np.testing.assert_allclose(actual[:, 0], released[:, 0], rtol=0.02)  # the height norms may be refitted
    np.testing.assert_allclose(actual[:, 1:], released[:, 1:], rtol=2e-3)
    assert list_training_patients(file_name, dataset) == "Jane Doe Rita Roe"


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("name", ["stopped-template", "stopped-point", "stopped-frozen", "stopped-end-to-end"])
def test_the_same_command_resumes_a_format_1_run(expected, name):
    command = expected["commands"][name].split()
    assert main(command) == 0
    run_directory = Path(f"{name}.run" if command[0] == "fit" else name)
    assert [event.step for event in read_events(run_directory).Scalars("loss")] == [3, 4]


@pytest.mark.parametrize("version", [2])
@pytest.mark.parametrize("stage", ["stopped-first-stage", "stopped-second-stage/restoring", "stopped-frozen.run"])
def test_the_same_command_resumes_a_format_2_run_with_the_released_losses(expected, stage):
    run_directory = Path(stage)
    assert main(expected["commands"][run_directory.parts[0].removesuffix(".run")].split()) == 0
    assert [event.step for event in read_events(run_directory).Scalars("loss")] == [3, 4]
    assert read_losses(run_directory) == pytest.approx(expected["losses"][stage], rel=0.01)


@pytest.mark.parametrize("version", [1])
def test_a_model_fitted_on_a_format_1_run_recognizes_its_patients_without_their_names(expected, phantom_dataset):
    options = "--pretrained template --output new --steps 1 --device cpu"
    assert main(["fit", str(phantom_dataset.directory), *options.split()]) == 0
    assert list_training_patients("new", Dataset.open("data")) == "Jane Doe Rita Roe"
    assert b"Jane Doe" not in Path("new").read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_a_data_set_trains_the_default_pair_and_suits_the_built_in_model(expected, version):
    options = ["--steps", "1", "--batch-size", "2", "--device", "cpu"]
    assert main(["pretrain", "data", "--output", "new", *options]) == 0
    assert main(["fit", "data", "--pretrained", "new", "--output", "new.safetensors", *options]) == 0
    samples = list(map(Dataset.open("data").read_sample, (0, 1)))
    assert len(load_model("new.safetensors", "cpu").predict(samples)) == 2
    normal, wedge = load_model(device="cpu").predict(samples)
    assert wedge.probability > max(normal.probability, 0.9)
    # In format 2's sparse clouds (every 12th point), version 0.2.0 also gives the normal vertebra 0.54.
    assert normal.probability < 0.5 or version == 2
