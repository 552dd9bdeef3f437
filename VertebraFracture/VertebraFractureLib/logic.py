"""The module's logic, without widgets. Methods that return `Steps` run in a `TaskRunner` or `run_to_completion`."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.core import InputError, Listener, Steps, Study, Surfaces, run_to_completion
from vertebra_fracture.outputs import meshes

from .scene import comparison, input_nodes, key_points, node_factory, visibility
from .scene.dicom import get_dicom_files, get_dicom_origin, require_same_scan
from .scene.input_nodes import Node
from .scene.migration import migrate_studies
from .scene.result import SceneResult, is_result_part
from .scene.segments import add_segmentation
from .state import signing
from .state.fingerprint import CT_CORNERS_KEY, Fingerprint, compute_fingerprint, is_same_fingerprint
from .state.measurement_lines import CHANGE, LOSS, compute_section
from .state.pseudonyms import ExportIdentity
from .state.serialization import StoredStudy
from .worker import jobs
from .worker.client import create_worker


class Logic:
    """Analyzes nodes and exports results. Its worker process stays loaded until this object is garbage collected."""

    def __init__(self) -> None:
        self.worker = create_worker(slicer.app.temporaryPath)
        self.progress: Callable[[str], None] = logging.info
        self.on_result: Callable[[SceneResult, list[str]], None] = lambda result, dropped_levels: None
        self.on_segmented: Callable[[Node], None] = lambda node: None

    def run(self, source: Node | None, ct: Node | None = None, options: AnalysisOptions | None = None) -> SceneResult:
        """Analyze `source` (a segmentation or label map) with `ct`, and block until done. Either node may be None.

        Example:
            Logic().run(getNode("Segmentation"), getNode("CT")).study.vertebrae[0].grade

        Raises:
            InputError: The nodes cannot be analyzed.
        """
        return run_to_completion(self.analyze(source, ct, options or AnalysisOptions()))

    def analyze(
        self, source: Node, ct: Node, options: AnalysisOptions, reviewed: Study | None = None
    ) -> Steps[SceneResult]:
        """Analyze the nodes and display the result. If `source` is None, `ct` is segmented first.

        A previous result stays until the new findings arrive. They keep its decisions, or those of `reviewed` if given.
        """
        warnings: tuple[str, ...] = ()
        if requires_segmentation(source, ct):
            reply = yield from self.run_job("Sending the CT", jobs.segment_ct, input_nodes.read_ct(ct), options)
            name = slicer.mrmlScene.GenerateUniqueName(f"{ct.GetName()} vertebrae")
            source, warnings = add_segmentation(ct, reply.labels, reply.levels, name), reply.warnings
            input_nodes.set_segmenter(source, ct, reply.segmenter, reply.level_confidences)
            input_nodes.mark_uncertain(source, reply.uncertain_levels)
            self.on_segmented(source)
        elif source is None:
            source, ct = ct, None
        if is_result_part(source):
            raise InputError(f"{source.GetName()} only shows a result; choose the segmentation that it was made from")
        require_same_scan(source, ct, same_frame=False)
        migrate_studies()
        previous, ct_fingerprint = SceneResult.find_by_source(source), compute_ct_fingerprint(ct)
        reviewed = reviewed or (previous.study if previous else None)
        origin = get_dicom_origin(source, ct)
        arguments = input_nodes.read_source(source, ct), ct and input_nodes.read_ct(ct), origin, options, reviewed

        self.progress("Loading the model")
        with self.worker.open_job(Listener(self.progress)) as job:
            yield from job.send_job(jobs.analyze_source, *arguments)
            analysis: jobs.AnalysisReply = yield from job.receive_result()
            study = analysis.study.with_warnings(*warnings)
            result = _store_result(source, ct, StoredStudy(study, analysis.fingerprint | ct_fingerprint, options))
            comparison.update_comparisons(result)
            drawn_keys = set(analysis.meshes)
            try:
                with slicer.util.RenderBlocker():
                    yield from node_factory.draw_findings(result, analysis.meshes)
                    visibility.display_result(result)
                self.on_result(result, analysis.dropped_levels)
                network_meshes = yield from job.receive_result()
                yield from node_factory.draw_models(result, network_meshes)
                drawn_keys |= network_meshes.keys()
            finally:  # remove the previous analysis's remaining models
                if result.exists:
                    result.remove_parts([key for key in result.get_parts() if key[0] and key not in drawn_keys])
        node_factory.update_key_point_colors(result)
        node_factory.update_part_names(result)
        visibility.update_display(result)
        return result

    def store_review(self, result: SceneResult, reviewed: Study) -> None:
        """Store the reader's decisions in `result`. Renamed levels require `rename_levels` instead.

        The views move only if the selected vertebra's section does. A newly added vertebra is selected.
        """
        previous, index = result.study, result.selected or 0
        previous_frame = compute_section(previous.vertebrae[index], previous, result.appearance.lines).frame
        result.study = reviewed
        comparison.update_comparisons(result)
        levels = {finding.level for finding in previous.vertebrae}
        added_indices = [index for index, finding in enumerate(reviewed.vertebrae) if finding.level not in levels]
        result.selected = index = added_indices[0] if added_indices else min(index, len(reviewed.vertebrae) - 1)
        frame = compute_section(reviewed.vertebrae[index], reviewed, result.appearance.lines).frame
        if np.allclose(frame.center_ras, previous_frame.center_ras, atol=0.1):
            with slicer.util.RenderBlocker():
                visibility.update_display(result)
        else:
            visibility.select_vertebra(result, index)

    def sign_study(self, result: SceneResult, reader: str) -> Steps[None]:
        """Give each undecided level the model's grade, and sign the study in the name of `reader`.

        Raises:
            InputError: `reader` is empty, or the input has changed since it was analyzed.
        """
        signed = signing.add_signature(signing.accept_displayed_grades(result.study), reader)
        yield from self._require_current_input(result)
        self.store_review(result, signed)

    def compare_with_prior(self, result: SceneResult, prior: SceneResult | None) -> None:
        """Compare `result` with `prior` (None removes the comparison), and select the largest height loss."""
        comparison.set_prior(result, prior)
        changes = {
            index: finding.change
            for index, finding in enumerate(result.study.vertebrae)
            if finding.change and finding.has_progressed
        }
        result.selected = min(changes, key=lambda index: changes[index].height_change_mm or 0, default=result.selected)
        result.appearance = replace(result.appearance, lines=CHANGE if prior else LOSS)
        visibility.display_result(result)

    def rename_levels(self, result: SceneResult, reviewed: Study, options: AnalysisOptions) -> Steps[SceneResult]:
        """Reanalyze under the names in `reviewed`, because reference heights depend on the level.

        The study's stored options take precedence over `options`, except for the device and the recommendation.
        """
        if result.source is None:
            raise InputError("the levels cannot be renamed, because their segmentation was deleted")
        options = replace(
            result.stored.options or options, device=options.device, recommendation=options.recommendation
        )
        return (yield from self.analyze(result.source, result.ct, options, reviewed))

    def update_stale_flag(self, result: SceneResult) -> Steps[bool]:
        """Set and return `result.stale`: whether the input differs from the analyzed one."""
        if result.source:
            stored_fingerprint = dict(result.stored.fingerprint)
            fingerprint = yield from compute_fingerprint(input_nodes.read_source(result.source))
            if result.ct:
                fingerprint |= compute_ct_fingerprint(result.ct)
            else:  # deleting the CT changes no finding
                stored_fingerprint.pop(CT_CORNERS_KEY, None)
            result.stale = (
                not is_same_fingerprint(stored_fingerprint, fingerprint) or result.stored.has_unanalyzed_renames
            )
        return result.stale

    def write_report(self, result: SceneResult, path: Path, anonymous: bool = False) -> Steps[Path]:
        """Write the HTML report to `path`, titled with the input node's name unless `anonymous`."""
        study, ct = _get_study_for_figures(result), result.ct and input_nodes.read_ct(result.ct)
        study, title = (study.anonymous(), "") if anonymous else (study, result.name)
        return self._run_export_job(result, "Writing the report", jobs.write_report, study, path, ct, title)

    def write_dicom(self, result: SceneResult, directory: Path, series_files: Sequence[Path] = ()) -> Steps[Path]:
        """Write SR and SEG files to a subdirectory of `directory`, because their names are the same for every study.

        `series_files` are the CT's DICOM files. By default they are looked up in Slicer's DICOM database.
        """
        directory = directory / " ".join([*re.findall(r"\w+", result.name[:60]), result.tag or ""])
        arguments = result.study, _get_source_series(result, series_files), directory
        return self._run_export_job(result, "Writing DICOM", jobs.write_dicom, *arguments)

    def send_study(self, result: SceneResult, destination: str, series_files: Sequence[Path] = ()) -> Steps[int]:
        """Send a signed study to `destination` (AE@HOST:PORT or a DICOMweb URL), and return the instance count.

        Raises:
            InputError: The study is not signed, or `write_dicom` would refuse it.
            DeliveryError: `destination` is unreachable or refuses an instance.
        """
        if not result.study.signature:
            raise InputError("only a signed study is sent; sign it first")
        series, study = _get_source_series(result, series_files), _get_study_for_figures(result)
        arguments = study, series, destination, result.ct and input_nodes.read_ct(result.ct)
        return self._run_export_job(result, f"Sending to {destination}", jobs.send_study, *arguments)

    def export_reviewed(self, result: SceneResult, directory: Path, with_ct: bool = False) -> Steps[Path]:
        """Export the mask, the reader's grades and, if `with_ct`, the CT to `directory` under pseudonyms."""
        if not any(finding.is_reader_graded for finding in result.study.vertebrae):
            raise InputError("only your own grades are exported, and there are none yet; confirm or change one first")
        patient_id = input_nodes.get_patient_id(result.ct) or input_nodes.get_patient_id(result.source)
        identity = ExportIdentity(result.stored.pseudonym, result.name, patient_id, get_pseudonym_key_path())
        ct = input_nodes.read_ct(result.ct) if with_ct and result.ct else None
        return self._run_export_job(result, "Exporting", jobs.export_reviewed, result.study, directory, identity, ct)

    def _run_export_job(
        self, result: SceneResult, message: str, job: Callable[..., Iterator[Any]], *arguments: Any
    ) -> Steps[Any]:
        self.progress(message)
        yield from self._require_current_input(result)
        return (yield from self.run_job(message, job, *arguments))

    def _require_current_input(self, result: SceneResult) -> Steps[None]:
        if (yield from self.update_stale_flag(result)):
            raise InputError("the input has changed since it was analysed; press Apply first")

    def run_job(self, message: str, job: Callable[..., Iterator[Any]], *arguments: Any) -> Steps[Any]:
        """Show `message`, run `job` in the worker process, and return the single value that it yields."""
        self.progress(message)
        return (yield from self.worker.submit_job(job, *arguments, listener=Listener(self.progress)))


def requires_segmentation(source: Node | None, ct: Node | None) -> bool:
    """Return whether the only input is a CT, as opposed to a mask loaded as a scalar volume."""
    if source is None and ct is None:
        raise InputError("choose a CT, a segmentation, or both")
    return source is None and input_nodes.is_ct_volume(ct)


def get_pseudonym_key_path() -> Path:
    """Return the path of the pseudonym key file, which is beside the user's Slicer settings."""
    return Path(slicer.app.slicerUserSettingsFilePath).with_name("VertebraFracture-pseudonyms.json")


def compute_ct_fingerprint(ct: Node | None) -> Fingerprint:
    """Return the fingerprint entry for the position of `ct`."""
    return {CT_CORNERS_KEY: input_nodes.get_corners_ras(ct).ravel().tolist()} if ct else {}


def _get_study_for_figures(result: SceneResult) -> Study:
    """Return the study with what only the scene's other nodes hold: its key points, and its prior's images."""
    study = comparison.attach_prior_images(result)
    vertebrae = list(study.vertebrae)
    for index, mesh in key_points.get_meshes(result).items():
        points_ras, restored_ras = meshes.get_points(mesh).copy(), meshes.get_array(mesh, "restored_ras")
        surfaces = Surfaces(np.empty((0, 3)), points_ras, None, None, restored_ras)
        vertebrae[index] = replace(vertebrae[index], surfaces=surfaces)
    return replace(study, vertebrae=tuple(vertebrae))


def _get_source_series(result: SceneResult, series_files: Sequence[Path]) -> jobs.SourceSeries:
    if series_files:
        return jobs.SourceSeries(series_files, None)
    if not (database_files := get_dicom_files(result.ct)):
        raise InputError("the CT's files are not in Slicer's DICOM database; import the series again")
    require_same_scan(result.source, result.ct, same_frame=True)
    return jobs.SourceSeries(database_files, input_nodes.get_corners_ras(result.ct))


def _store_result(source: Node, ct: Node | None, stored: StoredStudy) -> SceneResult:
    if result := SceneResult.find_by_source(source):
        result.stored = replace(stored, pseudonym=result.stored.pseudonym)
    else:
        result = SceneResult.add_to_scene(source, stored)
    result.ct, result.stale = ct, False
    return result
