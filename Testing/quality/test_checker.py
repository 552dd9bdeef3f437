from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mask_edits import (
    AXES,
    DEFAULT_LEVELS,
    build_mask,
    filter_voxels,
    get_exclusion_reasons,
    get_voxels_ras,
    load_verse,
    make_phantom,
    measure_by_level,
    remove_arches,
    transform_masks,
    truncate_masks,
)
from shared_data import DATA, needs_data
from vertebra_fracture import Pipeline
from vertebra_fracture.core.levels import THORACOLUMBAR
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import Scan, read_vertebrae
from vertebra_fracture.morphometry import Verdict
from vertebra_fracture.morphometry.features import compute_height_features, measure_height_loss
from vertebra_fracture.quality import measure_spine


class FixedChecker:
    """Accepts every candidate except the levels in `verdicts`."""

    def __init__(self, **verdicts):
        self.verdicts = verdicts

    def check_spine(self, spine):
        return {index: self.verdicts.get(spine.masks[index].level, Verdict()) for index in spine.candidates}


def test_pipeline_uses_injected_quality_checker():
    masks = truncate_masks(make_phantom(), "T12", AXES[2], 0.3)
    assert get_exclusion_reasons(masks) == {"T12": Reason.CUT}
    checker = FixedChecker(L2=Verdict(Reason.MISSHAPEN), L3=Verdict(doubts=(Doubt.HOLES,)))
    findings = Pipeline(quality_checker=checker).run(Scan(tuple(masks), None)).vertebrae
    assert [finding.reason for finding in findings] == [None, None, Reason.MISSHAPEN, None, None]
    assert Doubt.HOLES in findings[3].doubts


def test_rejected_candidates_do_not_affect_expected_heights_or_neighbors():
    masks = make_phantom(L2=("wedge", 0.3))
    rejections = {level: Verdict(Reason.SHARED) for level in DEFAULT_LEVELS if level != "L2"}
    isolated = measure_spine(masks, FixedChecker(**rejections)).vertebrae[2].sample
    in_context = measure_spine(masks, FixedChecker()).vertebrae[2].sample
    assert (isolated.above, isolated.below) == ((), ())
    assert isolated.expected_mm == pytest.approx(measure_by_level(masks[2:3])["L2"].sample.expected_mm, abs=0.2)
    assert isolated.expected_mm != pytest.approx(in_context.expected_mm, abs=0.2)


def test_accepted_candidate_without_body_is_a_fragment():
    mask = build_mask("L1", np.zeros((1, 3)), make_phantom()[0].volume)
    assert measure_spine([mask], FixedChecker()).vertebrae[0].reason == Reason.FRAGMENT


def test_cervical_levels_and_sacrum_have_exclusion_reasons():
    *upper, last = make_phantom(("C7", "T1", "T2"))
    actual = get_exclusion_reasons([*upper, replace(last, level="sacrum")])
    assert actual == {"C7": "cervical levels are not assessed", "sacrum": "the sacrum is not assessed"}


def test_orders_vertebrae_by_position():
    names = ("T11", "L1", "T13", "L4", "L6")
    spine = measure_spine([replace(mask, level=name) for mask, name in zip(make_phantom(), names, strict=True)])
    assert tuple(vertebra.mask.level for vertebra in spine.vertebrae) == names
    assert not spine.gaps
    assert all(vertebra.sample for vertebra in spine.vertebrae)


def test_reports_gap_for_omitted_collapsed_body():
    masks = make_phantom(L2=("crush", 0.7))
    (gap,) = measure_spine([mask for mask in masks if mask.level != "L2"]).gaps
    assert str(gap) == "possible missing vertebra between L1 and L3"
    assert gap.center_ras == pytest.approx(measure_by_level(masks)["L2"].center_ras, abs=3)


def test_reports_gap_next_to_truncated_body():
    masks = truncate_masks(make_phantom(L1=("crush", 0.6)), "T12", AXES[2], 0.3)
    assert not measure_spine(masks).gaps
    (gap,) = measure_spine([mask for mask in masks if mask.level != "L1"]).gaps
    assert (gap.above, gap.below) == ("T12", "L2")


@pytest.mark.parametrize("size", [1, 4, 14])
def test_excludes_fragment_without_affecting_other_levels(size):
    cube_ras = np.mgrid[:size, :size, : size // 3 + 1].reshape(3, -1).T + np.array([0, -30, 10])
    assert set(get_exclusion_reasons([build_mask("T11", cube_ras, make_phantom()[0].volume), *make_phantom()])) == {
        "T11"
    }
    assert set(get_exclusion_reasons([build_mask("T11", cube_ras, make_phantom()[0].volume)])) == {"T11"}


def test_excludes_arch_without_body():
    masks = make_phantom()
    body = measure_by_level(masks)["L2"].sample.body
    arch = filter_voxels(masks[2:3], lambda points_ras: body.frame.to_local(points_ras)[:, 1] < -body.depth_mm / 2 - 3)
    assert set(get_exclusion_reasons([*masks[:2], *arch, *masks[3:]])) == {"L2"}


@pytest.mark.parametrize("load_masks", [make_phantom, pytest.param(lambda: load_verse("014"), marks=needs_data)])
@pytest.mark.parametrize("second", [2, 3])
def test_one_label_on_two_bodies_is_reduced_to_one_with_a_doubt(load_masks, second):
    masks = list(load_masks())
    masks[1] = build_mask(masks[1].level, get_voxels_ras(masks[1], masks[second]), masks[1].volume)
    del masks[second]
    spine = measure_spine(masks)
    assert spine.vertebrae[1].mask.is_repaired
    assert Doubt.SPILL in spine.vertebrae[1].doubts
    assert len(spine.gaps) == 1
    locked = [replace(mask, is_locked=True) for mask in masks]
    assert get_exclusion_reasons(locked) == {masks[1].level: Reason.TWO_BODIES}


@pytest.mark.parametrize("load_masks", [make_phantom, pytest.param(lambda: load_verse("014"), marks=needs_data)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_two_labels_on_one_body_never_give_two_findings(load_masks, axis):
    masks = load_masks()
    frame = measure_by_level(masks)[masks[2].level].sample.body.frame
    (first,) = filter_voxels(masks[2:3], lambda points_ras: frame.to_local(points_ras)[:, axis] > 0)
    (second,) = filter_voxels(masks[2:3], lambda points_ras: frame.to_local(points_ras)[:, axis] <= 0)
    actual = measure_by_level([*masks[:2], first, replace(second, level="T13"), *masks[3:]])
    halves = [actual[first.level], actual["T13"]]
    assert Reason.SHARED in [vertebra.reason for vertebra in halves]
    assert all(measure_height_loss(vertebra.sample) < 0.2 for vertebra in halves if vertebra.sample)


@needs_data
def test_split_bodies_of_real_segmenter_are_repaired_or_excluded():
    actual = measure_by_level(read_vertebrae(DATA / "formats/slicer-exports/ct327_seg_pred.nrrd"))
    for vertebra in (actual[f"T{n}"] for n in (6, 7, 8, 10, 11)):
        assert vertebra.reason or (vertebra.mask.is_repaired and measure_height_loss(vertebra.sample) < 0.25)
    assert actual["T3"].reason or Doubt.NEIGHBOUR in actual["T3"].doubts  # the repair does not restore its height
    assert actual["T10"].sample
    assert actual["L3"].sample  # its dent is in the ground truth too
    assert not any(actual[level].reason or actual[level].doubts for level in ("L4", "L5"))


@needs_data
def test_flags_or_excludes_mask_that_includes_thecal_sac():
    actual = measure_by_level(read_vertebrae(DATA / "formats/totalsegmentator-s0009"))
    assert Doubt.CANAL_FILLED in actual["T12"].doubts
    assert [actual[level].reason for level in ("L3", "L4", "L5")] == [Reason.MISSHAPEN] * 3


def test_assesses_isolated_vertebra_and_bodies_without_arches():
    assert (
        get_exclusion_reasons(make_phantom(("L1",)))
        == get_exclusion_reasons(make_phantom(arches=False))
        == get_exclusion_reasons(make_phantom(("L1",), arches=False))
        == {}
    )
    assert [measure_by_level(make_phantom(arches=arches))["L2"].sample.has_arch for arches in (True, False)] == [
        True,
        False,
    ]


def test_rim_of_collapsed_body_is_not_an_arch():
    sample = measure_by_level(make_phantom(arches=False, L2=("biconcave", 0.7)))["L2"].sample
    assert not sample.has_arch
    assert sample.body.frame.axes_ras[1, 1] > 0.95


@needs_data
@pytest.mark.parametrize("number", ["004", "009", "012"])
def test_body_orientation_is_unchanged_without_arches(number):
    """Each spine has a severe fracture."""
    with_arches = measure_by_level(load_verse(number))
    for level, vertebra in measure_by_level(remove_arches(load_verse(number))).items():
        assert vertebra.sample.body.frame.axes_ras[1] @ with_arches[level].sample.body.frame.axes_ras[1] > 0.95, level


def test_excludes_slices_above_thickness_limit():
    assert get_exclusion_reasons(make_phantom(spacing_mm=(1.0, 1.0, 5.0))) == {}
    assert get_exclusion_reasons(make_phantom(("T4",), (1.0, 1.0, 5.0))) == {}
    assert get_exclusion_reasons(
        transform_masks(make_phantom(("T1",), (1.0, 1.0, 6.5)), np.diag([0.8, 0.8, 0.8, 1]))
    ) == {"T1": Reason.COARSE}
    assert get_exclusion_reasons(make_phantom(spacing_mm=(1.0, 1.0, 6.0))) == dict.fromkeys(
        DEFAULT_LEVELS, Reason.COARSE
    )


@pytest.mark.parametrize(
    ("signs", "message"), [((-1, -1, 1, 1), "arch lies in front"), ((-1, 1, -1, 1), "upside down")]
)
def test_flags_wrong_header_orientation(signs, message):
    assert all(
        message in vertebra.doubts[0]
        for vertebra in measure_by_level(transform_masks(make_phantom(), np.diag(signs))).values()
    )
    assert not any(vertebra.doubts for vertebra in measure_by_level(make_phantom()).values())


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10_000), st.floats(0.4, 5), st.floats(0.5, 0.999))
def test_random_masks_are_measured_or_excluded_without_errors(seed, spacing_mm, background_fraction):
    rng, masks = np.random.default_rng(seed), []
    for level in rng.choice(THORACOLUMBAR, rng.integers(1, 4), replace=False):
        noise = ndimage.gaussian_filter(rng.random(rng.integers(1, 40, 3)), rng.uniform(0, 6))
        grid = Volume(noise, np.diag([spacing_mm] * 3 + [1]))
        ijk = np.argwhere(noise >= np.quantile(noise, background_fraction)) + rng.integers(-20, 20, 3)
        masks.append(build_mask(str(level), grid.to_ras(ijk), grid))
    with np.errstate(divide="raise", invalid="raise"):
        vertebrae = measure_spine(masks).vertebrae
    for vertebra in vertebrae:
        assert np.isfinite(vertebra.center_ras).all()
        assert vertebra.reason or np.isfinite(compute_height_features(vertebra.sample)).all()
