"""Assign levels to labels: by their names, else by `--labels`, else by the only convention that fits."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ..core import LEVELS, SACRAL, InputError, VertebraMask, Volume
from .conventions import CONVENTIONS, find_convention
from .default_header import check_proportions, is_default_affine
from .image import Image
from .label_table import read_labels
from .names import find_mentioned_level, is_placeholder
from .numbering import (
    UnknownNumberingError,
    format_numbers,
    identify_segments,
    infer_convention,
    is_plausible_spine,
    is_too_long,
)
from .segments import NotLabelsError, Segment, find_segments, rasterize_segments, remove_outlier_voxels

Labels = str | Path | Mapping[int, str] | None  # a convention, a label table's path, or levels by label number

_SINGLE_LABEL_MESSAGE = "all vertebrae are under one label{}; each vertebra needs a label of its own"


def split_labels(volume: Volume, labels: Labels = None, names: Mapping[int, str] | None = None) -> list[VertebraMask]:
    """Split a label map into vertebra masks, sorted by level. `names` gives the name of each label number."""
    image = Image.from_volume(volume, {number: (name,) for number, name in (names or {}).items()})
    try:
        return extract_vertebrae(find_segments(image), labels)
    except NotLabelsError as error:
        raise InputError(f"the image is not a label map: {error}") from error


def extract_vertebrae(
    segments: Sequence[Segment], labels: Labels = None, file_name: str = "", *, identify: bool = False
) -> list[VertebraMask]:
    """Return one mask per level, sorted by level, merging segments of one level. See `assign_levels`.

    With `identify`, labels in an unknown numbering are named from their shapes and get a `level_confidence`.
    """
    confidences: dict[str, float | None] = {}
    try:
        levels = assign_levels(segments, labels, file_name)
    except UnknownNumberingError:
        if not (identified := identify and identify_segments(segments)):
            raise
        levels, confidences = {segment: level for segment, (level, _) in identified.items()}, dict(identified.values())
    if all(map(is_too_long, levels)):
        _check_segment_length(next(iter(levels)))
    masks = [
        VertebraMask(level, _merge_parts(parts), confidences.get(level), any(part.is_uncertain for part in parts))
        for level in LEVELS
        if (parts := [segment for segment in levels if levels[segment] == level])
    ]
    if is_default_affine(segments[0].ijk_to_ras):
        check_proportions(masks)
    return masks


def assign_levels(segments: Sequence[Segment], labels: Labels = None, file_name: str = "") -> dict[Segment, str]:
    """Return the level of each segment that is a vertebra.

    Args:
        segments: All segments of one segmentation.
        labels: A convention, which applies to unnamed segments, or a label table, which overrides names.
        file_name: The name of the source file; `_seg-vert` in it implies VerSe's numbering.

    Raises:
        InputError: No segment is a vertebra, or the levels are ambiguous.
    """
    table = None if labels is None else read_labels(labels, {segment.number for segment in segments})
    if not segments:
        raise InputError("no vertebrae found: the segmentation is empty")
    has_user_table = labels is not None and not find_convention(str(labels))
    levels_by_name = {segment: level for segment in segments if (level := segment.level)}
    if not has_user_table and set(levels_by_name.values()) - set(SACRAL):
        other_names = [segment.names[0] for segment in segments if segment.names and segment not in levels_by_name]
        check_ambiguous_names(other_names, levels_by_name.values())
        return levels_by_name
    names = [segment.names[0] for segment in segments if segment.names and not is_placeholder(segment.names[0])]
    if names and not has_user_table and not (table and len(segments) > 1 and is_plausible_spine(segments, table)):
        check_ambiguous_names(names, ())
        raise InputError(_describe_unrecognized_names(names))
    if table is None:
        table = CONVENTIONS[_select_convention(segments, file_name)]
    levels_by_number = {segment: table[segment.number] for segment in segments if segment.number in table}
    if not set(levels_by_number.values()) - set(SACRAL):
        numbers = format_numbers({segment.number for segment in segments})
        raise InputError(f"no vertebrae found: none of the labels ({numbers}) is a vertebra in {labels or 'VerSe'}")
    return levels_by_number


def check_ambiguous_names(names: Iterable[str], levels: Collection[str]) -> None:
    """Raise InputError for a name like "L1 fractured" unless L1 is in `levels`: ignoring it could hide a fracture."""
    for name in names:
        if (level := find_mentioned_level(name)) and level not in levels:
            raise InputError(
                f"it is unclear whether {name!r} is the vertebra {level}; name it {level}, or without {level}"
            )


def _merge_parts(parts: Sequence[Segment]) -> Volume:
    return parts[0].vertebra_volume if len(parts) == 1 else rasterize_segments(list(map(remove_outlier_voxels, parts)))


def _select_convention(segments: Sequence[Segment], file_name: str) -> str:
    if re.search(r"_seg-(subreg|spine)[_.]", file_name):
        raise InputError("this mask labels the parts of vertebrae, not their levels; use the seg-vert mask")
    if re.search(r"_seg-vert[_.]", file_name):
        return "verse"
    if len(segments) == 1:
        _check_segment_length(segments[0])
    return infer_convention(segments)


def _check_segment_length(segment: Segment) -> None:
    if is_too_long(segment):
        raise InputError(_SINGLE_LABEL_MESSAGE.format(f" ({segment.number}), which is too long for one vertebra"))


def _describe_unrecognized_names(names: list[str]) -> str:
    if spine_names := [repr(name) for name in names if re.search(r"(?<!inter)vertebra|spine", name.lower())]:
        return "no single vertebrae found: " + _SINGLE_LABEL_MESSAGE.format(f" or a few ({', '.join(spine_names[:4])})")
    examples = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return f"no vertebrae found: the segments are named {examples}. Name vertebrae like 'L1', or give --labels"
