"""The shipped model on real scans and on phantoms."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from example_studies import get_analyzed_phantom
from mask_edits import get_verse_path, load_verse, make_phantom, resample_masks
from shared_data import DATA, needs_data
from vertebra_fracture import InputError, Pipeline, analyze, load_model
from vertebra_fracture.core.body import MIDLINE
from vertebra_fracture.core.measurements import MEASUREMENTS
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.core.volume import VertebraMask, Volume
from vertebra_fracture.inputs import Scan, read_vertebrae
from vertebra_fracture.morphometry import add_height_loss

get_model = cache(load_model)


def analyze_by_level(masks, threshold=None):
    study = Pipeline(get_model(), threshold=threshold).run(Scan(tuple(masks), None))
    return {finding.level: finding for finding in study.vertebrae}


def predict_fractures(masks):
    return {level: finding.fractured for level, finding in analyze_by_level(masks).items() if finding.reason is None}


@cache
def analyze_held_out():
    studies = {path.name[:8]: analyze_by_level(read_vertebrae(path)) for path in sorted(DATA.glob("check/verse[0-2]*"))}
    return {(scan, level): finding for scan, study in studies.items() for level, finding in study.items()}


@needs_data
def test_flags_only_l1_in_verse004():
    flagged = {finding.level: finding.fractured for finding in analyze(get_verse_path("004")).vertebrae}
    assert [flagged[level] for level in ("T11", "T12", "L1", "L2", "L3")] == [False, False, True, False, False]


@needs_data
def test_detects_held_out_fractures_with_few_false_positives():
    assert analyze_held_out()["verse022", "L3"].fractured
    assert analyze_held_out()["verse024", "L1"].fractured
    with (DATA / "grades.csv").open(encoding="utf-8") as file:
        healthy = [(row["scan"], row["level"]) for row in csv.DictReader(file) if row["grade"] == "0"]
    flags = [analyze_held_out()[key].fractured for key in healthy if key in analyze_held_out()]
    assert len(flags) > 60
    assert None not in flags
    assert np.mean(flags) <= 0.05


@needs_data
def test_grade_probability_and_height_loss_agree():
    findings = [*analyze_held_out().values(), *analyze_by_level(load_verse("009")).values()]
    assessed = [finding for finding in findings if finding.reason is None]
    assert {finding.grade for finding in assessed} == {0, 1, 2, 3}
    for finding in assessed:
        assert finding.height_loss == max(0, 1 - finding.lowest_height_mm / finding.reference_height_mm)
        assert abs(finding.grade - finding.grade_by_loss) <= 1
        assert finding.fractured == (finding.grade >= 2) == (finding.probability >= get_model().identity.threshold)
        assert (finding.shape is None) == (finding.grade == 0)


def test_threshold_changes_grade_but_not_measurements():
    masks = make_phantom(L2=("wedge", 0.27))
    default = analyze_by_level(masks)["L2"]
    strict = analyze_by_level(masks, threshold=(1 + default.probability) / 2)["L2"]
    assert (default.grade, strict.grade, strict.borderline) == (2, 1, True)
    assert [measurement.get_value(strict) for measurement in MEASUREMENTS] == [
        measurement.get_value(default) for measurement in MEASUREMENTS
    ]
    with pytest.raises(InputError, match="between 0 and 1"):
        analyze_by_level(masks, threshold=30)


@needs_data
def test_lowest_height_spans_mask_between_endplates():
    for finding in analyze_by_level(load_verse("004")).values():
        if lowest := finding.lowest:
            lower, upper = finding.body.get_height_line_ras(lowest.section, max(lowest.site, 1))
            inside = finding.mask.volume.sample(np.linspace(2 * lower - upper, 2 * upper - lower, 601)) > 0.5
            assert inside.mean() * 3 * np.linalg.norm(upper - lower) == pytest.approx(lowest.height_mm, abs=2)


@needs_data
def test_classifies_upper_endplate_depression_as_biconcave():
    assert (analyze_held_out()["verse073", "T12"].shape, analyze_held_out()["verse073", "T12"].endplate) == (
        "biconcave",
        "upper",
    )


@pytest.mark.parametrize(("side", "sign"), [("right", 1), ("left", -1)])
@pytest.mark.parametrize(("endplate", "up"), [("upper", 1), ("lower", -1)])
def test_reports_side_and_endplate_of_unilateral_collapse(side, sign, endplate, up):
    masks, intact = list(make_phantom()), analyze_by_level(make_phantom())["L2"]
    body, volume = intact.body, intact.mask.volume
    right_mm, front_mm, up_mm = body.frame.to_local(volume.get_foreground_points_ras()).T
    remaining_mm = body.heights_mm.mean() * (0.5 - np.clip(0.2 + 0.7 * sign * right_mm / body.width_mm, 0, 1))
    voxels = volume.voxels.copy()
    voxels[volume.voxels] = (up * up_mm < remaining_mm) | (front_mm < -body.depth_mm / 2 - 2)
    masks[[mask.level for mask in masks].index("L2")] = VertebraMask("L2", Volume(voxels, volume.ijk_to_ras))
    finding = analyze_by_level(masks)["L2"]
    assert (finding.shape, finding.side, finding.endplate) == ("wedge", side, endplate)
    assert sign * (finding.lowest.section - MIDLINE) >= 2
    assert finding.height_loss > 0.33


def test_reports_adjacent_severe_fractures_in_the_thorax():
    fractures = {"T5": ("wedge", 0.5), "T6": ("crush", 0.5), "T7": ("biconcave", 0.5)}
    findings = analyze_by_level(make_phantom(("T4", *fractures, "T8"), 1.0, **fractures))
    assert [level for level, f in findings.items() if f.fractured or f.possible_fracture] == list(fractures)


@needs_data
def test_thick_slices_never_turn_a_fracture_into_a_normal_body():
    masks, reasons = read_vertebrae(get_verse_path("004"))[-9:], set()
    fractured_levels = [level for level, is_fractured in predict_fractures(masks).items() if is_fractured]
    for slice_mm in (4.0, 4.5, 5.0):
        findings = analyze_by_level(resample_masks(masks, (1, 1, slice_mm)))
        assert fractured_levels and all(findings[level].grade != 0 for level in fractured_levels)
        reasons |= {finding.reason for finding in findings.values()}
    assert Reason.THICK_SLICES in reasons


@needs_data
@pytest.mark.parametrize("segmenter", "abcd")
def test_detects_same_fracture_on_each_segmenters_mask(segmenter):
    path = DATA / f"segmenters/{segmenter}/verse/sub-verse024_seg.nii.gz"  # L1 has grade 3, and T12 grade 1
    predictions = predict_fractures(read_vertebrae(path, DATA / "segmenters/labels.csv"))
    assert predictions == {"T12": False, "L1": True, "L2": False, "L3": False, "L4": False, "L5": False}


@needs_data
def test_slicer_exports_of_normal_spine_have_no_false_positives():
    exports = DATA / "formats/slicer-exports"
    expected = predict_fractures(read_vertebrae(DATA / "train/totalsegmentator/s0328"))
    assert list(expected.values()) == [False] * 7
    assert predict_fractures(read_vertebrae(exports / "ct328 segmentation TS.seg.nrrd")) == expected
    assert predict_fractures(read_vertebrae(exports / "ct328_seg_MONAI.nrrd")) == expected


@needs_data
@pytest.mark.parametrize("spacing_mm", [(1.5, 1.5, 1.5), (1, 1, 3), (3, 3, 3), (1, 1, 5)])
def test_predictions_are_unchanged_on_coarse_voxels(spacing_mm):
    for masks in map(load_verse, ("010", "014")):
        assert predict_fractures(resample_masks(masks, spacing_mm)) == predict_fractures(masks)


@pytest.mark.parametrize("shape", ["wedge", "biconcave", "crush"])
@pytest.mark.parametrize(("loss", "grade"), [(0.27, 2), (0.6, 3)])
def test_predicts_grade_and_shape_of_phantoms(shape, loss, grade):
    findings = analyze_by_level(make_phantom(L2=(shape, loss)))
    fractured = findings.pop("L2")
    assert (fractured.grade, fractured.shape) == (grade, shape)
    assert {finding.grade for finding in findings.values()} == {0}


def test_reconstruction_matches_measured_height():
    def measure_reconstructed_height_mm(finding):
        x, y, z = finding.body.frame.to_local(finding.surfaces.key_points_ras).T
        central_mm = z[np.hypot(x, y) < 8]
        return np.median(central_mm[central_mm > 0]) - np.median(central_mm[central_mm < 0])

    for finding in analyze_by_level(make_phantom(L2=("crush", 0.5))).values():
        assert measure_reconstructed_height_mm(finding) == pytest.approx(finding.heights_mm.middle, abs=2.5)


def test_flags_shape_that_model_cannot_reconstruct():
    masks = list(make_phantom())
    index, volume = 2, masks[2].volume
    voxels = np.pad(volume.voxels, [(0, 0), (30, 0), (0, 0)])
    voxels[12:-12, 2:36, 12:18] = True  # a plate behind the arch
    masks[index] = VertebraMask(masks[index].level, volume.with_voxels_at(voxels, np.array([0, -30, 0])))
    findings = list(analyze_by_level(masks).values())
    assert findings[index].reason is None
    assert [Doubt.UNFAMILIAR in finding.doubts for finding in findings] == [i == index for i in range(len(findings))]


def test_pit_in_one_section_is_no_height_loss_but_a_wide_depression_is():
    finding = get_analyzed_phantom()["L2"]
    for sections, expected_loss in ((slice(2, 3), finding.height_loss), (slice(1, 4), 0.5)):
        upper_mm = finding.body.upper_mm.copy()
        upper_mm[sections, 4, 2] -= finding.body.heights_mm[sections, 4] / 2
        edited = add_height_loss(finding.with_values(body=replace(finding.body, upper_mm=upper_mm)))
        assert edited.height_loss == pytest.approx(expected_loss, abs=0.06)
        assert edited.lowest.height_mm == edited.lowest_height_mm
