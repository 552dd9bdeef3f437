"""Truncation of phantoms. Unlike test_truncation.py, these tests need no real scans."""

import numpy as np
import pytest

from mask_edits import (
    AXES,
    THICK_SPACINGS_MM,
    draw_cuts,
    filter_voxels,
    get_exclusion_reasons,
    make_phantom,
    measure_by_level,
    remove_arches,
    truncate_masks,
)
from vertebra_fracture.core import Reason

LEVELS = ("L1", "L2", "L3")


@pytest.mark.parametrize("seed, spacing_mm", list(enumerate([1.0, *THICK_SPACINGS_MM])))
def test_excludes_body_truncated_in_any_direction(seed, spacing_mm):
    masks = make_phantom(LEVELS, spacing_mm)
    for cut in draw_cuts(seed, count=5, max_fraction=0.6):
        assert "L2" in get_exclusion_reasons(truncate_masks(masks, "L2", *cut)), cut


@pytest.mark.parametrize(
    "spacing_mm, seed, fraction",
    [
        pytest.param((3, 1, 1), 1120, 0.322265625, id="cut that resembles a flat flank"),
        pytest.param((3, 1, 1), 8217, 0.3906, id="cranial neighbor repaired past the cut"),
        pytest.param((1, 3, 1), 3666, 0.3804, id="caudal neighbor repaired past the cut"),
        pytest.param((3, 1, 1), 1657, 0.2090, id="implausible body that a repair would complete"),
    ],
)
def test_detects_oblique_cut_on_thick_slices(spacing_mm, seed, fraction):
    masks = truncate_masks(make_phantom(LEVELS, spacing_mm), "L2", np.random.default_rng(seed).normal(size=3), fraction)
    assert "L2" in get_exclusion_reasons(masks)


@pytest.mark.parametrize("direction", [(1, 0, 0.2), (0.87, 0.18, 0.47), (-0.88, -0.46, 0.15)])
def test_detects_oblique_lateral_cut_in_middle_body(direction):
    masks = truncate_masks(make_phantom(LEVELS), "L2", np.array(direction), 0.25)
    assert get_exclusion_reasons(masks).get("L2") == Reason.CUT


@pytest.mark.parametrize("direction", AXES)
def test_excludes_truncated_body_without_arch(direction):
    assert "L2" in get_exclusion_reasons(truncate_masks(make_phantom(LEVELS, arches=False), "L2", direction, 0.25))


@pytest.mark.parametrize("direction", AXES)
def test_excludes_truncated_isolated_vertebra(direction):
    assert "L2" in get_exclusion_reasons(truncate_masks(make_phantom(("L2",)), "L2", direction, 0.3))


@pytest.mark.parametrize("spacing_mm", THICK_SPACINGS_MM)
def test_slice_steps_are_not_truncation(spacing_mm):
    assert get_exclusion_reasons(make_phantom(LEVELS, spacing_mm)) == {}


def test_arch_removal_plane_is_not_truncation():
    masks = remove_arches(make_phantom())
    assert (len(masks), get_exclusion_reasons(masks)) == (5, {})


def test_biconcave_body_without_arch_at_end_of_column_is_not_truncation():
    """A wedge with a flat endplate may be excluded there, as docs/method.md states."""
    assert get_exclusion_reasons(make_phantom(LEVELS, arches=False, L1=("biconcave", 0.3))) == {}


def test_flat_endplates_of_mid_column_crush_are_not_truncation():
    assert get_exclusion_reasons(make_phantom(LEVELS, L2=("crush", 0.4))) == {}


def test_ignores_truncated_transverse_processes():
    intact = make_phantom(LEVELS)
    midline_mm = measure_by_level(intact)["L2"].center_ras[0]
    masks = filter_voxels(intact, lambda points_ras: np.abs(points_ras[:, 0] - midline_mm) < 30)
    assert masks[1].volume.voxels.sum() < intact[1].volume.voxels.sum()
    assert get_exclusion_reasons(masks) == {}
