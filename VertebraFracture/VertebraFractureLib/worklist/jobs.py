"""The worklist's worker jobs. Slicer imports this module to name them, so it imports nothing heavy."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vertebra_fracture import AnalysisOptions, inputs, models, outputs
from vertebra_fracture import cohort as cohorts
from vertebra_fracture.cohort import Cohort, CohortStudy
from vertebra_fracture.core import Finding, InputError, JobContext, Study, Volume, run_to_completion

from ..state.fingerprint import Fingerprint, compute_fingerprint
from ..state.label_map import merge_masks
from ..state.meshes import Meshes, create_prior_meshes, create_stored_meshes
from ..state.source import Layer, Source, get_segment_name_and_id, read_masks

_AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class LoadedStudy:
    """Everything that Slicer needs to display a study without further file access."""

    study: Study  # the stored findings, with the current masks on disk
    meshes: Meshes
    ct: Volume | None  # in VTK's memory order
    labels: Volume  # numbered from 1 in the order of `levels`
    levels: list[str]
    fingerprint: Fingerprint  # of `labels` as a segmentation node
    is_stale: bool  # the mask on disk differs from the analyzed one
    ct_warning: str  # why the CT is not shown
    content_hash: str  # of the input from which the displayed mask derives
    series_files: tuple[Path, ...]  # of the CT, if it is a DICOM series outside an archive


def load_study(context: JobContext, cohort: Cohort, entry: CohortStudy) -> Iterator[LoadedStudy]:
    """Read the results, mask and CT of `entry`. A missing CT is a warning, and a missing mask an InputError."""
    directory, (mask, labels) = cohort.get_results_directory(entry), cohort.get_mask_source(entry)
    if cohorts.read_sources(directory).get("study", entry.id) != entry.id:
        raise InputError("it has been renamed since the worklist was opened; open the worklist again")
    study = outputs.read_results(directory)
    if mask is None:
        raise InputError(f"its mask is missing from {directory}")
    content_hash = entry.content_hash
    if mask == entry.files.mask and content_hash:
        content_hash = entry.hash_current_input()
    has_ct = not study.is_of_another_ct and _has_analyzed_ct(entry)
    scan = inputs.read_study(mask, entry.files.ct if has_ct else None, labels)
    masks = {vertebra.level: vertebra for vertebra in scan.masks or ()}
    findings = tuple(
        replace(finding, mask=masks[finding.level]) for finding in study.vertebrae if finding.level in masks
    )
    if not findings:
        raise InputError(f"{mask} has none of the levels that were analysed; run `vertebra-fracture batch` again")
    is_stale = not len(findings) == len(masks) == len(study.vertebrae) or not all(map(_is_mask_unchanged, findings))
    is_stale |= content_hash != entry.content_hash
    study, label_map = replace(study, vertebrae=findings), merge_masks(list(masks.values()))
    names = {label: get_segment_name_and_id(level) for label, level in enumerate(masks, 1)}
    fingerprint = run_to_completion(compute_fingerprint(Source(entry.name, (Layer(label_map, names),), None)))
    ct_warning = f"the CT cannot be shown: {entry.ct} is gone, unreadable or of another scan" * bool(entry.ct)
    ct = scan.ct and _convert_to_vtk_layout(scan.ct)
    yield LoadedStudy(
        study,
        create_stored_meshes(study if is_stale else _attach_repaired_masks(study, directory))
        | _load_prior_meshes(cohort, entry, study),
        ct,
        label_map,
        list(masks),
        fingerprint,
        is_stale,
        "" if ct else ct_warning,
        content_hash,
        tuple(file for file in scan.series if isinstance(file, Path)),
    )


def save_edited_mask(
    context: JobContext, source: Source, directory: Path, entry: CohortStudy, content_hash: str
) -> Iterator[Path]:
    """Write the edited mask beside the study's results, leaving the input mask unchanged, and yield its path."""
    masks, store = read_masks(source, None), cohorts.StudyStore(directory)
    with context.exit_lock, store.open_transaction():
        path = store.reserve_mended_mask(entry, content_hash)
        inputs.write_nifti(merge_masks(masks), path, {label: mask.level for label, mask in enumerate(masks, 1)})
    yield path


def rescreen_study(
    context: JobContext, directory: Path, entry: CohortStudy, options: AnalysisOptions
) -> Iterator[None]:
    """Repeat the study's `batch` task on its current mask. Only the model and device of `options` are used."""
    batch_options = cohorts.BatchOptions(model=options.model, device=options.device)
    with context.exit_lock, models.use_single_thread():  # also restores the thread limit that the task sets
        cohorts.rescreen_study(cohorts.StudyStore(directory), entry, batch_options)
    yield None


def screen_directory(context: JobContext, scans: Path, results: Path, options: AnalysisOptions) -> str:
    """Run `batch` with one job, which leaves a core for reading, and return a summary."""
    batch_options = cohorts.BatchOptions(**vars(options))
    studies = cohorts.screen_cohort(scans, results, batch_options, jobs=1, listener=context)
    fracture_count = sum(study.category == "fracture" for study in studies)
    failed_count = sum(bool(study.error) for study in studies)
    return f"studies screened: {len(studies)}; with a fracture: {fracture_count}; failed: {failed_count}"


def update_overview(context: JobContext, directory: Path) -> Iterator[None]:
    """Rewrite the cohort's index page and tables with the readers' decisions."""
    with context.exit_lock:
        cohorts.StudyStore(directory).write_overview()
    yield None


def _has_analyzed_ct(entry: CohortStudy) -> bool:
    """Return whether the CT is readable and is still the one that was analysed, as far as that is recorded."""
    ct, fingerprint = entry.files.ct, entry.ct_fingerprint
    if not (ct and fingerprint):
        return bool(ct and ct.exists())
    with suppress(InputError):
        return inputs.compute_fingerprint(ct, True, fingerprint).sha256 == fingerprint.sha256
    return False


def _is_mask_unchanged(finding: Finding) -> bool:
    """Return whether the mask has the stored volume and contains the body, which detects moves and flips."""
    assert finding.mask
    volume = finding.mask.volume
    mask_mm3 = round(np.count_nonzero(volume.voxels) * volume.voxel_mm3, 1)
    outside_distance_mm = math.dist(finding.center_ras, np.clip(finding.center_ras, *volume.bounds_ras))
    return finding.has_same_mask(replace(finding, mask_mm3=mask_mm3)) and not (finding.body and outside_distance_mm)


def _attach_repaired_masks(study: Study, directory: Path) -> Study:
    """Return `study` with the repaired masks that `batch` wrote, or unchanged if their file is gone."""
    repaired_masks = {}
    if any(finding.mask_repaired for finding in study.vertebrae):
        with suppress(InputError):  # the description still says that the mask was repaired
            repaired_masks = {
                mask.level: mask for mask in inputs.read_vertebrae(directory / outputs.REPAIRED_MASK_FILE)
            }
    vertebrae = (replace(f, repaired_mask=repaired_masks.get(f.level)) if f.mask_repaired else f for f in study)
    return replace(study, vertebrae=tuple(vertebrae))


def _load_prior_meshes(cohort: Cohort, entry: CohortStudy, study: Study) -> Meshes:
    """Return the key points of the newest prior scan, or none if its results are gone or have moved."""
    if entry.prior:
        directory = cohort.get_results_directory(replace(entry, name=entry.prior, previous_name=None))
        with suppress(InputError):
            if cohorts.read_sources(directory).get("study") in entry.priors:
                return create_prior_meshes(study, outputs.read_results(directory))
    return {}


def _convert_to_vtk_layout(ct: Volume) -> Volume:
    voxels = np.asfortranarray(ct.voxels, ct.voxels.dtype.newbyteorder("="))
    return Volume(np.nan_to_num(voxels, nan=_AIR_HU) if voxels.dtype.kind == "f" else voxels, ct.ijk_to_ras)
