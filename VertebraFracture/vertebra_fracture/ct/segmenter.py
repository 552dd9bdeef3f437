"""The `Segmenter` protocol, and the entry points that select and call an implementation."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from ..core import InputError, Listener, Segmentation, VertebraMask, Volume
from ..inputs import Labels, split_labels
from . import builtin
from .external import NnunetSegmenter, TotalSegmentator
from .selection import BUILTIN, TOTAL_SEGMENTATOR, find_builtin_weights, resolve_segmenter


@runtime_checkable
class Segmenter(Protocol):
    """The stage of the pipeline that turns a CT into a label map. One instance serves any number of CTs."""

    @property
    def name(self) -> str:
        """The name that results and reports record."""

    def segment(self, ct: Volume, structures: Sequence[str] | None, listener: Listener) -> Segmentation:
        """Segment the named `structures` of `ct`, or the segmenter's default ones."""


def load_segmenter(
    source: Segmenter | str | os.PathLike[str] | None = None,
    device: str | None = None,
    download: bool = False,
    structures: Sequence[str] | None = None,
) -> Segmenter:
    """Return the segmenter that `source` names. Its weights load on first use, and are released with the object.

    Args:
        source: A `Segmenter`, which is returned unchanged, or what `resolve_segmenter` takes.
        device: "cpu", "cuda", "cuda:N" or "mps". Defaults to CUDA if it is available.
        download: Whether missing weights may be downloaded.
        structures: The structures that will be requested, on which the default depends.
    """
    if isinstance(source, Segmenter):
        return source
    choice = resolve_segmenter(source, download, structures)
    if choice == TOTAL_SEGMENTATOR:
        return TotalSegmentator(device, download)
    if weights_path := find_builtin_weights(choice):
        name = BUILTIN if choice == BUILTIN else f"{BUILTIN} (retrained)"
        return builtin.BuiltinSegmenter(weights_path, device, name)
    return NnunetSegmenter(Path(choice), device)


def segment(
    ct: Volume,
    structures: Sequence[str] | None = None,
    device: str | None = None,
    progress: Callable[[str], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
    download: bool = False,
    *,
    segmenter: str | Path | None = None,
    warn: Callable[[str], None] | None = None,
) -> tuple[Volume, dict[int, str]]:
    """Segment one CT. See `load_segmenter` for `segmenter`, `device` and `download`.

    Args:
        ct: The CT, in Hounsfield units.
        structures: The names to segment. Defaults to the vertebrae, or to all structures of an nnU-Net model.
        progress: Receives each progress message.
        cancelled: Polled during the run.
        warn: Receives each warning immediately. Defaults to `warnings.warn`.

    Returns:
        A label map on the CT's grid, and the names of the requested labels by label value.

    Raises:
        InputError: An argument is invalid, or a package or weights are missing.
        SegmenterError: The segmenter failed.
        Cancelled: `cancelled` returned true. No process or file is left.

    Example:
        label_map, names = segment(read_ct("ct.nii.gz"), ["pancreas"], progress=print)
    """
    listener = Listener(progress or Listener.progress, warn or warnings.warn, cancelled or Listener.cancelled)
    segmentation = load_segmenter(segmenter, device, download, structures).segment(ct, structures, listener)
    return segmentation.label_map, segmentation.names


def extract_vertebrae(label_map: Volume, names: dict[int, str], convention: Labels = None) -> list[VertebraMask]:
    """Split a segmenter's output into vertebrae. `convention` names the labels of a model that only numbers them."""
    if not label_map.voxels.any():
        raise InputError("the segmenter found no vertebra in this CT")
    return split_labels(label_map, convention, names)
