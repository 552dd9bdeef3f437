import shutil
from copy import deepcopy

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.uid import JPEGLosslessSV1, RLELossless, generate_uid

from input_files import write_series
from vertebra_fracture import InputError
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_ct, read_series_metadata, read_study
from vertebra_fracture.inputs.nifti import write_nifti


@pytest.fixture(scope="module")
def short_ct(ct):
    return ct.crop(np.s_[:, :, 20:36])


def save_datasets(slices, directory, **options):
    directory.mkdir(exist_ok=True)
    for index, dataset in enumerate(slices):
        dataset.save_as(directory / f"{index}.dcm", **(options or {"enforce_file_format": True}))
    return directory


def copy_dataset(dataset, **tags):
    dataset = deepcopy(dataset)
    dataset.update({"SOPInstanceUID": generate_uid(), "PixelData": bytes(len(dataset.PixelData))} | tags)
    return dataset


def make_multi_frame(slices):
    return highdicom.legacy.LegacyConvertedEnhancedCTImage(slices, generate_uid(), 3, generate_uid(), 1)


def save_without_preamble(slices, directory, implicit_vr):
    for dataset in slices:
        del dataset.file_meta
        dataset.preamble = None
    return save_datasets(slices, directory, implicit_vr=implicit_vr, little_endian=True)


def save_zipped(slices, directory):
    return shutil.make_archive(directory, "zip", directory.parent, save_datasets(slices, directory).name)


def save_compressed(slices, directory):
    for dataset in slices:
        dataset.compress(RLELossless, generate_instance_uid=False)
    return save_datasets(slices, directory)


def save_as_jpeg(slices, directory):
    for dataset in slices:
        writer = sitk.ImageFileWriter()
        writer.SetImageIO("GDCMImageIO")
        writer.SetCompressor("JPEG")
        writer.Execute(sitk.GetImageFromArray(dataset.pixel_array), str(file := directory.parent / "one.dcm"), True, -1)
        encoded = dcmread(file)
        assert encoded.file_meta.TransferSyntaxUID == JPEGLosslessSV1
        dataset["PixelData"], dataset.file_meta.TransferSyntaxUID = encoded["PixelData"], JPEGLosslessSV1
    return save_datasets(slices, directory)


def add_second_acquisition(slices, overlap):
    for dataset in slices[10:]:
        dataset.AcquisitionNumber = 2
    return [*slices, *(copy_dataset(dataset, AcquisitionNumber=2) for dataset in slices[10 - overlap : 10])]


SERIES_WRITERS = {
    "multi-frame": lambda slices, directory: save_datasets([make_multi_frame(slices)], directory) / "0.dcm",
    "compressed multi-frame": lambda slices, directory: save_compressed([make_multi_frame(slices)], directory),
    "no preamble": lambda slices, directory: save_without_preamble(slices, directory, True),
    "no preamble, explicit": lambda slices, directory: save_without_preamble(slices, directory, False),
    "zipped": save_zipped,
    "lossless JPEG": save_as_jpeg,
    "path of one slice": lambda slices, directory: save_datasets(slices, directory) / "3.dcm",
    "copies of files": lambda slices, directory: save_datasets(slices * 2, directory),
    "a repeated position": lambda slices, directory: save_datasets(
        [copy_dataset(slices[5], InstanceNumber=99), *slices], directory
    ),
    "acquisitions that overlap": lambda slices, directory: save_datasets(add_second_acquisition(slices, 3), directory),
    "reference image": lambda slices, directory: save_datasets(
        [copy_dataset(slices[5], ImageOrientationPatient=[0, 1, 0, 0, 0, -1]), *slices], directory
    ),
}


@pytest.mark.parametrize("variant", SERIES_WRITERS)
def test_series_storage_variants(tmp_path, capfd, short_ct, variant):
    slices, _ = write_series(short_ct, tmp_path / "plain", KVP=120)
    slices[5].RescaleIntercept = -2047
    scan = read_study(SERIES_WRITERS[variant](slices, tmp_path / "série"))
    np.testing.assert_array_equal(scan.ct.voxels, short_ct.voxels + (np.arange(16) == 5))
    np.testing.assert_allclose(scan.ct.ijk_to_ras, short_ct.ijk_to_ras, atol=1e-3)
    assert (scan.warnings, scan.exam, capfd.readouterr()) == ((), Exam("phantom", kvp=120), ("", ""))


@pytest.mark.parametrize("tags", [{"Modality": "SR"}, {"Modality": "RTSTRUCT"}, {"ImageType": ["LOCALIZER"]}])
def test_series_in_subdirectory_is_found_below_other_dicom(tmp_path, spine, ct, tags):
    slices, paths = write_series(ct, tmp_path / "study" / "series")
    save_datasets([copy_dataset(slices[0], SeriesInstanceUID="1.2", **tags)], tmp_path)
    scan = read_study(spine, tmp_path)
    assert (list(scan.series), scan.warnings) == (paths, ())
    assert set(paths) < set(scan.files)


def test_gantry_tilt_fractional_intercept_and_unrelated_files(tmp_path, short_ct):
    tilted = Volume(short_ct.voxels, short_ct.ijk_to_ras + 0.8 * np.outer([0, 1, 0, 0], [0, 0, 1, 0]))
    write_series(tilted, tmp_path, RescaleIntercept=-2047.5)
    write_nifti(short_ct, tmp_path / "converted.nii")
    (tmp_path / "notes.txt").write_text("no slice")
    actual = read_study(tmp_path).ct
    np.testing.assert_array_equal(actual.voxels, short_ct.voxels + 0.5)
    np.testing.assert_allclose(actual.ijk_to_ras, tilted.ijk_to_ras, atol=1e-4)


def test_second_acquisition_with_different_step_and_offset(tmp_path):
    def compute_ramp(points_ras):
        return points_ras @ [3, 5, 7] - 900

    def make_acquisition(first_ras, step_mm, count):
        grid = Volume(np.ones((9, 9, count)), np.c_[np.diag([2.0, 2, step_mm, 0])[:, :3], [*first_ras, 1]])
        return Volume(compute_ramp(grid.get_foreground_points_ras()).reshape(9, 9, count).round(), grid.ijk_to_ras)

    write_series(make_acquisition((0, 0, 0), 2, 9), tmp_path, "a", SeriesInstanceUID="1.2")
    write_series(make_acquisition((4, 0, 17), 3, 8), tmp_path, "b", SeriesInstanceUID="1.2")
    cropped = read_ct(tmp_path).crop(np.s_[2:, :, :])
    assert cropped.voxels.shape == (7, 9, 20)
    np.testing.assert_allclose(
        cropped.voxels.ravel(),
        compute_ramp(Volume(cropped.voxels < 0, cropped.ijk_to_ras).get_foreground_points_ras()),
        atol=1,
    )


def test_series_selection_is_reported(tmp_path, spine, ct, short_ct):
    coarse = Volume(ct.voxels[:, :, ::2], ct.ijk_to_ras @ np.diag([1, 1, 2, 1]))
    write_series(ct, tmp_path, "a", SeriesDescription="thin")
    _, thick_paths = write_series(coarse, tmp_path, "b", SeriesDescription="thick")
    make_multi_frame(write_series(short_ct, tmp_path / "c", SeriesDescription="short")[0]).save_as(tmp_path / "short")
    (warning,) = read_study(tmp_path).warnings
    assert warning.startswith("of 3 CT series, '1 thin'")
    scan = read_study(Volume(spine.voxels[:, :, ::2], coarse.ijk_to_ras), tmp_path, "verse")
    assert (list(scan.series), scan.warnings[0][-23:]) == (thick_paths, "the mask is on its grid")
    assert list(read_study(thick_paths[3]).series) == thick_paths
    write_series(short_ct, tmp_path, "d", PatientID="other")
    with pytest.raises(InputError, match="several patients"):
        read_study(tmp_path)


@pytest.mark.parametrize("byte_count", [0, 400, -500])
def test_missing_or_truncated_slice_affects_only_its_plane(tmp_path, capfd, spine, ct, byte_count):
    _, paths = write_series(ct, tmp_path)
    paths[25].write_bytes(paths[25].read_bytes()[:byte_count])
    scan = read_study(spine, tmp_path)
    np.testing.assert_array_equal(scan.ct.voxels, np.where(np.arange(len(paths)) == 25, np.nan, ct.voxels))
    assert scan.warnings[-1].startswith("DICOM slices are missing from")
    ct_scan = read_study(tmp_path)
    assert np.isfinite(ct_scan.ct.voxels).all()
    intersections = [ct_scan.missing.intersects(mask.volume.get_foreground_points_ras()) for mask in scan.masks]
    assert intersections == [number in spine.voxels[:, :, 25] for number in range(18, 22)]
    with pytest.raises(InputError, match="slices are missing"):
        read_ct(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_series_metadata_equals_full_read_and_needs_no_pixels(tmp_path, ct):
    slices, paths = write_series(ct, tmp_path / "series", KVP=120)
    paths.pop(25).unlink()
    expected = read_study(tmp_path / "series")
    for dataset, path in zip(slices[:25] + slices[26:], paths, strict=True):
        del dataset.PixelData
        dataset.save_as(path, enforce_file_format=True)
    metadata = read_series_metadata(sorted(paths))
    assert (metadata.exam, metadata.warnings) == (Exam("phantom", kvp=120), expected.warnings)
    assert (metadata.series, metadata.files) == (tuple(paths), expected.files)
    assert metadata.missing.planes.tolist() == [25]
    np.testing.assert_array_equal(metadata.missing.ras_to_ijk, expected.missing.ras_to_ijk)
    with pytest.raises(InputError, match="no DICOM series"):
        read_series_metadata(paths[:1])


def test_invalid_optional_ct_gives_warning_without_path(tmp_path, spine, short_ct):
    directory = tmp_path / "Doe"
    write_series(short_ct, directory / "mr", Modality="MR")
    write_series(short_ct.with_voxels_at(short_ct.voxels, np.array([0, 0, 900])), directory / "elsewhere")
    (directory / "empty").mkdir()
    for name in ("ct.nii.gz", "ct.nrrd", "ct.zip", "ct.png"):
        (directory / name).write_text("damaged")
    for ct in directory.iterdir():
        scan = read_study(spine, ct)
        assert (len(scan.masks), scan.ct, scan.series) == (4, None, ())
        assert "the CT was left out" in scan.warnings[0]
        assert "Doe" not in scan.warnings[0]
    with pytest.raises(InputError, match="MR, not CT"):
        read_study(directory / "mr")
    with pytest.raises(InputError, match="no such file"):
        read_study(spine, directory / "absent")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("tags", "exam"),
    [
        (
            {
                "StudyDate": "20240302",
                "PatientAge": "067Y",
                "PatientSex": "F",
                "KVP": 100,
                "ContrastBolusAgent": "APPLIED",
            },
            Exam("phantom", "2024-03-02", 67, "F", 100, True),
        ),
        (
            {"StudyDate": "20240302", "PatientBirthDate": "19500303", "ContrastBolusAgent": "NONE", "PatientID": ""},
            Exam(None, "2024-03-02", 73, contrast=False),
        ),
        ({"StudyDate": "00000000", "PatientAge": "000Y", "PatientSex": "0000"}, Exam("phantom")),
    ],
)
def test_exam_attributes(tmp_path, short_ct, tags, exam):
    write_series(short_ct.crop(np.s_[:, :, :2]), tmp_path, **tags)
    assert read_study(tmp_path).exam == exam


def test_warnings_do_not_quote_header_values(tmp_path, short_ct, recwarn):
    write_series(short_ct, tmp_path, PatientName="ONEWORD" * 12, PatientID="7" * 70, SpecificCharacterSet="ISO IR 100")
    recwarn.clear()
    assert read_study(tmp_path).exam.patient_id == "7" * 70
    assert not recwarn.list
