"""The jobs that run in the worker process. Slicer imports this module to name them, so it imports nothing heavy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vertebra_fracture import AnalysisOptions, inputs, outputs, service
from vertebra_fracture.core import InputError, JobContext, Listener, Study, VertebraMask, Volume, run_to_completion

from ..state.export import export_study
from ..state.fingerprint import Fingerprint, compute_fingerprint
from ..state.label_map import merge_masks
from ..state.meshes import Meshes, create_finding_meshes, create_network_meshes
from ..state.pseudonyms import ExportIdentity
from ..state.review import analyze_keeping_decisions
from ..state.scan import DicomOrigin, create_scan
from ..state.source import Layer, Source, read_masks

_POSITION_TOLERANCE_MM = 0.5


@dataclass(frozen=True)
class SegmentationReply:
    """The result of `segment_ct`."""

    labels: Volume  # label n is levels[n - 1]
    levels: list[str]
    segmenter: str
    warnings: tuple[str, ...]
    uncertain_levels: list[str]
    level_confidences: dict[str, float]


@dataclass(frozen=True)
class AnalysisReply:
    """The first result of `analyze_source`."""

    study: Study
    fingerprint: Fingerprint
    meshes: Meshes
    dropped_levels: list[str]  # the levels whose decision was not kept


@dataclass(frozen=True, eq=False)
class SourceSeries:
    """The DICOM series that exported findings refer to."""

    files: Sequence[Path]
    ct_corners_ras: np.ndarray | None  # (8, 3) of the CT node; None if the library loaded it, as in a worklist


def warm_up() -> None:
    """Analyze one synthetic vertebra, so that the first real analysis finds the modules and the model loaded."""
    _ = inputs.open_nifti
    source = Source("warm-up", (Layer(inputs.make_synthetic_spine(["L1"], spacing_mm=2.0), {}),), None)
    list(analyze_source(JobContext(lambda _: None), source, None, DicomOrigin(), AnalysisOptions("verse"), None))


def segment_ct(context: JobContext, ct: Volume, options: AnalysisOptions) -> Iterator[SegmentationReply]:
    """Segment the vertebrae in `ct`. Progress messages include the segmenter's warnings so far."""
    warnings: list[str] = []

    def report_progress(text: str) -> None:
        context.progress("; ".join([*warnings, text]))

    listener = Listener(report_progress, warnings.append, context.cancelled)
    with context.exit_lock:
        scan = options.get_pipeline().segment(inputs.Scan(None, ct), options.labels, listener)
    assert scan.masks and scan.segmenter
    levels = [mask.level for mask in scan.masks]
    uncertain_levels = [mask.level for mask in scan.masks if mask.is_uncertain]
    confidences = {mask.level: mask.level_confidence for mask in scan.masks if mask.level_confidence is not None}
    yield SegmentationReply(
        merge_masks(scan.masks), levels, scan.segmenter, scan.warnings, uncertain_levels, confidences
    )


def analyze_source(
    context: JobContext,
    source: Source,
    ct: Volume | None,
    origin: DicomOrigin,
    options: AnalysisOptions,
    previous_study: Study | None,
) -> Iterator[AnalysisReply | Meshes]:
    """Yield the analysis, then the network's meshes, which are computed while Slicer displays the former."""
    masks, pipeline = read_masks(source, options.labels), options.get_pipeline()
    context.progress(f"Analysing {len(masks)} vertebrae on {pipeline.model.device.upper()}")

    def analyze_masks(renamed_masks: Sequence[VertebraMask]) -> Study:
        return pipeline.run(create_scan(renamed_masks, ct, origin, source.segmenter))

    study, dropped_levels = analyze_keeping_decisions(analyze_masks, masks, previous_study)
    if study.is_of_another_ct:
        raise InputError(
            f"{source.name} does not fit the bone in this CT, which may be another patient's; "
            "choose the CT that was segmented, or no CT"
        )
    meshes = create_finding_meshes(study)
    vertebrae = tuple(replace(finding, surfaces=None) for finding in study.vertebrae)
    picklable_study = options.apply_to(replace(study, vertebrae=vertebrae))
    yield AnalysisReply(picklable_study, run_to_completion(compute_fingerprint(source)), meshes, dropped_levels)
    context.progress("Drawing points and reconstructions")
    yield create_network_meshes(study, meshes)


def write_report(context: JobContext, study: Study, path: Path, ct: Volume | None, title: str) -> Iterator[Path]:
    """Write the HTML report, and yield `path`."""
    with context.exit_lock:
        outputs.report.write_report(study, path, ct, title)
    yield path


def write_dicom(context: JobContext, study: Study, series: SourceSeries, directory: Path) -> Iterator[Path]:
    """Write an SR and a SEG that refer to `series`, and yield `directory`."""
    _require_unmoved_ct(series)
    with context.exit_lock:
        outputs.dicom.write_dicom(study, series.files, directory)
    yield directory


def send_study(context: JobContext, study: Study, series: SourceSeries, destination: str, ct: Volume) -> Iterator[int]:
    """Send the study's SEG, SR, key images and PDF to `destination`, and yield the number of instances."""
    _require_unmoved_ct(series)
    with context.exit_lock:  # lets it delete its temporary files, which identify the patient
        instance_count = service.send_study(study, series.files, None, destination, ct)
    yield instance_count


def _require_unmoved_ct(series: SourceSeries) -> None:
    """Raise InputError if the CT node's corners no longer match the first and last slice of the series."""
    if series.ct_corners_ras is None:
        return
    slices = inputs.find_ct_series(series.files)[0].slices
    for end_slice in (slices[0], slices[-1]):
        distances_mm = np.linalg.norm(series.ct_corners_ras - end_slice.position_lps * (-1, -1, 1), axis=1)
        if distances_mm.min() > _POSITION_TOLERANCE_MM:
            raise InputError(
                "the CT was moved or cropped after it was loaded, so the findings would not lie on the DICOM series; "
                "load the series again"
            )


def export_reviewed(
    context: JobContext, study: Study, directory: Path, identity: ExportIdentity, ct: Volume | None
) -> Iterator[Path]:
    """Export the study for training, and yield `directory`."""
    with context.exit_lock:
        export_study(study, directory, identity, ct)
    yield directory
