"""The decoder on ideal evidence, and the shipped model on masks. The model has seen the synthetic spine."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from mask_edits import make_phantom, transform_masks
from shared_data import DATA, needs_data
from vertebra_fracture import InputError, anatomy
from vertebra_fracture.core import THORACIC, USUAL_LEVELS, Volume
from vertebra_fracture.inputs import read_vertebrae

LEVELS = ("T10", "T11", "T12", "L1", "L2", "L3", "L4", "L5")


def make_evidence(shapes, step_counts=None, sharpness=3.0):
    distances = np.abs(anatomy.get_ranks(shapes.split())[:, None] - np.arange(len(USUAL_LEVELS)))
    steps = np.ones(len(distances) - 1) if step_counts is None else np.array(step_counts, float)
    return anatomy.Evidence(-sharpness * distances, steps, distances == 0)


def format_levels(estimates):
    return " ".join(estimate.level for estimate in estimates)


@pytest.mark.parametrize(
    ("shapes", "step_counts", "expected"),
    [
        ("T11 T12 L1 L2", None, "T11 T12 L1 L2"),
        ("T7 T8 T5 T10 T11", None, "T7 T8 T9 T10 T11"),
        ("T8 T10 L4", [2, 6], "T8 T10 L4"),
        ("T11 T12 L1 L2 L3 L3 L4 L5", None, "T11 T12 L1 L2 L3 L4 L5 L6"),
        (
            "C7 T1 T2 T3 T4 T5 T6 T6 T7 T8 T9 T10 T11 T12 L1 L2",
            None,
            "C7 T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 L1 L2",
        ),
    ],
)
def test_column_is_decoded_as_one_sequence(shapes, step_counts, expected):
    assert format_levels(anatomy.decode_levels(make_evidence(shapes, step_counts))) == expected


def test_anchors_resolve_uninformative_shapes():
    evidence, no_ribs = make_evidence("L1 L2 L3", sharpness=0), dict.fromkeys(THORACIC, 0.01)
    assert anatomy.decode_levels(evidence)[0].confidence < 0.2
    assert format_levels(anatomy.decode_levels(evidence, above_sacrum=True)) == "L3 L4 L5"
    priors = [dict.fromkeys(THORACIC, 100.0), no_ribs, no_ribs]
    assert format_levels(anatomy.decode_levels(evidence, priors)) == "T12 L1 L2"


def test_column_with_too_many_masks_is_rejected():
    with pytest.raises(InputError, match="27 vertebrae"):
        anatomy.decode_levels(make_evidence("T6 " * 27))


@pytest.mark.parametrize("arches", [True, False])
def test_collapse_and_gap_do_not_shift_the_levels(arches):
    masks = [mask for mask in make_phantom(LEVELS, 1.5, arches, L1=("crush", 0.5)) if mask.level != "L3"]
    assert format_levels(anatomy.identify_levels([mask.volume for mask in masks])) == "T10 T11 T12 L1 L2 L4 L5"


def test_result_does_not_depend_on_axis_order():
    volumes = [mask.volume for mask in make_phantom(LEVELS, 1.5)]
    transposed = [Volume(v.voxels.transpose(2, 0, 1), v.ijk_to_ras[:, [2, 0, 1, 3]]) for v in volumes]
    assert anatomy.identify_levels(transposed) == anatomy.identify_levels(volumes)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 40)])
def test_degenerate_mask_gets_a_low_confidence(shape):
    (estimate,) = anatomy.identify_levels([Volume(np.ones(shape, bool), np.eye(4))])
    assert 0 < estimate.confidence < 0.5


def test_model_file_round_trips_and_has_a_version(tmp_path):
    model = replace(anatomy.load_level_model(), tempering=(0.5, 0.25))
    model.save(tmp_path / "copy.safetensors")
    loaded = anatomy.load_level_model(tmp_path / "copy.safetensors")
    assert loaded.tempering == (0.5, 0.25)
    np.testing.assert_array_equal(loaded.weights[0], model.weights[0])
    safetensors.numpy.save_file({}, tmp_path / "newer.safetensors", {"format": "2"})
    with pytest.raises(InputError, match="format 2"):
        anatomy.load_level_model(tmp_path / "newer.safetensors")


@needs_data
@pytest.mark.parametrize("scale", [1.0, 0.7])
def test_unseen_spine_is_named(scale):
    masks = transform_masks(read_vertebrae(DATA / "check/verse067_seg.nii.gz", "verse"), np.diag([scale] * 3 + [1]))
    assert [e.level for e in anatomy.identify_levels([mask.volume for mask in masks])] == [m.level for m in masks]
