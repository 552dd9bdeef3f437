"""Relabeling of whole vertebrae by their bodies, on real TotalSegmentator masks with injected errors."""

import nibabel
import numpy as np
import pytest

from shared_data import DATA, needs_data
from vertebra_fracture.core.volume import Volume

pytest.importorskip("skimage", reason="TotalSegmentator is not installed")
from vertebra_fracture.ct.relabeling import LabelConflictError, relabel_by_bodies

pytestmark = needs_data
T12, L1, L2, L3, L5, S1 = 19, 20, 21, 22, 24, 25


@pytest.fixture
def masks():
    directory = DATA / "formats" / "totalsegmentator-example"
    total, bodies = (nibabel.load(directory / f"totalseg{task}.nii.gz") for task in ("", "_vertebrae_pp_refined"))
    labels = np.asarray(total.dataobj, np.uint8)
    vertebrae = Volume(np.where((labels >= 26) & (labels <= 50), 51 - labels, 0).astype(np.uint8), total.affine)
    return vertebrae, bodies.get_fdata().astype(np.uint8)


def dice(first_mask, second_mask):
    return 2 * (first_mask & second_mask).sum() / (first_mask.sum() + second_mask.sum())


def test_masks_that_agree_keep_their_outlines_and_names(masks):
    vertebrae, bodies = masks
    relabeled, changed_labels = relabel_by_bodies(vertebrae, bodies)
    assert not changed_labels and ((relabeled > 0) == (vertebrae.voxels > 0)).all()
    assert S1 in relabeled and (relabeled != vertebrae.voxels).sum() < 0.005 * (relabeled > 0).sum()


def test_shifted_levels_follow_the_bodies_with_their_arches(masks):
    vertebrae, bodies = masks
    expected, _ = relabel_by_bodies(vertebrae, bodies)
    relabeled, changed_labels = relabel_by_bodies(
        Volume(vertebrae.voxels - (vertebrae.voxels > 0), vertebrae.ijk_to_ras), bodies
    )
    assert (relabeled == expected).all() and {L1, L5} <= set(changed_labels)


@pytest.mark.parametrize("fault", ["one label on two", "two labels on one", "dropped body", "detached arch"])
def test_merged_or_split_neighbors_are_corrected(masks, fault):
    vertebrae, bodies = masks
    expected_labels = vertebrae.voxels.copy()
    _, anterior_index, superior_index = np.indices(expected_labels.shape)
    if fault == "one label on two":
        vertebrae.voxels[expected_labels == L2] = L3
    elif fault == "two labels on one":
        vertebrae.voxels[(expected_labels == L2) & (superior_index > superior_index[bodies == L2].mean())] = L1
    elif fault == "dropped body":
        vertebrae.voxels[bodies == L2] = 0
    else:
        vertebrae.voxels[expected_labels == L2] = L1
        vertebrae.voxels[(expected_labels == L2) & (anterior_index < anterior_index[bodies == L2].min() - 3)] = L2
    relabeled, _ = relabel_by_bodies(vertebrae, bodies)
    assert dice(vertebrae.voxels == L2, expected_labels == L2) < 0.8
    assert min(dice(relabeled == level, expected_labels == level) for level in (L1, L2, L3)) > 0.9


def test_a_vertebra_without_a_body_of_its_own_is_kept(masks):
    vertebrae, bodies = masks
    bodies[bodies == L2] = 0
    assert dice(relabel_by_bodies(vertebrae, bodies)[0] == L2, vertebrae.voxels == L2) > 0.99


def test_a_collapsed_body_that_was_not_counted_or_counted_twice_is_never_absorbed(masks):
    vertebrae, bodies = masks
    above = (bodies > 0) & (bodies < L2)
    with pytest.raises(LabelConflictError, match="skipped a vertebra"):
        relabel_by_bodies(vertebrae, np.where(bodies == L2, 0, bodies + above))
    anterior_index = np.indices(bodies.shape)[1]
    fragment = (bodies == L2) & (anterior_index > anterior_index[bodies == L2].mean())
    with pytest.raises(LabelConflictError, match="fragments of one body"):
        relabel_by_bodies(vertebrae, bodies - (above | fragment))
    with pytest.raises(LabelConflictError, match="found no body"):
        relabel_by_bodies(vertebrae, bodies * 0)
