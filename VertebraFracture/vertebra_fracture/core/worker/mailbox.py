"""Messages between a worker and its parent: pickle files in the worker's private directory."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..steps import Steps, StepState

CONFIGURATION_FILE = "worker.json"  # the worker exits when this file is removed
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Reply:
    """A message from the worker. `payload` is a result, a text or an exception."""

    kind: Literal["result", "progress", "warning", "error"]
    payload: Any


class Mailbox:
    """One direction of the channel. Both sides count the messages, so they arrive in order.

    Large arrays are transferred in chunks, with a yield after each chunk.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._directory, self._name, self._message_count = directory, name, 0

    @property
    def _next_path(self) -> Path:
        return self._directory / f"{self._name}-{self._message_count}"

    def has_message(self) -> bool:
        return self._next_path.exists()

    def send_message(self, message: Any) -> Steps[None]:
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        temporary_path = self._next_path.with_suffix(".tmp")
        with temporary_path.open("wb") as file:
            pickle.dump((header, [len(array) for array in arrays]), file)
            for array in arrays:
                for start in range(0, len(array), _CHUNK_BYTES):
                    file.write(array[start : start + _CHUNK_BYTES])
                    yield StepState.WORKING
        temporary_path.replace(self._next_path)
        self._message_count += 1

    def receive_message(self) -> Steps[Any]:
        with self._next_path.open("rb") as file:
            header, sizes = pickle.load(file)
            arrays = [np.empty(size, np.uint8).data for size in sizes]  # a bytearray would be zeroed first
            for array in arrays:
                for start in range(0, len(array), _CHUNK_BYTES):
                    file.readinto(array[start : start + _CHUNK_BYTES])
                    yield StepState.WORKING
        self._next_path.unlink()
        self._message_count += 1
        return pickle.loads(header, buffers=arrays)
