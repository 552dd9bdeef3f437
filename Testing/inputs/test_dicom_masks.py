import io
import zlib

import highdicom
import numpy as np
import pytest
from contourpy import contour_generator
from PIL import Image as PillowImage
from pydicom import Dataset, dcmread
from pydicom.encaps import encapsulate
from pydicom.pixels import get_encoder, pack_bits
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import JPEG2000Lossless, JPEGLSLossless, RLELossless
from skimage.draw import polygon2mask

from input_files import assert_masks_match, write_series
from vertebra_fracture import InputError
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.levels import SNOMED_CT
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_study
from vertebra_fracture.inputs.dicom.frames import DEFLATED_FRAMES_UID
from vertebra_fracture.inputs.dicom.rtstruct import fill_polygons
from vertebra_fracture.inputs.discovery import StudyFiles, discover_studies
from vertebra_fracture.inputs.nifti import write_nifti


def write_seg(path, slices, pixels, levels, mask_type):
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, f"bone {number}", codes.SCT.Tissue, Code(SNOMED_CT[level], "SCT", "Vertebra"), "MANUAL"
        )
        for number, level in enumerate(levels.values(), 1)
    ]
    uids = highdicom.UID(), 2, highdicom.UID(), 1
    highdicom.seg.Segmentation(slices, pixels, mask_type, descriptions, *uids, "tests", "tests", "1", "1").save_as(path)
    return path


@pytest.mark.parametrize("mask_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_with_omitted_empty_frames(tmp_path, spine, ct, mask_type):
    slices, _ = write_series(ct, tmp_path)
    levels = {18: "T11", 21: "L2"}
    pixels = ((spine.voxels == 18) + 2 * (spine.voxels == 21)).astype(np.uint8).T
    path = write_seg(tmp_path / "result.dcm", slices, pixels, levels, mask_type)
    assert_masks_match(read_study(path).masks, spine, levels)
    assert list(discover_studies(tmp_path).studies) == [
        StudyFiles(tmp_path.name, tmp_path.name, path, tmp_path, Exam("phantom"), Exam("phantom"))
    ]
    content = path.read_bytes()
    for byte_count in (600, len(content) // 2, len(content) - 100):
        path.write_bytes(content[:byte_count])
        with pytest.raises(InputError, match="damaged"):
            read_study(path)


def test_seg_frames_not_byte_aligned(tmp_path, spine, ct):
    padding = [(0, amount) for amount in np.subtract((3, 5, 0), ct.voxels.shape) % 8]
    spine, ct = (Volume(np.pad(element.voxels, padding), ct.ijk_to_ras) for element in (spine, ct))
    path = write_seg(tmp_path / "seg.dcm", write_series(ct, tmp_path)[0], (spine.voxels == 20).T, {20: "L1"}, "BINARY")
    assert_masks_match(read_study(path).masks, spine, {20: "L1"})


def encode_frame(plane, syntax, bit_count):
    """Compress one frame as DICOM PS3.5 section 8.2 specifies. Only deflated frames pack single bits."""
    if syntax == DEFLATED_FRAMES_UID:
        return zlib.compress(pack_bits(plane) if bit_count == 1 else plane.tobytes(), wbits=-zlib.MAX_WBITS)
    if syntax == JPEG2000Lossless:
        PillowImage.fromarray(plane).save(buffer := io.BytesIO(), "JPEG2000", no_jp2=True)
        return buffer.getvalue()
    options = {"bits_allocated": 8, "bits_stored": 8, "pixel_representation": 0, "samples_per_pixel": 1}
    options |= {"rows": plane.shape[0], "columns": plane.shape[1], "number_of_frames": 1}
    return get_encoder(syntax).encode(plane, photometric_interpretation="MONOCHROME2", **options)


@pytest.mark.parametrize("mask_type", ["BINARY", "LABELMAP"])
@pytest.mark.parametrize("syntax", [RLELossless, DEFLATED_FRAMES_UID, JPEGLSLossless, JPEG2000Lossless])
def test_compressed_seg(tmp_path, spine, ct, mask_type, syntax):
    pixels = (spine.voxels == 20).astype(np.uint8).T
    seg = dcmread(write_seg(tmp_path / "seg.dcm", write_series(ct, tmp_path)[0], pixels, {20: "L1"}, mask_type))
    seg.PixelData = encapsulate([encode_frame(plane, syntax, seg.BitsAllocated) for plane in seg.pixel_array])
    seg["PixelData"].VR, seg["PixelData"].is_undefined_length = "OB", True
    seg.file_meta.TransferSyntaxUID = syntax
    seg.save_as(tmp_path / "seg.dcm", implicit_vr=False, little_endian=True, force_encoding=True)
    assert_masks_match(read_study(tmp_path / "seg.dcm").masks, spine, {20: "L1"})


def test_probabilistic_seg_is_rejected(tmp_path, spine, ct):
    slices, _ = write_series(ct, tmp_path)
    path = write_seg(tmp_path / "seg.dcm", slices, 0.7 * (spine.voxels == 20).T, {20: "L1"}, "FRACTIONAL")
    with pytest.raises(InputError, match="probability map"):
        read_study(path)


def make_dataset(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_rtstruct(path, source, spine, levels):
    frame, rois, roi_contours = source.FrameOfReferenceUID, [], []
    for number, level in levels.items():
        contours = [make_dataset(ContourGeometricType="POINT", ContourData=[1, 2, 3])]
        for k in range(spine.voxels.shape[2]):
            for line in contour_generator(z=np.pad(number == spine.voxels[:, :, k].T, 1)).lines(0.5):
                points_lps = spine.to_ras(np.c_[line[:-1] - 1, np.full(len(line) - 1, k)]) * [-1, -1, 1]
                contours += [
                    make_dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=list(points_lps.ravel().round(2)))
                ]
        rois.append(make_dataset(ROINumber=number, ROIName=f"vertebrae_{level}"))
        roi_contours.append(make_dataset(ReferencedROINumber=number, ContourSequence=contours))
    make_dataset(
        Modality="RTSTRUCT",
        PatientID=source.PatientID,
        ReferencedFrameOfReferenceSequence=[make_dataset(FrameOfReferenceUID=frame)],
        StructureSetROISequence=rois,
        ROIContourSequence=roi_contours,
    ).save_as(path, implicit_vr=True)
    return path


def assert_masks_close(masks, spine, levels, tolerance_mm):
    assert [mask.level for mask in masks] == list(levels.values())
    for mask, number in zip(masks, levels, strict=True):
        expected = Volume(spine.voxels == number, spine.ijk_to_ras)
        assert mask.volume.voxels.sum() * mask.volume.voxel_mm3 == pytest.approx(
            expected.voxels.sum() * spine.voxel_mm3, rel=0.06
        )
        assert mask.volume.get_foreground_points_ras().mean(0) == pytest.approx(
            expected.get_foreground_points_ras().mean(0), abs=tolerance_mm
        )
        assert expected.sample(mask.volume.get_foreground_points_ras(), order=0).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_polygon_fill_equals_scikit_image(seed):
    polygons = list(np.random.default_rng(seed).uniform(1, 38, (2, 9, 2)))
    expected = np.logical_xor(*(polygon2mask((40, 45), polygon[:, ::-1]) for polygon in polygons))
    np.testing.assert_array_equal(fill_polygons(polygons, (40, 45), 7), 7 * expected)


def test_oblique_contours_need_no_ct(tmp_path, spine, levels):
    path = write_rtstruct(tmp_path / "rs", make_dataset(PatientID="7", FrameOfReferenceUID="1.2"), spine, levels)
    assert_masks_close(read_study(path).masks, spine, levels, 0.1)


def test_contour_positions_rounded_differently(tmp_path, spine, levels):
    path = write_rtstruct(tmp_path / "rs", make_dataset(PatientID="7", FrameOfReferenceUID="1.2"), spine, levels)
    structures, normal_lps = dcmread(path, force=True), spine.ijk_to_ras[:3, 2] / spine.spacing_mm[2] * [-1, -1, 1]
    for contour in structures.ROIContourSequence[1].ContourSequence:
        contour.ContourData = list((np.reshape(contour.ContourData, (-1, 3)) + 0.1 * normal_lps).ravel().round(2))
    structures.save_as(path)
    assert_masks_close(read_study(path).masks, spine, levels, 0.2)


@pytest.mark.parametrize("target", ["empty", "in another plane", "on finer planes"])
def test_target_roi_does_not_affect_vertebrae(tmp_path, spine, levels, target):
    path = write_rtstruct(tmp_path / "rs", make_dataset(PatientID="7", FrameOfReferenceUID="1.2"), spine, levels)
    triangles_ijk = {
        "empty": [np.empty((0, 3))],
        "in another plane": [[[0, 0, k], [9, 0, k], [0, 9, k + 5 * k]] for k in range(2)],
        "on finer planes": [[[0, 0, k / 3], [9, 0, k / 3], [0, 9, k / 3]] for k in range(90)],
    }[target]
    points_lps = [
        (spine.to_ras(np.array(element)) * [-1, -1, 1]).ravel().round(2).tolist() for element in triangles_ijk
    ]
    contours = [make_dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=points) for points in points_lps]
    structures = dcmread(path, force=True)
    structures.StructureSetROISequence.append(make_dataset(ROINumber=99, ROIName="PTV"))
    structures.ROIContourSequence.append(make_dataset(ReferencedROINumber=99, ContourSequence=contours))
    structures.save_as(path)
    assert_masks_close(read_study(path).masks, spine, levels, 0.1)


def test_seg_with_varying_step_and_missing_slice(tmp_path, spine, ct, levels):
    slices, _ = write_series(ct, tmp_path)
    indices = [*range(9), *range(10, 30), *range(30, len(slices), 2)]
    pixels = (spine.voxels.astype(int) - 17).clip(0).astype(np.uint8).T[indices]
    path = write_seg(tmp_path / "seg.dcm", [slices[k] for k in indices], pixels, levels, "BINARY")
    masks = read_study(path).masks
    assert_masks_close(masks, spine, levels, 2.4)  # half of the longer step
    assert all(mask.volume.voxels.any(axis=(0, 1)).all() for mask in masks)


@pytest.mark.parametrize("mask_type", ["SEG", "RTSTRUCT"])
def test_mask_is_paired_only_with_matching_patient_and_frame(tmp_path, spine, ct, mask_type):
    slices, paths = write_series(ct, tmp_path / "in" / "own", KVP=100)
    if mask_type == "SEG":
        mask = write_seg(tmp_path / "in" / "mask.dcm", slices, (spine.voxels == 20).T, {20: "L1"}, "BINARY")
    else:
        mask = write_rtstruct(tmp_path / "in" / "mask.dcm", slices[0], spine, {20: "L1"})
    mismatches = {
        "another patient's": {"PatientID": "other", "FrameOfReferenceUID": slices[0].FrameOfReferenceUID},
        "frames of reference differ": {},
    }
    for cause, tags in mismatches.items():
        write_series(ct, tmp_path / "cts" / cause, **tags)
        scan = read_study(mask, tmp_path / "cts" / cause)
        assert (len(scan.masks), scan.ct, scan.series, scan.exam) == (1, None, (), Exam("phantom"))
        assert cause in scan.warnings[0]
    (tmp_path / "in" / "own").rename(tmp_path / "cts" / "own")
    scan = read_study(mask, tmp_path / "cts")
    assert (scan.series[0], scan.exam) == (tmp_path / "cts/own" / paths[0].name, Exam("phantom", kvp=100))


def test_discovery_pairs_seg_with_series_and_separates_patients(tmp_path, spine, ct):
    slices, _ = write_series(ct, tmp_path / "a" / "series 2")
    (tmp_path / "a" / "series 300").mkdir()
    seg = write_seg(tmp_path / "a/series 300/1-1.dcm", slices, (spine.voxels == 20).T, {20: "L1"}, "BINARY")
    two_slices = Volume(ct.voxels[:, :, :2], ct.ijk_to_ras)
    _, localizers = write_series(
        two_slices, tmp_path / "a" / "series 1", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    plan = write_rtstruct(tmp_path / "a" / "plan", slices[0], spine, {99: "PTV"})
    for patient in "xy":
        write_series(two_slices, tmp_path / "mixed", patient, PatientID=patient)
    discovery = discover_studies(tmp_path)
    assert [(study.mask, study.ct, study.presumed_exam.patient_id) for study in discovery.studies] == [
        (seg, tmp_path / "a" / "series 2", "phantom"),
        (None, tmp_path / "mixed" / "x0000", "x"),
        (None, tmp_path / "mixed" / "y0000", "y"),
    ]
    assert discovery.skipped.keys() == {plan, *localizers}


@pytest.mark.parametrize(
    ("mask", "series", "paired"),
    [
        ("a_seg.nii", ["a"], "a"),
        ("masks/a.nii", ["images/a"], "images/a"),
        ("a/mask.nii", ["a/DICOM/ST0/SE1"], "a/DICOM/ST0/SE1"),
        ("a/mask.nii", ["a/ct/SE1", "a/ct/SE2"], "a/ct"),
        ("a/SE1/mask.nii", ["a/SE1", "a/SE2"], "a/SE1"),
    ],
)
def test_discovery_pairs_mask_with_dicom_directories(tmp_path, spine, ct, mask, series, paired):
    write_nifti(spine, tmp_path / mask)
    for directory in series:
        write_series(ct.crop(np.s_[:, :, :2]), tmp_path / directory, StudyInstanceUID="1.2")
    discovery = discover_studies(tmp_path)
    assert [(study.mask, study.ct) for study in discovery.studies] == [(tmp_path / mask, tmp_path / paired)]
    assert list(discovery.skipped) == [tmp_path / directory for directory in series if not directory.startswith(paired)]


def test_unrelated_mask_is_not_paired_with_dicom_study(tmp_path, spine, ct):
    for name in ("L1.nii", "a_seg.nii"):
        write_nifti(spine, tmp_path / name)
    write_series(ct.crop(np.s_[:, :, :2]), tmp_path / "b")
    assert [(study.name, study.mask) for study in discover_studies(tmp_path).studies if study.ct] == [("b", None)]


def test_label_table_cannot_merge_contours_of_two_grids(tmp_path, spine):
    path = write_rtstruct(
        tmp_path / "rs", make_dataset(PatientID="7", FrameOfReferenceUID="1.2"), spine, {19: "arch", 20: "L1"}
    )
    (tmp_path / "labels.csv").write_text("19,L1\n20,L1")
    with pytest.raises(InputError, match="different grids"):
        read_study(path, labels=tmp_path / "labels.csv")
