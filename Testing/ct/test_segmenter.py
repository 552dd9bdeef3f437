"""TotalSegmentator's real code, on stand-in weights. This tests the integration, not segmentation quality."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from example_studies import LEVELS, hash_directory
from standin_weights import FINE_SPACING_MM, STRUCTURE_HU, create_coded_ct, get_standin_models, write_standin_weights
from vertebra_fracture import InputError
from vertebra_fracture.cli import main
from vertebra_fracture.core.errors import Cancelled
from vertebra_fracture.core.progress import Listener
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.ct import find_missing_components, load_segmenter, reorient_volume, report_stages
from vertebra_fracture.ct.external import TotalSegmentator
from vertebra_fracture.ct.installation import select_models
from vertebra_fracture.ct.segmenter import segment
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.nifti import open_nifti, write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_spine
from vertebra_fracture.models import CPU_DEVICE

pytest.importorskip("totalsegmentator", reason="TotalSegmentator is not installed")
psutil = pytest.importorskip("psutil", reason="psutil is not installed")
from child_processes import is_alive, wait_until  # noqa: E402
from input_files import assert_masks_match  # noqa: E402 (needs pydicom, which TotalSegmentator brings)
from vertebra_fracture.ct.backends import total_segmentator  # noqa: E402

# Every child process runs this. It logs and rejects any network access, and serves downloads from local files.
OFFLINE_SCRIPT = """
import os, pathlib, socket, sys

def reject_network_access(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
        pathlib.Path(__file__).with_name("network.log").write_text(repr(arguments))
        raise OSError("the test is offline")

def log_checkpoint_reads(event, arguments):
    if event == "open" and str(arguments[0]).endswith("checkpoint_final.pth"):
        with pathlib.Path(__file__).with_name("checkpoints.log").open("a") as log:
            print(ascii(arguments[0]), file=log)

def get_local_release(url, **_):
    response = requests.Response()
    response.status_code, response.raw = 200, open(pathlib.Path(os.environ["RELEASES"], url.split("/")[-1]), "rb")
    return response

sys.addaudithook(reject_network_access)
sys.addaudithook(log_checkpoint_reads)
if "RELEASES" in os.environ:
    import requests
    requests.get = get_local_release
"""
REFERENCE_SCRIPT = """
from totalsegmentator import python_api

python_api.download_pretrained_weights = lambda model: None
python_api.setup_nnunet()
from totalsegmentator.nnunet import nnUNetPredictor

# This saves starting subprocesses that each import torch.
nnUNetPredictor.predict_from_files = lambda self, *paths, **_: self.predict_from_files_sequential(*paths)
python_api.totalsegmentator(
    "ct.nii.gz", "total.nii.gz", ml=True, device="cpu", roi_subset=["vertebrae_T12", "vertebrae_L1"], robust_crop=True
)
python_api.totalsegmentator("ct.nii.gz", "vertebrae_pp.nii.gz", ml=True, device="cpu", task="vertebrae_pp")
"""


@pytest.fixture(scope="module")
def spine():
    """Sheared, as by a gantry tilt, which ITK rejects, and stored foot to head along the first axis."""
    aligned_spine = make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.45)}, FINE_SPACING_MM)
    ijk_to_ras = aligned_spine.ijk_to_ras.copy()
    ijk_to_ras[:3, 1] = FINE_SPACING_MM * np.array([0, np.cos(0.05), np.sin(0.05)])
    return Volume(aligned_spine.voxels.T, ijk_to_ras[:, [2, 1, 0, 3]])


@pytest.fixture
def ct_file(spine, tmp_path):
    write_nifti(create_coded_ct(spine), tmp_path / "côté ct.nii.gz")
    return tmp_path / "côté ct.nii.gz"


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    """A user's home with statistics on. No test may change it, use the network, or leave a process or file."""
    home, temporary_directory = tmp_path / "home", Path(tempfile.mkdtemp())
    weights = write_standin_weights(home / "nnunet" / "results")
    (weights / "Dataset302_vertebrae_body_1559subj").mkdir()  # TotalSegmentator itself would delete this
    settings = json.dumps({"totalseg_id": "user", "send_usage_stats": True, "prediction_counter": 3})
    (home / "config.json").write_text(settings)
    (tmp_path / "sitecustomize.py").write_text(OFFLINE_SCRIPT)
    monkeypatch.delenv("TOTALSEG_WEIGHTS_PATH", raising=False)
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(home))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    yield weights
    assert not (tmp_path / "network.log").exists()
    assert (home / "config.json").read_text() == settings
    assert (weights / "Dataset302_vertebrae_body_1559subj").exists()
    wait_until(lambda: not list_started_processes(), 20)  # the shell that cleans up after a worker takes 0.5 s
    assert not list(weights.glob(".*"))
    temporary_directory.rmdir()  # fails unless it is empty


def list_started_processes():
    def is_marked(process):
        return (process.info["environ"] or {}).get("STARTED_BY_TEST") == os.environ["STARTED_BY_TEST"]

    return [
        process for process in psutil.process_iter(["environ"]) if is_marked(process) and process.pid != os.getpid()
    ]


def test_analyze_segments_a_ct_and_grades_it(spine, ct_file, tmp_path, capsys):
    output = tmp_path / "out"
    output.mkdir()
    (output / "côté ct_vertebrae.nii.gz").write_text("corrected by hand")
    assert main(["analyze", str(ct_file), "--output", str(output), "--no-report"]) == 0
    vertebrae = json.loads((output / "results.json").read_text())["vertebrae"]
    assert [(vertebra["level"], vertebra["fractured"]) for vertebra in vertebrae] == [
        (level, level == "L1") for level in LEVELS
    ]
    masks = read_vertebrae(output / "côté ct_vertebrae_2.nii.gz")
    levels = {VERSE_NUMBERS[level]: level for level in LEVELS}
    write_nifti(spine, tmp_path / "truth.nii", levels)  # without its shear, as every mask is written
    assert_masks_match(masks, open_nifti(tmp_path / "truth.nii").load(), levels)
    assert (output / "côté ct_vertebrae.nii.gz").read_text() == "corrected by hand"
    messages = capsys.readouterr().err
    stages = ("Locating the structures", "Segmenting finely", "Telling the vertebrae apart")
    assert "".join(f"{stage} on the CPU\n" for stage in stages) in messages and "check the levels" not in messages
    assert "No GPU was found, so the CT is segmented on the CPU" in messages
    assert "GPU" not in (output / "results.json").read_text()


def test_the_bodies_model_sets_the_levels_and_keeps_the_arches(spine, weights):
    shutil.rmtree(next(weights.glob("Dataset803*")))
    write_standin_weights(weights, ["bodies"], shift=1)
    warnings, messages = [], []
    labels, names = segment(
        create_coded_ct(spine), ["L2", "vertebrae_T12"], "mps", messages.append, warn=warnings.append
    )
    assert names == {30: "vertebrae_L2", 32: "vertebrae_T12"}
    expected = 30 * (spine.voxels == VERSE_NUMBERS["L1"]) + 32 * (spine.voxels == VERSE_NUMBERS["T11"])
    np.testing.assert_array_equal(labels.voxels, expected)
    assert warnings[0].startswith("the GPU (mps) failed, so the CPU is used") and "check the levels" in warnings[1]
    assert any(re.fullmatch(r"Telling the vertebrae apart on the CPU: \d+%", message) for message in messages)


def test_only_an_openly_licensed_model_is_required(weights, monkeypatch):
    from totalsegmentator import map_to_binary

    shutil.rmtree(next(weights.glob("Dataset803*")))
    assert (
        find_missing_components().models == (803,)
        and not find_missing_components().is_essential
        and not find_missing_components(["sacrum"])
    )
    monkeypatch.setitem(map_to_binary.commercial_models, "vertebrae_pp", 803)
    assert not find_missing_components()


def test_the_pancreas_is_segmented_after_a_permitted_download(spine, ct_file, tmp_path, weights, monkeypatch, capsys):
    ct = create_coded_ct(spine)
    ct.voxels[spine.voxels > 0] = -40  # the stand-in for organs would take bone for the pancreas
    ct.voxels[20:30, 50:60, 5:15] = STRUCTURE_HU["pancreas"]
    write_nifti(ct, ct_file)
    [release] = write_standin_weights(tmp_path / "releases", ["organs"]).iterdir()
    shutil.make_archive(str(release), "zip", release.parent, release.name)
    monkeypatch.setenv("RELEASES", str(release.parent))
    command = [
        "segment",
        str(ct_file),
        "--output",
        str(tmp_path / "organs.nii.gz"),
        "--structures",
        "Pancreas",
        "liver",
    ]

    before = hash_directory(weights)
    assert main(command) == 2
    number = get_standin_models()["organs"].number
    assert (
        f"(model {number}), downloaded from github.com/wasserth/TotalSegmentator into {weights}"
        in capsys.readouterr().err
    )
    assert hash_directory(weights) == before

    assert main([*command, "--download"]) == 0
    assert "Found: pancreas\nNot found: liver\n" in capsys.readouterr().out
    assert not find_missing_components(["pancreas"])
    assert open_nifti(tmp_path / "organs.nii.gz").names[7] == ("pancreas",)
    labels = open_nifti(tmp_path / "organs.nii.gz").load()
    assert labels.voxels[labels.voxels > 0].tolist() == [7] * 1000
    assert (ct.sample(labels.get_foreground_points_ras(), order=0) == STRUCTURE_HU["pancreas"]).all()


def test_one_process_serves_several_cts_and_ends_when_cancelled(spine):
    segmenter, ct = load_segmenter(), create_coded_ct(spine)
    first = segmenter.segment(ct, ["L1"], Listener())
    process_ids, messages = {process.pid for process in list_started_processes()}, []
    second = segmenter.segment(ct, ["L1"], Listener(messages.append))
    assert first.label_map.voxels.any() and "Segmenting finely on the CPU" in messages
    np.testing.assert_array_equal(second.label_map.voxels, first.label_map.voxels)
    assert process_ids and {process.pid for process in list_started_processes()} == process_ids
    with pytest.raises(Cancelled):
        segmenter.segment(ct, ["L1"], Listener(cancelled=lambda: True))
    assert not list_started_processes()


def test_the_labels_equal_those_of_totalsegmentators_own_function(tmp_path, weights):
    """The grid differs from the models' grids, so the resampling, the crop and the post-processing all matter."""
    ct = create_coded_ct(make_synthetic_spine(LEVELS[:3], spacing_mm=(1.1, 1.3, 2.0)))
    ct = Volume(np.pad(ct.voxels, 25, constant_values=-1000), np.diag([-1.1, 1.3, 2.0, 1]))
    write_nifti(ct, tmp_path / "ct.nii.gz")
    bodies_model = get_standin_models()["bodies"]
    environment = os.environ | {"TOTALSEG_HOME_DIR": str(tmp_path), "TOTALSEG_WEIGHTS_PATH": str(weights)}
    settings = {"totalseg_id": "test", "send_usage_stats": False, "prediction_counter": 0}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "reference.py").write_text(REFERENCE_SCRIPT)
    subprocess.run([sys.executable, "reference.py"], cwd=tmp_path, env=environment, check=True)

    arguments = ["vertebrae_T12", "vertebrae_L1"], replace(select_models(), bodies=None), (), tmp_path
    actual = {"total": total_segmentator.segment_ct(Listener(), ct, "cpu", *arguments)}
    with report_stages(Listener()) as reporter:
        bodies = total_segmentator._run_model(reorient_volume(ct), bodies_model, "", reporter, CPU_DEVICE, True)
    actual["vertebrae_pp"] = bodies[::-1]
    for task, labels in actual.items():
        assert len(np.unique(labels)) > 2
        np.testing.assert_array_equal(labels, open_nifti(tmp_path / f"{task}.nii.gz").load().voxels)


def test_an_untested_version_is_refused_by_name(spine, tmp_path, monkeypatch):
    (tmp_path / "TotalSegmentator-3.1.0.dist-info").mkdir()
    (tmp_path / "TotalSegmentator-3.1.0.dist-info" / "METADATA").write_text("Name: TotalSegmentator\nVersion: 3.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_missing_components().package
    with pytest.raises(InputError, match=r"TotalSegmentator 3\.1\.0 is installed, and is not supported.*<3\.1"):
        TotalSegmentator().segment(create_coded_ct(spine), None, Listener())


def test_the_weights_stay_loaded_through_a_cohort(spine, tmp_path):
    for name in "abc":
        write_nifti(create_coded_ct(spine), tmp_path / "scans" / f"{name}_ct.nii.gz")
    command = ["batch", str(tmp_path / "scans"), "--output", str(tmp_path / "cohort"), "--jobs", "1", "--no-report"]
    assert main(command) == 0
    assert len(list((tmp_path / "cohort").rglob("results.json"))) == 3
    opened_checkpoints = (tmp_path / "checkpoints.log").read_text().splitlines()
    assert len(opened_checkpoints) == len(set(opened_checkpoints)) == 3


def test_killing_the_caller_ends_the_segmenter(ct_file, tmp_path):
    command = [sys.executable, "-m", "vertebra_fracture", "segment", ct_file, "--output", tmp_path / "mask.nii.gz"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: any(child.num_threads() > 1 for child in psutil.Process(caller.pid).children()))
        [worker] = psutil.Process(caller.pid).children()
        caller.kill()
    wait_until(lambda: not is_alive(worker), timeout_s=20)
    wait_until(lambda: not list_started_processes(), timeout_s=20)


def test_damaged_weights_give_the_librarys_own_error(ct_file, tmp_path, weights, capsys):
    (get_standin_models()["locator"].directory / "plans.json").write_text("{}")
    shutil.rmtree(next(weights.glob("Dataset803*")))  # as on a computer that was set up for `total`
    assert main(["segment", str(ct_file), "--output", str(tmp_path / "mask.nii.gz")]) == 1
    messages = capsys.readouterr().err
    assert "error: TotalSegmentator failed: KeyError" in messages
    assert "Warning: vertebrae_pp mixes up neighbouring vertebrae less, but needs" in messages
    assert not (tmp_path / "mask.nii.gz").exists()


def test_a_killed_segmenter_is_reported(spine):
    def kill_worker():
        for process in list_started_processes():
            process.kill()

    with pytest.raises(RuntimeError, match="killed by signal 9"):
        segment(create_coded_ct(spine), cancelled=kill_worker)


def test_invalid_arguments_are_rejected_before_the_worker_starts(spine, monkeypatch):
    ct = create_coded_ct(spine)
    with pytest.raises(InputError, match=r"no structure 'pankreas'; did you mean pancreas\?"):
        segment(ct, ["pankreas"])
    with pytest.raises(InputError, match="not a CT in Hounsfield units"):
        segment(spine)
    with pytest.raises(InputError, match="unknown device"):
        segment(ct, device="tpu")
    monkeypatch.setitem(sys.modules, "totalsegmentator", None)
    with pytest.raises(InputError, match='pip install "TotalSegmentator>='):
        segment(ct, download=True, segmenter="totalsegmentator")
