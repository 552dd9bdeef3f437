"""Pair the masks in a directory tree with their CTs, by file names and DICOM headers."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core import Exam, InputError
from ..names import get_image_stem
from .case_names import get_loose_key
from .studies import Discovery, Location, StudyFiles, make_names_unique
from .walker import DirectoryWalker, InputEntry

GroupKey = tuple[Location, str]  # an entry's location and key
Groups = dict[GroupKey, list[InputEntry]]
StudyKey = tuple[tuple[str, ...], str]  # the DICOM patient identity and the StudyInstanceUID


def discover_studies(directory: str | Path, excluded_directory: Path | None = None) -> Discovery:
    """Find all studies under a directory. An image that is not named as a CT is returned as a mask.

    Args:
        directory: The root of the search.
        excluded_directory: A subdirectory to ignore, such as the output directory.

    Returns:
        The studies, sorted by name, and the skipped files.

    Raises:
        InputError: `directory` does not exist or contains no study.
    """
    root = Path(directory)
    if not root.is_dir():
        raise InputError(f"{directory}: {'this is a file, not a directory' if root.exists() else 'no such directory'}")
    walker = DirectoryWalker({excluded_directory.resolve()} - {root.resolve()} if excluded_directory else set())
    groups: Groups = {}
    for entry in _relocate_dicom_masks(list(walker.walk(root))):
        groups.setdefault((entry.location, entry.key), []).append(entry)
    _join_pairs(groups)
    _join_dicom_directories(groups)
    skipped = walker.skipped | _drop_redundant_series(groups)
    studies, locations = [], []
    for (location, key), group in groups.items():
        name = key or (location[-1] if location else root.resolve().name)
        for mask, ct in _pair_entries(name, group):
            studies.append(_build_study(name, mask, ct))
            locations.append(location[:-1] if location[-1:] == (name,) else location)
    if not studies:
        example = next((f" ({path.name}: {reason})" for path, reason in skipped.items()), "")
        raise InputError(f"{directory}: no studies found: it contains no readable CT or mask{example}")
    studies = sorted(make_names_unique(studies, locations), key=lambda study: study.name)
    return Discovery(tuple(studies), dict(sorted(skipped.items())))


def _relocate_dicom_masks(entries: list[InputEntry]) -> Iterator[InputEntry]:
    """Give each SEG or RTSTRUCT the location and key of the CT that it references, if exactly one matches."""
    cts_by_uid = defaultdict(list)
    for entry in entries:
        for uid in entry.dicom_item.identity.series if entry.dicom_item and entry.is_ct else ():
            cts_by_uid[uid].append(entry)
    for entry in entries:
        uids = entry.dicom_item.identity.series if entry.dicom_item and not entry.is_ct else ()
        cts = list({ct for uid in uids for ct in cts_by_uid[uid]})
        yield replace(entry, location=cts[0].location, key=cts[0].key) if len(cts) == 1 else entry


def _join_pairs(groups: Groups) -> None:
    """Merge an unpaired CT and mask that have equal loose keys, or that are alone in their directory."""
    group_counts = Counter(location for location, _ in groups)
    by_loose_key = defaultdict(list)
    for (location, key), (entry, *others) in list(groups.items()):
        if not key or others:
            continue
        cts = groups.get((location, ""), [])
        if group_counts[location] == 2 and not entry.is_ct and [ct.is_ct for ct in cts] == [True]:
            cts += groups.pop((location, key))
        else:
            by_loose_key[location, get_loose_key(entry.path)].append(entry)
    for pair in by_loose_key.values():
        cts = [entry for entry in pair if entry.is_ct or re.match(r"(?i)(ct|image|img|vol|scan)", entry.path.name)]
        masks = [entry for entry in pair if entry not in cts]
        if len(cts) == len(masks) == 1:
            del groups[cts[0].location, cts[0].key]
            groups[masks[0].location, masks[0].key].append(replace(cts[0], is_ct=True))


def _find_unpaired_series(groups: Groups) -> dict[GroupKey, StudyKey]:
    """Return the study key of each DICOM CT that has no mask."""
    return {
        group_key: _get_study_key(entry)
        for group_key, (entry, *others) in groups.items()
        if entry.is_ct and entry.dicom_item and not others
    }


def _join_dicom_directories(groups: Groups) -> None:
    """Pair a mask with the directory of its name (or its own, if unnamed) if that has only one study's series."""
    unpaired, descendants = _find_unpaired_series(groups), defaultdict(list)
    for location, key in groups:
        for depth in range(len(location) + 1):
            descendants[location[:depth]].append((location, key))
    for (location, key), group in list(groups.items()):
        if any(entry.is_ct for entry in group):
            continue
        series_keys = [
            other for other in descendants[(*location, key) if key else location] if other != (location, key)
        ]
        are_unpaired = all(other in unpaired and other in groups for other in series_keys)
        if are_unpaired and len({unpaired[other] for other in series_keys}) == 1:
            cts = [groups.pop(other)[0] for other in series_keys]
            group.append(replace(cts[0], path=Path(os.path.commonpath([ct.path for ct in cts]))))


def _drop_redundant_series(groups: Groups) -> dict[Path, str]:
    """Remove the other series of studies that have a mask, to count each study once. Return the skip reasons."""
    paired_groups = [group for group in groups.values() if not all(entry.is_ct for entry in group)]
    paired_studies = {_get_study_key(entry) for group in paired_groups for entry in group if entry.is_ct}
    return {
        groups.pop(group_key)[0].path: "another series of a study that has a mask"
        for group_key, study_key in _find_unpaired_series(groups).items()
        if all(study_key) and study_key in paired_studies
    }


def _get_study_key(entry: InputEntry) -> StudyKey:
    return (entry.dicom_item.identity.person, entry.dicom_item.identity.study) if entry.dicom_item else ((), "")


def _pair_entries(name: str, group: list[InputEntry]) -> list[tuple[InputEntry | None, InputEntry | None]]:
    """Return (mask, CT) pairs. `case.nii.gz` is the CT of `case_seg.nii.gz`; with several CTs, none is paired."""
    cts = [entry for entry in group if entry.is_ct]
    masks = [entry for entry in group if not entry.is_ct]
    unmarked = [
        mask for mask in masks if get_image_stem(mask.path.name) == name and ".seg." not in mask.path.name.lower()
    ]
    if not cts and len(unmarked) == 1 and len(masks) > 1:
        cts, masks = unmarked, [mask for mask in masks if mask not in unmarked]
    if masks and len(cts) == 1:
        return [(mask, cts[0]) for mask in masks]
    return [*((mask, None) for mask in masks), *((None, ct) for ct in cts)]


def _build_study(name: str, mask: InputEntry | None, ct: InputEntry | None) -> StudyFiles:
    subject = re.match(r"sub-([^_]+)", name)
    exam, ct_exam = (entry.dicom_item.exam if entry and entry.dicom_item else Exam() for entry in (mask, ct))
    mask_path, ct_path = (entry.path if entry else None for entry in (mask, ct))
    return StudyFiles(name, subject[1] if subject else name, mask_path, ct_path, exam, ct_exam)
