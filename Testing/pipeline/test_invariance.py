"""Predictions are invariant to how a mask is stored."""

from functools import cache

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mask_edits import DEFAULT_LEVELS, get_verse_path
from shared_data import needs_data
from vertebra_fracture import analyze, load_model
from vertebra_fracture.inputs.phantom import make_synthetic_spine

get_model = cache(load_model)


def predict_probabilities(voxels, affine, labels="verse"):
    study = analyze(nibabel.Nifti1Image(voxels, affine, dtype=voxels.dtype), labels=labels, model=get_model())
    return {finding.level: finding.probability for finding in study.vertebrae}


@cache
def load_reference(name):
    if name == "phantom":
        spine = make_synthetic_spine(DEFAULT_LEVELS, {"L1": ("wedge", 0.2), "L3": ("crush", 0.4)}, (1.0, 1.0, 2.0))
        voxels, affine = spine.voxels, spine.ijk_to_ras
    else:
        image = nibabel.load(get_verse_path(name))
        voxels, affine = np.asarray(image.dataobj).astype(np.uint8), image.affine
    return voxels, affine, predict_probabilities(voxels, affine)


SCANS = ["phantom", *(pytest.param(number, marks=needs_data) for number in ("007", "008", "030"))]


@pytest.mark.parametrize("name", SCANS)
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    order=st.permutations([0, 1, 2]),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    padding=st.tuples(*[st.integers(0, 9)] * 3),
    dtype=st.sampled_from([np.uint8, np.int16, np.float32, np.float64]),
    rotation_deg=st.tuples(*[st.floats(-100, 100)] * 3),
    speck_count=st.integers(0, 12),
    renumbered=st.booleans(),
    seed=st.integers(0, 999),
)
def test_probabilities_are_invariant_to_storage(
    name, order, flips, padding, dtype, rotation_deg, speck_count, renumbered, seed
):
    voxels, affine, expected = load_reference(name)
    rng = np.random.default_rng(seed)
    voxels = np.pad(voxels, np.transpose([padding, padding]))
    affine = affine @ nibabel.affines.from_matvec(np.eye(3), np.negative(padding))
    background_ijk = np.argwhere(~ndimage.maximum_filter(voxels > 0, 5))
    for i, j, k in background_ijk[rng.integers(len(background_ijk), size=speck_count)]:
        voxels[i : i + 2, j : j + 2, k : k + 2] = rng.choice(np.unique(voxels)[1:])
    if renumbered:
        voxels = np.where(voxels > 0, 51 - voxels, 0)
    rigid = nibabel.affines.from_matvec(
        Rotation.from_euler("xyz", rotation_deg, degrees=True).as_matrix(), rotation_deg
    )
    image = nibabel.Nifti1Image(voxels.astype(dtype), rigid @ affine).as_reoriented(np.transpose([order, flips]))

    actual = predict_probabilities(
        np.asarray(image.dataobj), image.affine, "totalsegmentator" if renumbered else "verse"
    )
    assert actual == pytest.approx(expected, abs=0.05)


def test_analysis_is_deterministic():
    voxels, affine, expected = load_reference("phantom")
    assert predict_probabilities(voxels, affine) == expected
