"""A DICOM node that screens the CTs that it receives, and sends results to an archive. Needs the `service` extra."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .addresses import (
        Caller,
        Destination,
        DicomWebDestination,
        DimseDestination,
        parse_caller,
        parse_destination,
        validate_ae_title,
    )
    from .delivery import send_instances, send_study
    from .node import run_node
    from .options import NodeOptions
    from .stored_results import StoredResults, find_stored_results
    from .tls import TlsFiles
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "Caller", "Destination", "DicomWebDestination", "DimseDestination", "NodeOptions", "StoredResults", "TlsFiles",
    "find_stored_results", "parse_caller", "parse_destination", "run_node", "send_instances", "send_study",
    "validate_ae_title",
]  # fmt: skip
