import numpy as np
import pytest

from later_scans import collapse_vertebra
from mask_edits import (
    AXES,
    THICK_SPACINGS_MM,
    draw_cuts,
    filter_voxels,
    get_exclusion_reasons,
    load_verse,
    make_phantom,
    measure_by_level,
    remove_arches,
    resample_masks,
    truncate_masks,
)
from shared_data import DATA, SHARED, needs_data
from vertebra_fracture.core.reasons import Reason
from vertebra_fracture.core.volume import VertebraMask, Volume
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.labelmap import split_labels
from VertebraFractureLib.state.label_map import merge_masks


@pytest.mark.parametrize("direction", AXES)
@pytest.mark.parametrize("fraction", [0.2, 0.5])
def test_excludes_truncated_phantom(direction, fraction):
    assert "L2" in get_exclusion_reasons(truncate_masks(make_phantom(), "L2", direction, fraction))


@needs_data
@pytest.mark.parametrize("number, index", [("004", 3), ("008", 3), ("010", 2), ("014", 1), ("561", 11), ("823", 14)])
def test_excludes_real_body_truncated_in_any_direction(number, index):
    masks, cuts = load_verse(number)[index - 1 : index + 2], draw_cuts(int(number), count=14, max_fraction=0.8)
    cuts[: len(AXES)] = [(axis, fraction) for axis, (_, fraction) in zip(AXES, cuts, strict=False)]
    for cut in cuts:
        assert masks[1].level in get_exclusion_reasons(truncate_masks(masks, masks[1].level, *cut)), cut


@needs_data
@pytest.mark.parametrize("seed, spacing_mm", list(enumerate(THICK_SPACINGS_MM)))
@pytest.mark.parametrize("number", ["008", "010", "014", "561"])
def test_excludes_real_body_truncated_on_thick_slices(number, seed, spacing_mm):
    masks = resample_masks([mask for mask in load_verse(number) if mask.level in ("L2", "L3", "L4")], spacing_mm)
    for cut in draw_cuts([int(number), seed], count=3, max_fraction=0.5):
        assert "L3" in get_exclusion_reasons(truncate_masks(masks, "L3", *cut)), cut


@needs_data
def test_detects_longitudinal_cut_in_real_middle_body():
    masks = [mask for mask in load_verse("007") if mask.level in ("T12", "L1", "L2")]
    direction = np.array([1, 0, 0.2])  # a staircase on these thick sagittal slices
    assert get_exclusion_reasons(truncate_masks(masks, "L1", direction, 0.3)).get("L1") == Reason.CUT


@needs_data
@pytest.mark.parametrize("direction", [(1, 0, 0.2), (0.87, 0.18, 0.47), (-0.88, -0.46, 0.15), (0.95, 0.26, 0.15)])
def test_detects_lateral_cut_on_real_thick_sagittal_slices(direction):
    masks = [mask for mask in load_verse("007") if mask.level in ("T11", "T12", "L1")]
    assert get_exclusion_reasons(truncate_masks(masks, "T12", np.array(direction), 0.25)).get("T12") == Reason.CUT


@needs_data
@pytest.mark.parametrize("spacing_mm", THICK_SPACINGS_MM)
@pytest.mark.parametrize("number", ["008", "561"])
def test_real_slice_steps_are_not_truncation(number, spacing_mm):
    assert Reason.CUT not in get_exclusion_reasons(resample_masks(load_verse(number), spacing_mm)).values()


@pytest.mark.parametrize("shape", [(1, 1, 1), (40, 1, 1), (40, 40, 1), (1, 40, 40)])
@pytest.mark.parametrize("spacing_mm", [0.3, 1])
def test_excludes_degenerate_mask(shape, spacing_mm):
    assert "L1" in get_exclusion_reasons(
        [VertebraMask("L1", Volume(np.ones(shape, bool), np.diag([*[spacing_mm] * 3, 1])))]
    )


@pytest.mark.parametrize("arches", [True, False])
def test_detects_truncation_at_end_of_scan(arches):
    assert get_exclusion_reasons(truncate_masks(make_phantom(arches=arches), "T12", AXES[2], 0.3)) == {
        "T12": Reason.CUT
    }


def test_fracture_at_end_of_column_is_not_truncation():
    assert get_exclusion_reasons(make_phantom(T12=("wedge", 0.4), L4=("biconcave", 0.4))) == {}


@needs_data
def test_real_arch_removal_plane_is_not_truncation():
    assert get_exclusion_reasons(read_vertebrae(SHARED / "cases/bodies_seg-vert_msk.nii.gz")) == {}


@needs_data
@pytest.mark.parametrize("direction", AXES)
def test_excludes_real_truncated_body_without_arch(direction):
    assert "T12" in get_exclusion_reasons(truncate_masks(remove_arches(load_verse("007")[2:5]), "T12", direction, 0.25))


@needs_data
def test_real_fracture_without_arch_at_end_of_column_is_not_truncation():
    assert get_exclusion_reasons(remove_arches(load_verse("004"))[:2]) == {}  # T9 and T10, both wedged


@needs_data
def test_distinguishes_real_flat_rim_from_cropped_corner():
    names = "19a", "23a", "26a", "26b", "27b", "28a", "38a", "41a"
    masks = {name: read_vertebrae(DATA / f"more/lumase/sub-lumase{name}_seg-vert_msk.nii.gz") for name in names}
    assert [name for name in names if get_exclusion_reasons(masks[name])] == ["19a"]


@needs_data
def test_flat_side_wall_of_real_isolated_vertebra_is_not_truncation():
    assert not any(get_exclusion_reasons([mask]) for mask in load_verse("009")[1:6])


@needs_data
def test_ignores_real_truncated_transverse_processes():
    middle_mm = measure_by_level(load_verse("014"))["L3"].center_ras[0]
    assert (
        get_exclusion_reasons(
            filter_voxels(load_verse("014"), lambda points_ras: np.abs(points_ras[:, 0] - middle_mm) < 30)
        )
        == {}
    )


@needs_data
@pytest.mark.parametrize(
    ("path", "levels"),
    [
        ("train/totalsegmentator/s0001", {"T11", "T12"}),
        ("train/totalsegmentator/s0006", {"T12", "L1"}),
        ("formats/tptbox/sub-ct_seg-vert_label-22_msk.nii.gz", {"L2", "L4"}),
        ("formats/totalsegmentator-example/totalseg_vertebrae_pp_refined.nii.gz", {"T12"}),
        ("train/verse/sub-verse006_seg-vert_msk.nii.gz", set()),  # cropped tightly
        ("train/verse/sub-verse009_seg-vert_msk.nii.gz", set()),
    ],
)
def test_detects_real_scan_boundaries(path, levels):
    assert set(get_exclusion_reasons(read_vertebrae(DATA / path))) - {"S1", "sacrum"} == levels


@needs_data
def test_flat_endplate_of_real_mid_column_wedge_is_not_truncation():
    masks = collapse_vertebra(load_verse("004"), "L3", 8)
    levels = {number: mask.level for number, mask in enumerate(masks, 1)}
    assert get_exclusion_reasons(split_labels(merge_masks(masks), names=levels)) == {}
