"""Small files that would expand without bound are read or refused under a cap on memory and processor time."""

import gzip
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from functools import partial

import nibabel
import numpy as np
import openpyxl
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian

from input_files import write_series
from vertebra_fracture import InputError
from vertebra_fracture.core import parse_json
from vertebra_fracture.inputs import archives, discover_studies, read_ct, read_grades, write_nifti
from vertebra_fracture.inputs.fingerprint import measure_input_size

MAX_ADDRESS_SPACE_BYTES, MAX_PROCESSOR_SECONDS = 900_000_000, 60
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux's resource limits")


def run_capped(statement, path):
    """Run `statement` on `path` in a capped process. Return the InputError's message, or "" if there is none."""
    program = f"""
import resource, sys, pathlib
resource.setrlimit(resource.RLIMIT_AS, ({MAX_ADDRESS_SPACE_BYTES},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_PROCESSOR_SECONDS},) * 2)
from vertebra_fracture import InputError, inputs, outputs
path = pathlib.Path(sys.argv[1])
try:
    {statement}
except InputError as error:
    print(error)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def deflate_with_zeros(prefix, megabytes):
    """Return raw deflate data of `prefix` and zeros. One compressed block is repeated, which takes no time."""
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    head = compressor.compress(prefix) + compressor.flush(zlib.Z_FULL_FLUSH)
    block = compressor.compress(bytes(10**6)) + compressor.flush(zlib.Z_FULL_FLUSH)
    return head + block * megabytes + compressor.flush()


def encode_element_header(group, element, byte_count):
    return struct.pack("<HH2sHI", group, element, b"OB", 0, byte_count)


def write_deflated_member(archive, name, deflated, declared_bytes):
    archive.writestr(name, deflated)
    archive.getinfo(name).compress_type, archive.getinfo(name).file_size = zipfile.ZIP_DEFLATED, declared_bytes


def test_zip_that_expands_past_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "ct.zip", "w") as archive:
        write_deflated_member(archive, "slice", deflate_with_zeros(b"", 2000), 2 * 10**9)
    message = run_capped("inputs.read_ct(path)", tmp_path / "ct.zip")
    assert "expands to 2,000 MB; the limit is 400 MB. Unpack it" in message


def test_zip_member_that_understates_its_size(tmp_path):
    prefix = bytes(128) + b"DICM" + encode_element_header(0x0009, 0x1001, 2 * 10**9)
    with zipfile.ZipFile(tmp_path / "ct.zip", "w") as archive:
        write_deflated_member(archive, "slice", deflate_with_zeros(prefix, 2000), 10**6)
    assert "damaged" in run_capped("inputs.read_ct(path)", tmp_path / "ct.zip")


def test_zip_with_too_many_members_or_unbounded_compression(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "ct.zip", "w", zipfile.ZIP_BZIP2) as archive:
        for name in "abc":
            archive.writestr(name, b"")
    with pytest.raises(InputError, match="compression other than deflate"):
        read_ct(tmp_path / "ct.zip")
    monkeypatch.setattr(archives, "MAX_ARCHIVE_MEMBERS", 2)
    with pytest.raises(InputError, match="3 members; the limit is 2"):
        read_ct(tmp_path / "ct.zip")


def test_trailing_padding_is_not_read(tmp_path, ct):
    with write_series(ct, tmp_path)[1][0].open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(encode_element_header(0xFFFC, 0xFFFC, 2 * 10**9))
        file.truncate(file.tell() + 2 * 10**9)  # a sparse file
    assert run_capped(f"assert inputs.read_ct(path).voxels.shape == {ct.voxels.shape}", tmp_path) == ""


def test_deflated_dicom(tmp_path, ct):
    datasets, paths = write_series(ct, tmp_path / "ct")
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
        dataset.save_as(path, enforce_file_format=True)
    np.testing.assert_array_equal(read_ct(tmp_path / "ct").voxels, ct.voxels)
    content = paths[0].read_bytes()
    file_meta = content[: 144 + int.from_bytes(content[140:144], "little")]
    (tmp_path / "large.dcm").write_bytes(file_meta + deflate_with_zeros(b"", 2000))
    assert "expands past the limit of 400 MB" in run_capped("inputs.read_ct(path)", tmp_path / "large.dcm")


def test_dicom_frame_count_and_slice_positions(tmp_path, ct):
    datasets, paths = write_series(ct, tmp_path / "ct")
    datasets[0].ImagePositionPatient = [0, 0, 10**10]
    datasets[0].save_as(paths[0])
    assert "planes; the limit is 16,384" in run_capped("inputs.read_ct(path)", tmp_path / "ct")
    datasets[0].NumberOfFrames = 2 * 10**9
    datasets[0].save_as(tmp_path / "frames.dcm")
    assert "frames; the limit is 16,384" in run_capped("inputs.read_ct(path)", tmp_path / "frames.dcm")


def test_nifti_extension_past_the_limit(tmp_path):
    header = nibabel.Nifti1Header()
    header["vox_offset"] = 2 * 10**9
    prefix = header.binaryblock + b"\1\0\0\0" + struct.pack("<ii", 2 * 10**9 - 352, 0)
    (tmp_path / "mask.nii.gz").write_bytes(gzip.compress(prefix) + gzip.compress(bytes(10**7)) * 200)
    assert "limit for a header is 16 MiB" in run_capped("inputs.read_study(path)", tmp_path / "mask.nii.gz")


def test_nrrd_with_more_data_than_its_header_states(tmp_path):
    header = b"""NRRD0004
type: uchar
dimension: 3
sizes: 2 2 2
space: left-posterior-superior
space directions: (1,0,0) (0,1,0) (0,0,1)
encoding: gzip

"""
    (tmp_path / "mask.nrrd").write_bytes(header + gzip.compress(bytes(20 << 20), 1))
    with pytest.raises(InputError, match="more voxel data than its header states"):
        read_ct(tmp_path / "mask.nrrd")


def test_workbook_with_cells_in_the_last_column(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["mask"])
    for row in range(2, 10_000):
        workbook.active.cell(row, 16_384, 1)
    workbook.save(tmp_path / "manifest.xlsx")
    message = run_capped("inputs.read_manifest(path)", tmp_path / "manifest.xlsx")
    assert "16,384 columns" in message and "10,000,000 cells" in message


def test_workbook_that_expands_past_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "grades.xlsx", "w") as archive:
        write_deflated_member(archive, "xl/sharedStrings.xml", deflate_with_zeros(b"", 100), 10**8)
    with pytest.raises(InputError, match="expands to 100 MB; the limit is 50 MB"):
        read_grades(tmp_path / "grades.xlsx")


def test_csv_with_too_many_rows(tmp_path):
    (tmp_path / "manifest.csv").write_text("mask\n" + "a\n" * 20_000_000)
    assert "1,048,576 rows" in run_capped("inputs.read_manifest(path)", tmp_path / "manifest.csv")


@pytest.mark.parametrize("depth", [65, 900, 200_000])
def test_json_past_the_depth_limit(depth):
    assert parse_json("[" * 64 + "]" * 64) == json.loads("[" * 64 + "]" * 64)
    with pytest.raises(InputError, match="limit of 64 levels"):
        parse_json('{"a":' * depth + "0" + "}" * depth)


def test_results_past_the_limits(tmp_path, spine):
    (tmp_path / "results.json").write_text("[" * 200_000)
    assert "limit of 64 levels" in run_capped("outputs.read_prior_results(path)", tmp_path)
    write_nifti(spine, tmp_path / "a_seg.nii.gz")
    assert len(discover_studies(tmp_path).studies) == 1
    os.truncate(tmp_path / "results.json", 2 * 10**9)
    assert "limit of 200 MB" in run_capped("outputs.read_prior_results(path)", tmp_path)


def test_directories_past_the_depth_limit(tmp_path, spine):
    tmp_path.joinpath(*"a" * 70).mkdir(parents=True)
    for read in (read_ct, discover_studies, partial(measure_input_size, is_ct=True)):
        with pytest.raises(InputError, match="limit of 64 levels"):
            read(tmp_path)
    write_nifti(spine, tmp_path / "case_seg.nii.gz")
    discovery = discover_studies(tmp_path)
    assert len(discovery.studies) == 1 and list(discovery.skipped) == [tmp_path.joinpath(*"a" * 65)]
