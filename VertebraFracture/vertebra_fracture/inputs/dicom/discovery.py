"""Identify the CTs and masks among DICOM files from their headers."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core import Exam, InputError
from ..files import File, list_dicom_files
from ..metadata import DicomItem
from ..names import parse_level
from .headers import MASK_MODALITIES, count_frames, read_partial_header, wrap_dicom_errors
from .identity import parse_exam, parse_identity


def find_dicom_items(files: Iterable[Path], skipped: dict[Path, str]) -> list[DicomItem]:
    """Find the CTs and masks among the DICOM files of one directory, and add the other files to `skipped`.

    The path of a CT is the directory or, if several studies share it, one slice of the study's longest series.
    """
    masks, slices_by_study = [], dict[tuple[str, str], list[DicomItem]]()
    frame_counts: Counter[frozenset[str]] = Counter()
    for file in files:
        try:
            item, frame_count = _read_item(file, file, frame_counts)
        except InputError as error:
            skipped[file] = str(error)
            continue
        if item.is_ct:
            slices_by_study.setdefault((item.identity.person[0], item.identity.study), []).append(item)
            frame_counts[item.identity.series] += frame_count
        else:
            masks.append(item)
    cts = []
    for slices in slices_by_study.values():
        longest = max(slices, key=lambda item: frame_counts[item.identity.series])
        if frame_counts[longest.identity.series] == 1:
            skipped |= {item.path: "a single picture, not a series" for item in slices}
        elif len(slices_by_study) == 1:
            series_uids = frozenset().union(*(item.identity.series for item in slices))
            cts.append(
                replace(longest, path=longest.path.parent, identity=replace(longest.identity, series=series_uids))
            )
        else:
            cts.append(longest)
            other_paths = (item.path for item in slices if item.identity.series != longest.identity.series)
            skipped |= dict.fromkeys(other_paths, "its study has a longer series")
    return cts + masks


def find_zipped_ct(archive: Path) -> DicomItem:
    """Return the first CT in a zip archive, or raise InputError with the reason why there is none.

    Its exam is empty if the series disagree, since the mask decides which of them is read.
    """
    members = list_dicom_files(archive)
    for member in members:
        with suppress(InputError):
            if (item := _read_item(member, archive, ())[0]).is_ct:
                return item if read_common_exam(members) != Exam() else replace(item, exam=Exam())
    raise InputError("the archive holds no DICOM CT; unpack it")


def read_common_exam(files: Iterable[File]) -> Exam:
    """Return the patient ID and study date of CT slices or a mask, or an empty Exam if their series disagree."""
    exams: dict[frozenset[str], Exam] = {}
    for file in files:
        with suppress(InputError):
            item = _read_item(file, Path(), exams)[0]
            exams.setdefault(item.identity.series, Exam(item.exam.patient_id, item.exam.study_date))
    distinct_exams = set(exams.values())
    return distinct_exams.pop() if len(distinct_exams) == 1 else Exam()


def _read_item(file: File, path: Path, known_series: Collection[frozenset[str]]) -> tuple[DicomItem, int]:
    """Return the item for `file` and its frame count. For speed, no exam is parsed for slices of `known_series`."""
    with wrap_dicom_errors():
        header = read_partial_header(file)
        modality = header.get("Modality")
        if modality not in ("CT", *MASK_MODALITIES):
            raise InputError(f"DICOM of {f'modality {modality}' if modality else 'no modality'}, not a CT or a mask")
        if modality == "CT" and "LOCALIZER" in (header.get("ImageType") or ""):
            raise InputError("a localizer")
        rois = header.get("StructureSetROISequence") or []
        if modality == "RTSTRUCT" and not any(parse_level(str(roi.get("ROIName"))) for roi in rois):
            raise InputError("an RTSTRUCT in which no structure is named as a vertebra")  # such as a radiotherapy plan
        identity = parse_identity(header)
        exam = Exam() if modality == "CT" and identity.series in known_series else parse_exam(header)
        return DicomItem(path, modality == "CT", identity, exam), count_frames(header)
