"""`vertebra-fracture demo`: the real analysis on a generated spine."""

import argparse
from pathlib import Path

import vertebra_fracture

from .. import core, inputs, outputs
from .analyze import print_study

TITLE = "Synthetic spine, not a patient"
IMAGE_FILE = "demo.png"
_LEVEL, _HEIGHT_LOSS = "L1", 0.45


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="analyze a synthetic spine and render an image",
        description="Generate a synthetic spine with one fracture and analyze it. Needs no file and no network.",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("vertebra-fracture-demo"),
        metavar="DIR",
        help="the directory for the results (default: %(default)s)",
    )
    parser.set_defaults(run=run_demo)


def make_demo_spine() -> "core.Volume":
    """Return a synthetic spine with one wedge fracture, in VerSe's numbering."""
    return inputs.make_synthetic_spine(fractures={_LEVEL: ("wedge", _HEIGHT_LOSS)})


def run_demo(arguments: argparse.Namespace) -> None:
    outputs.get_results_file_set(arguments.output).check_replaceable()
    caption = f"{TITLE}. Generated with a wedge fracture of {_HEIGHT_LOSS:.0%} at {_LEVEL}."
    print(f"{caption}\n")
    spine = make_demo_spine()
    ct = inputs.make_synthetic_ct(spine)
    study = vertebra_fracture.analyze(spine, ct, labels="verse")

    def write_image(directory: Path) -> None:
        (directory / IMAGE_FILE).write_bytes(outputs.render_overview(study, ct, caption))

    study = outputs.write_results(study, arguments.output, ct, title=TITLE, extras=[write_image])
    print_study(study, arguments.output)
    print(f"Open {arguments.output / IMAGE_FILE} or {arguments.output / outputs.REPORT_FILE}")
