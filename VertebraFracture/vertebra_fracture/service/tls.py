"""TLS for associations and DICOMweb."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from ..core import InputError


@dataclass(frozen=True)
class TlsFiles:
    """PEM files. Each is optional."""

    certificate: Path | None = None  # this node's own
    key: Path | None = None  # unless it is in `certificate`
    authority: Path | None = None  # signs the peers' certificates. Without it, the system's authorities are trusted

    def create_context(self, is_server: bool = False) -> ssl.SSLContext:
        """Return a context for TLS 1.2 or later. A server with an `authority` requires client certificates.

        Raises:
            InputError: A file is missing or invalid.
        """
        if self.key and not self.certificate:
            raise InputError("--tls-key needs --tls-certificate")
        try:
            purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            paths = ", ".join(str(path) for path in vars(self).values() if path)
            raise InputError(f"cannot load the TLS files {paths}: {error.strerror or error}") from error
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context
