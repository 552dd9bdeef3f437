"""Exit statuses, shared by both command lines."""

import argparse
import io
import sys
from collections.abc import Sequence

from ..core import InputError, OutputError

EXIT_SUCCESS, EXIT_FAILURE, EXIT_INVALID_INPUT, EXIT_PARTIAL_FAILURE = 0, 1, 2, 3


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None, failure: type[Exception]) -> int:
    """Call the selected command's `run(arguments)`, and return its exit status.

    An `InputError`, an `OutputError` or an exception of type `failure` is printed without a traceback.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe's encoding cannot represent every file name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or EXIT_SUCCESS
    except (InputError, OutputError, failure) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return EXIT_INVALID_INPUT if isinstance(error, InputError | OutputError) else EXIT_FAILURE
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return EXIT_FAILURE
