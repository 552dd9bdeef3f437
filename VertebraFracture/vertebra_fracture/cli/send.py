"""`vertebra-fracture send`: send stored results to a PACS."""

import argparse
import sys
from pathlib import Path

from .. import service
from ..core import DeliveryError, InputError, UnreachableDestinationError
from .exit_codes import EXIT_PARTIAL_FAILURE, EXIT_SUCCESS
from .network_options import DESTINATION_HELP, add_network_options, get_tls_files


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "send",
        help="send results to a PACS",
        description="Send each study's SEG, SR, key images and PDF: the signed findings, or else the automatic ones. "
        "What the destination has acknowledged is not sent again. For research; not a medical device.",
    )
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULTS", help="a study's results, or a cohort")
    parser.add_argument("--to", required=True, metavar="DESTINATION", help=DESTINATION_HELP)
    parser.add_argument("--signed-only", action="store_true", help="skip the studies that no reader has signed")
    parser.add_argument("--force", action="store_true", help="send acknowledged instances again, with the same UIDs")
    add_network_options(parser)
    parser.set_defaults(run=run_send)


def run_send(arguments: argparse.Namespace) -> int:
    destination, tls = service.parse_destination(arguments.to), get_tls_files(arguments)
    service.validate_ae_title(arguments.ae_title)
    tls.create_context()
    studies = [results for path in arguments.results for results in service.find_stored_results(path)]
    exit_status = EXIT_SUCCESS
    for results in studies:
        try:
            is_signed = bool(results.read_signed_study())
            if arguments.signed_only and not is_signed:
                continue
            count = results.send_to(destination, arguments.ae_title, tls, arguments.force)
            outcome = f"sent {count} instances" if count else "already sent"
            print(f"{results.directory.name} ({'signed' if is_signed else 'unsigned'}): {outcome}")
        except (InputError, DeliveryError) as error:
            if len(studies) == 1 or isinstance(error, UnreachableDestinationError):
                raise
            print(f"{results.directory.name} failed: {error}", file=sys.stderr)
            exit_status = EXIT_PARTIAL_FAILURE
    return exit_status
