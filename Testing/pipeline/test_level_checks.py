"""Level names and headers are checked against the anatomy."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from mask_edits import filter_voxels, load_verse, make_phantom, transform_masks
from poor_masks import rename_levels, scale_masks, shift_level_names
from shared_data import DATA, needs_data
from vertebra_fracture import InputError, Pipeline, outputs
from vertebra_fracture.core import Reason, VertebraMask, Volume
from vertebra_fracture.inputs import Scan, make_synthetic_ct, make_synthetic_spine, read_vertebrae, split_labels
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS
from vertebra_fracture.outputs import results, tables

LEVELS = ("T10", "T11", "T12", "L1", "L2", "L3", "L4", "L5")
LONG_LEVELS = ("T6", "T7", "T8", "T9", *LEVELS)
get_pipeline = cache(Pipeline)


def make_masks(levels=LEVELS):
    return make_phantom(levels, 1.5, L1=("wedge", 0.45))


def analyze_masks(masks, ct=None):
    return get_pipeline().run(Scan(tuple(masks), ct))


def get_fractures(study):
    return [finding.level for finding in study.vertebrae if finding.is_fracture or finding.fractured]


def get_reasons(study):
    return {finding.level: finding.reason for finding in study.vertebrae if finding.reason}


def translate_mask(mask, level, shift_mm):
    matrix = np.eye(4)
    matrix[:3, 3] = shift_mm
    return replace(transform_masks([mask], matrix)[0], level=level)


def renumber_spine(numbers, axes=(0, 1, 2)):
    spine, lookup = make_synthetic_spine(LONG_LEVELS, {"L1": ("wedge", 0.45)}, 1.5), np.zeros(30, np.int16)
    lookup[[VERSE_NUMBERS[level] for level in LONG_LEVELS]] = numbers
    return Volume(lookup[spine.voxels].transpose(axes).copy(), spine.ijk_to_ras[:, [*axes, 3]])


def test_confidence_is_stored_and_right_names_get_no_warning():
    study = analyze_masks(make_masks())
    text = results.study_to_json(study)
    assert min(record["level_confidence"] for record in json.loads(text)["vertebrae"]) > 0.9
    assert results.study_from_json(text).vertebrae[0].level_confidence == study.vertebrae[0].level_confidence
    assert tables.get_csv_row(study.vertebrae[0])[tables.CSV_COLUMNS.index("level_confidence")] > 0.9
    assert not study.warnings
    assert "uncertain" not in outputs.wording.summary(study)


def test_miscount_gets_a_warning_and_marks_the_headline_until_a_reader_names_the_level():
    study = analyze_masks(rename_levels(make_masks(LONG_LEVELS), shift_level_names(LONG_LEVELS, -1)))
    assert [warning for warning in study.warnings if "T5 to L4 are shaped and positioned like T6 to L5" in warning]
    assert get_fractures(study) == ["T12"]
    assert "(level uncertain)" in outputs.wording.summary(study)
    reviewed = replace(study, vertebrae=tuple(finding.with_review(level="L1") for finding in study.vertebrae))
    assert "uncertain" not in outputs.wording.summary(reviewed)


def test_confidence_of_a_segmenter_is_reported_unchanged():
    masks = tuple(replace(mask, level_confidence=0.6) for mask in make_masks())
    study = get_pipeline().run(Scan(masks, segmenter="builtin"))
    assert ({finding.level_confidence for finding in study.vertebrae}, study.warnings) == ({0.6}, ())


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("numbers", [range(1, 13), range(6, 18), range(212, 200, -1), [*range(7, 13), *range(1, 7)]])
def test_unknown_numbering_is_named_from_the_shapes(numbers, axes):
    study = get_pipeline().run(renumber_spine(numbers, axes))
    assert tuple(finding.level for finding in study.vertebrae) == LONG_LEVELS
    assert "named from the shapes" in study.warnings[0]


def test_numbering_one_level_from_a_known_one_is_refused():
    with pytest.raises(InputError, match=r"shaped most like T6 to L5.*table of levels"):
        get_pipeline().run(renumber_spine(range(37, 25, -1)))


def test_l6_above_l1_is_not_accepted():
    names = {"T12": "L6"} | {level: level for level in LEVELS[3:]}
    study = analyze_masks(rename_levels(make_masks(), names))
    assert get_reasons(study) == {"L6": Reason.WRONG_LEVEL}
    assert (study.vertebrae[0].level, study.vertebrae[0].level_confidence, study.category) == ("L6", 0, "fracture")


def test_stray_label_far_up_the_spine_gives_no_fracture_and_leaves_the_column_upright():
    (collapsed,) = make_phantom(("T3",), 1.5, T3=("crush", 0.5))
    study = analyze_masks([*make_phantom(("L1", "L2", "L3"), 1.5), translate_mask(collapsed, "L5", (0, 0, 300))])
    assert [finding.level for finding in study.vertebrae] == ["L5", "L1", "L2", "L3"]
    assert get_reasons(study) == {"L5": Reason.WRONG_LEVEL}
    assert not any(finding.doubts for finding in study.vertebrae)


def test_lumbar_labels_on_the_neck_are_not_assessed():
    neck = ("C5", "C6", "C7", "T1", "T2")
    study = analyze_masks(rename_levels(make_phantom(neck, 1.0), dict(zip(neck, LEVELS[3:], strict=True))))
    assert get_reasons(study) == dict.fromkeys(LEVELS[3:], Reason.WRONG_LEVEL)


@pytest.mark.parametrize(("levels", "gaps"), [(LEVELS[3:], []), (LEVELS[3:-1], [("L4", "sacrum")])])
def test_missing_body_above_the_sacrum_is_a_gap(levels, gaps):
    masks = make_phantom(LEVELS[3:], 1.5)
    center_ras, ijk_to_ras = analyze_masks(masks).vertebrae[-1].center_ras, np.diag([2.0, 2, 2, 1])
    ijk_to_ras[:3, 3] = np.subtract(center_ras, (40, 30, 100))
    sacrum = VertebraMask("sacrum", Volume(np.ones((40, 24, 40), bool), ijk_to_ras))
    study = analyze_masks([*(mask for mask in masks if mask.level in levels), sacrum])
    assert [(gap.above, gap.below) for gap in study.gaps] == gaps


def test_mask_with_the_default_header_is_refused_or_takes_the_geometry_of_its_ct():
    spine = make_synthetic_spine(LEVELS[3:], spacing_mm=(0.9, 0.9, 1.6))
    mask = Volume(spine.voxels, np.eye(4))
    with pytest.raises(InputError, match="default header"):
        get_pipeline().run(mask, labels="verse")
    study = get_pipeline().run(mask, make_synthetic_ct(spine), "verse")
    assert [finding.grade for finding in study.vertebrae] == [0] * 5
    assert "the CT's geometry was used" in study.warnings[0]


def test_default_header_with_true_proportions_gets_only_a_warning():
    study = get_pipeline().run(Volume(make_synthetic_spine(LEVELS[3:6]).voxels, np.eye(4)), labels="verse")
    assert len(study.assessed) == 3
    assert "check that this is its voxel size" in study.warnings[0]


@pytest.mark.parametrize("padding_hu", [-1024, -3024, 0])
@pytest.mark.parametrize("boundary", ["end of the scan", "field of view"])
def test_body_cut_by_the_end_of_the_data_is_not_assessed(boundary, padding_hu):
    spine = make_synthetic_spine(LEVELS[:5], spacing_mm=1.2)
    ct, center_ras = make_synthetic_ct(spine), analyze_masks(split_labels(spine, "verse")).vertebrae[0].center_ras
    x, y, z = np.moveaxis(spine.to_ras(np.moveaxis(np.indices(spine.voxels.shape), 0, -1)) - center_ras, -1, 0)
    is_void = z + 0.3 * y > 3 if boundary == "end of the scan" else np.hypot(x, y - 90) > 95
    ct.voxels[is_void] = padding_hu
    is_labeled = ndimage.gaussian_filter(((spine.voxels > 0) & ~is_void).astype(np.float32), 1.5) > 0.55
    study = analyze_masks(split_labels(replace(spine, voxels=spine.voxels * is_labeled), "verse"), ct)
    assert get_reasons(study)["T10"] == Reason.CUT
    assert not get_fractures(study)
    assert boundary == "field of view" or len(study.assessed) == 4


@pytest.mark.parametrize(
    ("source", "reach_mm"),
    [("phantom", 6), pytest.param("004", 16, marks=needs_data), pytest.param("008", 21, marks=needs_data)],
)
def test_cardiac_field_of_view_is_found_in_the_mask_alone(source, reach_mm):
    masks = make_masks() if source == "phantom" else load_verse(source)
    intact = analyze_masks(masks)
    center_ra = np.add(intact.vertebrae[len(masks) // 2].center_ras[:2], (-15, 90))
    study = analyze_masks(filter_voxels(masks, lambda points: np.hypot(*(points[:, :2] - center_ra).T) < 90 + reach_mm))
    assert Reason.CUT in get_reasons(study).values()
    assert set(get_fractures(study)) <= set(get_fractures(intact))
    assert "burst" not in outputs.wording.summary(study)


def test_bodies_without_arches_are_not_taken_for_a_field_of_view():
    assert not get_reasons(analyze_masks(make_phantom(LEVELS, 1.5, False)))


@pytest.mark.parametrize(("source", "scale"), [("phantom", 0.55), pytest.param("009", 0.45, marks=needs_data)])
def test_toddlers_spine_is_not_assessed(source, scale):
    masks = make_masks() if source == "phantom" else load_verse(source)
    assert {finding.reason for finding in analyze_masks(scale_masks(masks, scale)).vertebrae} == {Reason.TOO_SMALL}
    assert Reason.TOO_SMALL not in get_reasons(analyze_masks(scale_masks(masks, 0.75))).values()


@needs_data
@pytest.mark.parametrize("scan", ["a/verse/sub-verse221", "d/verse/sub-verse221", "a/verse/sub-verse225"])
def test_real_lumbar_labels_on_scans_of_the_neck_are_not_assessed(scan):
    study = analyze_masks(read_vertebrae(DATA / f"segmenters/{scan}_seg.nii.gz", DATA / "segmenters/labels.csv"))
    assert not study.assessed
    assert Reason.WRONG_LEVEL in get_reasons(study).values()
