"""Recognize the studies of a cohort among the inputs of a run, whatever their names, paths and order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..core import InputError
from ..inputs import (
    Fingerprint,
    StudyFiles,
    compute_fingerprint,
    is_unmodified,
    measure_input_size,
    normalize_patient_id,
    path_to_text,
    text_to_path,
)
from .listing import CohortStudy

_MAX_SUFFIX_LENGTH = 4  # path components


@dataclass(frozen=True)
class _Evidence:
    """What is known about a stored study or an input. Unknown values are None."""

    name: str
    key: str | None
    path: str | None  # of the mask, or else of the CT
    ct_path: str | None
    content: str | None  # the hash of the files at `path`
    size_bytes: int | None
    patient: str | None
    date: str | None
    has_given_name: bool = False

    def contradicts(self, other: "_Evidence") -> bool:
        """Return whether the patient or the date shows that this is another scan."""
        pairs = (self.patient, other.patient), (self.date, other.date)
        return any(first and second and first != second for first, second in pairs)


Condition = Callable[[_Evidence, _Evidence], object]  # of the stored study and the input


def match_studies(studies: Sequence[CohortStudy], inputs: Sequence[StudyFiles]) -> list[CohortStudy | None]:
    """Return the stored study that each input is, or None for a new one. No study is returned twice.

    The rules apply in order: the caller's key; equal content; a new content at the same path, unless the patient
    or the date differs; a new mask for the same CT, or under the same given name and patient.
    """
    keys = {files.key for files in inputs}
    studies = [study for study in studies if study.key in keys]
    stored = dict(enumerate(map(_describe_study, studies)))
    incoming = dict(enumerate(_describe_inputs(inputs, studies)))
    input_paths = {evidence.path for evidence in incoming.values()}
    content_counts = Counter(evidence.content for evidence in incoming.values())
    matches: list[CohortStudy | None] = [None] * len(inputs)

    def match_by(
        get_key: Callable[[_Evidence], tuple[Hashable, ...]],
        condition: Condition = lambda *_: True,
        must_be_unique: bool = False,
    ) -> None:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, unmatched in enumerate((stored, incoming)):
            for index, evidence in unmatched.items():
                if None not in (key := get_key(evidence)):
                    groups[evidence.key, key][side].append(index)
        for study_indices, input_indices in groups.values():
            if must_be_unique and not len(study_indices) == len(input_indices) == 1:
                continue
            for input_index in input_indices:
                candidates = (index for index in study_indices if condition(stored[index], incoming[input_index]))
                if (study_index := next(candidates, None)) is not None:
                    matches[input_index] = studies[study_index]
                    study_indices.remove(study_index)
                    del stored[study_index], incoming[input_index]

    def has_moved(study: _Evidence, _: _Evidence) -> bool:
        return not study.path or study.path in input_paths or not text_to_path(study.path).exists()

    def is_consistent(study: _Evidence, other: _Evidence) -> bool:
        return not study.contradicts(other)

    def is_same_moved_scan(study: _Evidence, other: _Evidence) -> bool:
        return is_consistent(study, other) and has_moved(study, other)

    def is_replacement(study: _Evidence, other: _Evidence) -> bool:
        is_other_name = other.has_given_name and study.name != other.name and study.content and other.content
        return is_consistent(study, other) and not is_other_name

    def has_moved_unhashed(study: _Evidence, other: _Evidence) -> bool:
        """A study of a release without content hashes is recognized by its size and the end of its path."""
        is_same_size = study.size_bytes in (None, other.size_bytes)
        return not study.content and is_same_size and is_same_moved_scan(study, other)

    match_by(lambda item: (item.key,))
    match_by(lambda item: (item.content, item.path, item.name))
    match_by(lambda item: (item.content, item.path, item.ct_path))
    match_by(lambda item: (item.content, item.path))
    # Where several inputs are identical, the content does not show that a study has moved to an unscreened one's path.
    match_by(
        lambda item: (item.path, item.name),
        lambda study, other: not study.content and content_counts[other.content] > 1 and is_consistent(study, other),
    )
    match_by(lambda item: (item.content, item.name), is_consistent)
    # The end of the path decides among studies with equal content. With a long one, the original may remain in place.
    for length in range(_MAX_SUFFIX_LENGTH, -1, -1):
        match_by(partial(_get_content_and_suffix, length), is_consistent if length > 1 else is_same_moved_scan)
    match_by(lambda item: (item.content,), has_moved, must_be_unique=True)  # the manifest was corrected too
    match_by(lambda item: (item.path, item.name), is_replacement)
    match_by(lambda item: (item.path,), is_replacement)
    match_by(lambda item: (item.ct_path, item.name), is_consistent)
    match_by(
        lambda item: (item.patient, item.name),
        lambda study, other: other.has_given_name and is_consistent(study, other),
    )
    for length in range(_MAX_SUFFIX_LENGTH, 0, -1):
        match_by(partial(_get_path_suffix, length), has_moved_unhashed, must_be_unique=True)
    match_by(lambda item: (item.name,), lambda study, _: not (study.path or study.content))  # from release 0.1.0
    return matches


def _get_path_suffix(length: int, evidence: _Evidence) -> tuple[Hashable, ...]:
    """Return the last `length` components of the path, as a key for matching."""
    return Path(evidence.path).parts[-length:] if evidence.path else (None,)


def _get_content_and_suffix(length: int, evidence: _Evidence) -> tuple[Hashable, ...]:
    return (evidence.content, *_get_path_suffix(length, evidence)) if length else (evidence.content,)


def _describe_study(study: CohortStudy) -> _Evidence:
    fingerprint = study.mask_fingerprint or study.ct_fingerprint
    return _Evidence(
        study.name,
        study.key,
        _resolve_path(study.mask or study.ct),
        _resolve_path(study.ct),
        study.content_hash or None,
        fingerprint.size_bytes if fingerprint else None,
        normalize_patient_id(study.exam.patient_id if study.category == "pending" else study.patient_id),
        study.study_date,
    )


def _describe_inputs(inputs: Sequence[StudyFiles], studies: Sequence[CohortStudy]) -> Iterator[_Evidence]:
    """Yield each input's evidence. Its content is hashed only if its size equals that of a stored study."""
    fingerprints = {study.mask or study.ct: study.mask_fingerprint or study.ct_fingerprint for study in studies}
    sizes = {
        fingerprint.size_bytes for study in studies if (fingerprint := study.mask_fingerprint or study.ct_fingerprint)
    }
    for files in inputs:
        path, fingerprint = files.mask or files.ct, None
        if path and studies and not files.key:
            with suppress(InputError):  # screening reports the cause
                cached = fingerprints.get(path_to_text(path.absolute()))
                fingerprint = _identify_content(path.absolute(), not files.mask, cached, sizes)
        yield _Evidence(
            path_to_text(files.name),
            files.key,
            _resolve_path(path),
            _resolve_path(files.ct),
            fingerprint.sha256 if fingerprint else None,
            fingerprint.size_bytes if fingerprint else None,
            normalize_patient_id(files.presumed_exam.patient_id),
            files.presumed_exam.study_date,
            files.has_given_name,
        )


def _identify_content(path: Path, is_ct: bool, cached: Fingerprint | None, known_sizes: set[int]) -> Fingerprint:
    if cached and is_unmodified(path, is_ct, cached):
        return cached
    size_bytes = measure_input_size(path, is_ct)
    return compute_fingerprint(path, is_ct) if size_bytes in known_sizes else Fingerprint("new", size_bytes, "")


def _resolve_path(path: str | Path | None) -> str | None:
    return path_to_text(text_to_path(str(path)).resolve()) if path else None
