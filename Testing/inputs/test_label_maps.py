from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from input_files import assert_masks_match
from vertebra_fracture import InputError
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import image, read_segments, read_study
from vertebra_fracture.inputs.conventions import CONVENTIONS
from vertebra_fracture.inputs.labelmap import split_labels
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_spine
from vertebra_fracture.inputs.segments import rasterize_segments

DTYPES = ["u1", "i1", "<i2", ">i2", "u4", "i8", "f2", "f4", ">f4", "f8"]


def make_block_spine(*numbers):
    """Return blocks of a lumbar vertebra's size, labeled `numbers` from superior to inferior."""
    voxels = np.zeros((13, 17, 6 * len(numbers)), np.int16)
    for index, number in enumerate(reversed(numbers)):
        voxels[1:12, 1:16, 6 * index : 6 * index + 5] = number
    return Volume(voxels, np.diag([4.0, 4.0, 5.4, 1.0]))


@cache
def make_cached_spine(levels, arches=True):
    return make_synthetic_spine(levels, spacing_mm=2.5, arches=arches)


def make_numbered_spine(levels, numbers, scale=1.0, arches=True):
    """Return vertebrae shaped like `levels`, labeled `numbers` from superior to inferior."""
    spine, lookup = make_cached_spine(tuple(levels.split()), arches), np.zeros(30, np.int16)
    lookup[[VERSE_NUMBERS[level] for level in levels.split()]] = numbers
    return Volume(lookup[spine.voxels], np.diag([scale, scale, scale, 1]) @ spine.ijk_to_ras)


def get_levels(volume, *args, **kwargs):
    return " ".join(mask.level for mask in split_labels(volume, *args, **kwargs))


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    shape=st.tuples(*[st.integers(1, 9)] * 3),
    axes=st.permutations(range(3)),
    steps=st.tuples(*[st.sampled_from([1, -1, 2])] * 3),
    dtype=st.sampled_from(DTYPES),
    slab_bytes=st.sampled_from([1, 100, 10_000]),
    seed=st.integers(0, 99),
)
def test_segments_equal_scipys_crops_in_any_memory_layout(shape, axes, steps, dtype, slab_bytes, seed):
    voxels = np.random.default_rng(seed).choice([0, 0, 0, 1, 2, 117], shape).astype(dtype)
    volume = Volume(voxels.transpose(axes)[tuple(slice(None, None, step) for step in steps)], np.diag([1, 2, 3, 1.0]))
    boxes = {number: box for number, box in enumerate(ndimage.find_objects(volume.voxels.astype(int)), 1) if box}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image, "SLAB_BYTES", slab_bytes)
        segments = read_segments(volume)
    assert [segment.number for segment in segments] == list(boxes)
    for segment in segments:
        actual, expected = rasterize_segments([segment]), volume.crop(boxes[segment.number])
        np.testing.assert_array_equal(actual.voxels, expected.voxels == segment.number)
        np.testing.assert_allclose(actual.ijk_to_ras, expected.ijk_to_ras)
        assert set(volume.voxels[tuple(np.rint(volume.to_ijk(segment.points_ras)).astype(int).T)]) == {segment.number}


def test_float_labels_are_rounded_and_nan_is_background(spine, levels):
    voxels = spine.voxels + np.random.default_rng(0).uniform(-0.002, 0.002, spine.voxels.shape)
    voxels[0] = np.nan
    assert_masks_match(split_labels(Volume(voxels, spine.ijk_to_ras)), spine, levels)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda voxels: ndimage.gaussian_filter((voxels > 0).astype(float), 1), "probability map"),
        (lambda voxels: ndimage.shift(voxels.astype(float), 0.5, order=1), "interpolation"),
        (lambda voxels: voxels.astype(int) - 1, "negative"),
        (lambda voxels: np.where(voxels, np.inf, 0), "as large as inf"),
        (lambda voxels: np.arange(voxels.size).reshape(voxels.shape) % 1002, "over 1,000 different values"),
        (lambda voxels: voxels.astype(complex), "real number"),
        (np.zeros_like, "empty"),
        (lambda voxels: voxels > 0, "all vertebrae are under one label"),
        (lambda voxels: voxels[:, :, 0], "3D"),
    ],
)
@pytest.mark.parametrize("labels", [None, "verse"])
def test_invalid_label_map_is_rejected(spine, corrupt, cause, labels):
    with pytest.raises(InputError, match=cause):
        read_study(Volume(corrupt(spine.voxels), spine.ijk_to_ras), labels=labels)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_convention_gives_the_same_masks(spine, levels, convention):
    numbers = {level: number for number, level in CONVENTIONS[convention].items()}
    levels = {number: level for number, level in levels.items() if level in numbers}
    lookup = np.array([numbers.get(levels.get(number), 0) for number in range(30)])
    assert_masks_match(split_labels(Volume(lookup[spine.voxels], spine.ijk_to_ras), convention), spine, levels)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((19, 20, 21), "T12 L1 L2"),
        ((18, 20, 21), "T11 L1 L2"),
        ((19, 28, 20), "T12 T13 L1"),
        ((23, 24, 25, 26), "L4 L5 L6 sacrum"),
        ((20, 21, 22, 23, 24, 28), "L1 L2 L3 L4 L5 sacrum"),
        ((20, 120, 21, 221), "L1 L2"),
    ],
)
def test_unique_convention_is_inferred(numbers, expected):
    assert get_levels(make_block_spine(*numbers)) == expected


@pytest.mark.parametrize(
    ("numbers", "candidates"),
    [
        ((5, 4, 3), ["abdomenatlas (L1 to L3)", "totalsegmentator-mr (L2 to L4)"]),
        ((20,), ["verse", "totalsegmentator-v1 (L3)", "abdomenatlas (C5)"]),
        ((58,), ["skellytour-high (L4)"]),
        ((1, 2), ["not certain"]),
        ((28,), ["T13", "L4", "T7"]),
        ((12, 10, 13, 11), ["no known convention fits"]),
        ((300, 301), ["no known convention fits", "300-301"]),
    ],
)
def test_ambiguous_numbers_are_rejected_with_candidates(numbers, candidates):
    with pytest.raises(InputError, match="--labels") as error:
        split_labels(make_block_spine(*numbers))
    assert [text for text in candidates if text not in str(error.value)] == []


@pytest.mark.parametrize(("scale", "arches"), [(1.0, True), (0.7, True), (1.0, False)])
@pytest.mark.parametrize("tool", ["verse", "totalsegmentator", "vista3d", "skellytour-medium", "totalspineseg"])
def test_sizes_distinguish_conventions(tool, scale, arches):
    levels, numbers = "T6 T7 T8 T9 T10 T11 T12 L1 L2 L3", {level: n for n, level in CONVENTIONS[tool].items()}
    assert (
        get_levels(make_numbered_spine(levels, [numbers[level] for level in levels.split()], scale, arches)) == levels
    )


@pytest.mark.parametrize(("levels", "choice"), [("L1 L2 L3 L4 L5", r"1k \(L1 to L5"), ("T6 T7 T8 T9 T10", "a table")])
def test_sequential_labels_are_not_read_as_cervical(levels, choice):
    with pytest.raises(InputError, match=choice):
        split_labels(make_numbered_spine(levels, range(1, 6)))


def test_outlier_voxels_do_not_affect_order():
    volume = make_block_spine(19, 20, 21, 22)
    volume.voxels[0, 0, 0], volume.voxels[0, 0, -1], volume.voxels[0, 1, -1] = 19, 22, 24
    assert get_levels(volume) == "T12 L1 L2 L3 L5"


def test_names_override_convention_and_table_overrides_names(tmp_path):
    volume, names = make_block_spine(28, 5), {28: "vertebrae_L4", 5: "liver"}
    (tmp_path / "levels.csv").write_text("28,L2\n5,L2\n")
    assert get_levels(volume, "verse", names) == "L4"
    (merged,) = split_labels(volume, tmp_path / "levels.csv", names)
    assert (merged.level, merged.volume.voxels.sum()) == ("L2", np.count_nonzero(volume.voxels))


def test_placeholder_names_are_ignored():
    assert get_levels(make_block_spine(20, 21), names={20: "Segment_20", 21: "21"}) == "L1 L2"


@pytest.mark.parametrize("labels", [None, "verse"])
def test_named_organs_are_never_vertebrae(labels):
    with pytest.raises(InputError, match=r"no vertebrae found.*'lung'"):
        split_labels(make_block_spine(12, 10), labels, {10: "lung", 12: "heart"})


def test_vertebra_with_annotated_name_is_not_dropped():
    assert get_levels(make_block_spine(1, 2, 3), names={1: "T12", 2: "T12 cement", 3: "L1 disc"}) == "T12"
    with pytest.raises(InputError, match="'L1 fractured'"):
        split_labels(make_block_spine(1, 2), names={1: "T12", 2: "L1 fractured"})
