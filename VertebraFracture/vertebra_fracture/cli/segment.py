"""`vertebra-fracture segment`: segment one CT and write a named label map."""

import argparse
from pathlib import Path
from typing import Any

from .. import ct as segmenters
from .. import inputs, outputs
from ..core import InputError, Listener, import_on_use
from . import options
from .console import print_progress, print_warning


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "segment",
        help="segment the vertebrae, or other structures, of a CT",
        description="Segment a CT on this computer. No usage statistics are sent.",
    )
    parser.add_argument("ct", type=Path, metavar="CT", help="an image file, or DICOM: a directory, a zip or a file")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the label map, .nii.gz or .nii")
    parser.add_argument(
        "--structures",
        nargs="+",
        metavar="NAME",
        help="the segmenter's names, such as pancreas or vertebrae_L1; vertebrae is all of them "
        "(default: vertebrae, or all that a --segmenter DIRECTORY knows)",
    )
    options.add_segmenter_option(parser)
    options.add_device_option(parser)
    options.add_download_option(parser)
    parser.set_defaults(run=run_segment)


def run_segment(arguments: argparse.Namespace) -> None:
    if not arguments.output.name.lower().endswith(inputs.NIFTI_SUFFIXES):
        raise InputError(f"--output must end in .nii.gz or .nii: {arguments.output}")
    if arguments.output.resolve() == arguments.ct.resolve():
        raise InputError("--output is the CT itself; choose another name")
    outputs.check_writable(arguments.output.parent)
    with inputs.wrap_input_errors(arguments.ct):
        ct, metadata = inputs.load_ct(arguments.ct)
    for warning in metadata.warnings:
        print_warning(warning)

    download = options.confirm_download(arguments, arguments.structures)
    segmenter = segmenters.load_segmenter(arguments.segmenter, arguments.device, download, arguments.structures)
    segmentation = segmenter.segment(ct, arguments.structures, Listener(print_progress, print_warning))
    labels, names = segmentation.label_map.voxels, segmentation.names
    if not (found_names := _get_present_names(labels, names)):
        raise InputError(f"{segmenter.name} found no {' or '.join(arguments.structures or ['structure'])} in this CT")
    inputs.write_nifti(segmentation.label_map, arguments.output, names)

    if metadata.missing and (crossed_names := _get_present_names(labels[:, :, metadata.missing.planes], names)):
        print_warning(f"the missing slices cross {', '.join(crossed_names)}, whose shape there is a guess")
    print(f"Found: {', '.join(found_names)}")
    absent_names = [name for name in arguments.structures or () if name in names.values() and name not in found_names]
    if absent_names:
        print(f"Not found: {', '.join(absent_names)}")
    print(f"Wrote {arguments.output}")


def _get_present_names(labels: Any, names: dict[int, str]) -> list[str]:
    """Return the names of the label values that occur in the array `labels`."""
    present_values = import_on_use("numpy").unique(labels.T[labels.T > 0])
    return [name for value, name in names.items() if value in present_values]
