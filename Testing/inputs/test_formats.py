import gzip
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from input_files import assert_masks_match, compute_moments, convert_to_simpleitk
from vertebra_fracture import InputError
from vertebra_fracture.core.levels import SNOMED_CT
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_ct, read_study, read_vertebrae
from vertebra_fracture.inputs.limits import check_size
from vertebra_fracture.inputs.nifti import write_nifti

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]


def save_volume(volume, path, compress=True):
    sitk.WriteImage(convert_to_simpleitk(volume), path, compress)
    return path


def extract_binary(spine, number):
    return Volume((spine.voxels == number).astype(np.uint8), spine.ijk_to_ras)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_masks_and_cts_in_every_format_with_spaces_and_accents(tmp_path, spine, levels, ct, suffix):
    assert_masks_match(read_study(save_volume(spine, tmp_path / f"vertèbres de Zoë{suffix}")).masks, spine, levels)
    actual = read_study(save_volume(ct, tmp_path / f"scanné 1{suffix}")).ct
    np.testing.assert_array_equal(actual.voxels, ct.voxels)
    np.testing.assert_allclose(actual.ijk_to_ras, ct.ijk_to_ras, atol=1e-3)


def test_images_in_memory(tmp_path, spine, levels, ct):
    on_disk = nibabel.load(save_volume(spine, tmp_path / "mask.nii.gz"))
    one_time_point = nibabel.Nifti2Image(spine.voxels[..., None], spine.ijk_to_ras)
    for image in (
        spine,
        convert_to_simpleitk(spine),
        one_time_point,
        on_disk,
        nibabel.Nifti1Image.from_bytes(on_disk.to_bytes()),
    ):
        assert_masks_match(read_vertebrae(image), spine, levels)
    volume_of_released_image = read_ct(convert_to_simpleitk(ct))
    convert_to_simpleitk(Volume(-ct.voxels, ct.ijk_to_ras))
    np.testing.assert_array_equal(volume_of_released_image.voxels, ct.voxels)
    with pytest.raises(InputError, match="not ndarray"):
        read_study(spine.voxels)


@pytest.mark.parametrize("orientation", [[[2, -1], [0, 1], [1, -1]], [[0, -1], [2, 1], [1, 1]]])
def test_axis_order_and_flips(tmp_path, spine, levels, orientation):
    nibabel.Nifti1Image(spine.voxels, spine.ijk_to_ras).as_reoriented(orientation).to_filename(tmp_path / "a.nii")
    assert_masks_match(read_study(tmp_path / "a.nii").masks, spine, levels)


def test_sheared_sform_overrides_qform(tmp_path, spine, levels):
    sheared = Volume(spine.voxels, spine.ijk_to_ras + 0.3 * np.outer([0, 1, 0, 0], [0, 0, 1, 0]))
    image = nibabel.Nifti1Image(sheared.voxels, sheared.ijk_to_ras)
    image.set_qform(np.diag([-1, 1, -1, 1]), code=1)
    image.to_filename(tmp_path / "a.nii")
    assert_masks_match(read_study(tmp_path / "a.nii").masks, sheared, levels)


def test_big_endian_scaled_labels_in_meters(tmp_path, spine, levels):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_xyzt_units("meter")
    affine_meters = np.diag([1e-3, 1e-3, 1e-3, 1]) @ spine.ijk_to_ras
    nibabel.Nifti1Image(spine.voxels.astype(float), affine_meters, header, dtype="i2").to_filename(tmp_path / "a.nii")
    assert nibabel.load(tmp_path / "a.nii").dataobj.slope != 1
    assert_masks_match(read_study(tmp_path / "a.nii").masks, spine, levels)


def test_embedded_names_round_trip(tmp_path, spine):
    names = {18: "T3", 19: "vertebrae_T4", 20: "T5", 21: "<rein & côte>"}
    write_nifti(spine, tmp_path / "new" / "a.nii.gz", names)
    assert_masks_match(read_study(tmp_path / "new" / "a.nii.gz").masks, spine, {18: "T3", 19: "T4", 20: "T5"})


@pytest.mark.parametrize("tilt", [0.7, 0.002])
def test_mask_of_tilted_ct_opens_in_simpleitk(tmp_path, spine, levels, tilt):
    sheared = Volume(spine.voxels, spine.ijk_to_ras + tilt * np.outer([0, 1, 0, 0], [0, 0, 1, 0]))
    write_nifti(sheared, tmp_path / "a.nii.gz", levels)
    for mask, number in zip(read_study(sitk.ReadImage(tmp_path / "a.nii.gz")).masks, levels, strict=True):
        count, *center_ras = compute_moments(extract_binary(sheared, number))[:4]
        assert compute_moments(mask.volume)[0] == pytest.approx(count, rel=0.01)
        assert compute_moments(mask.volume)[1:4] == pytest.approx(center_ras, abs=0.3)


@pytest.mark.parametrize("name", ["sub-01_seg-vert_msk.nii.gz", "vertebrae_L1.nrrd"])
def test_file_name_identifies_single_vertebra(tmp_path, spine, name):
    single_vertebra = Volume(spine.voxels * (spine.voxels == 20), spine.ijk_to_ras)
    assert_masks_match(read_study(save_volume(single_vertebra, tmp_path / name)).masks, spine, {20: "L1"})


def test_overlapping_layers_named_by_name_code_or_id(tmp_path, spine, levels):
    first, second = (np.isin(spine.voxels, pair) * ((spine.voxels - 16) // 2) for pair in ((18, 20), (19, 21)))
    image = convert_to_simpleitk(Volume(np.stack([first, second, spine.voxels > 0], -1).astype("u1"), spine.ijk_to_ras))
    tag = f"Status:done|TerminologyEntry:List~SCT^1^Category~SCT^{SNOMED_CT['T12']}^Vertebra~^^~~^^~^^|"
    segments = [
        {"Layer": 0, "LabelValue": 1, "Name": "T11", "ID": "vertebrae_T10", "Tags": tag},  # renamed by the user
        {"Layer": 1, "LabelValue": 1, "Name": "Wirbel", "ID": "Segment_2", "Tags": tag},
        {"Layer": 0, "LabelValue": 2, "Name": "vertèbre", "ID": "vertebrae_L1"},
        {"Layer": 1, "LabelValue": 2, "Name": "L2 vertebra", "ID": "2.25.1"},
        {"Layer": 2, "LabelValue": 1, "Name": "bone", "ID": "bone"},
        {"Layer": 2, "LabelValue": 2, "Name": "L3", "ID": "empty"},
    ]
    for index, fields in enumerate(segments):
        for field, value in fields.items():
            image.SetMetaData(f"Segment{index}_{field}", str(value))
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd", True)
    assert_masks_match(read_study(tmp_path / "a.seg.nrrd").masks, spine, levels)


def test_directory_of_binary_masks(tmp_path, spine, levels):
    directory = tmp_path / "segmentations"
    directory.mkdir()
    for (number, level), suffix in zip(levels.items(), SUFFIXES[1:], strict=False):
        save_volume(extract_binary(spine, number), directory / f"vertebrae_{level}{suffix}")
    save_volume(extract_binary(spine, 18), directory / "vertebrae_L1_body.nii.gz")
    save_volume(extract_binary(spine, 99), directory / "vertebrae_C1.nii.gz")
    for file_name in ("liver.nii.gz", "._vertebrae_L1.nii.gz", "notes.txt"):
        (directory / file_name).write_text("never opened")
    assert_masks_match(read_study(directory).masks, spine, levels)
    assert_masks_match(read_study(tmp_path).masks, spine, levels)
    save_volume(spine, directory / "vertebrae_L3.nii")
    with pytest.raises(InputError, match=r"vertebrae_L3.nii: .* one label"):
        read_study(directory)
    save_volume(spine, directory / "L3.nii")
    with pytest.raises(InputError, match=r"both L3.nii and vertebrae_L3.nii"):
        read_study(directory)


def test_ct_as_mask_and_ct_without_air_are_rejected(ct):
    with pytest.raises(InputError, match="this is a CT"):
        read_vertebrae(ct)
    with pytest.raises(InputError, match="nor a CT in Hounsfield units"):
        read_study(Volume((ct.voxels + 1024) / 2000, ct.ijk_to_ras))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"<html>Not found</html>",
        lambda data: data[:100],
        lambda data: data[: len(data) * 3 // 4],
        lambda data: data[:-40],
    ],
    ids=["empty", "text", "truncated header", "truncated voxels", "truncated end"],
)
@pytest.mark.parametrize("compress", [True, False])
def test_damaged_file_gives_single_line_error(tmp_path, capfd, spine, suffix, damage, compress):
    path = save_volume(spine, tmp_path / f"a{suffix}", compress)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a{suffix}: the file is (damaged|empty)") as error:
        read_study(path)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_corrupt_byte_in_compressed_file_is_detected(tmp_path, spine, suffix):
    path = save_volume(spine, tmp_path / f"a{suffix}")
    content = path.read_bytes()
    for offset in range(len(content) - 1500, len(content) - 20, 97):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        try:
            masks = read_study(path, labels="verse").masks
        except InputError:
            continue
        assert sum(mask.volume.voxels.sum() for mask in masks) == np.count_nonzero(spine.voxels)  # the byte was padding


def make_nifti_header(shape=(4, 4, 4), affine=None):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    if affine is not None:
        header.set_sform(affine)
    return header.binaryblock + bytes(4)


NRRD = "NRRD0004\ntype: uchar\ndimension: 3\nencoding: raw\nsizes: {}\n{}\n"
SPACE = "space: left-posterior-superior\nspace directions: (1,0,0) (0,1,0) (0,0,1)\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 2000 2000 2000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"


@pytest.mark.parametrize(
    ("name", "header", "cause"),
    [
        ("a.nii", make_nifti_header((2000,) * 3, np.eye(4)), "the limit is 5,000,000,000"),
        ("a.nrrd", NRRD.format("2000 2000 2000", SPACE).encode(), "the limit is 5,000,000,000"),
        ("a.mha", META.encode(), "the limit is 5,000,000,000"),
        ("a.nii", make_nifti_header((4, 4, 20_000), np.eye(4)), "16,384 along a side"),
        ("a.nii", make_nifti_header((4, 4, 4, 3), np.eye(4)), "4 x 4 x 4 x 3; one 3D volume"),
        ("a.nii", make_nifti_header(), "neither a qform nor a sform"),
        ("a.nrrd", NRRD.format("4 4 4", "").encode(), "no anatomical space"),
        ("a.nii", make_nifti_header(affine=np.diag([1, 1, 0, 1])), "three dimensions"),
        ("a.nii", make_nifti_header(affine=np.diag([0.001, 0.001, 0.001, 1])), "check its unit"),
        (
            "a.seg.nrrd",
            NRRD.format("4 4 4", SPACE + "".join(f"Segment{n}_ID:=s\n" for n in range(1001))).encode(),
            "1,001 segments",
        ),
        ("a.png", b"a picture", "unsupported file format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_validation_needs_only_header(tmp_path, name, header, cause):
    (tmp_path / name).write_bytes(header)
    with pytest.raises(InputError, match=cause):
        read_study(tmp_path / name)


def test_whole_body_at_half_millimeter_is_within_limits():
    check_size((1024, 1024, 4400))
    with pytest.raises(InputError, match="2 layers"):
        check_size((1024, 1024, 4400), layers=2)


def test_missing_inputs(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_study(tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match=r"vertebrae_L1\.nii\.gz"):
        read_study(tmp_path)


def test_large_float_mask_is_streamed(tmp_path):
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1)), np.eye(4)).header
    header.set_data_shape((256, 256, 256))
    header["vox_offset"] = 352
    plane = np.zeros((256, 256))
    with gzip.open(tmp_path / "a.nii.gz", "wb", compresslevel=1) as file:
        file.write(header.binaryblock + bytes(4))
        for k in range(256):
            plane[:40, :40] = 24 - k // 32
            file.write(plane.tobytes())
    tracemalloc.start()
    masks = read_study(tmp_path / "a.nii.gz", labels="verse").masks
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [mask.volume.voxels.shape for mask in masks] == [(40, 40, 32)] * 8
    assert peak_bytes < 256**3 * 8 / 10


def test_reading_nifti_imports_nothing_heavy(tmp_path, spine):
    script = (
        "import sys; from vertebra_fracture.inputs import read_study; read_study(sys.argv[1]);"
        "print({'SimpleITK', 'torch', 'vtk', 'vtkmodules'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, save_volume(spine, tmp_path / "a.nii.gz")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "set()"
