"""The C-ECHO and C-STORE provider."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from ..core import InputError, OutputError
from .intake import InstanceTooLargeError, Intake
from .options import NodeOptions

MAX_ASSOCIATIONS = 16
_MAX_PDU_BYTES = 128 * 1024
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLING_AE_NOT_RECOGNIZED = (0x01, 0x01, 0x03)  # the result, source and reason of an A-ASSOCIATE-RJ
_MAX_ERROR_COMMENT_LENGTH = 64
_logger = logging.getLogger(__name__)


@contextmanager
def listen_for_instances(intake: Intake, options: NodeOptions) -> Iterator[int]:
    """Serve associations in background threads until the block ends, and yield the port.

    Raises:
        InputError: The address cannot be used.
    """
    entity = AE(options.ae_title)
    entity.require_called_aet = True
    entity.maximum_associations, entity.maximum_pdu_size = MAX_ASSOCIATIONS, _MAX_PDU_BYTES
    entity.add_supported_context(Verification)
    syntaxes = list(dict.fromkeys([ExplicitVRLittleEndian, *ALL_TRANSFER_SYNTAXES]))  # in order of preference
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), syntaxes)
    handlers: list[Any] = [
        (evt.EVT_REQUESTED, _check_caller, [options]),
        (evt.EVT_REJECTED, _log_rejection),
        (evt.EVT_PDU_RECV, _discard_excess_data, [intake]),
        (evt.EVT_C_STORE, _store_instance, [intake]),
    ]
    ssl_context = options.tls.create_context(is_server=True) if options.tls.certificate else None
    try:
        server: Any = entity.start_server((options.host, options.port), False, ssl_context, handlers)
    except OSError as error:
        raise InputError(f"cannot listen on {options.host}:{options.port}: {error.strerror or error}") from error
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def _check_caller(event: Any, options: NodeOptions) -> None:
    peer = event.assoc.requestor
    ae_title = peer.primitive.calling_ae_title.strip()
    if options.callers and not any(caller.is_match(ae_title, peer.address) for caller in options.callers):
        event.assoc.acse.send_reject(*_CALLING_AE_NOT_RECOGNIZED)
        _log_rejection(event)
        event.assoc.kill()  # waits until the rejection is sent


def _log_rejection(event: Any) -> None:
    peer, reason = event.assoc.requestor, event.assoc.acceptor.primitive.reason_str
    _logger.warning("rejected %r at %s: %s", peer.primitive.calling_ae_title, peer.address, reason)


def _discard_excess_data(event: Any, intake: Intake) -> None:
    """Empty the further fragments of an instance over the limit, which pynetdicom would collect in memory."""
    message = event.assoc.dimse.message
    if isinstance(event.pdu, P_DATA_TF) and message and message.data_set.tell() > intake.max_instance_bytes:
        for item in event.pdu.presentation_data_value_items:
            item.presentation_data_value = item.data[:1] if item.data else None  # the control header


def _store_instance(event: Any, intake: Intake) -> Dataset:
    response = Dataset()
    response.Status = _SUCCESS
    try:
        size_bytes = len(event.encoded_dataset(include_meta=False))
        intake.accept_instance(size_bytes, lambda path: path.write_bytes(event.encoded_dataset()))
    except (InputError, OutputError) as error:
        _logger.warning("refused an instance from %r: %s", event.assoc.requestor.ae_title, error)
        is_resource_error = isinstance(error, OutputError | InstanceTooLargeError)
        response.Status = _OUT_OF_RESOURCES if is_resource_error else _CANNOT_UNDERSTAND
        response.ErrorComment = str(error)[:_MAX_ERROR_COMMENT_LENGTH]
    return response
