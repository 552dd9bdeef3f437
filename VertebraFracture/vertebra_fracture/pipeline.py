"""The analysis behind Slicer, the command line, `batch` and Python. It returns data and writes nothing."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from . import ct as segmenters
from . import densitometry, inputs, longitudinal, models, morphometry, outputs, quality
from .core import (
    Finding,
    InputError,
    Listener,
    Prior,
    Reason,
    Study,
    Volume,
    get_level_warnings,
    import_on_use,
    prefetch_results,
    run_in_parallel,
)

_SEGMENTER_LOCK = threading.Lock()  # a segmenter uses all cores and much memory, and need not be thread-safe


class Pipeline:
    """Finds fractures in any number of scans. The model and the segmenter are loaded once, on first use.

    Args:
        model: A model file or the result of `load_model`. Defaults to the shipped model.
        segmenter: "builtin", "totalsegmentator", a model directory, or any `Segmenter`. Defaults to TotalSegmentator
            if it is installed with its weights, and otherwise to the built-in segmenter.
        device: "cpu", "cuda", "cuda:N" or "mps". Defaults to CUDA if it is available.
        threshold: The probability from which a vertebra is `fractured`. Defaults to the model's own.
        download: Whether the segmenter may download missing weights.
        quality_checker: Decides which vertebrae are assessed. Defaults to `MaskChecker`.

    Raises:
        InputError: `threshold` is not a probability.
    """

    def __init__(
        self,
        model: "models.Model | str | os.PathLike[str] | None" = None,
        segmenter: "segmenters.Segmenter | str | os.PathLike[str] | None" = None,
        device: str | None = None,
        threshold: float | None = None,
        *,
        download: bool = False,
        quality_checker: "quality.QualityChecker | None" = None,
    ) -> None:
        models.validate_threshold(threshold)
        self._model_source, self._segmenter_source = model, segmenter
        self._device, self._threshold, self._download = device, threshold, download
        self._quality_checker = quality_checker

    @cached_property
    def model(self) -> "models.Model":
        source = self._model_source
        return source if isinstance(source, models.Model) else models.load_model(source, self._device)

    @cached_property
    def segmenter(self) -> "segmenters.Segmenter":
        return segmenters.load_segmenter(self._segmenter_source, self._device, self._download)

    def run(
        self,
        image: Any,
        ct: Any = None,
        labels: "inputs.Labels" = None,
        prior: Any = None,
        *,
        repair: bool = True,
        listener: Listener | None = None,
    ) -> Study:
        """Analyse one scan.

        Args:
            image: A vertebra mask, or a CT, which is segmented first: a path, an image object or a `Scan`.
            ct: The mask's CT. It adds density and the detection of metal and cement.
            labels: A label convention, a file that maps label values to levels, or a dict such as {1: "L1"}.
            prior: The patient's earlier scan: a `Study`, a results directory, a mask or a CT.
            repair: Whether damaged masks of `image` are repaired. Pass False for masks that a reader has corrected.
            listener: Receives the segmenter's progress and can cancel it.

        Raises:
            InputError: The input cannot be analysed.
        """
        scan = _read_scan(image, ct, labels)
        prior = read_prior(prior, labels)
        scan = self.segment(scan, labels, listener)
        if not repair:
            scan = replace(scan, masks=tuple(replace(mask, is_locked=True) for mask in scan.masks or ()))
        study = self._analyze(scan)
        if isinstance(prior, inputs.Scan):
            return compare_with_prior(study, self.run(prior, labels=labels, listener=listener), prior.ct)
        return compare_with_prior(study, prior) if prior else study

    def run_many(self, images: Iterable[Any], labels: "inputs.Labels" = None) -> Iterator[Study]:
        """Yield the study of each mask or CT in `images`, in order.

        Threads read and analyse the next images meanwhile, and share this process's networks and GPU.

        Raises:
            InputError: An image cannot be analysed. All studies before it have been yielded.
        """
        _ = self.model  # before the threads, each of which would load it
        torch = import_on_use("torch")
        thread_count = torch.get_num_threads()

        def run_image(image: Any) -> Study:
            torch.set_num_threads(thread_count)  # a new thread inherits the last value that any thread has set
            return self.run(image, labels=labels)

        return prefetch_results(run_image, images)

    def segment(
        self, scan: "inputs.Scan", labels: "inputs.Labels" = None, listener: Listener | None = None
    ) -> "inputs.Scan":
        """Return `scan` with masks, segmenting its CT if it has none. `run` does this itself.

        A caller that saves or displays the segmentation calls this first, then passes the result to `run`.
        """
        if scan.masks is not None or scan.ct is None:
            return scan
        _ = self.model  # report an invalid model before the slow step
        listener, warnings = listener or Listener(), list(scan.warnings)

        def warn(message: str) -> None:
            warnings.append(message)
            listener.warn(message)

        with _SEGMENTER_LOCK:
            segmentation = self.segmenter.segment(scan.ct, [segmenters.ALL_VERTEBRAE], replace(listener, warn=warn))
        masks = tuple(
            replace(mask, level_confidence=segmentation.level_confidences.get(mask.level))
            for mask in segmenters.extract_vertebrae(segmentation.label_map, segmentation.names, labels)
        )
        return replace(
            scan, masks=masks, segmentation=segmentation, segmenter=self.segmenter.name, warnings=tuple(warnings)
        )

    def _analyze(self, scan: "inputs.Scan", *, trusts_ct: bool = True) -> Study:
        masks, model = scan.masks or (), self.model
        identity = replace(model.identity, threshold=self._threshold or model.identity.threshold)
        level_check = quality.check_levels(masks, scan.segmenter)
        device = self._device or model.device_name
        spine = level_check.measure_spine(
            lambda masks: quality.measure_spine(masks, self._quality_checker, scan.ct if trusts_ct else None, device)
        )
        vertebrae = [_exclude_if_interpolated(vertebra, scan.missing) for vertebra in spine.vertebrae]
        vertebrae = quality.exclude_cut_bodies(vertebrae, scan.ct)
        findings = quality.add_mask_scores(_grade(vertebrae, model, scan.ct, identity.threshold))
        device_warnings = dict.fromkeys(model.warnings + quality.get_repair_runner(device).warnings)
        warnings = (
            *scan.warnings,
            *(warning for warning in device_warnings if warning not in scan.warnings),
            *get_level_warnings(mask.level for mask in masks),
        )
        study = Study(findings, identity, model.device, spine.gaps, warnings, scan.exam, segmenter=scan.segmenter)
        study = level_check.apply_to(study)
        if scan.ct is not None:
            study = densitometry.add_density(study, scan.ct)
            is_unusable = all(finding.foreign_material is None for finding in study.vertebrae)
            if is_unusable and trusts_ct and not scan.segmenter:  # its bone could repair a fracture away
                return self._analyze(scan, trusts_ct=False)
            if model.network.reads_ct and any(finding.foreign_material is None for finding in study.assessed):
                raise InputError(f"this model reads CT intensities, and this CT is unfit for it ({study.warnings[-1]})")
        if scan.segmenter:  # the masks were made from this CT, however badly they fit it
            study = replace(study, exam=scan.exam, is_of_another_ct=False)
        study = morphometry.add_alignment(study)  # after the density, which discards the exam of another CT
        names = {name for path in scan.files[:1] for name in (path.name, path.parent.name)}
        is_training_scan = model.trained_on.includes_scan(masks, names)
        series = () if study.is_of_another_ct else scan.series
        return replace(study, inputs=scan.files, series=series, is_training_scan=is_training_scan)


@dataclass(frozen=True)
class AnalysisOptions:
    """The user's choices, as plain data that can be sent to a worker process. The fields are `analyze`'s options."""

    labels: str | Path | Mapping[int, str] | None = None
    model: str | Path | None = None
    device: str | None = None
    threshold: float | None = None
    segmenter: str | Path | None = None
    download: bool = False
    anonymous: bool = False
    recommendation: str | None = None

    def get_pipeline(self) -> Pipeline:
        """Return this process's pipeline for these options. It is reused until the model file changes."""
        modified_ns = Path(self.model).stat().st_mtime_ns if self.model and Path(self.model).exists() else 0
        return _create_pipeline(modified_ns, self.model, self.segmenter, self.device, self.threshold, self.download)

    def apply_to(self, study: Study) -> Study:
        """Return `study` with the site's recommendation, and without identity if `anonymous` is set."""
        return replace(study.anonymous() if self.anonymous else study, recommendation=self.recommendation)


def analyze(
    image: Any,
    ct: Any = None,
    labels: "inputs.Labels" = None,
    model: "models.Model | str | os.PathLike[str] | None" = None,
    device: str | None = None,
    progress: Callable[[str], None] | None = None,
    *,
    threshold: float | None = None,
    prior: Any = None,
    segmenter: str | Path | None = None,
) -> Study:
    """Find fractures in one mask or CT. See `Pipeline` and `Pipeline.run` for the arguments.

    Example:
        study = analyze("mask.nii.gz", ct="ct.nii.gz")
        for vertebra in study.vertebrae:
            print(vertebra.level, vertebra.reason or (vertebra.grade, vertebra.height_loss))
    """
    listener = Listener(progress) if progress else None
    return Pipeline(model, segmenter, device, threshold).run(image, ct, labels, prior, listener=listener)


def read_prior(source: Any, labels: "inputs.Labels" = None) -> "inputs.Scan | Study | None":
    """Read an earlier scan: a results directory gives a `Study`, and a mask or a CT gives a `Scan`."""
    if source is None or isinstance(source, Study | inputs.Scan):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source) if Path(source).name == outputs.RESULTS_FILE else Path(source) / outputs.RESULTS_FILE
        if path.is_file():
            return replace(outputs.read_prior_results(path.parent), inputs=(path,))
    return inputs.read_study(source, None, labels)


def compare_with_prior(study: Study, prior: Study, prior_ct: Volume | None = None) -> Study:
    """Return `study` with each vertebra's `change` since `prior`.

    Raises:
        InputError: `prior` is of another patient, or has a later date.
    """
    changes = longitudinal.compute_changes(study, prior)
    vertebrae = tuple(replace(finding, change=change) for finding, change in zip(study.vertebrae, changes, strict=True))
    record = Prior(prior.exam.study_date, replace(prior, prior=None), prior_ct)
    return replace(study, vertebrae=vertebrae, prior=record, signature=None, inputs=study.inputs + prior.inputs)


@lru_cache(maxsize=2)
def _create_pipeline(
    model_modified_ns: int, model: Any, segmenter: Any, device: str | None, threshold: float | None, download: bool
) -> Pipeline:
    return Pipeline(model, segmenter, device, threshold, download=download)


def _read_scan(image: Any, ct: Any, labels: "inputs.Labels") -> "inputs.Scan":
    return image if isinstance(image, inputs.Scan) else inputs.read_study(image, ct, labels)


def _grade(
    vertebrae: Sequence["morphometry.Vertebra"], model: "models.Model", ct: Volume | None, threshold: float
) -> tuple[Finding, ...]:
    """Return a finding for each vertebra, with a prediction if it has a sample."""
    samples = [vertebra.sample for vertebra in vertebrae if vertebra.sample]
    batch, findings = run_in_parallel(lambda: model.predict(samples, ct), lambda: morphometry.build_findings(vertebrae))
    predictions = iter(batch)
    return tuple(
        models.grade_vertebra(finding, vertebra.sample, next(predictions), threshold) if vertebra.sample else finding
        for vertebra, finding in zip(vertebrae, findings, strict=True)
    )


def _exclude_if_interpolated(
    vertebra: "morphometry.Vertebra", missing: "inputs.MissingSlices | None"
) -> "morphometry.Vertebra":
    """Mark a vertebra as not assessed if its body crosses slices that the CT lacks."""
    body = vertebra.sample and vertebra.sample.body
    if missing and body and missing.intersects(body.frame.to_ras(np.stack([body.upper_mm, body.lower_mm]))):
        return morphometry.Vertebra(vertebra.mask, vertebra.center_ras, Reason.MISSING_SLICES)
    return vertebra
