"""Height loss is invariant to patient size, level naming and slice thickness."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from mask_edits import load_verse, measure_by_level, resample_masks, transform_masks
from shared_data import DATA, needs_data
from vertebra_fracture.core.levels import THORACOLUMBAR
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.morphometry.features import compute_height_features, measure_height_loss

pytestmark = needs_data
LEVEL_NAMES = [level for level in THORACOLUMBAR if level != "T13"]


@cache
def load_masks(number):
    masks = read_vertebrae(DATA / "check/verse022_seg.nii.gz") if number == "022" else load_verse(number)
    return [mask for mask in masks if mask.level in THORACOLUMBAR]


@cache
def measure_reference_samples(number):
    return [vertebra.sample for vertebra in measure_by_level(load_masks(number)).values()]


def compute_loss_changes(number, masks):
    pairs = zip(measure_reference_samples(number), measure_by_level(masks).values(), strict=True)
    return np.array([measure_height_loss(new.sample) - measure_height_loss(old) for old, new in pairs if old])


@pytest.mark.parametrize("factor", [0.8, 1.2])
@pytest.mark.parametrize("number", ["022", "004"])
def test_expected_heights_scale_with_patient(number, factor):
    scaled = measure_by_level(transform_masks(load_masks(number), np.diag([factor] * 3 + [1])))
    for old, new in zip(measure_reference_samples(number), scaled.values(), strict=True):
        assert bool(old) == bool(new.sample)
        if old:
            assert new.sample.expected_mm == pytest.approx(factor * old.expected_mm, rel=0.02)
            assert compute_height_features(new.sample) == pytest.approx(compute_height_features(old), abs=0.02)


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("number", ["004", "014"])
def test_loss_is_robust_to_shifted_level_names(number, shift):
    renamed = [replace(mask, level=LEVEL_NAMES[LEVEL_NAMES.index(mask.level) + shift]) for mask in load_masks(number)]
    assert np.abs(compute_loss_changes(number, renamed)).max() < 0.05


def test_loss_of_isolated_vertebra_matches_loss_in_spine():
    isolated = [measure_by_level([mask])[mask.level].sample for mask in load_masks("004")]
    changes = [
        measure_height_loss(new) - measure_height_loss(old)
        for old, new in zip(measure_reference_samples("004"), isolated, strict=True)
    ]
    assert np.abs(changes).mean() < 0.03


@pytest.mark.parametrize("number", ["009", "561"])
def test_5_mm_slices_are_assessed_from_t4_without_bias(number):
    pairs = zip(
        measure_reference_samples(number),
        measure_by_level(resample_masks(load_masks(number), (1, 1, 5))).values(),
        strict=True,
    )
    pairs = [(old, new.sample) for old, new in pairs if old.level not in ("T1", "T2", "T3")]
    changes = [measure_height_loss(new) - measure_height_loss(old) for old, new in pairs if new]
    assert len(changes) >= len(pairs) - 1
    assert abs(np.mean(changes)) < 0.02
    assert np.std(changes) < 0.05
