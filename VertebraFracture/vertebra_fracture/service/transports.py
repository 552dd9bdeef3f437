"""The C-STORE and STOW-RS clients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.status import code_to_category

from ..core import DeliveryError, UnreachableDestinationError
from .addresses import Destination, DicomWebDestination, DimseDestination
from .tls import TlsFiles

_CONNECTION_TIMEOUT_S, _RESPONSE_TIMEOUT_S = 10, 120
_INSTANCE_REFUSALS = (  # any other status concerns every instance
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
)

StoreFunction = Callable[[Dataset], str | None]  # returns None, or why the instance was refused


def store_instances(
    instances: Sequence[Dataset],
    destination: Destination,
    ae_title: str,
    tls: TlsFiles,
    on_stored: Callable[[str], None],
) -> None:
    """Send every instance, even if one is refused, and call `on_stored` with the UID of each that is acknowledged.

    Raises:
        DeliveryError: An instance was refused.
        UnreachableDestinationError: The connection failed.
    """
    refusals = set()
    with (
        _open_association(destination, instances, ae_title, tls)
        if isinstance(destination, DimseDestination)
        else _open_session(destination, tls)
    ) as store_instance:
        for instance in instances:
            if reason := store_instance(instance):
                refusals.add(f"{instance.SOPClassUID.name} ({reason})")
            else:
                on_stored(str(instance.SOPInstanceUID))
    if refusals:
        raise DeliveryError(f"{destination} refused {', '.join(sorted(refusals))}")


@contextmanager
def _open_association(
    destination: DimseDestination, instances: Sequence[Dataset], ae_title: str, tls: TlsFiles
) -> Iterator[StoreFunction]:
    entity = AE(ae_title)
    entity.connection_timeout = _CONNECTION_TIMEOUT_S
    entity.dimse_timeout = entity.network_timeout = _RESPONSE_TIMEOUT_S
    for sop_class in {instance.SOPClassUID for instance in instances}:
        entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    tls_arguments = (tls.create_context(), destination.host) if destination.uses_tls else None
    try:
        association = entity.associate(
            destination.host, destination.port, ae_title=destination.ae_title, tls_args=tls_arguments
        )
    except OSError as error:
        raise UnreachableDestinationError(f"cannot reach {destination}: {error.strerror or error}") from error
    if association.is_rejected:
        raise UnreachableDestinationError(f"{destination} rejected the association from the AE title {ae_title}")
    if not (association.is_established or association.rejected_contexts):
        cause = "no connection, or an untrusted certificate" if destination.uses_tls else "no connection"
        raise UnreachableDestinationError(f"cannot reach {destination}: {cause}")
    accepted_classes = {context.abstract_syntax for context in association.accepted_contexts}

    def store_instance(instance: Dataset) -> str | None:
        if instance.SOPClassUID not in accepted_classes:
            return "SOP class not supported"
        status = association.send_c_store(instance).get("Status") if association.is_established else None
        if status is None:
            raise UnreachableDestinationError(f"{destination} closed the connection or did not respond")
        return None if code_to_category(status) in ("Success", "Warning") else f"status 0x{status:04X}"

    try:
        yield store_instance
    finally:
        association.release()


@contextmanager
def _open_session(destination: DicomWebDestination, tls: TlsFiles) -> Iterator[StoreFunction]:
    with requests.Session() as session:
        session.trust_env, session.max_redirects = False, 0  # patient data goes to this URL only, through no proxy
        session.auth = requests.utils.get_netrc_auth(destination.url)
        session.verify = str(tls.authority) if tls.authority else True
        if tls.certificate:
            session.cert = (str(tls.certificate), str(tls.key or tls.certificate))
        client = DICOMwebClient(
            destination.url,
            session,
            headers={"Accept": "application/dicom+json"},
            callback=_remove_media_type_parameters,
            timeout=(_CONNECTION_TIMEOUT_S, _RESPONSE_TIMEOUT_S),
        )
        client.set_http_retry_params(retry=False)

        def store_instance(instance: Dataset) -> str | None:
            try:
                response = client.store_instances([instance])
            except requests.HTTPError as error:
                status = error.response.status_code if error.response is not None else None
                if status in _INSTANCE_REFUSALS:
                    return f"HTTP status {status}"
                raise UnreachableDestinationError(f"{destination} responded with HTTP status {status}") from error
            except (OSError, ValueError, SyntaxError) as error:  # the last two are from parsing JSON and XML
                raise UnreachableDestinationError(f"cannot reach {destination}: {type(error).__name__}") from error
            return None if response.get("ReferencedSOPSequence") else "the response does not list it as stored"

        yield store_instance


def _remove_media_type_parameters(response: requests.Response, **_: object) -> None:
    """dicomweb-client ignores a response whose Content-Type has a parameter such as charset."""
    response.headers["Content-Type"] = response.headers.get("Content-Type", "").partition(";")[0].strip()
