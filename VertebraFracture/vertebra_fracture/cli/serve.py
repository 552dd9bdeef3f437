"""`vertebra-fracture serve`: screen the CTs that arrive from a PACS."""

import argparse
import logging
import signal
import threading
import warnings
from pathlib import Path

from .. import cohort, service
from . import options
from .network_options import DESTINATION_HELP, add_network_options, get_tls_files


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "serve",
        help="receive CTs as a DICOM node, screen them and send back the results",
        description="Receive CTs by C-STORE or from a directory, screen them into a cohort, and send back the results. "
        "For research; not a medical device.",
    )
    defaults = service.NodeOptions
    parser.add_argument("--output", type=Path, required=True, metavar="RESULTS", help="the directory of the cohort")
    parser.add_argument("--host", default=defaults.host, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=defaults.port, help="the port to listen on (default: %(default)s)")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="AE@HOST",
        help="accept only such callers; required unless --host is loopback",
    )
    parser.add_argument("--watch", type=Path, metavar="DIRECTORY", help="also take the DICOM files that appear here")
    parser.add_argument(
        "--send", action="append", default=[], metavar="DESTINATION", help=f"send results to {DESTINATION_HELP}"
    )
    for option, metavar, default, description in (
        ("--idle-timeout", "SECONDS", defaults.idle_timeout_s, "a study is complete this long after its last instance"),
        ("--retention-days", "DAYS", defaults.retention_days, "then delete images, except an unread fracture's"),
        ("--max-instance-mb", "MB", defaults.max_instance_mb, "refuse a larger instance"),
        ("--min-free-mb", "MB", defaults.min_free_mb, "refuse instances while less of the disk is free"),
    ):
        parser.add_argument(
            option, type=float, default=default, metavar=metavar, help=f"{description} (default: %(default)g)"
        )
    parser.add_argument("--jobs", type=int, default=defaults.jobs, metavar="N", help="studies at a time (default: 1)")
    add_network_options(parser)
    options.add_model_option(parser)
    options.add_device_option(parser)
    options.add_segmenter_option(parser)
    options.add_grading_options(parser)
    parser.add_argument("--no-report", action="store_true", help="write no report.html, key images or PDF")
    parser.add_argument("--no-models", action="store_true", help="write no 3D models for each study")
    parser.set_defaults(run=run_serve, labels=None, anonymous=False)


def run_serve(arguments: argparse.Namespace) -> None:
    node_options = service.NodeOptions(
        output_directory=arguments.output,
        host=arguments.host,
        port=arguments.port,
        ae_title=arguments.ae_title,
        callers=tuple(map(service.parse_caller, arguments.allow)),
        watch_directory=arguments.watch,
        idle_timeout_s=arguments.idle_timeout,
        destinations=tuple(map(service.parse_destination, arguments.send)),
        retention_days=arguments.retention_days,
        max_instance_mb=arguments.max_instance_mb,
        min_free_mb=arguments.min_free_mb,
        jobs=arguments.jobs,
        tls=get_tls_files(arguments),
    )
    node_options.validate()
    analysis_options = cohort.BatchOptions(
        **options.get_analysis_arguments(arguments), report=not arguments.no_report, models=not arguments.no_models
    )
    _configure_logging()
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # Event.set takes a lock that the interrupted thread may hold.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop_event.set).start())
    service.run_node(node_options, analysis_options, stop_event)


def _configure_logging() -> None:
    """Log only the node's own messages. Those of the DICOM libraries, and their warnings, can quote names."""
    warnings.simplefilter("ignore")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger().addHandler(logging.NullHandler())
    logger = logging.getLogger(service.__name__)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
