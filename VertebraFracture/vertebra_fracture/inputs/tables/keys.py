"""Normalize the names of scans, patients and splits, so that file names and table cells can be compared."""

import re
import unicodedata

_VERSE = re.compile(r"(?<![a-z0-9])verse(\d+)")
_SUFFIX = re.compile(r"(\.(nii|gz|seg|nrrd|nhdr|mha|mhd|dcm))+$")
_PLACEHOLDER = re.compile(r"anon(ym(ous|i[sz]ed|e)?)?|unknown|none|n/?a|(no|patient)?[ _-]?id|patient|[0x\W_]*")
_SPLITS = {"train": "train(ing)?|tr", "validation": "val(id|idation)?|pubt", "test": "test(ing)?|doct"}


def normalize_text(text: str) -> str:
    """Normalize case, whitespace and Unicode composition."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def get_scan_key(name: str) -> str:
    """Return the scan's key: `verse090` for `sub-verse400_split-verse090_seg-vert_msk.nii.gz`."""
    return _normalize_name(name, verse_index=-1)


def get_patient_key(name: str) -> str:
    """Return the patient's key: `verse400` for `sub-verse400_split-verse090`."""
    return _normalize_name(name, verse_index=0)


def normalize_patient_id(patient_id: str | None) -> str | None:
    """Return a patient ID for comparison, or None for a placeholder such as ANON, which many patients share."""
    key = normalize_text(patient_id or "")
    return None if _PLACEHOLDER.fullmatch(key) else key


def get_split_key(text: str) -> str:
    """Return the standard name of a split, or the normalized text if it is no standard split."""
    return parse_split(text) or normalize_text(text)


def parse_split(text: str) -> str | None:
    """Return the split that a cell or a directory name denotes, such as `test secret` or `dataset-01training`."""
    word = re.sub(r"^dataset-(verse)?\d+|\s+(secret|public|set)$", "", normalize_text(text))
    return next((split for split, pattern in _SPLITS.items() if re.fullmatch(pattern, word)), None)


def _normalize_name(name: str, verse_index: int) -> str:
    """Normalize a name. If it contains VerSe IDs, return the one at `verse_index`."""
    name = _SUFFIX.sub("", normalize_text(name))
    if numbers := _VERSE.findall(name):
        return f"verse{int(numbers[verse_index]):03d}"
    return str(int(name)) if name.isdecimal() else name.removeprefix("sub-")  # spreadsheets drop leading zeros
