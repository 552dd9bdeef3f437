"""Parse the names of segments and files."""

import re
from collections.abc import Sequence

from ..core import LEVELS, SNOMED_CT, UNCERTAIN_WORD

NIFTI_SUFFIXES = (".nii.gz", ".nii")
IMAGE_SUFFIXES = (*NIFTI_SUFFIXES, ".seg.nrrd", ".nrrd", ".seg.nhdr", ".nhdr", ".mha", ".mhd")
VOXEL_FILE_SUFFIXES = (".raw", ".raw.gz", ".zraw")  # the detached data of a .mhd or .nhdr header
SOURCES_FILE_NAME, EDITED_MASK_STEM = "sources.json", "mended_mask"  # in the results directory of a cohort's study

_LEVEL_BY_CODE = {code: level for level, code in SNOMED_CT.items()}
_LEVEL_BY_WORD = {level.lower(): level for level in LEVELS}
_PREFIX_ALIASES = {"th": "t", "hwk": "c", "bwk": "t", "lwk": "l", "swk": "s"}  # used in German reports
_REGIONS = {"cervical": "c", "thoracic": "t", "lumbar": "l", "sacral": "s"}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth"
_STOP_WORDS = re.compile(r"vert(ebra[els]?)?|body|bone|structure|of|spine|label|mask|msk|seg(mentation)?")
_ADJACENT_STRUCTURES = re.compile(r"(dis[ck]|ivd|rib|nerve|root|canal|cord|foramen|muscle|fat|endplate|screw|slice)s?")
_ANATOMY = re.compile(
    r"(left|right|liver|spleen|kidney|pancreas|gallbladder|stomach|duodenum|bowel|colon|bladder|prostate|lung|heart|"
    r"aorta|artery|vein|vena|trunk|trachea|esophagus|gland|brain|skull|sternum|cartilage|hip|pelvis|femur|bone|body|"
    r"vertebrae?|spinal|cement|skin|tumou?r|lesion)s?"
)


def get_image_stem(file_name: str) -> str | None:
    """Return `file_name` without its image suffix, or None if it has none."""
    return next((file_name[: -len(suffix)] for suffix in IMAGE_SUFFIXES if file_name.lower().endswith(suffix)), None)


def split_words(text: str) -> list[str]:
    """Return the lower-case alphanumeric words of `text`."""
    return re.findall(r"[^\W_]+", text.lower())


def parse_level(text: str) -> str | None:
    """Return the level that a segment name or ID, a file name, a SNOMED CT code or a Slicer terminology tag denotes."""
    if "~" in text:  # list~category~type~modifier~...; only the type identifies the structure
        match = re.match(r"[^~]*~[^~]*~SCT\^(\d+)\^", text)
        return _LEVEL_BY_CODE.get(match[1]) if match else None
    text = (get_image_stem(text) or text).strip().lower()
    if text in _LEVEL_BY_CODE:
        return _LEVEL_BY_CODE[text]
    text = re.sub(r"^.*[_-](?=vertebrae_)", "", text)  # remove a case name before TotalSegmentator's structure name
    words = [word for word in split_words(text) if not _STOP_WORDS.fullmatch(word) and word != UNCERTAIN_WORD]
    if len(words) == 2 and words[0] in _ORDINALS.split() and words[1] in _REGIONS:
        return _LEVEL_BY_WORD.get(f"{_REGIONS[words[1]]}{_ORDINALS.split().index(words[0]) + 1}")
    if len(words) > 2 or (len(words) == 2 and not words[0].isalpha()):  # "T1_2" is a copy of T1, not T12
        return None
    return _parse_level_word("".join(_REGIONS.get(word, word) for word in words))


def resolve_level(names: Sequence[str]) -> str | None:
    """Return the level of a segment from its names, codes and ID, which are in order of priority."""
    levels = [level for level in map(parse_level, names) if level]
    # TotalSegmentator 3.0.1 gives L6 the code of L1, from which Slicer and DICOM writers derive the name.
    if levels[:1] == ["L1"] and "vertebrae_L6" in names and any(SNOMED_CT["L1"] in name for name in names):
        return "L6"
    return next(iter(levels), None)


def find_mentioned_level(text: str) -> str | None:
    """Return the level in a name that may denote that vertebra, such as "L1 fractured", but not "L1-L2 disc"."""
    words = split_words(text)
    levels = [level for word in words if word[-1].isdigit() and (level := _parse_level_word(word))]
    return levels[0] if len(levels) == 1 and not any(map(_ADJACENT_STRUCTURES.fullmatch, words)) else None


def is_structure_name(text: str) -> bool:
    """Return whether `text` names a structure (`liver`, `rib_left_3`) rather than a case (`liver_003`)."""
    words = split_words(text)
    is_anatomy = any(_ANATOMY.fullmatch(word) or _ADJACENT_STRUCTURES.fullmatch(word) for word in words)
    return is_anatomy and ("rib" in words or not re.search(r"\d", text))


def is_placeholder(text: str) -> bool:
    """Return whether `text` is an automatically generated name, such as `Segment_3`."""
    return re.fullmatch(r"(segment|label|class)?[\s_-]*\d*", text.strip(), re.IGNORECASE) is not None


def _parse_level_word(word: str) -> str | None:
    """Parse one lower-case word such as `t7`, `t07` or `th7`. `c01` and `s01` are patient names, not levels."""
    if match := re.fullmatch(r"([a-z]+)(\d+)", word):
        word = re.sub(r"(?<=[tl])0", "", _PREFIX_ALIASES.get(match[1], match[1]) + match[2])
    return _LEVEL_BY_WORD.get(word)
