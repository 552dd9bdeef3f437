import io
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from matplotlib.image import imread

from later_scans import (
    bend_spine,
    collapse_vertebra,
    make_rigid_transform,
    remove_arches,
    round_trip_study,
    shift_levels,
)
from mask_edits import load_verse, make_phantom, resample_masks, transform_masks
from shared_data import DATA, needs_data
from vertebra_fracture.core.change import ComparisonSkipReason
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.finding_parts import Surfaces
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.core.study import ModelIdentity, Study
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.longitudinal.compare import compute_changes
from vertebra_fracture.morphometry.measuring import build_findings
from vertebra_fracture.outputs.figures.change import render_change
from vertebra_fracture.outputs.prior import read_prior_results
from vertebra_fracture.outputs.results_directory import write_results
from vertebra_fracture.quality import measure_spine

POSE = make_rigid_transform(np.zeros(3), [0.1, -0.05, 0.15], np.array([20, -30, 400]))


def measure_study(masks):
    return Study(tuple(build_findings(measure_spine(masks).vertebrae)), ModelIdentity("none", "", 0.5), "cpu")


@cache
def load_study(number):
    return measure_study(load_verse(number))


@cache
def make_follow_up():
    """Simulate a follow-up of verse007: T11 has lost 6 mm anteriorly, and all names are shifted by one level."""
    later = shift_levels(transform_masks(collapse_vertebra(load_verse("007"), "T11", 6), POSE), 1)
    return measure_study(resample_masks(later, (1.2, 1.2, 2)))


def replace_finding(study, level, **values):
    findings = (finding.with_values(**values) if finding.level == level else finding for finding in study.vertebrae)
    return replace(study, vertebrae=tuple(findings))


def select_levels(study, *levels):
    return replace(study, vertebrae=tuple(finding for finding in study.vertebrae if finding.level in levels))


def get_changes(study, prior):
    return {
        finding.level: change for finding, change in zip(study.vertebrae, compute_changes(study, prior), strict=True)
    }


def get_outcomes(study, prior):
    return [change.reason or change.status for change in compute_changes(study, prior)]


@needs_data
@pytest.mark.parametrize("convert", [round_trip_study, remove_arches])
def test_collapse_is_found_despite_shifted_levels_and_pose(convert):
    actual = get_changes(make_follow_up(), convert(load_study("007")))
    assert [change.prior_level for change in actual.values()] == ["T9", "T10", "T11", "T12", "L1", "L2", "L3"]
    assert [change.status for change in actual.values()] == ["stable"] * 2 + ["new"] + ["stable"] * 4
    assert actual["T12"].height_change_mm == pytest.approx(-6, abs=1.5)
    assert actual["T12"].site <= 1


@needs_data
def test_transform_and_outline_register_prior_to_current_scan():
    change, prior = (
        get_changes(make_follow_up(), load_study("007"))["T12"],
        select_levels(load_study("007"), "T11").vertebrae[0],
    )
    corners_ras = np.c_[prior.body.compute_outline_ras(prior.body.heights_mm, change.section), np.ones(23)]
    assert np.abs(corners_ras @ (np.array(change.prior_to_today) - POSE).T).max() < 1.5
    assert np.abs((corners_ras @ POSE.T)[:, :3] - change.prior_outline_ras).max() < 1.5


@needs_data
def test_prior_finding_determines_status():
    def get_outcome(**prior):
        return get_outcomes(make_follow_up(), replace_finding(load_study("007"), "T11", **prior))[2]

    assert get_outcome(grade=2) == "worsened"
    assert get_outcome(doubts=(Doubt.SPILL,)) == ComparisonSkipReason.DOUBTFUL
    deeper = replace(select_levels(load_study("007"), "T11").vertebrae[0].body, depth_mm=50)
    assert get_outcome(body=deeper) == ComparisonSkipReason.DOUBTFUL
    assert get_outcome(slice_mm=8.0) == ComparisonSkipReason.COARSE
    assert get_outcome(reason=Reason.SHARED, body=None) == ComparisonSkipReason.PRIOR_NOT_ASSESSED
    assert (
        get_outcomes(replace_finding(make_follow_up(), "T12", doubts=(Doubt.HOLES,)), load_study("007"))[2]
        == ComparisonSkipReason.DOUBTFUL
    )
    assert get_outcomes(load_study("007"), make_follow_up())[2] == ComparisonSkipReason.TALLER


@needs_data
def test_loss_only_at_rim_is_not_a_fracture():
    body = select_levels(load_study("007"), "T11").vertebrae[0].body
    upper_mm = body.upper_mm.copy()
    upper_mm[:, :2, 2] += 7  # an osteophyte
    prior = replace_finding(load_study("007"), "T11", body=replace(body, upper_mm=upper_mm))
    assert get_changes(load_study("007"), prior)["T11"].reason == ComparisonSkipReason.RIM


@needs_data
def test_scans_with_different_and_missing_levels():
    actual = get_changes(
        select_levels(make_follow_up(), "T12", "L2", "L3", "L4"),
        select_levels(load_study("007"), "T10", "T11", "T12", "L1", "L2"),
    )
    assert [change.prior_level for change in actual.values()] == ["T11", "L1", "L2", None]
    assert actual["L4"].reason == ComparisonSkipReason.NOT_IN_PRIOR
    with pytest.raises(InputError, match="shares too few vertebrae"):
        compute_changes(
            select_levels(make_follow_up(), "L2", "L3", "L4"), select_levels(load_study("007"), "T10", "T11", "T12")
        )


@needs_data
def test_unassessed_collapse_does_not_shift_lower_matches():
    masks = load_verse("007")
    follow_up_masks = [
        *transform_masks(masks[:3], make_rigid_transform(np.zeros(3), np.zeros(3), np.array([0, 0, -24]))),
        *masks[4:],
    ]
    assert [change.prior_level for change in compute_changes(measure_study(follow_up_masks), load_study("007"))] == [
        m.level for m in follow_up_masks
    ]
    # The names hide the gap too.
    actual = compute_changes(measure_study(shift_levels(follow_up_masks, 0)), load_study("007"))
    assert all(change.prior_level in (mask.level, None) for change, mask in zip(actual, follow_up_masks, strict=True))


@needs_data
def test_thick_slices_and_different_curvature_are_stable():
    later = measure_study(resample_masks(bend_spine(load_verse("014"), 3), (1.2, 1.2, 4)))
    assert set(get_outcomes(later, load_study("014")) + get_outcomes(load_study("014"), later)) == {"stable"}
    thick, thin = (
        get_changes(study, load_study("014"))["L3"].least_detectable_mm for study in (later, load_study("014"))
    )
    assert thick > thin + 1


@needs_data
def test_two_segmentations_of_one_ct_are_stable():
    reference = measure_study(read_vertebrae(DATA / "train/totalsegmentator/s0328/segmentations"))
    other = measure_study(read_vertebrae(DATA / "formats/slicer-exports/ct328_seg_MONAI.nrrd"))
    for actual in get_outcomes(reference, other), get_outcomes(other, reference):
        assert actual.count("stable") >= 6
        assert not {"new", "worsened"} & set(actual)


@needs_data
@pytest.mark.parametrize("convert", [round_trip_study, remove_arches])
def test_different_patients_are_rejected(convert):
    for number, other in combinations(["005", "007", "014", "016"], 2):
        with pytest.raises(InputError, match="another patient"):
            compute_changes(load_study(number), convert(load_study(other)))


@needs_data
def test_equal_id_does_not_confirm_patient():
    study, other, single = (replace(load_study(number), exam=Exam("1234")) for number in ("005", "014", "016"))
    with pytest.raises(InputError, match="the same ID, but"):
        compute_changes(study, other)
    assert set(get_outcomes(study, single)) == {ComparisonSkipReason.UNCONFIRMED}


def test_ids_and_dates():
    def compare_exams(exam, prior, study=measure_study(make_phantom())):  # noqa: B008
        return set(get_outcomes(replace(study, exam=exam), replace(study, exam=prior)))

    assert compare_exams(Exam("A1", "2025-01-01"), Exam("a1 ", "2025-01-01")) == {"stable"}
    assert compare_exams(Exam("A1"), Exam("Anonymous")) == {"stable"}
    with pytest.raises(InputError, match="patient IDs differ"):
        compare_exams(Exam("ANON1"), Exam("ANON2"))
    with pytest.raises(InputError, match="dated 2025-01-02, after"):
        compare_exams(Exam(None, "2025-01-01"), Exam(None, "2025-01-02"))


def test_two_equal_matches_are_ambiguous():
    prior = measure_study(make_phantom())
    single = select_levels(prior, "L2")
    duplicate = replace(single.vertebrae[0], level="L5", center_ras=(0, 0, -300))
    duplicate = duplicate.with_values(
        body=replace(duplicate.body, frame=replace(duplicate.body.frame, center_ras=np.array(duplicate.center_ras)))
    )
    assert get_outcomes(single, prior) == ["stable"]
    assert get_outcomes(single, replace(prior, vertebrae=(*prior.vertebrae, duplicate))) == [
        ComparisonSkipReason.AMBIGUOUS
    ]


@needs_data
def test_arches_are_restored_from_meshes_of_release_0_1(tmp_path):
    (vertebra,) = measure_spine(load_verse("016")).vertebrae
    surfaces = Surfaces(vertebra.sample.body.frame.to_ras(vertebra.sample.points_mm), None, None, None)
    write_results(replace_finding(remove_arches(load_study("016")), "L1", surfaces=surfaces), tmp_path, report=False)
    later = measure_study(collapse_vertebra(load_verse("016"), "L1", 8))
    assert get_outcomes(later, read_prior_results(tmp_path)) == ["new"]
    (tmp_path / "models/L1_points.vtp").unlink()
    with pytest.raises(InputError, match="too few vertebrae"):
        compute_changes(later, read_prior_results(tmp_path))


def test_figure_shows_prior_with_or_without_masks():
    prior, study = measure_study(make_phantom()), measure_study(make_phantom(L2=("wedge", 0.3)))
    assert get_outcomes(study, prior) == ["stable", "stable", "new", "stable", "stable"]
    finding = replace(study.vertebrae[2], change=get_changes(study, prior)["L2"])
    with_masks, without_masks = (
        imread(io.BytesIO(render_change(finding, study, None, prior_study, None)))
        for prior_study in (prior, round_trip_study(prior))
    )
    half = with_masks.shape[1] // 2
    assert np.array_equal(with_masks[:, half:], without_masks[:, half:])
    assert with_masks[:, :half].mean() < without_masks[:, :half].mean() < 1


@pytest.mark.parametrize(("prior_loss", "expected"), [(0.12, "new"), (0.22, "worsened")])
def test_change_equals_the_rulers_and_needs_a_measured_deformity_to_be_worsened(prior_loss, expected):
    masks = make_phantom()
    level = masks[2].level
    exam = Exam("patient")
    prior = replace_finding(replace(measure_study(masks), exam=exam), level, grade=1, height_loss=prior_loss)
    study = replace(measure_study(collapse_vertebra(masks, level, 7)), exam=exam)
    change = get_changes(study, prior)[level]
    assert change.status == expected
    current_mm = study[level].body.heights_mm[change.section, change.site]
    assert change.height_change_mm == pytest.approx(current_mm - change.prior_heights_mm[change.site], abs=0.011)
