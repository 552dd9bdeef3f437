"""The third-party segmenters. Each runs in a worker process that stays alive between CTs.

TotalSegmentator and nnU-Net need a process of their own: they read the environment on import, change torch's global
settings, and cannot be cancelled. The code that runs in that process is in `backends`.
"""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core import (
    InputError,
    Listener,
    Segmentation,
    SegmenterError,
    Volume,
    Worker,
    WorkerError,
    WorkerOptions,
    parse_device_name,
    read_requirements,
)
from .installation import (
    BODIES_TASK,
    find_missing_components,
    get_total_task_labels,
    get_weights_directory,
    select_models,
)
from .model_directory import read_segmenter_directory
from .regions import to_hounsfield_units
from .structures import select_labels

_DOWNLOAD_HINT = "allow that with --download on `analyze` or `segment`"


class _ExternalSegmenter:
    """Sends CTs to the function `segment_ct` of a module in `backends`."""

    name: str
    _backend_module: str

    def __init__(self, device: str | None, cleanup_directories: Sequence[Path] = ()) -> None:
        # torch.compile takes longer than it saves on a CT.
        options = WorkerOptions(environment={"nnUNet_compile": "false"}, cleanup_directories=list(cleanup_directories))
        self._device, self._worker = parse_device_name(device), Worker(options)

    def _run_backend(self, ct: Volume, names: dict[int, str], listener: Listener, *arguments: object) -> Segmentation:
        """Segment `ct`, and discard the labels that are not in `names`."""
        listener.progress(f"Starting {self.name}")
        job = f"{__package__}.backends.{self._backend_module}:segment_ct"
        try:
            labels = self._worker.run_job(job, ct, self._device, *arguments, listener=listener)
        except WorkerError as error:
            raise SegmenterError(f"{self.name} failed: {error}") from error
        foreground = labels.T > 0
        labels.T[foreground] *= np.isin(labels.T[foreground], list(names))
        return Segmentation(Volume(labels, ct.ijk_to_ras), names)


class TotalSegmentator(_ExternalSegmenter):
    """TotalSegmentator's models, offline and without usage statistics. They segment the vertebrae by default."""

    name, _backend_module = "TotalSegmentator", "total_segmentator"

    def __init__(self, device: str | None = None, download: bool = False) -> None:
        self._download = download
        self._staging_directory = get_weights_directory() / f".download-{uuid.uuid4().hex[:8]}"
        super().__init__(device, [self._staging_directory])

    def segment(self, ct: Volume, structures: Sequence[str] | None, listener: Listener) -> Segmentation:
        ct = to_hounsfield_units(ct)
        _check_requirements("ct", "this segmenter needs TotalSegmentator and nnU-Net")
        missing, models = find_missing_components(structures), select_models(structures)
        if missing.is_essential and not self._download:
            raise InputError(f"segmenting a CT needs {missing}; {_DOWNLOAD_HINT}, or give a mask")
        if missing and not self._download:
            models = replace(models, bodies=None)
            listener.warn(f"{BODIES_TASK} mixes up neighbouring vertebrae less, but needs {missing}; {_DOWNLOAD_HINT}")
        names, downloads = get_total_task_labels(structures), missing.models if self._download else ()
        return self._run_backend(ct, names, listener, list(names.values()), models, downloads, self._staging_directory)


class NnunetSegmenter(_ExternalSegmenter):
    """A user's nnU-Net v2 model, or pair of a coarse and a fine model. It segments all its structures by default."""

    name, _backend_module = "nnU-Net", "nnunet"

    def __init__(self, directory: Path, device: str | None = None) -> None:
        self._directory = directory.absolute()
        super().__init__(device)

    def segment(self, ct: Volume, structures: Sequence[str] | None, listener: Listener) -> Segmentation:
        ct, names = to_hounsfield_units(ct), read_segmenter_directory(self._directory).fine.names
        if structures:
            names = select_labels(names, structures, f"the segmenter {self._directory}")
        _check_requirements("segmenter", "a segmenter of your own needs nnU-Net")
        return self._run_backend(ct, names, listener, self._directory)


def _check_requirements(group: str, purpose: str) -> None:
    """Raise InputError if a package of the requirement `group` is absent or has an unsupported version."""
    for requirement in read_requirements(group):
        if not requirement.is_satisfied():
            raise InputError(f"{purpose}: {requirement.format_install_advice()}")
