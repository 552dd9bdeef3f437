"""Bone under a neighbor's label is not reported as height loss, and real fractures are still assessed."""

from dataclasses import replace

import numpy as np
import pytest

from mask_edits import (
    get_exclusion_reasons,
    load_verse,
    make_phantom,
    measure_by_level,
    relabel_region,
    transform_masks,
)
from shared_data import SHARED, needs_data
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.morphometry.features import measure_height_loss

REGIONS = {
    "cap": lambda x, y, z: z > 5,
    "front corner": lambda x, y, z: (z > 3) & (y > 0),
    "lower wedge": lambda x, y, z: z < 0.4 * y - 8,
    "side": lambda x, y, z: (z > 3) & (x > -3),
}


def lock_masks(masks):
    return [replace(mask, is_locked=True) for mask in masks]


def assert_normal_or_shared(vertebra):
    assert vertebra.reason == Reason.SHARED or measure_height_loss(vertebra.sample) < 0.2


@needs_data
@pytest.mark.parametrize("name", ["cap", "corner"])
def test_real_masks_with_shared_body_give_no_height_loss(name):
    masks = read_vertebrae(SHARED / f"cases/{name}_seg-vert_msk.nii.gz")
    vertebrae = measure_by_level(masks)
    assert_normal_or_shared(vertebrae["L3"])
    assert not any(vertebrae[level].reason or vertebrae[level].doubts for level in ("L1", "L5"))
    assert get_exclusion_reasons(lock_masks(masks))["L3"] == Reason.SHARED


@needs_data
@pytest.mark.parametrize("target_level", ["L2", "L4"])
@pytest.mark.parametrize("region", REGIONS)
def test_normal_body_with_relabeled_region_gives_no_height_loss(region, target_level):
    masks = relabel_region(load_verse("014")[1:4], "L3", target_level, REGIONS[region])
    assert_normal_or_shared(measure_by_level(masks)["L3"])
    assert get_exclusion_reasons(lock_masks(masks))["L3"] == Reason.SHARED


def test_assesses_fracture_not_explained_by_relabeled_bone():
    masks = relabel_region(make_phantom(L2=("crush", 0.35)), "L2", "L1", lambda x, y, z: (z > 5) & (y > 0))
    assert measure_height_loss(measure_by_level(masks)["L2"].sample) > 0.3
    assert Doubt.BORROWED_BONE in measure_by_level(lock_masks(masks))["L2"].doubts


def test_assesses_fracture_in_contact_with_neighbor():
    above, fractured, below = make_phantom(("L1", "L2", "L3"), L2=("crush", 0.35))
    translation = np.eye(4)
    translation[2, 3] = -7.5  # the whole disc
    vertebra = measure_by_level([*transform_masks([above], translation), fractured, below])["L2"]
    assert measure_height_loss(vertebra.sample) > 0.3


@needs_data
@pytest.mark.parametrize("number", ["004", "007", "012"])
def test_real_fractures_in_clean_masks_have_no_doubts(number):
    assert not any(vertebra.reason or vertebra.doubts for vertebra in measure_by_level(load_verse(number)).values())
