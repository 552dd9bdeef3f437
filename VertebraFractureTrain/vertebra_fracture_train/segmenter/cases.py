"""Collection of CTs with masks for segmenter training: their structures, and the held-out patients."""

import hashlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vertebra_fracture.comparison import Structure, group_structures, has_names
from vertebra_fracture.core import LEVELS, InputError, Volume
from vertebra_fracture.ct import ALL_VERTEBRAE, read_label_names, select_labels
from vertebra_fracture.inputs import get_patient_key, rasterize_segments, read_grades, read_labels, read_segments

from ..common import create_progress_bar, format_names
from ..data import TrainingScan, find_grade_tables, find_scans

NO_HELD_OUT = "none"
_HELD_OUT_SPLITS = ("validation", "test")
_RESERVED_LABEL_NAMES = ("background", "ignore")  # reserved by nnU-Net


@dataclass(frozen=True)
class SegmentedCase:
    """A CT and its mask."""

    name: str
    patient: str
    split: str | None
    ct: Path
    mask: Path


class MaskReader:
    """Reads masks, and gives each structure one name whichever alias a mask uses."""

    def __init__(self, directories: Sequence[Path], labels: str | None, requested_names: Sequence[str]) -> None:
        if labels is not None:
            read_labels(labels)  # fail early; otherwise every scan would be skipped
        self._labels = labels
        self._only_name = (
            requested_names[0] if len(requested_names) == 1 and requested_names[0].lower() != ALL_VERTEBRAE else None
        )
        tables = [directory.absolute() / "dataset.json" for directory in directories]
        self._label_tables = {file.parent: read_label_names(file) for file in tables if file.is_file()}
        self._canonical_names: dict[str, str] = {}

    def read_structures(self, mask_path: Path) -> dict[str, Structure]:
        """Return the structures of a mask that have a name or a vertebral level, by canonical name."""
        segments = read_segments(mask_path)
        if not has_names(segments) and self._labels is None:
            label_names = next(
                (names for directory, names in self._label_tables.items() if mask_path.is_relative_to(directory)), {}
            )
            if not label_names and self._only_name and len(segments) == 1:
                label_names = {segments[0].number: self._only_name}
            segments = [
                replace(segment, names=(label_names[segment.number],)) if segment.number in label_names else segment
                for segment in segments
            ]
        named = [
            segment
            for segment in group_structures(segments, mask_path, self._labels)
            if segment.name in LEVELS or has_names(segment.segments)
        ]
        if segments and not named:
            raise InputError("its labels have no names; give --labels, or put a dataset.json in the directory")
        return {
            self._get_canonical_name(structure): structure
            for structure in named
            if structure.name not in _RESERVED_LABEL_NAMES
        }

    def read_masks(self, mask_path: Path, label_names: dict[int, str]) -> dict[int, Volume]:
        """Return a binary volume for each label of `label_names` that the mask contains."""
        structures_by_name = self.read_structures(mask_path)
        return {
            label: rasterize_segments(structures_by_name[name].segments)
            for label, name in label_names.items()
            if name in structures_by_name
        }

    def _get_canonical_name(self, structure: Structure) -> str:
        default_name = f"vertebrae_{structure.name}" if structure.name in set(LEVELS) - {"sacrum"} else structure.name
        name = next(
            (self._canonical_names[alias] for alias in sorted(structure.aliases) if alias in self._canonical_names),
            default_name,
        )
        self._canonical_names |= dict.fromkeys(structure.aliases - self._canonical_names.keys(), name)
        return name


@dataclass(frozen=True)
class SegmenterDataset:
    """The training and held-out cases of a segmenter."""

    train: tuple[SegmentedCase, ...]
    held_out: tuple[SegmentedCase, ...]
    label_names: dict[int, str]  # the model's labels, from 1
    scan_counts: dict[str, int]  # the number of training scans that contain each structure
    digest: str  # changes if a mask or the split changes
    reader: MaskReader
    unpaired_masks: tuple[TrainingScan, ...]  # those without a CT, except those of held-out patients and splits


def collect_cases(
    directories: Sequence[Path],
    grades_path: Path | None,
    labels: str | None,
    structures: Sequence[str],
    held_out: Sequence[str],
    seed: int,
    warn: Callable[[str], None],
    *,
    uses_unpaired_masks: bool = False,
) -> SegmenterDataset:
    """Read every mask once, and split the usable cases by patient.

    Args:
        directories: The directories with CTs and masks.
        grades_path: The table that assigns patients and splits. None uses each directory's grades.csv.
        labels: The label convention of masks without names.
        structures: The structures to learn. If empty, all that the training masks name.
        held_out: The patients to hold out, in addition to validation and test splits. `[NO_HELD_OUT]` holds out none.
        seed: Selects the held-out patients if there are none otherwise.
        warn: Receives a message for each skipped input.
        uses_unpaired_masks: Whether masks without a CT are used, and so need no warning.

    Raises:
        InputError: No patient is left to train on or to score, or a name is unknown.
    """
    grades_paths = find_grade_tables(directories, grades_path)
    reader = MaskReader(directories, labels, structures)
    contents: dict[SegmentedCase, dict[str, str]] = {}
    paired_cases, unpaired_masks = _pair_masks_with_cts(find_scans(directories, read_grades(*grades_paths)), warn)
    if unpaired_masks and not uses_unpaired_masks:
        warn(f"skipped scans without a CT: {format_names([scan.name for scan in unpaired_masks], 8)}")
    for case in create_progress_bar(iterable=paired_cases, desc="Reading masks"):
        try:
            contents[case] = {
                name: _hash_structure(structure) for name, structure in reader.read_structures(case.mask).items()
            }
        except InputError as error:
            warn(f"{case.name} is skipped: {error}")
    structure_names = sorted({name for content in contents.values() for name in content}, key=_get_craniocaudal_key)
    if structures and structure_names:
        structure_names = list(select_labels(dict(enumerate(structure_names)), structures, "the set of masks").values())
    if empty_cases := [case for case, content in contents.items() if not content.keys() & structure_names]:
        warn(f"skipped scans with none of the structures: {format_names([case.name for case in empty_cases], 8)}")
    cases = [case for case in contents if case not in empty_cases]
    trains_on_all = list(held_out) == [NO_HELD_OUT]
    held_out_patients = set() if trains_on_all else _select_held_out_patients(cases, held_out, seed)
    unpaired_masks = [
        scan
        for scan in unpaired_masks
        if trains_on_all or not (scan.patient in held_out_patients or scan.split in _HELD_OUT_SPLITS)
    ]
    train = tuple(case for case in cases if case.patient not in held_out_patients)
    counts = {name: count for name in structure_names if (count := sum(name in contents[case] for case in train))}
    if untrained_names := [name for name in structure_names if name not in counts]:
        warn(f"only held-out patients have {', '.join(untrained_names)}, so the model cannot learn them")
    case_summaries = [
        (case.name, _get_size_bytes(case.ct), [contents[case].get(name) for name in counts]) for case in train
    ]
    digest = hashlib.sha256(repr((list(counts), case_summaries)).encode()).hexdigest()[:16]
    held_out_cases = tuple(case for case in cases if case.patient in held_out_patients)
    return SegmenterDataset(
        train, held_out_cases, dict(enumerate(counts, 1)), counts, digest, reader, tuple(unpaired_masks)
    )


def _pair_masks_with_cts(
    scans: Sequence[TrainingScan], warn: Callable[[str], None]
) -> tuple[list[SegmentedCase], list[TrainingScan]]:
    """Return the scans with both files, and the masks that have no CT of their name in any directory."""
    cases, without_ct = [], []
    for scan in sorted(scans, key=lambda scan: scan.name):
        ct_scans = [other for other in scans if other.name == scan.name and not other.mask]
        if scan.mask and (ct := scan.ct or (ct_scans[0].ct if len(ct_scans) == 1 else None)):
            cases.append(SegmentedCase(scan.name, scan.patient, scan.split, ct, scan.mask))
        elif scan.mask:
            without_ct.append(scan)
    if not cases:
        raise InputError(
            "no mask has its CT, and a segmenter learns from both. Put NAME_ct.nii.gz beside NAME_seg.nii.gz, or give "
            "the CTs' directory too; Slicer's export has an option for the CT"
        )
    if without_mask := sorted({scan.name for scan in scans} - {scan.name for scan in scans if scan.mask}):
        warn(f"skipped scans without a mask: {format_names(without_mask, 8)}")
    return cases, without_ct


def _select_held_out_patients(cases: Sequence[SegmentedCase], requested_patients: Sequence[str], seed: int) -> set[str]:
    """Return the requested patients and those of a validation or test split, or else a random fifth."""
    patients = sorted({case.patient for case in cases})
    if unknown := [name for name in requested_patients if get_patient_key(name) not in patients]:
        raise InputError(
            f"--held-out: {unknown[0]} is not among the usable patients, who are {format_names(patients, 8)}"
        )
    if len(patients) < 2:
        raise InputError(f"training and scoring need two patients with a CT and a named mask, not {len(patients)}")
    selected = {
        *map(get_patient_key, requested_patients),
        *(case.patient for case in cases if case.split in _HELD_OUT_SPLITS),
    }
    if len(selected) == len(patients):
        raise InputError("every patient is held out, or in a validation or test split, so none is left for training")
    return selected or set(random.Random(seed).sample(patients, max(len(patients) // 5, 1)))


def _get_craniocaudal_key(name: str) -> tuple[int, str]:
    level = name.removeprefix("vertebrae_")
    return LEVELS.index(level) if level in LEVELS else len(LEVELS), name


def _hash_structure(structure: Structure) -> str:
    return hashlib.sha256(b"".join(segment.runs.tobytes() for segment in structure.segments)).hexdigest()


def _get_size_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file())
