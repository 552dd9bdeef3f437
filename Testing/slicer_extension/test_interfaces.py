"""Slicer, the command line, `batch` and Python give equal results for equal input."""

import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest

import standin_weights
from graded_phantoms import write_volume
from input_files import write_series
from slicer_host import files
from slicer_host.dicom import add_dicom_ct, add_series_node
from slicer_host.panel_driver import create_phantom
from vertebra_fracture import Pipeline
from vertebra_fracture.cli import main
from vertebra_fracture.core import Reason
from vertebra_fracture.inputs import Scan, make_synthetic_ct, read_study
from vertebra_fracture.outputs import read_results, study_to_json


def flatten_json(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flatten_json(item, f"{path}/{name}").items()}


def assert_interfaces_agree(slicer_study, scans, image, ct=None, segmenter=None):
    """Analyze the files in `scans` through the other interfaces, and compare every value in results.json."""
    options = ["--no-report", *(["--segmenter", str(segmenter)] if segmenter else [])]
    single, cohort = scans.with_name("single"), scans.with_name("cohort")
    assert main(["analyze", str(image), *(["--ct", str(ct)] if ct else []), "--output", str(single), *options]) == 0
    assert main(["batch", str(scans), "--output", str(cohort), "--jobs", "1", *options]) == 0
    (batch_results,) = cohort.glob("*/results.json")
    studies = {"Slicer": slicer_study, "analyze": read_results(single), "batch": read_results(batch_results.parent)}
    expected = flatten_json(json.loads(study_to_json(Pipeline(segmenter=segmenter).run(image, ct))))
    for interface, study in studies.items():
        assert flatten_json(json.loads(study_to_json(study))) == pytest.approx(expected, abs=1e-3), interface


def add_noise(ct):
    return replace(ct, voxels=ct.voxels + np.random.default_rng(0).integers(-5, 6, ct.voxels.shape, np.int16))


def write_series_with_gap(ct, directory):
    """Omit three slices through the body of L2, and return the series resampled to a regular grid."""
    _, paths = write_series(ct, directory)
    middle = int(np.median(np.nonzero(create_phantom().voxels == 21)[2]))
    for path in paths[middle - 1 : middle + 2]:
        path.unlink()
    return read_study(directory).ct


def write_segmenter(directory):
    pytest.importorskip("nnunetv2")
    return standin_weights.write_model(directory, ["background", *standin_weights.STRUCTURE_HU], 1.5)


@pytest.mark.parametrize("has_ct", [False, True])
def test_a_mask_gives_equal_results(driver, tmp_path, has_ct):
    mask, ct = tmp_path / "scans" / "spine_seg.nii.gz", tmp_path / "scans" / "spine_ct.nii.gz" if has_ct else None
    write_volume(create_phantom(), mask)
    if ct:
        write_volume(make_synthetic_ct(create_phantom()), ct)
    study = driver.run_analysis(files.load_volume(mask, label_map=True), ct and files.load_volume(ct)).study
    assert [finding.level for finding in study.vertebrae if finding.fractured] == ["L1"]
    assert any(finding.density_hu for finding in study.vertebrae) == has_ct
    assert_interfaces_agree(study, mask.parent, mask, ct)


def test_a_segmented_dicom_ct_with_missing_slices_gives_equal_results(driver, tmp_path, monkeypatch):
    series = tmp_path / "scans" / "series"
    ct = write_series_with_gap(add_noise(make_synthetic_ct(create_phantom())), series)
    driver.select_item(driver.panel.inputs.segmenter_choice, "Built-in")
    result = driver.run_analysis(ct=add_series_node(ct, series, monkeypatch))
    assert result, driver.status
    is_missing = [finding.reason is Reason.MISSING_SLICES for finding in result.study.vertebrae]
    assert is_missing == [False, False, False, True, False]
    assert driver.summary.startswith("Vertebral fracture at") and "missing" in driver.summary
    assert_interfaces_agree(result.study, series.parent, series, segmenter="builtin")

    files.save_scene(tmp_path / "scene.mrb")
    files.open_scene(tmp_path / "scene.mrb")
    driver.wait_until_idle()
    source, ct_node = driver.panel.result.source, driver.panel.result.ct
    for node in (source, ct_node):
        files.add_parent_transform(node, np.eye(4) + 35 * np.eye(4, k=1) * [0, 0, 0, 1])
    study = driver.run_analysis(source, ct_node).study
    assert [finding.reason is Reason.MISSING_SLICES for finding in study.vertebrae] == is_missing


def test_a_mask_on_a_dicom_ct_with_missing_slices_gets_no_density_there(driver, tmp_path, monkeypatch):
    ct = write_series_with_gap(make_synthetic_ct(create_phantom()), series := tmp_path / "series")
    write_volume(create_phantom(), mask := tmp_path / "spine_seg.nii.gz")
    study = driver.run_analysis(files.load_volume(mask, label_map=True), add_series_node(ct, series, monkeypatch)).study
    assert [finding.density_hu is None for finding in study.vertebrae[-2:]] == [True, False]
    expected = flatten_json(json.loads(study_to_json(Pipeline().run(mask, series))))
    assert flatten_json(json.loads(study_to_json(study))) == pytest.approx(expected, abs=1e-3)


def test_a_badly_segmented_ct_keeps_its_patient_id_and_is_exported(driver, set_dialog_path, tmp_path, monkeypatch):
    for index, name in enumerate(standin_weights.STRUCTURE_HU):  # the segmenter labels fat instead of bone
        monkeypatch.setitem(standin_weights.STRUCTURE_HU, name, -100 + 15 * index)
    driver.panel.inputs.segmenter.currentPath = str(write_segmenter(tmp_path / "segmenter"))
    ct = standin_weights.create_coded_ct(create_phantom())
    ct.voxels[(ct.voxels == -40) & (create_phantom().voxels == 0)] = 40  # the background becomes muscle
    ct = add_noise(ct)
    result = driver.run_analysis(ct=add_dicom_ct(ct, tmp_path / "series", monkeypatch))
    assert result, driver.status
    masks = tuple(finding.mask for finding in result.study.vertebrae)
    assert Pipeline().run(Scan(masks, ct)).is_of_another_ct, "these masks would be rejected if a user supplied them"

    result = driver.run_analysis(result.source, result.ct)
    assert result.study.exam.patient_id == "phantom"
    set_dialog_path(tmp_path / "dicom")
    driver.click(driver.panel.exports.dicom)
    driver.wait_until_idle()
    datasets = [pydicom.dcmread(path) for path in tmp_path.glob("dicom/*/*")]
    assert sorted((dataset.Modality, dataset.PatientID) for dataset in datasets) == [
        ("SEG", "phantom"),
        ("SR", "phantom"),
    ], driver.status
