"""Screen the complete studies of the spool into the cohort, and queue their results."""

import logging
from collections.abc import Sequence

from ..cohort import CohortStudy, StudyScreener
from ..core import InputError, Listener
from ..inputs import StudyFiles
from ..outputs import read_results
from .intake import format_uid
from .outbox import Outbox
from .selection import read_study_uid, select_study_files
from .spool import PendingStudy, Spool

_NO_VERTEBRA_MESSAGE = "found no vertebra"  # part of every segmenter's error for such a CT
_logger = logging.getLogger(__name__)


def screen_received_studies(
    studies: Sequence[PendingStudy],
    spool: Spool,
    screener: StudyScreener,
    outboxes: Sequence[Outbox],
    listener: Listener,
) -> None:
    """Screen `studies`. Each stays pending until its deliveries are queued, so that a kill loses neither.

    Raises:
        InputError: The model or the device is invalid.
        OutputError: The cohort cannot be written.
        Cancelled: `listener` cancelled the analysis.
    """
    selected = {study: files for study in studies if (files := _select_or_skip(study, spool))}
    if not selected:
        return
    store = screener.store
    for entry in screener.screen_studies(list(selected.values()), listener):
        study = next(study for study, files in selected.items() if files.key == entry.key)
        uid = format_uid(entry.key or "")
        if not spool.is_unchanged(study):
            _logger.info("study %s: more instances have arrived, so it will be screened again", uid)
        elif _has_no_spine(entry, screener):
            _logger.info("study %s: skipped: the CT shows no thoracic or lumbar spine", uid)
            if entry.segmentation:
                (store.get_results_directory(entry) / entry.segmentation).unlink(missing_ok=True)
            store.remove_studies([entry])
            spool.mark_finished(study)
        elif entry.error:
            delay_s = study.backoff.record_failure()
            _logger.error("study %s: failed: %s; next attempt in %g s", uid, entry.error, delay_s)
        else:
            later_entries = [other for other in store.studies if other.key and entry.id in other.priors]
            for outbox in outboxes:
                for changed_entry in (entry, *later_entries):
                    outbox.add_study(changed_entry)
            spool.mark_finished(study)
            _logger.info("study %s: screened as %s", uid, entry.name)


def _select_or_skip(study: PendingStudy, spool: Spool) -> StudyFiles | None:
    """Return the study's inputs, or None if it is skipped or postponed."""
    uid = read_study_uid(study.directory)
    try:
        if deleted_count := spool.count_deleted_instances(study.directory):
            raise InputError(f"{deleted_count} of its images have expired, so its results stand; send it again whole")
        return select_study_files(study.directory, uid)
    except InputError as error:
        _logger.info("study %s: skipped: %s", format_uid(uid), error)
        spool.mark_finished(study)
    except Exception as error:  # it must not stop the node or block the queue. Its message could quote a header
        delay_s = study.backoff.record_failure()
        _logger.error("study %s: failed: %s; next attempt in %g s", format_uid(uid), type(error).__name__, delay_s)
    return None


def _has_no_spine(entry: CohortStudy, screener: StudyScreener) -> bool:
    if entry.error:
        return not entry.has_results and _NO_VERTEBRA_MESSAGE in entry.error
    return not read_results(screener.store.get_results_directory(entry)).in_scope
