"""Find what `send` transmits for a results directory or a cohort."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .. import inputs, outputs
from ..cohort import CohortStudy, StudyStore, apply_final_decisions, get_reading_state, has_index
from ..core import InputError, Signature, Study
from .addresses import Destination
from .delivery import send_instances, send_study
from .tls import TlsFiles


@dataclass(frozen=True)
class StoredResults:
    """One study's results on disk."""

    directory: Path
    store: StudyStore | None = None  # with `entry`, if the study is in a cohort
    entry: CohortStudy | None = None

    def read_signed_study(self) -> Study | None:
        """Return the findings with the signed decisions, or None if no current signature covers them.

        Raises:
            InputError: The results are unreadable, or the readers disagree.
        """
        study = outputs.read_results(self.directory)
        readings = self.store.readings.get_readings(self.entry) if self.store and self.entry else []
        signed = [
            reading
            for reading in readings
            if reading.signed and not (reading.is_changed_since_signed or reading.is_outdated(study))
        ]
        if not signed:
            return study if study.signature else None
        if get_reading_state(signed) == "disputed":
            raise InputError("its readers disagree, and no adjudicator has signed it")
        last = max(signed, key=lambda reading: (reading.is_adjudication, reading.signed))
        return replace(apply_final_decisions(study, signed), signature=Signature(last.reader, str(last.signed)))

    def send_to(self, destination: Destination, ae_title: str, tls: TlsFiles, force: bool = False) -> int:
        """Send the signed findings, or else the automatic ones, and return the number of instances sent.

        Args:
            force: Whether to send the instances that `destination` has acknowledged before.

        Raises:
            InputError: There are no DICOM results, and they cannot be made.
            DeliveryError: The destination did not store every instance.
        """
        journal_directory, study = None if force else self.directory, outputs.read_results(self.directory)
        signed_study, paths = self.read_signed_study(), list_dicom_results(self.directory)
        if paths and (not signed_study or signed_study.signature == study.signature):
            send = partial(send_instances, paths, destination, journal_directory)
        else:
            study, scan = self._attach_inputs(signed_study or study)
            send = partial(send_study, study, scan.series, journal_directory, destination, scan.ct)
        return send(ae_title=ae_title, tls=tls)

    def _attach_inputs(self, study: Study) -> tuple[Study, "inputs.Scan"]:
        """Return `study` with its masks, and its scan."""
        if not (self.store and self.entry):
            raise InputError("it has no DICOM results; analyse a DICOM CT with --dicom")
        files, (mask, labels) = self.entry.files, self.store.cohort.get_mask_source(self.entry)
        if not (mask and files.ct):
            raise InputError("its CT is not available, so no DICOM results can be made")
        for path, is_ct, stored in (
            (files.mask, False, self.entry.mask_fingerprint),
            (files.ct, True, self.entry.ct_fingerprint),
        ):
            if path and stored and inputs.compute_fingerprint(path, is_ct, stored).sha256 != stored.sha256:
                raise InputError("its images have changed since the analysis; screen it again")
        scan = inputs.read_study(mask, files.ct, labels)
        masks = {mask.level: mask for mask in scan.masks or ()}
        if not scan.series:
            raise InputError("its CT is not a DICOM series")
        if any(finding.level not in masks and not finding.is_added for finding in study.vertebrae):
            raise InputError("its mask has changed since the analysis; screen it again")
        repaired_masks = {}
        if repaired_levels := [finding.level for finding in study if finding.mask_repaired]:
            measured = inputs.read_study(self.directory / outputs.REPAIRED_MASK_FILE).masks or ()
            repaired_masks = {mask.level: mask for mask in measured if mask.level in repaired_levels}
        findings = (
            replace(finding, mask=masks.get(finding.level), repaired_mask=repaired_masks.get(finding.level))
            for finding in study
        )
        return replace(study, vertebrae=tuple(findings)), scan


def find_stored_results(path: Path) -> Iterator[StoredResults]:
    """Yield the study in a results directory, or each screened study of a cohort.

    Raises:
        InputError: `path` has no results.
    """
    path = path.resolve()
    is_cohort = has_index(path)
    if not (is_cohort or (path / outputs.RESULTS_FILE).is_file()):
        raise InputError(f"{path} is neither a cohort nor a directory with a {outputs.RESULTS_FILE}")
    store = StudyStore(path if is_cohort else path.parent) if is_cohort or has_index(path.parent) else None
    entries = store.cohort.screened_studies if store else []
    results = [StoredResults(store.get_results_directory(entry), store, entry) for entry in entries if store]
    yield from results if is_cohort else [item for item in results if item.directory == path] or [StoredResults(path)]


def list_dicom_results(directory: Path) -> list[Path]:
    """List the DICOM files of a study's current results. The SEG precedes the SR, which refers to it.

    Raises:
        InputError: The results are missing or are being replaced.
    """
    if not (names := inputs.read_file_listing(directory / outputs.RESULTS_FILE)):
        raise InputError(f"{directory} has no readable {outputs.RESULTS_FILE}")
    seg_stem = Path(outputs.dicom.SEG_FILE).stem
    paths = [directory / name for name in names if name.endswith(".dcm")]
    return sorted(paths, key=lambda path: (not path.name.startswith(seg_stem), path.name))
