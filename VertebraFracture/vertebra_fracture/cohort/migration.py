"""Read a cohort that has no store: one of an earlier release, or one whose store.jsonl was deleted."""

import csv
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import inputs
from ..core import Exam, InputError, deserialize, read_json
from ..inputs import Fingerprint, path_to_text
from ..outputs import RESULTS_FILE, read_results
from .listing import COHORT_FILE, FORMAT, STUDIES_TABLE_FILE, Cohort, CohortStudy, list_mended_masks
from .sources import read_sources

MIGRATED_VERSION = "migrated"
MIN_MENDED_OVERLAP = 0.7  # the fraction of a mended mask that lies inside the mask from which it was made
_SAMPLE_STEP = 20  # voxels


def read_listing(directory: Path, require_table: bool = True) -> Cohort:
    """Read cohort.json, or else list the subdirectories as release 0.1.0 and `analyze` write them.

    Args:
        directory: The results directory, which may not exist.
        require_table: Whether subdirectories count only if there is a studies.csv, which only `batch` writes.

    Raises:
        InputError: cohort.json is invalid, or has a newer format.
    """
    if not (directory / COHORT_FILE).is_file():
        has_table = (directory / STUDIES_TABLE_FILE).is_file()
        return Cohort(path_to_text(directory), _discover_studies(directory) if has_table or not require_table else ())
    try:
        document = read_json(directory / COHORT_FILE)
        if document["format"] > FORMAT:
            raise InputError(f"it has format {document['format']}; update VertebraFracture")
        if document["format"] == 1:  # the names become the IDs, because the readers' files use them
            document["studies"] = [study | {"labels": document["labels"]} for study in document["studies"]]
        cohort: Cohort = deserialize(Cohort, document)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{directory / COHORT_FILE} cannot be read: {error}") from error
    return cohort


def complete_entry(study: CohortStudy, directory: Path) -> CohortStudy:
    """Add what an earlier release kept only in the study's `directory`. Any other entry is returned unchanged."""
    if study.version or not study.has_results:
        return study
    with suppress(InputError, ValueError, TypeError, AttributeError):  # screening replaces damaged results
        exam, sources = read_results(directory).exam, read_sources(directory)
        # It holds "size time" for each file of the analysed mask, which may be the mended one.
        statuses = {} if list_mended_masks(directory) else sources.get("mask") or {}
        is_single_file = len(statuses) == 1 and study.mask and Path(study.mask).name in statuses
        study = replace(
            study,
            exam=deserialize(Exam, sources.get("exam", {})),
            patient_id=exam.patient_id,
            study_date=exam.study_date,
            default_patient=study.name if exam.patient_id or sources.get("anonymous") else study.patient,
            is_anonymous=bool(sources.get("anonymous")),
            mask_fingerprint=Fingerprint("", int(str(*statuses.values()).split()[0]), "") if is_single_file else None,
        )
    return replace(study, version=MIGRATED_VERSION, priors={study.prior: MIGRATED_VERSION} if study.prior else {})


def is_mended_from(mended_mask: Path, source_mask: Path, labels: "inputs.Labels") -> bool:
    """Return whether a mended mask of unrecorded origin covers the same bone as `source_mask`."""
    mended, source = inputs.read_vertebrae(mended_mask), inputs.read_vertebrae(source_mask, labels)
    points_ras = np.concatenate([mask.volume.get_foreground_points_ras()[::_SAMPLE_STEP] for mask in mended])
    is_inside = np.any([mask.volume.contains(points_ras) for mask in source], axis=0)
    return bool(is_inside.mean() >= MIN_MENDED_OVERLAP)


def _discover_studies(directory: Path) -> tuple[CohortStudy, ...]:
    """List the studies of a directory without cohort.json. The scans' paths are unknown."""
    rows = {}
    if (directory / STUDIES_TABLE_FILE).is_file():
        with (directory / STUDIES_TABLE_FILE).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = {row.get("study", "").removeprefix("'"): row for row in csv.DictReader(file)}
    failed_studies = {
        name: CohortStudy(name, row["patient"], category="failed", summary=row["summary"])
        for name, row in rows.items()
        if row.get("category") == "failed"
    }
    directories = {path_to_text(path.parent.name): path.parent for path in directory.glob(f"*/{RESULTS_FILE}")}
    screened_studies = [
        CohortStudy(name, rows.get(name, {}).get("patient") or name, id=read_sources(path).get("study", ""))
        for name, path in sorted(directories.items())
        if name not in failed_studies
    ]
    return (*screened_studies, *failed_studies.values())
