"""One process that owns the GPU, and runs the networks of the processes that read, measure and write.

They connect through a Unix socket in the worker's private directory, or a named pipe on Windows, and authenticate
with a random key. The module does not import torch, so that the parent of these processes need not.
"""

import os
import pickle
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from ..core import JobContext, import_on_use

_BACKLOG = 128


@dataclass(frozen=True)
class Endpoint:
    """Where a GPU worker accepts connections."""

    address: str
    key: bytes = field(repr=False)


_endpoint: Endpoint | None = None


def set_endpoint(endpoint: Endpoint | None) -> None:
    """Send all GPU work of this process to `endpoint`. With None, this process uses the GPU itself."""
    global _endpoint
    _endpoint = endpoint


def get_endpoint() -> Endpoint | None:
    """Return the value of the last call of `set_endpoint`."""
    return _endpoint


class RemoteNetwork:
    """A `ResidentNetwork` in the GPU worker, which releases it with this object. Its failures raise RuntimeError."""

    def __init__(self, endpoint: Endpoint, network: Any, device: Any) -> None:
        self._endpoint = endpoint
        self._connection: Connection | None = None
        self._request(network, device)

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self._request(function, arguments)

    def _request(self, *message: Any) -> Any:
        try:
            self._connection = self._connection or Client(self._endpoint.address, authkey=self._endpoint.key)
            _send_message(self._connection, message)
            result, failure = self._connection.recv()
        except (EOFError, OSError) as error:
            raise RuntimeError("the GPU worker has stopped") from error
        if failure is not None:
            raise RuntimeError(failure)
        return result


def start_server(_context: JobContext) -> Endpoint:
    """The job that makes a `core.Worker` the GPU worker. It returns before torch is imported."""
    key = secrets.token_bytes(32)
    listener = Listener(backlog=_BACKLOG, authkey=key)
    threading.Thread(target=_accept_connections, args=(listener,), daemon=True).start()
    return Endpoint(str(listener.address), key)


def _accept_connections(listener: Listener) -> None:
    with listener:  # if this thread fails, the clients get an error and do not wait
        import_on_use(f"{__package__}.runner").torch.set_num_threads(1)
        while True:
            with suppress(AuthenticationError, ConnectionError, EOFError):
                threading.Thread(target=_serve_network, args=(listener.accept(),), daemon=True).start()


def _serve_network(connection: Connection) -> None:
    """Serve one `RemoteNetwork` until it disconnects or fails."""
    from .device import probe_device
    from .runner import ResidentNetwork

    resident = None
    with connection, suppress(EOFError, OSError):
        network, device = connection.recv()
        try:
            resident = ResidentNetwork(network, device)
            _send_message(connection, (None, None))
            while True:
                _send_message(connection, (resident.run(*connection.recv()), None))
        except (RuntimeError, AssertionError) as error:
            _send_message(connection, (None, str(error)))
            if resident and probe_device(device):
                os._exit(1)  # some CUDA errors last as long as the process. The parent starts another worker


def _send_message(connection: Connection, message: Any) -> None:
    """Send tensors by value. `Connection.send` would put them in shared memory, of which containers have little."""
    connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
