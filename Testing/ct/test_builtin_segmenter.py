"""The built-in segmenter with its shipped weights. The synthetic CT tests the wiring, and not the accuracy."""

import json
import sys

import numpy as np
import pytest
from scipy import ndimage

from shared_data import DATA, needs_data
from standin_weights import write_standin_weights
from vertebra_fracture import InputError, Pipeline, analyze
from vertebra_fracture.cli import main
from vertebra_fracture.core import Cancelled, Listener, Reason, Volume
from vertebra_fracture.ct import BUILTIN, TOTAL_SEGMENTATOR, load_segmenter, reorient_volume, resolve_segmenter, segment
from vertebra_fracture.ct.builtin import segmenter as builtin_segmenter
from vertebra_fracture.ct.builtin.prediction import locate_column
from vertebra_fracture.inputs import make_synthetic_ct, make_synthetic_spine, read_ct, write_nifti

LEVELS = ["T12", "L1", "L2", "L3"]


@pytest.fixture(autouse=True)
def remove_totalsegmentator_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", str(tmp_path / "weights"))


@pytest.fixture(scope="module")
def ct():
    return make_synthetic_ct(make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.45)}, 1.5))


@pytest.fixture
def ct_path(ct, tmp_path):
    write_nifti(ct, tmp_path / "scans" / "anna_ct.nii.gz")
    return tmp_path / "scans" / "anna_ct.nii.gz"


def test_the_default_is_totalsegmentator_only_if_it_can_run(tmp_path, monkeypatch):
    pytest.importorskip("totalsegmentator", reason="TotalSegmentator is not installed")
    assert resolve_segmenter(None) == resolve_segmenter(None, structures=["L1"]) == BUILTIN
    assert resolve_segmenter(None, download=True) == TOTAL_SEGMENTATOR
    assert resolve_segmenter(None, structures=["pancreas"]) == TOTAL_SEGMENTATOR
    write_standin_weights(tmp_path / "weights")
    assert resolve_segmenter(None) == TOTAL_SEGMENTATOR
    assert resolve_segmenter("Builtin") == BUILTIN
    monkeypatch.setitem(sys.modules, "totalsegmentator", None)
    assert resolve_segmenter(None, download=True) == BUILTIN
    with pytest.raises(InputError, match="built-in: no such directory, and neither builtin nor totalsegmentator"):
        resolve_segmenter("built-in")


def test_analyze_and_batch_go_from_a_ct_to_findings_and_name_the_segmenter(ct_path, tmp_path):
    assert main(["analyze", str(ct_path), "--output", str(tmp_path / "single")]) == 0
    assert main(["batch", str(ct_path.parent), "--output", str(tmp_path / "cohort"), "--segmenter", "builtin"]) == 0
    for path in (tmp_path / "single" / "results.json", next(tmp_path.glob("cohort/*/results.json"))):
        results = json.loads(path.read_text())
        assert results["segmenter"] == "builtin"
        assert [vertebra["fractured"] for vertebra in results["vertebrae"]] == [False, True, False, False]
        assert all(0 < vertebra["level_confidence"] <= 1 for vertebra in results["vertebrae"])
    assert "builtin" in (tmp_path / "single" / "report.html").read_text(encoding="utf-8")


def test_the_labels_depend_on_neither_the_axis_order_nor_the_numpy_bridge(ct, monkeypatch):
    monkeypatch.delattr("torch.from_numpy")
    monkeypatch.setattr("torch.Tensor.numpy", None)
    permuted_ct = reorient_volume(ct, like=Volume(ct.voxels, np.diag([1, -1, -1, 1])[:, [1, 2, 0, 3]]))
    expected, actual = segment(ct)[0], segment(permuted_ct)[0]
    assert actual.voxels.shape == permuted_ct.voxels.shape and expected.voxels.any()
    assert (reorient_volume(actual, like=ct).voxels != expected.voxels).sum() < 10


def test_an_uncertain_body_is_not_assessed_even_from_the_saved_mask(ct_path, tmp_path, monkeypatch):
    def reject_smallest(instance):
        return instance.volume.voxels.sum() == smallest_size

    sizes = np.unique(segment(read_ct(ct_path))[0].voxels, return_counts=True)[1][1:]
    smallest_size = sizes.min()
    monkeypatch.setattr(builtin_segmenter, "is_uncertain", reject_smallest)
    assert main(["segment", str(ct_path), "--output", str(tmp_path / "mask.nii.gz")]) == 0
    expected_reasons = [Reason.UNCERTAIN if size == smallest_size else None for size in sizes]
    for path in (ct_path, tmp_path / "mask.nii.gz"):
        assert [finding.reason for finding in analyze(path).vertebrae] == expected_reasons


def test_images_without_a_spine_and_other_structures_are_rejected(ct):
    tissue_hu = 3000 * ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((60, 60, 60)), 2)
    with pytest.raises(InputError, match="found no vertebra"):
        segment(Volume(np.pad(tissue_hu, 4, constant_values=-1000), ct.ijk_to_ras))
    with pytest.raises(InputError, match="not a CT in Hounsfield units"):
        segment(Volume(np.abs(tissue_hu), ct.ijk_to_ras))
    with pytest.raises(InputError, match="the built-in segmenter has no structure 'pancreas'"):
        segment(ct, ["pancreas"], segmenter="builtin")


def test_it_reports_progress_and_can_be_cancelled(ct):
    messages = []
    with pytest.raises(Cancelled):
        load_segmenter("builtin").segment(ct, None, Listener(messages.append, cancelled=lambda: bool(messages)))
    assert messages == ["Locating the spine"]


@needs_data
def test_a_myelogram_from_outside_the_training_data_has_no_false_fracture():
    study = Pipeline(segmenter="builtin").run(DATA / "formats" / "totalsegmentator-s0009" / "ct.nii.gz")
    assert {"T12", "L1", "L2", "L3", "L4", "L5"} <= {finding.level for finding in study.assessed}
    assert not any(finding.fractured for finding in study.assessed)


@needs_data
def test_the_published_fractures_of_a_training_scan_are_found():
    study = Pipeline(segmenter="builtin").run(DATA / "extra-ct" / "sub-verse004_ct.nii.gz")
    assert [finding.level for finding in study.assessed if finding.fractured] == ["T9", "T10", "L1"]


def test_rounding_errors_in_the_spacing_do_not_shift_the_grid():
    """nibabel and ITK read slightly different spacings from one file. At 1 mm, the margins are whole voxels."""
    ct, runner = make_synthetic_ct(make_synthetic_spine(LEVELS[:2], spacing_mm=1.0)), load_segmenter(BUILTIN)._runner
    voxels = np.pad(ct.voxels, [(40, 0), (40, 0), (0, 0)], constant_values=-1000)
    first, second = (
        locate_column(runner, Volume(voxels, np.diag([spacing_mm] * 3 + [1])), lambda _: None)
        for spacing_mm in (1 - 1e-7, 1 + 1e-7)
    )
    assert first.voxels.shape == second.voxels.shape
    np.testing.assert_allclose(first.ijk_to_ras, second.ijk_to_ras, atol=1e-3)
