"""The `vertebra-fracture` command."""

import argparse
import atexit
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..core import VERSION, VertebraFractureError
from . import analyze, batch, check_gpu, compare, demo, remove, segment, send, serve, summarize
from .exit_codes import run_command


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vertebra-fracture",
        description="Find vertebral fractures in CT from the shape of each vertebra. "
        "For research; not a medical device.",
        epilog="Exit status: 0 done; 2 wrong input or arguments; 3 some studies of a batch failed; 1 otherwise.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, analyze, batch, summarize, remove, segment, compare, serve, send, check_gpu):
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit status."""
    return run_command(build_parser(), argv, VertebraFractureError)


def run_program() -> NoReturn:
    """Run `main` as the process's entry point, and skip the teardown of torch and VTK, which takes 0.1 s."""
    exit_status = None

    @atexit.register  # before the libraries' handlers, so that it runs after them
    def skip_teardown() -> None:
        if exit_status is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(exit_status)

    sys.exit(exit_status := main())
