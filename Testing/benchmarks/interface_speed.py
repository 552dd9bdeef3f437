"""Time a DICOM CT to its report, SEG, SR, key images and PDF, through Python, the command line and `serve`.

    PYTHONPATH=Testing python Testing/benchmarks/interface_speed.py SMALL_CT TRUNK_CT

SMALL_CT is used as it is. TRUNK_CT is resampled to 512 x 512 x 400, as in segmenter_speed.py. Each figure is the
median of three runs. Python and `serve` screen one more study first, which loads the networks.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from segmenter_speed import create_test_ct, time_command

from dicom_nodes import Node, StoreScp, store_files, wait_until, write_ct
from vertebra_fracture import Pipeline, inputs, outputs

RUN_COUNT = 3
IDLE_TIMEOUT_S = 1.0


def time_python(ct, directory):
    write_ct(ct, directory / "series")
    pipeline = Pipeline(segmenter="builtin")
    for run_index in range(1 + RUN_COUNT):
        start_s = time.perf_counter()
        scan = inputs.read_study(directory / "series")
        study = pipeline.run(scan)
        analyzed_s = time.perf_counter()
        study = outputs.write_results(study, directory / str(run_index), scan.ct, dicom=True, renditions=True)
        assert (directory / str(run_index) / "report_pdf.dcm").exists(), study.warnings
        if run_index:
            yield {"Python, to findings": analyzed_s - start_s, "Python, to files": time.perf_counter() - start_s}


def time_command_line(ct, directory):
    write_ct(ct, directory / "series")
    for run_index in range(RUN_COUNT):
        arguments = directory / "series", "--segmenter", "builtin", "--dicom", "--output", directory / str(run_index)
        yield {"analyze --dicom, cold": time_command("analyze", *arguments)[0]}


def time_service(ct, directory):
    archive = StoreScp(directory / "archive")
    options = "--segmenter", "builtin", "--idle-timeout", IDLE_TIMEOUT_S, "--send", archive.destination
    with archive, Node(directory / "results", *options) as node:

        def wait_for_delivery(study_count):
            wait_until(lambda: node.log.count("screened as") == study_count, interval_s=0.02)
            wait_until(lambda: not any(directory.glob("results/.service/outbox/*/*")), interval_s=0.02)

        for run_index in range(1 + RUN_COUNT):
            _, paths = write_ct(ct, directory / f"series{run_index}")  # each of another patient
            start_s = time.perf_counter()
            store_files(node.port, paths).check_returncode()
            received_s = time.perf_counter()
            wait_for_delivery(run_index + 1)
            delivery_s = time.perf_counter() - received_s - IDLE_TIMEOUT_S
            if run_index:
                yield {"serve, receiving": received_s - start_s, "serve, from the idle timeout to delivery": delivery_s}
    assert sum(instance.Modality == "SR" for instance in archive.read_instances()) == 1 + RUN_COUNT


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("small_ct", type=Path)
    parser.add_argument("trunk_ct", type=Path)
    arguments = parser.parse_args()
    for ct in (inputs.read_ct(arguments.small_ct), create_test_ct(arguments.trunk_ct)):
        print("CT of {} x {} x {}".format(*ct.voxels.shape))
        ct = replace(ct, voxels=ct.voxels.clip(-2048).astype(np.int16))
        for time_interface in (time_python, time_command_line, time_service):
            with tempfile.TemporaryDirectory() as directory:
                runs = list(time_interface(ct, Path(directory)))
            for step in runs[0]:
                print(f"{statistics.median(run[step] for run in runs):6.1f} s  {step}", flush=True)


if __name__ == "__main__":
    main()
