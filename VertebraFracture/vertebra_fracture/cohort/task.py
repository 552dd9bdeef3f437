"""Screening of one study, as it runs in a worker. It writes only into the study's own directory."""

import json
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from .. import ct, inputs, morphometry, outputs
from ..core import VERSION, Exam, InputError, Listener, OutputError, Study, import_on_use, limit_threads
from ..inputs import SOURCES_FILE_NAME, Fingerprint, StudyFiles, compute_fingerprint, path_to_text
from ..pipeline import Pipeline
from .listing import Cohort, CohortStudy, find_mended_mask, list_mended_masks
from .migration import is_mended_from
from .priors import compare_with_priors
from .sources import FORMAT, STORED_OPTIONS, BatchOptions, read_sources

_TASK_LOCK = threading.Lock()  # a Dask worker may have several threads, and font rendering is not thread-safe


@dataclass(frozen=True)
class StudyTask:
    """One study to screen."""

    study: CohortStudy
    files: StudyFiles  # with the identity that an anonymous entry omits
    cohort: Cohort  # without studies
    options: BatchOptions
    run_id: str  # a cluster's workers outlive a run, and the model file may change between runs
    priors: tuple[CohortStudy, ...] = ()  # the patient's earlier scans, newest first

    @property
    def output_directory(self) -> Path:
        return self.cohort.get_results_directory(self.study)


@dataclass(frozen=True)
class TaskOutcome:
    """The result of a task."""

    task: StudyTask
    failure: str | None = None  # the error message
    reused: bool = False  # the results of an earlier run were up to date
    exam: Exam = field(default_factory=Exam)  # of the series that was analysed, even if the results are anonymous
    changes: dict[str, Any] = field(default_factory=dict)  # new values for fields of the study's entry


def run_task(task: StudyTask, thread_count: int = 1) -> TaskOutcome:
    """Screen a study unless its results are up to date. An error of this study is returned in the outcome.

    Args:
        task: The study.
        thread_count: The number of cores to use. The others screen other studies.

    Raises:
        InputError: The model or the device is invalid, so no study can succeed.
    """
    with _TASK_LOCK, limit_threads(thread_count):
        import_on_use("torch").set_num_threads(min(thread_count, _get_default_thread_count()))
        options = task.options
        pipeline = _get_pipeline(
            task.run_id, options.model, options.segmenter, options.device, options.threshold, options.download
        )
        model_checksum = pipeline.model.identity.sha256
        try:
            return _update_results(task, pipeline, model_checksum)
        except (InputError, OutputError) as error:
            return TaskOutcome(task, path_to_text(str(error)))
        except OSError as error:
            return TaskOutcome(task, f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except Exception as error:
            return TaskOutcome(task, f"internal error: {error!r}; run analyze on this study for details")


@cache
def _get_default_thread_count() -> int:
    """Return torch's thread count before the first task: that of the physical cores, or OMP_NUM_THREADS."""
    return int(import_on_use("torch").get_num_threads())


@lru_cache(maxsize=1)
def _get_pipeline(
    run_id: str, model: Any, segmenter: Any, device: str | None, threshold: float | None, download: bool
) -> Pipeline:
    """Return this process's pipeline, so that the model and the segmenter load once per run."""
    return Pipeline(model, segmenter, device, threshold, download=download)


def _update_results(task: StudyTask, pipeline: Pipeline, model_checksum: str) -> TaskOutcome:
    files, directory = task.files, task.output_directory
    outputs.get_results_file_set(directory, task.options.report).check_replaceable()
    # The inputs are hashed before they are read, so that the next run notices a change in between.
    study = replace(
        task.study,
        mask_fingerprint=compute_fingerprint(files.mask, False, task.study.mask_fingerprint) if files.mask else None,
        ct_fingerprint=_compute_ct_fingerprint(task),
    )
    study = replace(study, mended_masks=_get_mended_mask_origins(task, study.content_hash))
    mended_mask = find_mended_mask(directory, study.mended_masks, study.content_hash)
    sources = _describe_sources(task, study, model_checksum, mended_mask)
    version = inputs.hash_text([json.dumps(sources)])[:16]
    sources["priors"] = {prior.id: prior.version for prior in task.priors}
    if is_reused := _is_up_to_date(directory, sources):
        exam = files.presumed_exam if task.options.anonymous else outputs.read_results(directory).exam
    else:
        exam = _screen_study(task, pipeline, mended_mask, sources)
    changes = {name: getattr(study, name) for name in ("mask_fingerprint", "ct_fingerprint", "mended_masks")}
    changes |= {
        "version": version,
        "priors": sources["priors"],
        "segmentation": read_sources(directory)["segmentation"],
    }
    return TaskOutcome(task, None, is_reused, exam, changes)


def _compute_ct_fingerprint(task: StudyTask) -> Fingerprint | None:
    """Return None for a mask's unreadable CT, which costs only a warning, unless earlier results have used it."""
    try:
        return compute_fingerprint(task.files.ct, True, task.study.ct_fingerprint) if task.files.ct else None
    except InputError:
        if not task.files.mask or task.study.ct_fingerprint:
            raise
        return None


def _get_mended_mask_origins(task: StudyTask, content_hash: str) -> dict[str, str]:
    """Return the input's hash for each mended mask. An unrecorded one was made on the input of the last results."""
    study, origins = task.study, {}
    for path in list_mended_masks(task.output_directory):
        origin = study.mended_masks.get(path.name, study.content_hash)
        if not origin:  # the last results are of a release without content hashes
            is_of_input = not task.files.mask or is_mended_from(path, task.files.mask, task.options.labels)
            origin = content_hash if is_of_input else "unknown"
        origins[path.name] = origin
    return origins


def _screen_study(task: StudyTask, pipeline: Pipeline, mended_mask: Path | None, sources: dict[str, Any]) -> Exam:
    """Analyse the study, write its results, and return the exam of the series that was analysed."""
    files, options, directory = task.files, task.options, task.output_directory
    mask, labels = mended_mask or files.mask, None if mended_mask else options.labels
    scan = inputs.read_study(mask or files.ct or "", files.ct if mask else None, labels)
    scan = replace(scan, exam=files.exam.fill_from(scan.exam))
    scan = pipeline.segment(scan, labels, Listener(warn=lambda _: None))  # the scan records the warnings
    segmentation_name = None
    if scan.segmentation:
        mask_path = outputs.find_unused_mask_path(directory, directory.name)
        inputs.write_nifti(scan.segmentation.label_map, mask_path, scan.segmentation.names)
        segmentation_name = path_to_text(mask_path.name)
    study = pipeline.run(scan, repair=not mended_mask)
    exam = files.exam.fill_from(study.exam)  # the manifest's values hold even if the CT proved to be of another scan
    study = replace(study, exam=exam)
    if mended_mask:
        study = study.with_warnings(f"the findings are of {mended_mask.name}, which a reader mended")
    elif list_mended_masks(directory):
        study = study.with_warnings("a reader's mended mask is not used, because the input has changed since")
    if exam.study_date or task.study.is_anonymous:
        study = compare_with_priors(
            study, {prior.name: partial(_load_prior, task, prior, pipeline, exam) for prior in task.priors}
        )
    presumed = files.presumed_exam
    # Anonymous results omit the patient and date, so they are reusable only if a later run can presume them.
    is_reusable = not options.anonymous or (exam.patient_id, exam.study_date) == (
        presumed.patient_id,
        presumed.study_date,
    )
    document = sources | {"segmentation": segmentation_name, "is_reusable": is_reusable}

    def write_sources(staging_directory: Path) -> None:
        (staging_directory / SOURCES_FILE_NAME).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    title = "" if options.anonymous else task.study.name
    outputs.write_results(
        options.apply_to(study),
        directory,
        scan.ct,
        options.report,
        options.models,
        title,
        [write_sources],
        options.dicom,
        renditions=options.report,
    )
    return exam


def _load_prior(task: StudyTask, prior: CohortStudy, pipeline: Pipeline, exam: Exam) -> Study:
    """Read a prior's results. Anonymous ones lack the arches that identify the patient, so its mask is measured."""
    if not prior.is_anonymous:
        return outputs.read_results(task.cohort.get_results_directory(prior))
    mask, labels = task.cohort.get_mask_source(prior)
    if mask is None:
        raise InputError("its results are anonymous, and its mask is no longer available")
    is_mended = mask.name.startswith(inputs.EDITED_MASK_STEM)
    return replace(pipeline.run(mask, labels=labels, repair=not is_mended), exam=Exam(exam.patient_id))


def _describe_sources(
    task: StudyTask, study: CohortStudy, model_checksum: str, mended_mask: Path | None
) -> dict[str, Any]:
    """Return everything but the priors that the results depend on, as JSON types."""
    options, exam = task.options, task.files.exam
    is_segmented = not (task.files.mask or mended_mask)
    description = {
        "format": FORMAT,
        "study": study.id,
        "name": study.name,
        "software": [VERSION, morphometry.PREPROCESSING_VERSION],
        **{name: getattr(options, name) for name in STORED_OPTIONS},
        "model": model_checksum,
        "labels": None if options.labels is None or mended_mask else inputs.read_labels(options.labels),
        "segmenter": _describe_segmenter(options) if is_segmented else None,
        "exam": asdict(exam.without_identity() if options.anonymous else exam),
        "mask": study.mask_fingerprint and study.mask_fingerprint.sha256,
        "ct": study.ct_fingerprint and study.ct_fingerprint.sha256,
        "mended_mask": mended_mask and inputs.hash_file(mended_mask),
    }
    return dict(json.loads(json.dumps(description)))


def _describe_segmenter(options: BatchOptions) -> object:
    files = ct.list_segmenter_files(ct.resolve_segmenter(options.segmenter, options.download))
    return [_hash_segmenter_file(file, file.stat().st_mtime_ns) for file in files]


@lru_cache
def _hash_segmenter_file(path: Path, modified_ns: int) -> str:
    """Hash the content, since each machine of a cluster has its own copy of the built-in weights."""
    return inputs.hash_file(path)


def _is_up_to_date(directory: Path, sources: dict[str, Any]) -> bool:
    """Return whether the results are complete and match `sources`. results.json is written last and lists the files."""
    names, stored = outputs.get_results_file_set(directory).read_index(), read_sources(directory)
    is_complete = SOURCES_FILE_NAME in names and all((directory / name).is_file() for name in names)
    if is_complete and stored.get("is_reusable") and sources.items() <= stored.items():
        with suppress(InputError):
            return bool(outputs.read_results(directory))
    return False
