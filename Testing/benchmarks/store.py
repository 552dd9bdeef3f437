"""Time a worklist, without Slicer, on a cohort of 10,000 studies of 17 levels that two readers have signed.

python Testing/benchmarks/store.py
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))
from vertebra_fracture.cohort import CohortStudy, Reader, StudyStore
from vertebra_fracture.cohort.reading_log import ReadingLog
from vertebra_fracture.core import THORACOLUMBAR, Finding, Review, run_to_completion
from vertebra_fracture.inputs import Fingerprint
from VertebraFractureLib.worklist.worklist import StatusFilter, Worklist, open_store

STUDY_COUNT, LEVEL_COUNT = 10_000, 17
DISPUTED_INTERVAL = 3  # the readers differ on every third study


def write_cohort(directory):
    """Record three readings, and copy their lines to the other studies."""
    fingerprint, store = Fingerprint("0" * 64, 1, "0" * 32), StudyStore(directory)
    template = CohortStudy("s", "p", "mask.nii.gz", "ct.nii.gz", "clean", "No fracture. " * 8, 0.1)
    template = replace(template, mask_fingerprint=fingerprint, ct_fingerprint=fingerprint)
    studies = [replace(template, name=f"s{index}", id=f"{index:032}") for index in range(STUDY_COUNT)]
    store.save_studies(studies)
    for index, study in enumerate(studies[:DISPUTED_INTERVAL]):
        for reader, first_grade in {"First": 0, "Second": 2 * (index == 0)}.items():
            findings = [
                Finding(level, (1.5, 2.5, -30.5 * row), review=Review(first_grade * (row == 0)), mask_mm3=30000.5 + row)
                for row, level in enumerate(THORACOLUMBAR[:LEVEL_COUNT])
            ]
            store.readings.record_decisions(Reader(reader), study, findings, sign=True)
    for path in directory.glob("readings/*"):
        records, log = list(map(json.loads, path.read_bytes().splitlines())), ReadingLog(path)
        for index, study in list(enumerate(studies))[DISPUTED_INTERVAL:]:
            record = records[index % DISPUTED_INTERVAL] | {"study": study.id}
            header = {name: value for name, value in record.items() if name not in ("decisions", "end_of", "crc32")}
            log.read_new_lines()
            with mock.patch("os.fsync"):
                log.append_line(header, record["decisions"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_cohort(Path(temporary_directory))
        started_s, worklist = time.process_time(), None
        for status_filter in (StatusFilter.UNREAD, StatusFilter.DISPUTED):
            step = "Filter" if worklist else "Open and filter"
            worklist = worklist or Worklist(open_store(Path(temporary_directory)), "Third")
            run_to_completion(worklist.apply_filters(None, status_filter))
            print(f"{step} {status_filter}: {len(worklist.rows):,} rows, {time.process_time() - started_s:.2f} CPU s")
            started_s = time.process_time()
