"""Derive a study's name from file names by removing role words, such as `seg` or `ct`."""

import re
from pathlib import Path

from ..names import get_image_stem

MASK_WORDS = r"seg-[a-z]+|msk|masks?|seg|segmentations?|labels?(?!-)|labelmap|rtstruct"
CT_WORDS = r"ct|image|img"
_ROLE_DIRECTORY = re.compile(
    rf"rawdata|derivatives|dicom|(?:{MASK_WORDS}|{CT_WORDS}|images|cts)(?:tr|ts)?", re.IGNORECASE
)


def derive_study_name(path: Path) -> str:
    """Return the study name for a path: `case_1` for both `case_1_seg.nii.gz` and `case_1/segmentations`."""
    names = (get_image_stem(part.name) or (part.name if part.is_dir() else part.stem) for part in (path, *path.parents))
    return next(filter(None, (get_case_key(name) for name in names if not is_role_directory(name))), path.name)


def is_role_directory(name: str) -> bool:
    """Return whether a directory name only states the role of its files, as `labelsTr` or `rawdata` does."""
    return bool(_ROLE_DIRECTORY.fullmatch(name))


def get_case_key(stem: str) -> str:
    """Return a file stem without its role words."""
    return remove_words(CT_WORDS, remove_words(MASK_WORDS, stem), suffix_only=True)


def get_loose_key(path: Path) -> tuple[str, ...]:
    """Return a key that also ignores separators and leading zeros: `CT_001`, `seg-1` and `Mask001` are equal."""
    words = re.findall(r"[^\W\d_]+|\d+", (get_image_stem(path.name) or path.stem).lower())
    role_words = rf"{MASK_WORDS}|{CT_WORDS}|vol(ume)?|scan|vert(ebrae)?|gt"
    return tuple(word.lstrip("0") for word in words if not re.fullmatch(role_words, word))


def remove_words(pattern: str, stem: str, suffix_only: bool = False) -> str:
    """Remove the words that match `pattern` from `stem`; with `suffix_only`, only its last word."""
    boundary = "$" if suffix_only else r"(?=$|[_. -])"
    return re.sub(rf"(^|[_. -])({pattern}){boundary}", "", stem, flags=re.IGNORECASE).lstrip("_. -")
