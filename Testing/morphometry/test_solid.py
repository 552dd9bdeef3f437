"""The optimized routines agree with scipy, and distant specks do not enlarge a mask."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mask_edits import make_phantom
from vertebra_fracture.core.body import Frame
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.morphometry import measure_candidates
from vertebra_fracture.morphometry.components import MIN_COMPONENT_FRACTION, select_main_components
from vertebra_fracture.morphometry.solid import build_solid


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10_000), st.floats(0.1, 0.7))
def test_components_match_scipy(seed, density):
    voxels = np.pad(np.random.default_rng(seed).random((9, 12, 10)) < density, 1)
    labels = ndimage.label(voxels)[0]
    sizes = np.bincount(labels[voxels])
    selected, _ = select_main_components(Volume(voxels, np.diag([0.1, 0.1, 0.1, 1])))
    assert np.array_equal(
        voxels if selected is None else selected, (sizes >= MIN_COMPONENT_FRACTION * sizes.max())[labels]
    )


@pytest.mark.parametrize("spacing_mm", [0.5, 1.0, (3.0, 1.0, 1.0), (1.0, 3.0, 5.0)])
def test_occupancy_is_aligned_with_mask_and_matches_scipy_interpolation(spacing_mm):
    mask = make_phantom(("L1",), spacing_mm)[0].volume
    solid, center_ras = build_solid(mask), mask.get_foreground_points_ras().mean(0)
    assert solid.occupancy.to_ras(np.array(ndimage.center_of_mass(solid.occupancy.voxels))) == pytest.approx(
        center_ras, abs=0.05
    )
    frame = Frame(center_ras, Rotation.random(random_state=0).as_matrix())
    points_mm = np.random.default_rng(0).uniform(-50, 50, (40, 50, 3))
    expected = solid.occupancy.sample(frame.to_ras(points_mm)) / solid.max_occupancy
    assert expected.max() == pytest.approx(1, abs=0.01)
    assert solid.sample_occupancy(frame, points_mm) == pytest.approx(expected, abs=1e-3)


def test_reading_drops_distant_specks_and_keeps_distant_vertebra():
    spine = make_synthetic_spine(("L1", "L2", "L3"), spacing_mm=2.0)
    voxels = np.pad(spine.voxels, 70)
    clean = read_vertebrae(Volume(voxels.copy(), spine.ijk_to_ras), "verse")
    voxels[0, 0, :3] = voxels[-1, -1, -3:] = 20, 21, 22
    voxels[:12, -12:, :12] = 22
    *specked, doubled = read_vertebrae(Volume(voxels, spine.ijk_to_ras), "verse")
    for before, after in zip(clean, specked, strict=False):
        assert np.array_equal(before.volume.voxels, after.volume.voxels)
    assert doubled.volume.voxels.sum() >= clean[2].volume.voxels.sum() + 12**3


@pytest.mark.parametrize("is_changed", [False, True])
def test_measuring_with_a_previous_result_gives_the_same_bodies(is_changed):
    originals = make_phantom(spacing_mm=2.0)
    masks = [replace(mask, level_confidence=0.5) for mask in originals]
    if is_changed:
        masks[1] = replace(masks[1], volume=masks[1].volume.crop(np.s_[:, :, :-4]))
    previous = measure_candidates(originals)
    expected, actual = measure_candidates(masks), measure_candidates(masks, previous)
    assert actual.masks == expected.masks and actual.candidates[0].solid is previous.candidates[0].solid
    for index, candidate in expected.candidates.items():
        np.testing.assert_array_equal(actual.candidates[index].body.upper_mm, candidate.body.upper_mm)
