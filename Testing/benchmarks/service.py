"""Send studies to `serve` from several senders, while it is killed and its destination is down.

    PYTHONPATH=Testing python Testing/benchmarks/service.py DIRECTORY [--studies 200] [--senders 4] [--no-report]

The studies are a synthetic spine with a SEG, each with its own patient and UIDs. The senders are DCMTK's storescu,
and repeat only the instances that were not acknowledged. The destination is Orthanc. Exits with 1 if a study is lost
or doubled.
"""

import argparse
import io
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pydicom
from pydicom.uid import generate_uid

from dicom_nodes import Node, Orthanc, store_files, wait_until, write_study
from vertebra_fracture.cohort import StudyStore

# Fractions of the studies. The first kill is timed by those received, and the other events by those screened.
RECEIVING_KILL, OUTAGE_START, OUTAGE_KILL, OUTAGE_END, LAST_KILL = 0.05, 0.1, 0.2, 0.3, 0.4
WARM_UP_STUDY_COUNT = 10


def write_copies(template_paths, directory, study_count):
    """Copy a study by replacing its identifiers with others of equal length. Return the paths by StudyInstanceUID."""
    contents = [path.read_bytes() for path in template_paths]
    headers = [pydicom.dcmread(io.BytesIO(content)) for content in contents]
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID", "PatientID")
    identifiers = {str(header[keyword].value) for header in headers for keyword in keywords}
    studies = {}
    for number in range(study_count):
        replacements = {old: f"{old[:-5]}{number:05}" for old in identifiers}
        (study_directory := directory / str(number)).mkdir(parents=True)
        paths = studies[replacements[headers[0].StudyInstanceUID]] = []
        for index, content in enumerate(contents):
            for old, new in replacements.items():
                content = content.replace(old.encode(), new.encode())
            paths.append(study_directory / f"{index}.dcm")
            paths[-1].write_bytes(content)
    return studies


def send_until_acknowledged(port, paths):
    """Return the number of transfers that failed."""
    failure_count = 0
    while paths := paths[store_files(port, paths, "-v").stderr.count("Received Store Response (Success)") :]:
        failure_count += 1
        time.sleep(0.5)
    return failure_count


def measure_memory_mb(node):
    """Return the resident memory of the node's process, and of its workers."""
    process = psutil.Process(node.process.pid)
    return process.memory_info().rss / 1e6, sum(child.memory_info().rss for child in process.children(True)) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--senders", type=int, default=4)
    parser.add_argument("--idle-timeout", default="30")
    parser.add_argument("--no-report", action="store_true", help="return only the SEG and the SR, and write no models")
    arguments = parser.parse_args()
    directory, study_count = arguments.directory, arguments.studies
    patient_id = generate_uid()[-20:]
    _, template = write_study(
        directory / "template", {"L1": ("wedge", 0.5)}, ("T12", "L1", "L2"), (2, 2, 3), PatientID=patient_id
    )
    studies = write_copies(template, directory / "inputs", study_count)
    results, orthanc = directory / "results", Orthanc(directory / "orthanc")
    options = ["--idle-timeout", arguments.idle_timeout, "--send", orthanc.destination]
    node = Node(results, *options, *["--no-report", "--no-models"] * arguments.no_report)

    def count_markers(pattern):
        return len(list((results / ".service").glob(pattern)))

    def wait_for_screened(count):
        wait_until(lambda: node.log.count("screened as") >= count or not count_markers("studies/*/pending"), 3600, 1)

    def restart_node():
        node.kill()
        pending_counts = count_markers("studies/*/pending"), count_markers("outbox/*/*")
        print("killed with {} studies and {} results pending".format(*pending_counts))
        node.start()

    with orthanc, node, ThreadPoolExecutor(arguments.senders) as executor:
        transfers = [executor.submit(send_until_acknowledged, node.port, paths) for paths in studies.values()]
        wait_until(lambda: count_markers("studies/*") >= RECEIVING_KILL * study_count, 3600)
        restart_node()
        for fraction, action in (
            (OUTAGE_START, orthanc.stop), (OUTAGE_KILL, restart_node), (OUTAGE_END, orthanc.start),
            (LAST_KILL, restart_node),
        ):  # fmt: skip
            wait_for_screened(fraction * study_count)
            action()
        first_count = node.log.count("screened as") + WARM_UP_STUDY_COUNT
        for count in range(first_count, study_count + 1, 10):
            wait_for_screened(count)
            print("after {} studies: node {:.0f} MB, worker {:.0f} MB".format(count, *measure_memory_mb(node)))
        failure_count = sum(transfer.result() for transfer in transfers)
        wait_until(lambda: not count_markers("studies/*/pending") and not count_markers("outbox/*/*"), 3600, 1)
        node.stop()
        returned = {uid: [(modality, len(ids)) for modality, ids in orthanc.list_series(uid)] for uid in studies}

    expected = [("DOC", 1), ("OT", 2)] * (not arguments.no_report) + [("SEG", 1), ("SR", 1)]
    entries = StudyStore(results).studies
    stored_count, instance_count = count_markers("studies/*/*/*.dcm"), study_count * len(template)
    exact_count = sum(series == expected for series in returned.values())
    print(f"{stored_count} of {instance_count} instances stored; {failure_count} transfers failed and were resumed")
    print(f"{len(entries)} studies in the cohort: {dict(Counter(entry.category for entry in entries))}")
    print(f"{exact_count} of {study_count} studies have exactly {expected} in Orthanc")
    has_every_study = sorted(entry.key for entry in entries) == sorted(studies)
    return not (has_every_study and stored_count == instance_count and exact_count == study_count)


if __name__ == "__main__":
    sys.exit(main())
