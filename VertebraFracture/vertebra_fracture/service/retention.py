"""Delete received images after the retention period. Results are never deleted."""

import datetime
import logging
import time
from pathlib import Path

from ..cohort import CohortStudy, StudyStore, apply_final_decisions, get_reading_state
from ..core import InputError
from ..outputs import read_results
from .spool import Spool

_SECONDS_PER_DAY = 24 * 3600
_logger = logging.getLogger(__name__)


def delete_expired_images(spool: Spool, store: StudyStore, retention_days: float) -> None:
    """Delete the images of each study whose last instance and last signature are older than `retention_days`.

    Those of a study that awaits analysis, or that has an unread fracture, are kept.
    """
    store.refresh()
    store.readings.refresh()
    entries = {spool.get_study_directory(entry.key): entry for entry in store.studies if entry.key}
    cutoff_time = time.time() - retention_days * _SECONDS_PER_DAY
    for directory in spool.list_stored_studies():
        entry = entries.get(directory)
        if spool.get_receive_time(directory) <= cutoff_time and not (
            entry and _needs_images(store, entry, cutoff_time)
        ):
            _delete_images(spool, store, directory, entry, cutoff_time)


def _delete_images(
    spool: Spool, store: StudyStore, directory: Path, entry: CohortStudy | None, cutoff_time: float
) -> None:
    with spool.lock_study(directory) as is_settled:
        if is_settled and spool.get_receive_time(directory) <= cutoff_time:
            if entry:
                store.release_inputs(entry)
            spool.delete_instances(directory, bool(entry and entry.has_results))
            _logger.info("deleted the expired images of %s", entry.name if entry else "a skipped study")


def _needs_images(store: StudyStore, entry: CohortStudy, cutoff_time: float) -> bool:
    """Return whether the study may have an unread fracture, or was signed so recently that it may yet be sent."""
    if not entry.has_results:
        return False
    readings = store.readings.get_readings(entry)
    signature_times = [datetime.datetime.fromisoformat(reading.signed) for reading in readings if reading.signed]
    if any(signature_time.timestamp() > cutoff_time for signature_time in signature_times):
        return True
    try:
        study = read_results(store.get_results_directory(entry))
    except InputError:  # a fracture cannot be excluded
        return True
    if signature_times and get_reading_state(readings, study) in ("read", "adjudicated"):
        return False
    findings = (*study.vertebrae, *apply_final_decisions(study, readings).vertebrae)
    return any(finding.is_fracture or finding.possible_fracture for finding in findings)
