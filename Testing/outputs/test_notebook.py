import csv
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import vertebra_fracture
from example_studies import LEVELS, get_analyzed_phantom, get_phantom
from vertebra_fracture import InputError, read_results
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS
from vertebra_fracture.outputs import meshes, write_results
from vertebra_fracture.outputs.results import study_from_json, study_to_json


def test_study_is_indexed_by_level_name():
    study = get_analyzed_phantom()
    assert study["L1"] is study.vertebrae[2]
    assert "L1" in study and "L5" not in study
    assert list(study) == list(study.vertebrae)
    with pytest.raises(KeyError, match="no level 'L5'; the study has T11, T12"):
        study["L5"]


def test_embedding_is_one_dimensional_and_separates_the_fracture():
    normal, other_normal, fractured = (get_analyzed_phantom()[level].embedding for level in ("L2", "L3", "L1"))
    assert normal.ndim == 1
    assert np.linalg.norm(normal - other_normal) < np.linalg.norm(normal - fractured)


def test_dataframe_has_the_columns_and_values_of_the_csv(tmp_path):
    frame = write_results(get_analyzed_phantom(), tmp_path, report=False, models=False).to_dataframe()
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert list(frame.columns) == list(rows[0])
    assert list(frame[frame.fractured].level) == ["L1"]
    assert list(frame.anterior_mm) == pytest.approx([float(row["anterior_mm"]) for row in rows], abs=1e-4)


def test_plot_and_html_display_the_study():
    study = replace(get_analyzed_phantom(), warnings=("<script>",))
    figure = study.plot(get_phantom()[1])
    assert isinstance(figure, Figure)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert "Vertebral fracture at L1" in study._repr_html_()
    assert "<script>" not in study._repr_html_()


def test_labels_may_be_a_dict():
    labels = {np.int64(VERSE_NUMBERS[level]): level for level in LEVELS[1:]}
    assert [finding.level for finding in vertebra_fracture.analyze(get_phantom()[0], labels=labels)] == list(LEVELS[1:])
    with pytest.raises(InputError, match="'L9' is not a level"):
        vertebra_fracture.analyze(get_phantom()[0], labels={VERSE_NUMBERS["L1"]: "L9"})


def test_reloaded_results_give_their_meshes(tmp_path):
    original = write_results(get_analyzed_phantom(), tmp_path, report=False)["L1"].surfaces
    reloaded = read_results(tmp_path)["L1"].surfaces
    for create_mesh in (meshes.reconstruction, meshes.point_cloud, meshes.key_points):
        points_ras = [meshes.get_points(create_mesh(surfaces)) for surfaces in (original, reloaded)]
        np.testing.assert_allclose(*points_ras, atol=1e-3)
    np.testing.assert_allclose(reloaded.restored_points_ras, original.restored_points_ras, atol=1e-3)


def test_missing_meshes_give_an_error_that_names_the_cause():
    finding = study_from_json(study_to_json(get_analyzed_phantom()))["L1"]
    with pytest.raises(InputError, match="read_results"):
        meshes.reconstruction(finding.surfaces)
