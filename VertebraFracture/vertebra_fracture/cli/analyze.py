"""`vertebra-fracture analyze`: analyse one study and write a results directory."""

import argparse
import gc
from collections.abc import Collection
from pathlib import Path

import vertebra_fracture

from .. import core, inputs, outputs
from . import options
from .console import print_progress, print_warning


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "analyze",
        help="find fractures in one mask or CT",
        description="Find fractures in one study. A CT is segmented first; see --segmenter.",
    )
    parser.add_argument("input", type=Path, metavar="INPUT", help="a vertebra mask, a directory of masks, or a CT")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the directory for the results")
    parser.add_argument("--ct", type=Path, help="the mask's CT: adds density, metal or cement, and CT images")
    parser.add_argument("--prior", type=Path, help="the patient's earlier scan: a mask, a CT or a results directory")
    parser.add_argument("--no-repair", action="store_true", help="measure the masks as they are, without a repair")
    options.add_labels_option(parser)
    options.add_model_option(parser)
    options.add_device_option(parser)
    options.add_report_options(parser)
    options.add_segmenter_option(parser)
    options.add_download_option(parser)
    parser.set_defaults(run=run_analyze)


@core.pause_garbage_collection()
def run_analyze(arguments: argparse.Namespace) -> None:
    def warn(message: str) -> None:
        printed_warnings.append(message)
        print_warning(message)

    def segment_and_save(scan: "inputs.Scan", stem: str) -> "inputs.Scan":
        scan = pipeline.segment(scan, arguments.labels, core.Listener(print_progress, warn))
        if scan.segmentation:
            mask_path = outputs.find_unused_mask_path(arguments.output, stem)
            inputs.write_nifti(scan.segmentation.label_map, mask_path, scan.segmentation.names)
            print_progress(f"The segmentation is in {mask_path}")
        return scan

    printed_warnings: list[str] = []
    with_report = not arguments.no_report
    if arguments.dicom:
        outputs.check_dicom_export(arguments.anonymous)
    analysis_options = vertebra_fracture.AnalysisOptions(**options.get_analysis_arguments(arguments))
    outputs.get_results_file_set(arguments.output, with_report).check_replaceable()
    core.import_nibabel_without_pydicom()
    with core.import_in_background("torch"):
        scan = inputs.read_study(arguments.input, arguments.ct, arguments.labels)
        prior = vertebra_fracture.pipeline.read_prior(arguments.prior, arguments.labels)
    needs_segmenter = scan.masks is None or (isinstance(prior, inputs.Scan) and prior.masks is None)
    download = needs_segmenter and options.confirm_download(arguments, None)
    pipeline = vertebra_fracture.Pipeline(
        arguments.model, arguments.segmenter, arguments.device, arguments.threshold, download=download
    )
    scan = segment_and_save(scan, "ct" if arguments.anonymous else _get_input_stem(arguments.input))
    prior = segment_and_save(prior, "prior") if isinstance(prior, inputs.Scan) else prior
    study = analysis_options.apply_to(pipeline.run(scan, prior=prior, repair=not arguments.no_repair))
    title = "" if arguments.anonymous else _get_report_title(arguments.input)
    if arguments.dicom and not study.series:
        warn("--dicom: no SEG and SR are written, because the study has no DICOM CT")
    with_dicom = arguments.dicom or with_report
    study = outputs.write_results(
        study,
        arguments.output,
        scan.ct,
        with_report,
        title=title,
        dicom=with_dicom,
        renditions=arguments.dicom and with_report,
    )
    for path in outputs.list_unmanaged_results(arguments.output) if arguments.anonymous else ():
        warn(f"{path} was edited or exported, so it is kept. It may identify the patient")
    print_study(study, arguments.output, printed_warnings)
    gc.freeze()  # excludes torch's many long-lived objects from the collection that follows the pause


def print_study(study: "core.Study", output_directory: Path, printed_warnings: Collection[str] = ()) -> None:
    """Print the table and the summary to stdout, and the warnings not yet printed to stderr."""
    print(outputs.tables.format_terminal_table(study), outputs.wording.summary(study), sep="\n\n", end="\n\n")
    for warning in study.warnings:
        if warning not in printed_warnings:
            print_warning(warning)
    print(f"Model {study.model.name!r} on {study.device}. {outputs.wording.RESEARCH_ONLY}")
    print(f"Results are in {output_directory}")


def _get_input_stem(path: Path) -> str:
    name = path.resolve().name
    return inputs.get_image_stem(name) or name


def _get_report_title(path: Path) -> str:
    """Return the stem, prefixed by the parent directory's name if it is generic, such as "ct" or "segmentations"."""
    stem = _get_input_stem(path)
    return f"{path.resolve().parent.name}/{stem}" if stem.isalpha() else stem
