"""Time the analysis against the peer, and every other job on a small and a large input. Run it on an idle machine.

python Testing/benchmarks/analysis_speed.py [peer] [stages] [busy] [cold] [scaling] [batch] [others] [--baseline DIR]

With --baseline, a checkout of another version, the parts peer, cold and batch time both versions in turn.
"""

import argparse
import os
import pkgutil
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from input_files import write_series
from shared_data import DATA
from vertebra_fracture import analyze, load_model
from vertebra_fracture.core import limit_threads
from vertebra_fracture.core.levels import LUMBAR, THORACIC
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs.dicom import write_dicom
from vertebra_fracture.outputs.model_files import write_model_files
from vertebra_fracture.outputs.report import write_report

VERSE19, VERSE20 = sorted(DATA.glob("check/verse[0-2]*")), sorted(DATA.glob("check/verse[5-7]*"))
SMALL, LARGE = DATA / "check/verse073_seg.nii.gz", DATA / "check/verse531_seg.nii.gz"
COMMAND = (sys.executable, "-m", "vertebra_fracture")
WHOLE_SPINE = THORACIC[:12] + LUMBAR[:5]
VERSIONS = {"this version": Path(__file__).resolve().parents[2]}  # each one's checkout
STAGES = {  # the function of each stage, where its caller looks it up
    "reading the labels": "vertebra_fracture.pipeline._read_scan",
    "scoring and repairing the masks": "vertebra_fracture.quality.checker.repair_masks",
    "smoothing the masks": "vertebra_fracture.morphometry.candidate_spine.build_solid",
    "fitting the bodies": "vertebra_fracture.morphometry.candidate_spine.fit_body",
    "quality checks": "vertebra_fracture.quality.checker.MaskChecker.check_spine",
    "the fracture model": "vertebra_fracture.models.model.Model.predict",
}
# Prints the number of assessed vertebrae and the median time for each file. It runs in every version.
TIME_ANALYSIS = """
import gc, sys, timeit, nibabel, numpy
from vertebra_fracture import analyze, load_model
model = load_model(device="cpu")
for image in map(nibabel.load, sys.argv[1:]):
    image = nibabel.Nifti1Image(numpy.asarray(image.dataobj), image.affine)
    count = sum(finding.reason is None for finding in analyze(image, model=model).vertebrae)
    print(count, numpy.median(timeit.repeat(lambda: analyze(image, model=model), gc.enable, number=1, repeat=5)))
"""


def measure_seconds(job, *arguments, repeats=3, **options):
    """Return the median wall time of `job`."""

    def time_call():
        start_s = time.perf_counter()
        job(*arguments, **options)
        return time.perf_counter() - start_s

    return statistics.median(time_call() for _ in range(repeats))


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def run_version(version, *command):
    environment = os.environ | {"PYTHONPATH": str(VERSIONS[version] / "VertebraFracture")}
    return run_command(*command, env=environment)


def measure_versions(command, output_directory, repeats):
    """Return each version's median time for `command`. They take turns, so that a disturbance affects all alike."""
    durations_s = {version: [] for version in VERSIONS}
    for _ in range(repeats):
        for version in VERSIONS:
            arguments = version, *command, "--output", output_directory
            durations_s[version].append(measure_seconds(run_version, *arguments, repeats=1))
            shutil.rmtree(output_directory)
    return {version: statistics.median(values) for version, values in durations_s.items()}


def measure_peak_mb(code):
    report = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    return int(run_command(sys.executable, "-c", f"{code}\n{report}")) / 1024


def load_into_memory(path):
    image = nibabel.load(path)
    return nibabel.Nifti1Image(np.asarray(image.dataobj), image.affine)


def benchmark_peer(_):
    from peer import run_peer

    warnings.filterwarnings("ignore", module="totalsegmentator")
    for name, paths in (("VerSe19", VERSE19), ("VerSe20", VERSE20)):
        repeats = range(3 if name == "VerSe19" else 1)
        peer_s = np.array([statistics.median(run_peer(path).seconds for _ in repeats) for path in paths])
        print(f"{name}, peer: {peer_s.sum():.1f} s")
        for version in VERSIONS:
            lines = run_version(version, sys.executable, "-c", TIME_ANALYSIS, *paths).splitlines()
            counts, analysis_s = np.loadtxt(lines).T
            ratios = peer_s / analysis_s
            print(
                f"{name}, {version}: {counts.sum():.0f} vertebrae, {analysis_s.sum():.2f} s, "
                f"{peer_s.sum() / analysis_s.sum():.1f}x; "
                f"by scan {ratios.min():.1f}x to {ratios.max():.1f}x, median {np.median(ratios):.1f}x"
            )


def benchmark_stages(_):
    """Divide the analysis of the VerSe19 scans on one thread among its stages."""
    model, images, durations_s = load_model(device="cpu"), list(map(load_into_memory, VERSE19)), Counter()

    def add_timer(stage, function):
        def run_timed(*arguments):
            start_s = time.perf_counter()
            result = function(*arguments)
            durations_s[stage] += time.perf_counter() - start_s
            return result

        return run_timed

    with limit_threads(1), ExitStack() as stack:
        for image in images:
            analyze(image, model=model)
        for stage, name in STAGES.items():
            stack.enter_context(mock.patch(name, add_timer(stage, pkgutil.resolve_name(name))))
        total_s = sum(measure_seconds(analyze, image, model=model, repeats=1) for image in images * 3)
    for stage, duration_s in [*durations_s.items(), ("everything else", total_s - durations_s.total())]:
        print(f"VerSe19, {stage}: {duration_s / 3:.2f} s, {duration_s / total_s:.0%}")


def benchmark_busy(temporary_directory):
    """Time the jobs while another process occupies one core, as Slicer's rendering does."""
    model, images = load_model(), list(map(load_into_memory, VERSE19))

    studies = [analyze(image, model=model) for image in images]

    def time_jobs():
        return {
            "analysis": sum(measure_seconds(analyze, image, model=model) for image in images),
            "model files": sum(measure_seconds(write_model_files, study, temporary_directory) for study in studies),
        }

    idle_s = time_jobs()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            loaded_s = time_jobs()
        finally:
            busy_process.kill()
    for job, elapsed_s in idle_s.items():
        print(
            f"VerSe19, {job}: {elapsed_s:.2f} s quiet, {loaded_s[job] / elapsed_s:.2f} times as long beside a busy core"
        )


def benchmark_cold(temporary_directory):
    print(f"--help: {measure_seconds(run_command, *COMMAND, '--help'):.2f} s")
    import_torch = "import gc, os; gc.disable(); import torch; os._exit(0)"
    print(f"import of torch alone: {measure_seconds(run_command, sys.executable, '-c', import_torch):.2f} s")
    imports_mb = measure_peak_mb("from vertebra_fracture import Pipeline, load_model")
    for path in (SMALL, LARGE):
        durations_s = measure_versions((*COMMAND, "analyze", path, "--no-report"), temporary_directory / "out", 5)
        extra_mb = measure_peak_mb(f"import vertebra_fracture; vertebra_fracture.analyze({str(path)!r})") - imports_mb
        times = ", ".join(f"{version} {seconds:.2f} s" for version, seconds in durations_s.items())
        print(f"{path.name}: {times}; {extra_mb:.0f} MB over imports")


def benchmark_scaling(_):
    model = load_model()
    for spacing_mm in (1.0, 10 ** (-1 / 3)):
        spine = make_synthetic_spine(WHOLE_SPINE, spacing_mm=spacing_mm)
        elapsed_s = measure_seconds(analyze, spine, model=model)
        tracemalloc.start()
        analyze(spine, model=model)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{spine.voxels.size / 1e6:.0f} million voxels: {elapsed_s:.2f} s, {peak:.0f} MB of arrays")


def benchmark_batch(temporary_directory):
    (temporary_directory / "in").mkdir()
    for copy in range(8):
        for path in VERSE19:
            (temporary_directory / "in" / f"copy{copy}-{path.name}").symlink_to(path)
    cores = sorted(os.sched_getaffinity(0))
    for jobs in (1, 2):
        affinity = "taskset", "-c", ",".join(map(str, cores[:jobs]))
        command = *affinity, *COMMAND, "batch", temporary_directory / "in", "--jobs", jobs
        for version, elapsed_s in measure_versions(command, temporary_directory / "out", 1).items():
            rate = 8 * len(VERSE19) * 60 / elapsed_s
            print(f"batch, {jobs} job(s) on {jobs} core(s), {version}: {rate:.1f} studies a minute")


def benchmark_others(temporary_directory):
    for path in (SMALL, LARGE):
        report_s = measure_seconds(write_report, analyze(path), temporary_directory / "report.html")
        print(f"report, {path.name}: {report_s:.2f} s")
        print(f"compare, {path.name}: {measure_seconds(run_command, *COMMAND, 'compare', path, path, repeats=1):.2f} s")
    for directory in (DATA / "train/verse", DATA / "check"):
        prepare = (sys.executable, "-m", "vertebra_fracture_train", "prepare", directory, "--labels", "verse")
        prepare_s = measure_seconds(run_command, *prepare, "--output", temporary_directory / directory.name, repeats=1)
        print(f"prepare, {directory.name}: {prepare_s:.1f} s")
    for levels, spacing_mm in ((LUMBAR[:5], 1.5), (WHOLE_SPINE, (0.4, 0.4, 1.0))):
        spine = make_synthetic_spine(levels, spacing_mm=spacing_mm)
        ct, directory = make_synthetic_ct(spine), temporary_directory / f"dicom{len(levels)}"
        write_nifti(spine, temporary_directory / "mask.nii")
        _, files = write_series(ct, directory / "series")
        study = analyze(temporary_directory / "mask.nii", ct, "verse")
        report = measure_seconds(write_report, study, temporary_directory / "report.html", ct)
        dicom = measure_seconds(write_dicom, study, files, directory)
        print(f"{len(levels)} levels, CT {ct.voxels.shape}: report {report:.2f} s, DICOM {dicom:.2f} s")


if __name__ == "__main__":
    parts = {
        "peer": benchmark_peer, "stages": benchmark_stages, "busy": benchmark_busy, "cold": benchmark_cold,
        "scaling": benchmark_scaling, "batch": benchmark_batch, "others": benchmark_others,
    }  # fmt: skip
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--baseline", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    if arguments.baseline:
        VERSIONS["baseline"] = arguments.baseline.resolve()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[name](Path(temporary))
