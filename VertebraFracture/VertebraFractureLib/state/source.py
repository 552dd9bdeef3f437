"""A segmentation or label map node as plain data, converted to vertebra masks by the library's file reading code."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from vertebra_fracture import inputs
from vertebra_fracture.core import InputError, VertebraMask, Volume
from vertebra_fracture.inputs import (
    NIFTI_SUFFIXES,
    Image,
    LabelNames,
    NotLabelsError,
    Segment,
    extract_vertebrae,
    find_segments,
    is_placeholder,
    parse_level,
)


@dataclass(frozen=True)
class Layer:
    """One label map of a node."""

    volume: Volume  # in world coordinates, with the node's parent transforms applied
    names: LabelNames  # by label value: a segment's name, terminology and ID, or a color table name


@dataclass(frozen=True)
class Source:
    """The label maps of one node."""

    name: str
    layers: tuple[Layer, ...]
    file: Path | None  # the file that the node was loaded from
    segmenter: str | None = None  # the segmenter's name, if this module segmented the CT that is analyzed with it
    level_confidences: dict[str, float] = field(default_factory=dict)  # the segmenter's, by level


def get_segment_name_and_id(level: str) -> tuple[str, str]:
    """Return the name and ID of a new segment, in the convention of the TotalSegmentator extension."""
    return f"{level} vertebra", f"vertebrae_{level}"


def read_masks(source: Source, labels: inputs.Labels) -> list[VertebraMask]:
    """Return the vertebra masks in `source`. `labels` names the numbering convention for unnamed labels.

    Raises:
        InputError: If `source` is not a label map or its levels cannot be identified.
    """
    header_names = _read_header_names(source.file)
    try:
        segments = [segment for layer in source.layers for segment in _find_layer_segments(layer, header_names)]
        if len(segments) == 1 and not segments[0].level and parse_level(source.name):
            segments = [replace(segments[0], names=(source.name,))]
        masks = extract_vertebrae(segments, labels, source.file.name if source.file else source.name, identify=True)
    except NotLabelsError as error:
        raise InputError(f"{source.name} is neither a label map nor a CT in Hounsfield units: {error}") from error
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from error
    return [
        replace(mask, level_confidence=source.level_confidences.get(mask.level, mask.level_confidence))
        for mask in masks
    ]


def _find_layer_segments(layer: Layer, header_names: LabelNames) -> list[Segment]:
    """Return the layer's segments. User-assigned names take precedence over `header_names`."""
    user_names = {value: names for value, names in layer.names.items() if not is_placeholder(names[0])}
    return find_segments(Image.from_volume(layer.volume, {**layer.names, **header_names, **user_names}))


def _read_header_names(path: Path | None) -> LabelNames:
    """Return the label names that TotalSegmentator stores in a NIfTI header, which Slicer ignores."""
    if path and path.name.lower().endswith(NIFTI_SUFFIXES):
        with suppress(InputError):  # the file may have been deleted; fall back to the label values
            return inputs.open_nifti(path).names
    return {}
