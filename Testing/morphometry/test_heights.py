from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mask_edits import DEFAULT_LEVELS, filter_voxels, load_verse, make_phantom, measure_by_level, transform_masks
from shared_data import needs_data
from vertebra_fracture.core.body import MIDLINE, SITES
from vertebra_fracture.inputs.phantom import get_phantom_heights
from vertebra_fracture.morphometry.features import measure_height_loss


def get_midline_heights(vertebra):
    return vertebra.sample.body.heights_mm[MIDLINE, list(SITES.values())]


def measure_losses(masks):
    return {level: measure_height_loss(vertebra.sample) for level, vertebra in measure_by_level(masks).items()}


@pytest.mark.parametrize("spacing_mm", [0.6, 1.0, 1.5, (1.0, 1.0, 3.0)])
@pytest.mark.parametrize("levels", [DEFAULT_LEVELS, ("T3", "T4", "T5", "T6", "T7")])
def test_phantom_height_error_is_below_1_mm_or_half_a_slice(levels, spacing_mm):
    fractures = dict(zip(levels[1:4], [("wedge", 0.4), ("crush", 0.3), ("biconcave", 0.4)], strict=True))
    errors_mm = [
        get_midline_heights(vertebra) - astuple(get_phantom_heights(level, fractures.get(level)))
        for level, vertebra in measure_by_level(make_phantom(levels, spacing_mm, **fractures)).items()
    ]
    assert np.abs(errors_mm).mean() < max(1, np.max(spacing_mm) / 2)


def test_detects_uniform_crush_from_neighbors():
    losses = measure_losses(make_phantom(L2=("crush", 0.3)))
    assert 0.3 < losses.pop("L2") < 0.42
    assert max(losses.values()) < 0.15


def test_detects_consecutive_fractures():
    losses = measure_losses(make_phantom(L1=("crush", 0.3), L2=("crush", 0.3), L3=("crush", 0.3)))
    assert min(losses["L1"], losses["L2"], losses["L3"]) > 0.28


@pytest.mark.parametrize("levels", [("T6", "T7", "T8"), ("L3", "L4", "L5")])
def test_normal_wedging_is_not_height_loss(levels):
    assert max(measure_losses(make_phantom(levels)).values()) < 0.16


@pytest.mark.parametrize("shape", ["crush", "wedge", "biconcave"])
def test_measures_severely_collapsed_body(shape):
    vertebra = measure_by_level(make_phantom(L2=(shape, 0.8)))["L2"]
    assert get_midline_heights(vertebra).min() == pytest.approx(
        min(astuple(get_phantom_heights("L2", (shape, 0.8)))), abs=1.5
    )


def test_cement_hole_does_not_change_heights():
    intact = measure_by_level(make_phantom())["L2"]
    hollow = measure_by_level(
        filter_voxels(make_phantom(), lambda points: np.linalg.norm(points - intact.center_ras, axis=1) > 9)
    )["L2"]
    assert get_midline_heights(hollow) == pytest.approx(get_midline_heights(intact), abs=0.5)
    assert hollow.mask.is_repaired
    locked = measure_by_level([replace(hollow.mask.original, is_locked=True)])["L2"]
    assert get_midline_heights(locked) == pytest.approx(get_midline_heights(intact), abs=0.5)
    assert "holes" in locked.doubts[0]


@needs_data
def test_screw_channels_do_not_change_loss():
    intact = measure_by_level(load_verse("014"))["L3"]

    def is_outside_screws(points_ras):
        x, y, z = intact.sample.body.frame.to_local(points_ras).T
        return (np.hypot(np.abs(x) - 7 + 0.3 * y, z - 4) > 3.2) | (y > 10)

    drilled = measure_by_level(filter_voxels(load_verse("014"), is_outside_screws))["L3"]
    assert measure_height_loss(drilled.sample) == pytest.approx(measure_height_loss(intact.sample), abs=0.02)


@needs_data
@pytest.mark.parametrize("number", ["013", "016", "026", "030"])
def test_frame_of_isolated_vertebra_follows_rotation(number):
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xz", [80, 40], degrees=True).as_matrix()
    before, after = (
        measure_by_level(masks)["L1"].sample.body.frame
        for masks in (load_verse(number), transform_masks(load_verse(number), rotation))
    )
    assert after.axes_ras == pytest.approx(before.axes_ras @ rotation[:3, :3].T, abs=0.05)
