import json

import numpy as np
import pytest
from scipy import ndimage

from shared_data import DATA, needs_data
from vertebra_fracture import InputError
from vertebra_fracture.cli import main
from vertebra_fracture.comparison import Agreement, compare, measure_agreement
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_spine

GRID = np.diag([0.7, 1.1, 2.5, 1.0])


def make_cubes(**corners):
    """Return cubes with sides of 6 voxels, each labeled with the number in its keyword."""
    voxels = np.zeros((30, 30, 30), np.uint8)
    for key, corner in corners.items():
        voxels[tuple(slice(first, first + 6) for first in corner)] = int(key[1:])
    return Volume(voxels, GRID)


def save_labels(path, volume, names=None):
    write_nifti(volume, path, names)
    return str(path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_all_six_metrics_equal_monai(seed):
    metrics = pytest.importorskip("monai.metrics")
    import torch

    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 40, 30, 20)), (0, 3, 3, 2))
    masks = np.pad([noise[0] > 0.02, noise[0] + 0.5 * noise[1] > 0.03], [(0, 0), *[(2, 2)] * 3])
    reference, candidate = torch.from_numpy(masks)[:, None, None]
    pair = {"y_pred": candidate, "y": reference, "include_background": True}
    surfaces = pair | {"spacing": np.diag(GRID)[:3].tolist()}
    expected = [
        metrics.compute_dice(**pair),
        metrics.compute_iou(**pair),
        metrics.compute_hausdorff_distance(**surfaces),
        metrics.compute_hausdorff_distance(**surfaces, percentile=95),
        metrics.compute_average_surface_distance(**surfaces, symmetric=True),
        metrics.compute_surface_dice(**surfaces, class_thresholds=[2.0]),
    ]
    (actual,) = compare(*(Volume(mask, GRID) for mask in masks)).structures
    assert 0.3 < actual.dice < 0.9
    assert list(vars(actual).values())[1:] == pytest.approx([float(value) for value in expected], abs=1e-4)


def test_known_shift_in_millimeters():
    (actual,) = compare(make_cubes(n1=(2, 2, 2)), make_cubes(n1=(2, 2, 4))).structures
    assert (actual.dice, actual.jaccard, actual.hausdorff_mm) == pytest.approx((2 / 3, 1 / 2, 5.0))


def test_same_shape_on_different_grids():
    reference = make_cubes(n1=(2, 4, 6), n2=(10, 20, 12))
    permutation = np.array([[0, 0, 1, 0], [-1, 0, 0, 29], [0, 1, 0, 0], [0, 0, 0, 1]])
    downsampling = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    for candidate in (
        Volume(reference.voxels.transpose(1, 2, 0)[::-1], GRID @ permutation),
        Volume(reference.voxels[::2, ::2, ::2], GRID @ downsampling),
        Volume(reference.voxels.repeat(2, 0).repeat(2, 1).repeat(2, 2), GRID @ np.linalg.inv(downsampling)),
        reference.crop(np.s_[1:, 3:, 5:]),
    ):
        assert compare(reference, candidate).structures == tuple(
            Agreement(f"label {number}", 1, 1, 0, 0, 0, 1) for number in (1, 2)
        )


def test_voxels_outside_reference_image_are_counted():
    (actual,) = compare(make_cubes(n1=(2, 2, 2)).crop(np.s_[:, :, :5]), make_cubes(n1=(2, 2, 2))).structures
    assert (actual.jaccard, actual.hausdorff_mm) == pytest.approx((0.5, 7.5))


def test_mask_that_is_empty_after_resampling_has_no_distances():
    single_voxel = Volume(
        np.ones((1, 1, 1), bool), np.diag([0.1, 0.1, 0.1, 1]) + 0.3 * np.outer([1, 1, 1, 0], [0, 0, 0, 1])
    )
    assert measure_agreement("a", Volume(np.ones((3, 3, 3), bool), GRID), single_voxel) == Agreement(
        "a", 0, 0, None, None, None, 0
    )


def test_structures_are_matched_by_name_not_number(tmp_path, capsys):
    first, second, third = (2, 2, 2), (10, 10, 10), (20, 20, 20)
    reference = save_labels(
        tmp_path / "a.nii", make_cubes(n1=first, n2=second, n3=third), {1: "kidney_left", 2: "L1", 3: "aorta"}
    )
    names = {1: "vertebrae_L1", 2: "Left kidney", 3: "pancreas"}
    candidate = save_labels(tmp_path / "b.nii", make_cubes(n2=first, n1=second, n3=third), names)
    assert main(["compare", reference, candidate, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(structure["name"], structure["dice"]) for structure in result["structures"]] == [
        ("L1", 1),
        ("kidney_left", 1),
    ]
    assert (result["only_in_reference"], result["only_in_candidate"]) == (["aorta"], ["pancreas"])
    assert main(["compare", reference, candidate]) == 0
    table = capsys.readouterr().out
    assert table.splitlines()[2].split() == ["L1", "1.000", "1.000", "0.00", "0.00", "0.00", "1.000"]
    assert "Only in the reference: aorta." in table


def test_binary_mask_is_matched_by_file_name(tmp_path):
    organs = save_labels(tmp_path / "a.nii", make_cubes(n5=(2, 2, 2), n7=(9, 9, 9)), {5: "liver", 7: "pancreas"})
    (actual,) = compare(save_labels(tmp_path / "pancreas.nii", make_cubes(n1=(9, 9, 9))), organs).structures
    assert (actual.name, actual.dice) == ("pancreas", 1)


def test_unnamed_vertebrae_are_matched_with_named_ones(tmp_path):
    spine = make_synthetic_spine(("T12", "L1"), spacing_mm=2.0)
    named = save_labels(tmp_path / "a.nii", Volume(spine.voxels * 2, spine.ijk_to_ras), {38: "T12", 40: "L1"})
    assert [(structure.name, structure.dice) for structure in compare(spine, named).structures] == [
        ("T12", 1),
        ("L1", 1),
    ]


def test_empty_candidate_matches_no_structure():
    comparison = compare(make_cubes(n1=(2, 2, 2)), make_cubes())
    assert (comparison.structures, comparison.only_in_reference) == ((), ("label 1",))


def test_invalid_arguments_are_rejected(tmp_path):
    liver, spleen = (
        save_labels(tmp_path / f"{name}.nii", make_cubes(n1=(2, 2, 2)), {1: name}) for name in ("liver", "spleen")
    )
    with pytest.raises(InputError, match="no structure in common"):
        compare(liver, spleen)
    with pytest.raises(InputError, match="is empty"):
        compare(make_cubes(), liver)
    with pytest.raises(InputError, match="tolerance"):
        compare(liver, liver, tolerance_mm=-1)


@needs_data
@pytest.mark.parametrize("name", ["ct328 segmentation TS.seg.nrrd", "ct328_seg_MONAI.nrrd"])
def test_slicer_exports_overlap_ground_truth(name):
    comparison = compare(DATA / "train/totalsegmentator/s0328", DATA / "formats/slicer-exports" / name)
    assert " ".join(structure.name for structure in comparison.structures) == "T9 T10 T11 T12 L1 L2 L3 L4 L5"
    assert min(structure.dice for structure in comparison.structures[1:]) > 0.85
    assert "spleen" in comparison.only_in_candidate


def test_unnamed_spines_of_two_conventions_are_matched_by_level(tmp_path):
    levels = ("T7", "T8", "T9", "T10", "T11", "T12", "L1", "L2", "L3", "L4", "L5")
    spine = make_synthetic_spine(levels, spacing_mm=2.0)
    write_nifti(spine, tmp_path / "a_seg-vert_msk.nii")
    version_1 = np.where(spine.voxels, 42 - spine.voxels, 0).astype(np.uint8)
    write_nifti(Volume(version_1, spine.ijk_to_ras), tmp_path / "b.nii")
    structures = compare(tmp_path / "a_seg-vert_msk.nii", tmp_path / "b.nii").structures
    assert [(structure.name, structure.dice) for structure in structures] == [(level, 1) for level in levels]
