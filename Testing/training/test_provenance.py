"""A model file contains no name, and still identifies its training patients."""

import re

import numpy as np
import pytest

import graded_phantoms as phantoms
from training_runs import MINIMAL_SETTINGS, list_training_patients
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.models import DEFAULT_MODEL_PATH
from vertebra_fracture_train.data.prepare import prepare_dataset
from vertebra_fracture_train.training.fit import fit_model


def prepare_masks(directory, masks):
    for name, mask in masks.items():
        phantoms.write_volume(mask, directory / "masks" / f"{name}.nii")
    rows = "".join(f"{name},T12,0\n{name},L1,3\n" for name in masks)
    (directory / "masks/grades.csv").write_text(f"scan,level,grade\n{rows}")
    return prepare_dataset([directory / "masks"], directory / "data", labels="verse").dataset


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("provenance")
    fit_model(
        prepare_masks(directory, {"mrn4711": phantoms.create_spine(), "verse004": phantoms.create_spine(0.45)}),
        directory / "model",
        MINIMAL_SETTINGS,
    )
    return directory / "model"


def test_the_file_contains_no_name(model):
    assert not [name for name in (b"mrn4711", b"verse004") if name in model.read_bytes()]


def test_patients_match_by_mask_for_any_user_and_by_name_for_the_training_user(model, tmp_path, monkeypatch):
    spine, other = phantoms.create_spine(), phantoms.create_spine(0.3)
    transposed = Volume(np.pad(spine.voxels, 2).transpose(2, 0, 1), spine.ijk_to_ras[:, [2, 0, 1, 3]])
    data = prepare_masks(tmp_path, {"renamed": transposed, "mrn4711": other, "verse004": other, "unrelated": other})
    assert list_training_patients(model, data) == "mrn4711 renamed verse004"
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # another user can match only public names
    assert list_training_patients(model, data) == "renamed verse004"


def test_the_default_model_has_no_names_and_recognizes_its_verse_patients(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    data = phantoms.create_dataset(tmp_path / "data", dict.fromkeys(["verse012", "verse018", "verse026"]))
    assert list_training_patients(DEFAULT_MODEL_PATH, data) == "verse012 verse026"
    assert not re.search(rb"verse\d{3}|s0327", DEFAULT_MODEL_PATH.read_bytes())
