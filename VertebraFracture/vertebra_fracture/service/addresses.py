"""The addresses of other DICOM nodes: destinations of results, and callers that may send images."""

import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..core import InputError

DEFAULT_AE_TITLE = "VERTEBRA"
MAX_PORT = 65535
_AE_TITLE = r"(?! )[ -\[\]-~]{1,16}(?<! )"  # printable ASCII without a backslash
_HOST = r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]+\]"


@dataclass(frozen=True)
class DimseDestination:
    """A node that accepts C-STORE."""

    ae_title: str
    host: str
    port: int
    uses_tls: bool = False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'tls:' * self.uses_tls}{self.ae_title}@{host}:{self.port}"


@dataclass(frozen=True)
class DicomWebDestination:
    """A server that accepts STOW-RS."""

    url: str  # the root, without /studies

    def __str__(self) -> str:
        return self.url


Destination = DimseDestination | DicomWebDestination


@dataclass(frozen=True)
class Caller:
    """A node that may open an association."""

    ae_title: str
    host: str

    def is_match(self, ae_title: str, address: str) -> bool:
        """Return whether a peer is this node. The host is resolved anew, since its address can change."""
        return ae_title == self.ae_title and address.removeprefix("::ffff:") in resolve_host(self.host)


def parse_destination(text: str) -> Destination:
    """Parse `AE@HOST:PORT`, `tls:AE@HOST:PORT` or a DICOMweb URL. Raises InputError."""
    text = text.strip()
    if re.match("https?://", text, re.IGNORECASE):
        if "@" in text:
            raise InputError("a DICOMweb URL must not contain credentials, which would be logged; use ~/.netrc")
        with suppress(ValueError):
            if (url := urlsplit(text)).hostname and url.port != 0 and not (url.query or url.fragment):
                return DicomWebDestination(url.geturl().rstrip("/").removesuffix("/studies"))
    match = re.fullmatch(rf"(tls:)?({_AE_TITLE})@({_HOST}):(\d{{1,5}})", text, re.ASCII)
    if not (match and 0 < int(match[4]) <= MAX_PORT):
        raise InputError(f"the destination {text!r} is not AE@HOST:PORT, tls:AE@HOST:PORT or a DICOMweb URL")
    return DimseDestination(match[2], match[3].strip("[]"), int(match[4]), bool(match[1]))


def parse_caller(text: str) -> Caller:
    """Parse `AE@HOST`. Raises InputError."""
    if not (match := re.fullmatch(rf"({_AE_TITLE})@({_HOST})", text, re.ASCII)):
        raise InputError(f"--allow {text!r} is not AE@HOST")
    return Caller(match[1], match[2].strip("[]"))


def validate_ae_title(ae_title: str) -> None:
    """Raise InputError unless `ae_title` is a valid application entity title."""
    if not re.fullmatch(_AE_TITLE, ae_title):
        raise InputError(f"--ae-title {ae_title!r} must be 1 to 16 ASCII characters without a backslash")


def resolve_host(host: str) -> set[str]:
    """Return the IP addresses of `host`, or an empty set if it is unknown."""
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()
