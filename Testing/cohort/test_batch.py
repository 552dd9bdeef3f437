import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import psutil
import pytest

from child_processes import is_alive, wait_until
from vertebra_fracture import analyze
from vertebra_fracture.cli import main
from vertebra_fracture.cohort.listing import get_next_edited_mask_path
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine

LEVELS = ("T11", "T12", "L1", "L2")
SPECIAL_NAME = "=1+1 <b>Zoë & #1?"
FAST_OPTIONS = ["--no-report", "--no-models"]


@pytest.fixture(scope="module")
def healthy_spine():
    return make_synthetic_spine(LEVELS, spacing_mm=1.5)


@pytest.fixture(scope="module")
def fractured_spine():
    return make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.5)}, spacing_mm=1.5)


@pytest.fixture(scope="module")
def batch_run(tmp_path_factory, healthy_spine, fractured_spine):
    """One run of the real command on a directory of mixed inputs."""
    directory = tmp_path_factory.mktemp("ma cohorte é")
    write_nifti(healthy_spine, directory / "in/a_healthy.nii.gz")
    write_nifti(healthy_spine, directory / f"in/{SPECIAL_NAME}.nii.gz")
    write_nifti(
        Volume(healthy_spine.voxels * (healthy_spine.voxels != 20), healthy_spine.ijk_to_ras),
        directory / "in/gap.nii.gz",
    )
    write_nifti(fractured_spine, directory / "in/derivatives/sub-z/sub-z_seg-vert_msk.nii.gz")
    write_nifti(make_synthetic_ct(fractured_spine), directory / "in/rawdata/sub-z/sub-z_ct.nii.gz")
    for number, level in enumerate(LEVELS, 18):
        mask = Volume(healthy_spine.voxels == number, healthy_spine.ijk_to_ras)
        write_nifti(mask, directory / f"in/s0001/segmentations/vertebrae_{level}.nii.gz")
    write_nifti(make_synthetic_ct(healthy_spine), directory / "in/s0001/ct.nii.gz")
    (directory / "in/damaged.nii.gz").write_text("not an image")
    (directory / "in/notes.txt").write_text("not a study")
    process = subprocess.run(
        build_batch_command("in", "out", "--jobs", "2"), cwd=directory, capture_output=True, text=True
    )
    return directory / "out", process


def build_batch_command(directory, output_directory, *options):
    return [
        sys.executable,
        "-m",
        "vertebra_fracture",
        "batch",
        str(directory),
        "--output",
        str(output_directory),
        *options,
    ]


def read_table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def write_copies(spine, directory, count):
    for index in range(count):
        write_nifti(spine, directory / f"p{index:03}.nii.gz")
    return directory


def get_result_times(output_directory):
    return {path.parent.name: path.stat().st_mtime_ns for path in output_directory.glob("*/results.json")}


def list_workers(process):
    return [child for child in psutil.Process(process.pid).children() if "worker.server" in " ".join(child.cmdline())]


@contextmanager
def start_process(command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_an_invalid_study_is_listed_and_does_not_stop_the_run(batch_run):
    output_directory, process = batch_run
    assert process.returncode == 3, process.stderr
    assert "damaged failed:" in process.stderr
    assert "6/6" in process.stderr
    assert "Traceback" not in process.stderr
    assert "the file is damaged" in read_table(output_directory / "studies.csv")[-1]["summary"]
    assert len(get_result_times(output_directory)) == 5


def test_a_skipped_file_is_reported(batch_run):
    assert "notes.txt" in batch_run[1].stderr
    assert "notes.txt" in (batch_run[0] / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["cohort.csv", "studies.csv", "index.html"])
def test_a_users_file_with_an_output_name_stops_the_run_before_any_work(tmp_path, healthy_spine, capsys, name):
    (tmp_path / name).write_text("user data")
    assert main(build_batch_command(write_copies(healthy_spine, tmp_path / "in", 1), tmp_path)[3:]) == 2
    assert f"{name} was not written by VertebraFracture" in capsys.readouterr().err
    assert ({path.name for path in tmp_path.iterdir()}, (tmp_path / name).read_text()) == ({name, "in"}, "user data")


def test_a_manifest_with_priors_then_an_edited_mask_and_a_study_that_now_fails(
    tmp_path, healthy_spine, fractured_spine
):
    for name, spine in {"x": fractured_spine, "y": healthy_spine, "z": healthy_spine}.items():
        write_nifti(spine, tmp_path / f"{name}.nii.gz")
    rows = ["later,x.nii.gz,P7,2025-01-05", "first,y.nii.gz,P7,2024-03-02", "other,z.nii.gz,P8,2024-06-01"]
    (tmp_path / "list.csv").write_text("\n".join(["study,mask,patient,date", *rows]))
    output_directory = tmp_path / "out"
    command = [
        "batch",
        "--manifest",
        str(tmp_path / "list.csv"),
        "--output",
        str(output_directory),
        "--jobs",
        "1",
        *FAST_OPTIONS,
    ]
    assert main(command) == 0
    later, *other_rows = read_table(output_directory / "studies.csv")
    assert later["summary"].startswith("New vertebral fracture at L1 (severe wedge) since 2024-03-02")
    assert [(row["patient"], row["new_fractures"]) for row in (later, *other_rows)] == [
        ("P7", "1"),
        ("P7", ""),
        ("P8", ""),
    ]

    write_nifti(healthy_spine, get_next_edited_mask_path(output_directory / "later"), dict(enumerate(LEVELS, 18)))
    (tmp_path / "z.nii.gz").write_text("damaged since")
    assert main([*command, "--anonymous"]) == 3
    assert [row["category"] for row in read_table(output_directory / "studies.csv")] == ["clean"] * 3
    assert [row["study"] for row in read_table(output_directory / "studies.csv") if row["error"]] == ["other"]
    for path in (*output_directory.rglob("*.json*"), *output_directory.rglob("*.csv"), output_directory / "index.html"):
        assert not re.search(r'"P7"|P7,|>P7|2024-03', path.read_text(encoding="utf-8"))


def test_studies_are_sorted_by_suspicion(batch_run):
    rows = read_table(batch_run[0] / "studies.csv")
    assert [row["category"] for row in rows] == ["fracture", "check", "clean", "clean", "clean", "failed"]
    assert [row["study"] for row in rows[:2]] == ["sub-z", "gap"]
    assert "missing vertebra" in rows[1]["summary"]


def test_a_row_per_vertebra_equal_to_analyze_with_density_where_a_ct_was_paired(batch_run, fractured_spine):
    rows = read_table(batch_run[0] / "cohort.csv")
    assert len(rows) == 19
    assert {row["study"] for row in rows if row["density_hu"]} == {"s0001", "sub-z"}
    expected = [finding.probability for finding in analyze(fractured_spine).vertebrae]
    assert [float(row["probability"]) for row in rows if row["patient"] == "z"] == pytest.approx(expected, abs=1e-3)


def test_names_stay_text_and_links_lead_to_the_reports(batch_run):
    output_directory, tags = batch_run[0], []
    assert read_table(output_directory / "cohort.csv")[0]["study"] == f"'{SPECIAL_NAME}"
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(dict(attributes))
    page = (output_directory / "index.html").read_text(encoding="utf-8")
    parser.feed(page)
    links = [unquote(tag["href"]) for tag in tags if tag.get("href", "").endswith("report.html")]
    assert links[:2] == ["./sub-z/report.html", "./gap/report.html"]
    assert [(output_directory / link).is_file() for link in links] == [True] * 5
    assert "<b>Zoë" not in page
    assert "&lt;b&gt;Zoë" in page


def test_a_killed_run_leaves_no_worker_and_only_unfinished_or_changed_studies_are_redone(
    tmp_path, healthy_spine, fractured_spine
):
    directory, output_directory = write_copies(healthy_spine, tmp_path / "in", 12), tmp_path / "out"
    command = build_batch_command(directory, output_directory, "--jobs", "1", *FAST_OPTIONS)
    with start_process(command) as process:
        wait_until(lambda: len(get_result_times(output_directory)) >= 4)
        workers = list_workers(process)
    assert len(workers) == 1
    wait_until(lambda: not is_alive(workers[0]))
    before = get_result_times(output_directory)
    assert len(before) < 12
    write_nifti(fractured_spine, directory / "p000.nii.gz")
    (output_directory / "p001/results.csv").unlink()
    assert main(command[3:]) == 0
    after = get_result_times(output_directory)
    assert len(after) == 12
    assert {name for name in before if before[name] != after[name]} == {"p000", "p001"}
    assert read_table(output_directory / "studies.csv")[0]["study"] == "p000"
    assert not list(output_directory.glob("*/.*draft*"))


def test_a_killed_worker_is_replaced(tmp_path, healthy_spine):
    output_directory = tmp_path / "out"
    with start_process(
        build_batch_command(
            write_copies(healthy_spine, tmp_path / "in", 10), output_directory, "--jobs", "1", *FAST_OPTIONS
        )
    ) as process:
        wait_until(lambda: get_result_times(output_directory))
        list_workers(process)[0].kill()
        assert len(get_result_times(output_directory)) < 10
        assert process.wait() == 0
    assert len(read_table(output_directory / "cohort.csv")) == 40


def test_a_study_that_kills_its_worker_twice_fails_alone(tmp_path, healthy_spine):
    directory, output_directory = write_copies(healthy_spine, tmp_path / "in", 2), tmp_path / "out"
    with start_process(build_batch_command(directory, output_directory, "--jobs", "1", *FAST_OPTIONS)) as process:
        for _ in range(2):
            wait_until(lambda: list_workers(process))
            (worker,) = list_workers(process)
            worker.kill()
            worker.wait()
        assert process.wait() == 3
    rows = read_table(output_directory / "studies.csv")
    assert [(row["study"], row["category"]) for row in rows] == [("p001", "clean"), ("p000", "failed")]
    assert "worker died" in rows[1]["summary"]


def test_dask_with_a_worker_killed_midway_and_then_other_options(tmp_path, healthy_spine):
    distributed = pytest.importorskip("distributed")
    directory, output_directory = write_copies(healthy_spine, tmp_path / "in", 12), tmp_path / "out"
    (directory / "empty.nii").touch()
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2, "memory_limit": None}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, distributed.Client(cluster) as client:
        command = build_batch_command(
            directory, output_directory, "--scheduler", cluster.scheduler_address, *FAST_OPTIONS
        )
        pids = client.run(os.getpid)
        with start_process(command) as process:
            wait_until(lambda: len(get_result_times(output_directory)) >= 2)
            busiest_worker = max((processing := client.processing()), key=lambda worker: len(processing[worker]))
            os.kill(pids[busiest_worker], signal.SIGKILL)
            assert len(get_result_times(output_directory)) < 12
            assert process.wait() == 3
        assert [row["category"] for row in read_table(output_directory / "studies.csv")] == ["clean"] * 12 + ["failed"]
        (tmp_path / "levels.csv").write_text("18,T12\n19,L1\n20,L2\n21,L3\n")
        assert main([*command[3:], "--labels", str(tmp_path / "levels.csv")]) == 3
    assert [row["level"] for row in read_table(output_directory / "cohort.csv")] == ["T12", "L1", "L2", "L3"] * 12


def test_dask_fails_only_the_study_that_kills_its_worker(monkeypatch):
    distributed = pytest.importorskip("distributed")
    from vertebra_fracture.cohort import cluster
    from vertebra_fracture.cohort.task import TaskOutcome

    def run_task(name):
        time.sleep(0.2)  # so that the others are assigned to this worker meanwhile
        return os._exit(1) if name == "crashing" else TaskOutcome(name)

    monkeypatch.setattr(cluster, "run_task", run_task)
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as local,
    ):
        outcomes = list(cluster.run_on_cluster(["crashing", "a", "b", "c"], local.scheduler_address))
    assert {outcome.task: bool(outcome.failure) for outcome in outcomes} == {"crashing": 1, "a": 0, "b": 0, "c": 0}


def test_memory_stays_flat_over_300_studies(tmp_path):
    directory, output_directory = (
        write_copies(make_synthetic_spine(("L1",), spacing_mm=1.5), tmp_path / "in", 300),
        tmp_path / "out",
    )
    with start_process(
        build_batch_command(directory, output_directory, "--jobs", "1", "--labels", "verse", *FAST_OPTIONS)
    ) as process:
        resident_mb = []
        for index in (30, 280):
            wait_until((output_directory / f"p{index:03}/results.json").exists)
            resident_mb.append(
                [member.memory_info().rss / 1e6 for member in (psutil.Process(process.pid), *list_workers(process))]
            )
        assert process.wait() == 0
    assert np.diff(resident_mb, axis=0).max() < 10
    assert {row["status"] for row in read_table(output_directory / "cohort.csv")} == {"assessed"}
    assert json.loads((output_directory / "p299/sources.json").read_text())["format"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--jobs", "0"], "--jobs"),
        (["--labels", "nonsense"], "--labels nonsense"),
        (["--model", "in/p000.nii.gz"], "p000.nii.gz"),
        (["--output", "in/p000.nii.gz/out"], "cannot write"),
        (["--scheduler", "nonsense://127.0.0.1"], "Dask scheduler"),
    ],
)
def test_invalid_arguments_exit_2_and_write_nothing(tmp_path, monkeypatch, capsys, healthy_spine, options, cause):
    write_copies(healthy_spine, tmp_path / "in", 1)
    monkeypatch.chdir(tmp_path)
    assert main(["batch", "in", "--output", "out", *options]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()
