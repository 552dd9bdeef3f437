"""Options that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import ct
from ..core import InputError, read_limited_bytes
from ..inputs import CONVENTIONS
from .console import ask_confirmation

MAX_RECOMMENDATION_BYTES = 100_000


def add_labels_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        metavar="CONVENTION",
        help=f"what a mask's numbers mean, if the file does not say: {', '.join(CONVENTIONS)}, "
        "or a file that maps numbers to levels",
    )


def add_model_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="FILE", help="a model file to use instead of the built-in one")


def add_grading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="call a fracture from this probability (default: the model's)"
    )
    parser.add_argument(
        "--recommendation", type=Path, metavar="FILE", help="a UTF-8 text to replace our advice about a fracture"
    )


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add_grading_options(parser)
    parser.add_argument("--no-report", action="store_true", help="write no report.html")
    parser.add_argument(
        "--dicom",
        action="store_true",
        help="write a DICOM SEG, SR, key images and PDF for a DICOM CT. They carry the patient's name and ID",
    )
    parser.add_argument(
        "--anonymous", action="store_true", help="leave out the patient's ID, age, sex and dates, and write no DICOM"
    )


def get_analysis_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `AnalysisOptions` that `analyze` and `batch` share."""
    names = ("labels", "model", "device", "threshold", "segmenter", "anonymous")
    return {name: getattr(arguments, name) for name in names} | {"recommendation": _read_recommendation(arguments)}


def _read_recommendation(arguments: argparse.Namespace) -> str | None:
    """Return the text of the `--recommendation` file, if one was given."""
    if arguments.recommendation is None:
        return None
    try:
        content = read_limited_bytes(arguments.recommendation, MAX_RECOMMENDATION_BYTES)
        return "\n".join(content.decode("utf-8-sig").strip().splitlines())
    except (OSError, InputError) as error:
        raise InputError(f"--recommendation {arguments.recommendation}: {getattr(error, 'strerror', error)}") from error
    except UnicodeError as error:
        raise InputError(f"--recommendation {arguments.recommendation}: save this text as UTF-8") from error


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: cuda if there is one, else cpu)")


def add_segmenter_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--segmenter",
        metavar="builtin|totalsegmentator|DIRECTORY",
        help="what segments a CT; DIRECTORY is an nnU-Net model, or from vertebra-fracture-train segmenter "
        "(default: totalsegmentator if it is installed with its weights, else builtin)",
    )


def add_download_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--download", action="store_true", help="download TotalSegmentator's weights, if missing, without asking"
    )


def confirm_download(arguments: argparse.Namespace, structures: Sequence[str] | None) -> bool:
    """Return whether missing weights for `structures` (default: the vertebrae) may be downloaded. Asks if needed."""
    if arguments.download or ct.resolve_segmenter(arguments.segmenter, False, structures) != ct.TOTAL_SEGMENTATOR:
        return arguments.download
    if not (missing := ct.find_missing_components(structures)) or missing.package:
        return False
    verb = "needs" if missing.is_essential else "gains from"
    return ask_confirmation(f"Segmenting a CT {verb} {missing}. Download now?")
