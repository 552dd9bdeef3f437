"""The settings of a node."""

import ipaddress
import math
from dataclasses import dataclass, field
from pathlib import Path

from ..core import InputError
from .addresses import DEFAULT_AE_TITLE, MAX_PORT, Caller, Destination, resolve_host, validate_ae_title
from .tls import TlsFiles


@dataclass(frozen=True)
class NodeOptions:
    """The options of `serve`, apart from those of the analysis."""

    output_directory: Path
    host: str = "127.0.0.1"
    port: int = 11112  # 0 selects a free one
    ae_title: str = DEFAULT_AE_TITLE
    callers: tuple[Caller, ...] = ()  # if empty, any caller on this machine
    watch_directory: Path | None = None
    idle_timeout_s: float = 60.0
    destinations: tuple[Destination, ...] = ()
    retention_days: float = 14.0
    max_instance_mb: float = 2000.0
    min_free_mb: float = 2000.0  # reserved for the results of the studies that were accepted
    jobs: int = 1
    tls: TlsFiles = field(default_factory=TlsFiles)

    def validate(self) -> None:
        """Raise InputError if an option is invalid, or if the node would be open to every caller on the network."""
        validate_ae_title(self.ae_title)
        self.tls.create_context()
        for option, value in (
            ("--idle-timeout", self.idle_timeout_s),
            ("--retention-days", self.retention_days),
            ("--max-instance-mb", self.max_instance_mb),
            ("--min-free-mb", self.min_free_mb),
        ):
            if not 0 <= value < math.inf:
                raise InputError(f"{option} must be a finite number of 0 or more, not {value:g}")
        if not 0 <= self.port <= MAX_PORT:
            raise InputError(f"--port must be from 0 to {MAX_PORT}, not {self.port}")
        if not (addresses := resolve_host(self.host)):
            raise InputError(f"--host {self.host!r} is not a known host or address")
        if not self.callers and not all(ipaddress.ip_address(address).is_loopback for address in addresses):
            raise InputError(f"--host {self.host} is reachable from the network; name each sender with --allow AE@HOST")
        if self.watch_directory and not self.watch_directory.is_dir():
            raise InputError(f"--watch {self.watch_directory} is not a directory")
