"""Options that `serve` and `send` share."""

import argparse
from pathlib import Path

from .. import service

DESTINATION_HELP = "AE@HOST:PORT, tls:AE@HOST:PORT or a DICOMweb URL"


def add_network_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ae-title", default=service.NodeOptions.ae_title, metavar="AE", help="our AE title (default: %(default)s)"
    )
    parser.add_argument("--tls-certificate", type=Path, metavar="FILE", help="our certificate, as PEM")
    parser.add_argument("--tls-key", type=Path, metavar="FILE", help="its private key, as PEM without a password")
    parser.add_argument("--tls-ca", type=Path, metavar="FILE", help="the authority that signs the peers' certificates")


def get_tls_files(arguments: argparse.Namespace) -> "service.TlsFiles":
    return service.TlsFiles(arguments.tls_certificate, arguments.tls_key, arguments.tls_ca)
