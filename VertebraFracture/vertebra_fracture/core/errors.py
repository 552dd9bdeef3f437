"""The errors that this library raises on purpose. Each message names the cause and needs no traceback."""


class VertebraFractureError(Exception):
    """Base class of the library's errors."""


class InputError(VertebraFractureError, ValueError):
    """An input file or an argument is invalid."""


class OutputError(VertebraFractureError):
    """A file could not be written, for example because the disk is full or the directory is read-only."""


class SegmenterError(VertebraFractureError, RuntimeError):
    """The segmenter failed. The message includes the segmenter's own."""


class DeliveryError(VertebraFractureError):
    """A DICOM destination did not store every instance."""


class UnreachableDestinationError(DeliveryError):
    """A DICOM destination cannot be reached, or accepts nothing from this sender."""


class Cancelled(VertebraFractureError):
    """The caller cancelled the operation."""


class WorkerError(VertebraFractureError, RuntimeError):
    """A job failed in a worker process, not because of its input. The worker's traceback is in `__notes__`."""


class WorkerCrashError(WorkerError):
    """A worker process exited during a job. Its console output is in `__notes__`."""
