"""`vertebra-fracture compare`: overlap and surface distances of two segmentations."""

import argparse
import json
from dataclasses import asdict, astuple

import vertebra_fracture

from .. import outputs
from .options import add_labels_option

FORMAT = 1
HEADER = ("Structure", "Dice", "Jaccard", "Hausdorff", "HD95", "Average distance", "Surface Dice")
_DECIMALS = (3, 3, 2, 2, 2, 3)


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "compare",
        help="measure how far two segmentations are apart",
        description="Give overlap and surface distances per structure, matched by name, on the reference's grid.",
    )
    parser.add_argument("reference", metavar="REFERENCE", help="a segmentation, or a directory of binary masks")
    parser.add_argument("candidate", metavar="CANDIDATE", help="a second segmentation, on any grid")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--tolerance", type=float, default=2.0, metavar="MM", help="of surface Dice (default: 2)")
    add_labels_option(parser)
    parser.set_defaults(run=run_compare)


def run_compare(arguments: argparse.Namespace) -> None:
    comparison = vertebra_fracture.comparison.compare(
        arguments.reference, arguments.candidate, arguments.labels, arguments.tolerance
    )
    if arguments.json:
        print(json.dumps({"format": FORMAT, **asdict(comparison)}, indent=2))
    else:
        print(format_comparison_table(comparison))


def format_comparison_table(comparison: "vertebra_fracture.comparison.Comparison") -> str:
    """Return a plain-text table with a row per structure, followed by the unmatched structures."""

    def format_cell(value: float | None, decimals: int) -> str:
        return "" if value is None else f"{value:.{decimals}f}"

    rows = [[name, *map(format_cell, values, _DECIMALS)] for name, *values in map(astuple, comparison.structures)]
    lines = [*outputs.align_table(HEADER, rows, HEADER[:1]), ""]
    lines.append(f"Distances are in mm. Surface Dice has a tolerance of {comparison.tolerance_mm:g} mm.")
    for side, names in (("reference", comparison.only_in_reference), ("candidate", comparison.only_in_candidate)):
        if names:
            lines.append(f"Only in the {side}: {', '.join(names)}.")
    return "\n".join(lines)
