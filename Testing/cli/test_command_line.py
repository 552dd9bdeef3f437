import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from example_studies import LEVELS, get_phantom, hash_directory
from shared_data import DATA, needs_data
from vertebra_fracture.cli import main
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.models.device import select_device

LIST_IMPORTS = """
import sys
from vertebra_fracture.cli import main
try:
    main(sys.argv[1:])
finally:
    print(*sys.modules)
"""


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def list_imported_modules(*arguments):
    process = subprocess.run([sys.executable, "-c", LIST_IMPORTS, *arguments], capture_output=True, text=True)
    modules = set(process.stdout.splitlines()[-1].split())
    assert "vertebra_fracture.cli" in modules
    return modules


def read_fractured_levels(directory):
    return [
        vertebra["level"]
        for vertebra in json.loads((directory / "results.json").read_text())["vertebrae"]
        if vertebra["fractured"]
    ]


@pytest.fixture(scope="module")
def mask_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("données du patient") / "é <b> 7_seg-vert_msk.nii.gz"
    write_nifti(get_phantom()[0], path)
    return path


@pytest.mark.parametrize(
    "arguments", ["--help", "analyze --help", "analyze scan.nii", "segment ct.nii --output x.png", "x"]
)
def test_help_and_argument_errors_import_nothing_heavy(arguments):
    assert not list_imported_modules(*arguments.split()) & {
        "torch",
        "numpy",
        "scipy",
        "vtkmodules",
        "matplotlib",
        "nibabel",
    }


def test_analyze_imports_only_what_it_uses(mask_file, tmp_path):
    assert "torch" not in list_imported_modules("analyze", tmp_path / "absent.nii.gz", "--output", tmp_path)
    modules = list_imported_modules("analyze", mask_file, "--output", tmp_path, "--no-report")
    assert not modules & {"matplotlib", "jinja2", "SimpleITK", "highdicom", "pydicom", "vtk"}
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "results.csv", "models"}


def test_the_program_runs_exit_handlers_and_flushes_its_output_before_it_exits():
    code = """
import atexit
from vertebra_fracture.cli import application
application.main = lambda: atexit.register(print, "cleaned up") and 3
application.run_program()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (3, "cleaned up\n")


def test_a_name_that_the_console_cannot_encode_is_escaped(mask_file, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert run_cli("analyze", mask_file, "--output", tmp_path / "腰椎", "--no-report") == 0
    assert rb"\u8170\u690e" in sys.stdout.buffer.getvalue()


def test_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_cli("demo") == 0
    directory, console = tmp_path / "vertebra-fracture-demo", capsys.readouterr().out
    assert console.startswith("Synthetic spine, not a patient")
    assert "Vertebral fracture at L1 (severe wedge)." in console
    assert "Synthetic spine, not a patient" in (directory / "report.html").read_text(encoding="utf-8")
    assert read_fractured_levels(directory) == ["L1"]
    red, _, blue = np.moveaxis(imread(directory / "demo.png"), -1, 0)
    assert (red > blue + 0.3).mean() > 0.005
    assert (blue > red + 0.2).mean() > 0.02


def test_analyze_with_a_dicom_ct_writes_everything(mask_file, tmp_path, capsys):
    pytest.importorskip("highdicom", reason="highdicom is not installed")
    from input_files import write_series

    write_series(get_phantom()[1], tmp_path / "ct")
    output_directory = tmp_path / "mes résultats"
    assert run_cli("analyze", mask_file, "--ct", tmp_path / "ct", "--output", output_directory) == 0
    console = capsys.readouterr()
    assert [line[2:].split()[0] for line in console.out.splitlines()[2:7]] == list(LEVELS)
    assert "  HU" in console.out
    assert "on cpu" in console.out or "on cuda" in console.out
    assert not console.err
    assert "é &lt;b&gt; 7" in (output_directory / "report.html").read_text(encoding="utf-8")
    assert {path.name for path in output_directory.glob("*.dcm")} == {"findings_sr.dcm", "vertebrae_seg.dcm"}

    write_series(get_phantom()[1], tmp_path / "no_study_uid", FrameOfReferenceUID=None, StudyInstanceUID=None)
    for file in (tmp_path / "no_study_uid").iterdir():  # a series without a study cannot be referred to
        file.write_bytes(file.read_bytes().replace(b"\x20\x00\x0d\x00UI", b"\x20\x00\x0c\x00UI"))
    assert run_cli("analyze", mask_file, "--ct", tmp_path / "no_study_uid", "--output", output_directory) == 0
    assert "Warning: left out the DICOM" in capsys.readouterr().err
    assert not list(output_directory.glob("*.dcm"))


def test_invalid_input_gives_one_message_and_leaves_earlier_results(mask_file, tmp_path, capsys):
    output_directory = tmp_path / "out"
    assert run_cli("analyze", mask_file, "--output", output_directory, "--no-report") == 0
    before = hash_directory(output_directory)
    (tmp_path / "damaged.nii.gz").write_bytes(mask_file.read_bytes()[:3000])
    write_nifti(Volume(np.zeros((9, 9, 9), np.uint8), np.eye(4)), tmp_path / "blank.nii.gz")
    write_nifti(get_phantom()[1], tmp_path / "ct.nii")
    capsys.readouterr()
    for arguments, cause in [
        ([tmp_path / "absent.nii.gz"], "absent.nii.gz"),
        ([tmp_path / "damaged.nii.gz"], "damaged"),
        ([tmp_path / "blank.nii.gz"], "blank.nii.gz"),
        ([mask_file, "--ct", tmp_path / "absent.nii.gz"], "absent.nii.gz"),
        ([mask_file, "--model", tmp_path / "damaged.nii.gz"], "model"),
        ([mask_file, "--labels", "nonsense"], "nonsense"),
        ([tmp_path / "ct.nii", "--ct", mask_file], "the input must be the mask"),
        ([mask_file, "--output", mask_file / "out"], "is a file, not a directory"),
    ]:
        assert run_cli("analyze", "--output", output_directory, *arguments) == 2
        [message] = capsys.readouterr().err.splitlines()
        assert cause in message
        assert hash_directory(output_directory) == before


def test_segment_never_overwrites_its_input(mask_file, capsys):
    assert run_cli("segment", mask_file, "--output", mask_file) == 2
    assert "the CT itself" in capsys.readouterr().err


@needs_data
def test_a_real_spine(tmp_path):
    assert run_cli("analyze", DATA / "train/verse/sub-verse004_seg-vert_msk.nii.gz", "--output", tmp_path) == 0
    assert set(read_fractured_levels(tmp_path)) & {"T11", "T12", "L1", "L2", "L3"} == {"L1"}


def test_every_device_in_the_help_is_accepted(capsys):
    with pytest.raises(SystemExit):
        run_cli("analyze", "--help")
    device_names = re.search(r"DEVICE +(cpu.*?)\(default", " ".join(capsys.readouterr().out.split()))[1]
    for name in re.split(", | or ", device_names.strip().replace(":N", ":0")):
        assert select_device(name)[0].type in ("cpu", "cuda")
