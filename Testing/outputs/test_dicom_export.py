import shutil
from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset, dcmread

from example_studies import LEVELS, get_analyzed_phantom, get_phantom
from vertebra_fracture import InputError
from vertebra_fracture.core.finding import Finding
from vertebra_fracture.core.reasons import Reason
from vertebra_fracture.core.review import Review
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_study, read_vertebrae
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS
from vertebra_fracture.outputs.dicom import write_dicom

highdicom = pytest.importorskip("highdicom", reason="highdicom is not installed")
from input_files import assert_masks_match, compute_moments, write_series  # noqa: E402 (needs pydicom)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dicom")
    first, second, *others = get_analyzed_phantom().vertebrae
    first = Finding(first.level, first.center_ras, Reason.CUT, mask=first.mask)
    procedure = Dataset()
    procedure.update({"CodeValue": "1", "CodingSchemeDesignator": "99SITE", "CodeMeaning": "Wirbelsäule"})
    latin = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "ProcedureCodeSequence": [procedure]}
    slices, files = write_series(get_phantom()[1], directory / "ct", **latin)
    vertebrae = (first, replace(second, review=Review(1)), *others)
    study = replace(get_analyzed_phantom(), vertebrae=vertebrae, series=tuple(sorted(files)))
    return study, slices, *write_dicom(study, study.series, directory / "out")


def test_seg_contains_the_masks_on_the_ct_slices(exported):
    _, slices, seg_file, _ = exported
    seg = highdicom.seg.segread(seg_file)
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (
        slices[0].StudyInstanceUID,
        slices[0].FrameOfReferenceUID,
    )
    assert seg.PatientName == "Müller^Zoë"
    assert seg.get_segment_description(2).segmented_property_type.value == "66794005"
    uids = [item.SOPInstanceUID for item in slices]
    l1 = seg.get_pixels_by_source_instance(uids, segment_numbers=[2], assert_missing_frames_are_empty=True)
    np.testing.assert_array_equal(l1[..., 0].T, get_phantom()[0].voxels == VERSE_NUMBERS["L1"])
    assert_masks_match(read_vertebrae(seg_file), get_phantom()[0], {VERSE_NUMBERS[level]: level for level in LEVELS})


def test_sr_contains_the_findings_and_references_the_seg(exported):
    study, _, seg_file, sr_file = exported
    report = highdicom.sr.srread(sr_file)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert (report.PatientName, report.VerificationFlag) == ("Müller^Zoë", "UNVERIFIED")
    text = report.ContentSequence[-1].ContentSequence[0].TextValue
    assert "L1 (severe wedge)" in text
    assert f"Not assessed, T11: {Reason.CUT}" in text
    groups = report.content.get_volumetric_roi_measurement_groups()
    assert [group.tracking_identifier for group in groups] == [f"{level} vertebra" for level in LEVELS[1:]]
    segment, l1 = groups[1].referenced_segment, study.vertebrae[2]
    assert segment.referenced_sop_instance_uid == highdicom.seg.segread(seg_file).SOPInstanceUID
    assert segment.referenced_segment_numbers == [2]
    values = {item.name.meaning: item.value for item in groups[1].get_measurements()}
    assert values["Anterior body height"] == pytest.approx(l1.heights_mm.anterior, abs=0.01)
    assert values["Height loss"] == pytest.approx(100 * l1.height_loss, abs=0.01)
    assert values["Probability of Genant grade 2 or 3"] == pytest.approx(100 * l1.probability, abs=0.01)
    evaluations = [[item.value.meaning for item in group.get_qualitative_evaluations()] for group in groups]
    assert evaluations[:2] == [["0 normal", "1 mild", "none", "No", "No"], ["3 severe", "none", "wedge", "No", "No"]]
    densities = [item for item in report.ContentSequence[-2].ContentSequence if item.name.value == "DENSITY"]
    assert {item.ContentSequence[0].value.meaning: item.value for item in densities} == pytest.approx(
        {f"{level} vertebra": 140 for level in ("T12", "L2", "L3")}, abs=5
    )


def test_a_tilted_anonymized_series_on_another_grid(tmp_path):
    ijk_to_ras = get_phantom()[1].ijk_to_ras @ np.array(
        [[0.8, 0, 0, 0], [0, 1.2, 0, 0], [0, 0.15, 2, -15], [0, 0, 0, 1]]
    )
    slices, files = write_series(Volume(np.zeros((125, 90, 115), np.int16), ijk_to_ras), tmp_path / "ct")
    for item, file in zip(slices, files, strict=True):
        del item.PatientID, item.PatientName, item.AccessionNumber, item.StudyID, item.SliceThickness
        item.save_as(file, enforce_file_format=True)
    seg_file, _ = write_dicom(get_analyzed_phantom(), files, tmp_path)
    for mask, finding in zip(read_vertebrae(seg_file), get_analyzed_phantom().vertebrae, strict=True):
        np.testing.assert_allclose(
            compute_moments(mask.volume)[1:4], compute_moments(finding.mask.volume)[1:4], atol=0.5
        )


def test_non_overlapping_series_is_refused_and_nothing_is_written(tmp_path):
    distant_ct = get_phantom()[1].with_voxels_at(np.zeros((8, 8, 4), np.int16), np.array([0, 0, 900]))
    with pytest.raises(InputError, match="vertebrae lie outside"):
        write_dicom(get_analyzed_phantom(), write_series(distant_ct, tmp_path / "ct")[1], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_every_group_has_the_same_items_in_the_same_order(exported):
    groups = highdicom.sr.srread(exported[3]).content.get_volumetric_roi_measurement_groups()
    assert len({tuple(item.name.value for item in group[0].ContentSequence) for group in groups}) == 1


def test_a_study_with_nothing_assessed_has_an_sr(exported, tmp_path):
    study = replace(exported[0], vertebrae=exported[0].vertebrae[:1])
    report = highdicom.sr.srread(write_dicom(study, exported[0].series, tmp_path)[1])
    assert "No vertebra could be assessed" in report.ContentSequence[-1].ContentSequence[0].TextValue


def test_nested_text_is_converted(exported):
    for file in exported[2:]:
        assert dcmread(file).ProcedureCodeSequence[0].CodeMeaning == "Wirbelsäule"


def test_a_second_export_replaces_nothing(exported):
    before = exported[2].read_bytes()
    seg_file, _ = write_dicom(exported[0], exported[0].series, exported[2].parent)
    assert (seg_file.name, exported[2].read_bytes()) == ("vertebrae_seg_2.dcm", before)


def test_invalid_anonymized_values_are_accepted_and_no_name_is_logged(tmp_path, recwarn):
    invalid_values = {"PatientBirthDate": "00000000", "PatientSex": "U", "StudyTime": "XXXXXX"}
    _, files = write_series(get_phantom()[1], tmp_path / "ct", PatientName="ONEWORD", **invalid_values)
    for file in files:
        item = dcmread(file)
        item.SOPClassUID = ""
        item.save_as(file)
    assert highdicom.sr.srread(write_dicom(get_analyzed_phantom(), files, tmp_path)[1]).PatientName == "ONEWORD"
    assert not [warning for warning in recwarn if "ONEWORD" in str(warning.message)]


@pytest.mark.parametrize("form", ["multi-frame", "zipped with a gap"])
def test_multi_frame_and_zipped_cts_get_a_seg(tmp_path, form):
    slices, files = write_series(get_phantom()[1], tmp_path / "ct")
    if form == "multi-frame":
        path = tmp_path / "ct.dcm"
        highdicom.legacy.LegacyConvertedEnhancedCTImage(slices, highdicom.UID(), 3, highdicom.UID(), 1).save_as(path)
    else:
        files[3].unlink()
        path = shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "ct")
    seg_file, _ = write_dicom(get_analyzed_phantom(), read_study(path).series, tmp_path)
    assert_masks_match(read_vertebrae(seg_file), get_phantom()[0], {VERSE_NUMBERS[level]: level for level in LEVELS})
