"""The queue of results that a destination has yet to acknowledge."""

import logging
import threading
import uuid
from collections import defaultdict
from pathlib import Path

from ..cohort import CohortStudy, StudyStore
from ..core import UnreachableDestinationError, VertebraFractureError
from ..inputs import hash_text
from .addresses import Destination
from .backoff import Backoff
from .delivery import send_instances
from .durable import create_directory, create_marker
from .options import NodeOptions
from .stored_results import list_dicom_results

_FIRST_RETRY_S, _MAX_DESTINATION_RETRY_S, _MAX_STUDY_RETRY_S = 1, 300, 6 * 3600
_logger = logging.getLogger(__name__)


class Outbox:
    """One empty file for each pending delivery, named `<study ID>.<unique suffix>`, in the destination's directory.

    A study that the destination refuses has its own backoff, so that it delays no other.
    """

    def __init__(self, parent: Path, destination: Destination, store: StudyStore, options: NodeOptions) -> None:
        self._directory = parent / hash_text([str(destination)])[:24]
        self._destination, self._store, self._options = destination, store, options
        self._backoff = Backoff(_FIRST_RETRY_S, _MAX_DESTINATION_RETRY_S)
        self._study_backoffs = defaultdict[Path, Backoff](lambda: Backoff(_FIRST_RETRY_S, _MAX_STUDY_RETRY_S))
        create_directory(self._directory)

    def add_study(self, entry: CohortStudy) -> None:
        create_marker(self._directory / f"{entry.id}.{uuid.uuid4().hex}")

    def send_pending_results(self, stop_event: threading.Event) -> None:
        """Send the results that are due, oldest first, until the destination proves unreachable."""
        markers = sorted(self._directory.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        for marker in markers:
            if stop_event.is_set() or not self._backoff.is_due():
                return
            if not self._study_backoffs[marker].is_due():
                continue
            entry = self._store.get_study(marker.stem)
            try:
                if entry:
                    self._send_results(entry)
            except UnreachableDestinationError as error:
                marker.touch()  # in case this study is what breaks the connection
                delay_s = self._backoff.record_failure()
                _logger.warning("%s; %d results are pending; next attempt in %g s", error, len(markers), delay_s)
            except (VertebraFractureError, OSError) as error:
                delay_s = self._study_backoffs[marker].record_failure()
                _logger.warning("%s: %s; next attempt in %g s", entry and entry.name, error, delay_s)
            else:
                self._backoff.record_success()
                del self._study_backoffs[marker]
                marker.unlink()

    def _send_results(self, entry: CohortStudy) -> None:
        directory, options = self._store.get_results_directory(entry), self._options
        paths = list_dicom_results(directory)
        if not paths:
            _logger.warning("%s: nothing to send; its report says why it has no DICOM results", entry.name)
        elif count := send_instances(paths, self._destination, directory, ae_title=options.ae_title, tls=options.tls):
            _logger.info("%s: sent %d instances to %s", entry.name, count, self._destination)
