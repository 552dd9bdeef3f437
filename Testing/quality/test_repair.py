"""Damaged masks are repaired and reported as such. Clean masks and fractures are left alone."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from safetensors.torch import save_file
from torch import zeros

from mask_edits import filter_voxels, load_verse, make_phantom, measure_by_level
from poor_masks import fuse_discs
from shared_data import DATA, needs_data
from vertebra_fracture import Pipeline, analyze
from vertebra_fracture.core import Reason, Volume
from vertebra_fracture.inputs import Scan, read_ct, read_vertebrae
from vertebra_fracture.models.repair_network import WEIGHTS_METADATA, load_repair_network
from vertebra_fracture.outputs import read_results, wording, write_results
from vertebra_fracture.quality import ADDED_LABEL, compute_repair_difference, repair_masks

get_pipeline = cache(Pipeline)


def run_pipeline(masks, ct=None, **options):
    return get_pipeline().run(Scan(tuple(masks), ct), **options)


def remove_ball(masks, index, offset_mm, radius_mm):
    """Remove a ball whose center is `offset_mm` from that of the body at `index`."""
    center_ras = measure_by_level(masks)[masks[index].level].sample.body.frame.to_ras(np.array(offset_mm))
    damaged = filter_voxels([masks[index]], lambda points: np.linalg.norm(points - center_ras, axis=1) > radius_mm)
    return [*masks[:index], *damaged, *masks[index + 1 :]]


@cache
def make_hollow_phantom():
    return remove_ball(make_phantom(), 2, (0, 2, 0), 9)


@pytest.mark.parametrize("fracture", [("wedge", 0.3), ("wedge", 0.6), ("crush", 0.5), ("biconcave", 0.5)])
def test_leaves_phantom_fractures_unchanged(fracture):
    masks = make_phantom(L2=fracture)
    assert [mask.volume for mask in repair_masks(masks)] == [mask.volume for mask in masks]


@needs_data
@pytest.mark.parametrize("number", ["004", "009", "012"])
def test_leaves_expert_masks_of_fractures_unchanged(number):
    scored = repair_masks(load_verse(number))
    assert not any(mask.is_repaired for mask in scored)
    assert min(mask.quality for mask in scored[1:-1]) > 0.65


def test_fills_cavity_without_modifying_input():
    masks = make_hollow_phantom()
    voxels = masks[2].volume.voxels.copy()
    study = run_pipeline(masks)
    assert [finding.mask_repaired for finding in study.vertebrae] == [False, False, True, False, False]
    finding = study["L2"]
    assert finding.grade == 0
    assert finding.mask is masks[2]
    assert np.array_equal(masks[2].volume.voxels, voxels)
    difference = compute_repair_difference(finding)
    missing_count = make_phantom()[2].volume.voxels.sum() - voxels.sum()
    assert (difference.voxels == ADDED_LABEL).sum() == pytest.approx(missing_count, rel=0.25)
    assert compute_repair_difference(study["L1"]) is None


def test_keeps_fracture_of_damaged_mask():
    masks = make_phantom(L2=("wedge", 0.45))
    finding = run_pipeline(remove_ball(masks, 2, (0, -4, 0), 10))["L2"]
    assert finding.fractured
    assert finding.height_loss == pytest.approx(run_pipeline(masks)["L2"].height_loss, abs=0.1)


def test_locked_mask_is_scored_but_not_repaired():
    study = run_pipeline(make_hollow_phantom(), repair=False)
    assert not any(finding.mask_repaired for finding in study.vertebrae)
    assert study["L2"].mask_quality <= 0.5 < study["L1"].mask_quality


def test_repair_is_independent_of_axis_order():
    def permute(volume):
        flipped = volume.with_voxels_at(volume.voxels[::-1], np.array([len(volume.voxels) - 1, 0, 0]))
        return Volume(flipped.voxels.transpose(2, 0, 1), (flipped.ijk_to_ras * [-1, 1, 1, 1])[:, [2, 0, 1, 3]])

    masks = make_hollow_phantom()
    expected, actual = repair_masks(masks)[2], repair_masks([replace(m, volume=permute(m.volume)) for m in masks])[2]
    assert actual.is_repaired
    assert actual.quality == pytest.approx(expected.quality, abs=1e-4)
    assert np.array_equal(actual.volume.voxels, expected.volume.voxels)


def test_results_show_and_store_the_repair(tmp_path):
    study = write_results(run_pipeline(make_hollow_phantom()), tmp_path, models=False)
    assert not any("left out" in warning for warning in study.warnings)
    assert "Repaired masks" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Mask repaired at L2" in wording.summary(read_results(tmp_path))
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        assert [row["mask_repaired"] for row in csv.DictReader(file)].count("true") == 1
    reread = analyze(tmp_path / "repaired_mask.nii.gz")
    assert not reread["L2"].mask_repaired
    assert reread["L2"].height_loss == pytest.approx(study["L2"].height_loss, abs=0.01)

    write_results(run_pipeline(make_phantom()), tmp_path, report=False, models=False)
    assert not (tmp_path / "repaired_mask.nii.gz").exists()


def test_possible_fracture_leads_headline_until_reader_decides():
    study = run_pipeline(make_phantom())
    suspect = replace(study["L2"], reason=Reason.MISSHAPEN, possible_fracture=True)
    study = replace(study, vertebrae=(*study.vertebrae[:2], suspect, *study.vertebrae[3:]))
    assert wording.summary(study).startswith("Possible fracture, check the mask: L2")
    reviewed = replace(study, vertebrae=tuple(finding.with_review(grade=0) for finding in study.vertebrae))
    assert "ossible fracture" not in wording.summary(reviewed)


@needs_data
@pytest.mark.parametrize("segmenter", "abcd")
def test_ragged_severe_fracture_is_found_or_reported_as_possible(segmenter):
    masks = read_vertebrae(
        DATA / f"segmenters/{segmenter}/verse/sub-verse026_seg.nii.gz", DATA / "segmenters/labels.csv"
    )
    finding = run_pipeline(masks)["T12"]
    if segmenter == "b":  # too little of this body is labelled for the network to recognize it
        assert finding.fractured or finding.reason
    else:
        assert finding.fractured or finding.possible_fracture


@needs_data
@pytest.mark.parametrize(
    "is_removed",
    [lambda x, y, z: z > 8 - 0.35 * y, lambda x, y, z: x**2 + y**2 + (z - 20) ** 2 < 17**2],
    ids=["wedge", "depression"],
)
def test_bone_that_only_the_ct_shows_is_no_height_loss(is_removed):
    masks, ct = list(load_verse("014")), read_ct(DATA / "more/ct/sub-verse014_ct.nii.gz")
    body = measure_by_level(masks)["L3"].sample.body
    masks[2:3] = filter_voxels(
        masks[2:3], lambda points: ~(body.contains_points(points) & is_removed(*body.frame.to_local(points).T))
    )
    assert run_pipeline(masks)["L3"].fractured
    study = run_pipeline(masks, ct)
    assert study["L3"].grade == 0
    assert [finding.level for finding in study.vertebrae if finding.mask_repaired] == ["L3"]


@needs_data
@pytest.mark.parametrize("number", ["007", "012"])
def test_ct_does_not_repair_real_fractures(number):
    scored = repair_masks(load_verse(number), read_ct(DATA / f"more/ct/sub-verse{number}_ct.nii.gz"))
    assert any(mask.is_collapsed for mask in scored)
    assert not any(mask.is_repaired for mask in scored)


@needs_data
@pytest.mark.parametrize("shift_mm", [-12, 8])
def test_ct_that_does_not_fit_leaves_the_findings_unchanged(shift_mm):
    masks, ct = load_verse("007"), read_ct(DATA / "more/ct/sub-verse007_ct.nii.gz")
    ijk_to_ras = ct.ijk_to_ras.copy()
    ijk_to_ras[2, 3] += shift_mm
    studies = run_pipeline(masks, replace(ct, ijk_to_ras=ijk_to_ras)), run_pipeline(masks)
    actual, expected = ([(finding.grade, finding.mask_repaired) for finding in study.vertebrae] for study in studies)
    assert actual == expected


@needs_data
@pytest.mark.parametrize("shell_mm", [4, np.inf])
def test_finds_severe_fracture_in_ankylosed_spine(shell_mm):
    masks = [mask for mask in load_verse("012") if mask.level in ("T11", "T12", "L1", "L2", "L3")]
    study = run_pipeline(fuse_discs(masks, shell_mm))
    assert [finding.level for finding in study.vertebrae if finding.fractured] == ["L1"]


@needs_data
def test_bridges_at_the_rims_are_removed_and_give_no_fracture():
    study = run_pipeline(fuse_discs(load_verse("014"), 4))
    assert all(finding.mask_repaired for finding in study.vertebrae[1:-1])
    assert [finding.fractured for finding in study.vertebrae] == [False] * 5


def test_rejects_weights_of_newer_format(tmp_path):
    save_file({"weight": zeros(1)}, tmp_path / "new.safetensors", WEIGHTS_METADATA | {"format_version": "2"})
    with pytest.raises(ValueError, match="format_version='2'"):
        load_repair_network(tmp_path / "new.safetensors")
