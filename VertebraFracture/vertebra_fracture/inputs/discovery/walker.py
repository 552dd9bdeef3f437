"""Walk a directory tree and classify each file as a CT, a mask or skipped."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...core import InputError
from .. import dicom, moose
from ..files import (
    get_conversion_advice,
    has_vertebra_masks,
    is_dicom,
    is_zip,
    list_entries,
    list_image_files,
    list_mask_files,
)
from ..limits import check_directory_depth
from ..metadata import DicomItem
from ..names import VOXEL_FILE_SUFFIXES, find_mentioned_level, get_image_stem, is_structure_name, parse_level
from ..result_files import list_result_files
from .case_names import CT_WORDS, MASK_WORDS, get_case_key, is_role_directory, remove_words
from .studies import Location

_CHANNEL_SUFFIX = "_0000"  # nnU-Net's suffix for the first input channel
_MIN_SEGMENTER_OUTPUT_FILES = 5  # with this many files like vertebrae_L1, the directory's other files are organs


@dataclass(frozen=True)
class InputEntry:
    """A CT or a mask that is not paired yet."""

    path: Path
    is_ct: bool
    location: Location
    key: str  # the file name without role words; empty if the directory names the study
    dicom_item: DicomItem | None = None


@dataclass
class DirectoryWalker:
    """A traversal that visits each directory once and records the reason for each skipped file."""

    visited: set[Path]
    skipped: dict[Path, str] = field(default_factory=dict)
    claimed: set[Path] = field(default_factory=set)  # paths that belong to a MOOSE subject

    def walk(self, directory: Path, location: Location = (), depth: int = 0) -> Iterator[InputEntry]:
        """Yield the CTs and masks in `directory` and its subdirectories. `depth` counts its parents in the search."""
        try:
            check_directory_depth(depth)
        except InputError as error:
            self.skipped[directory] = str(error)
            return
        if directory.resolve() in self.visited:
            return
        self.visited.add(directory.resolve())
        if not os.access(directory, os.R_OK | os.X_OK):
            yield InputEntry(directory, False, location, "")  # reading this study reports the permission error
            return
        # An exported SEG, or a mask that `batch` stored, would count its study a second time.
        self.skipped |= dict.fromkeys(list_result_files(directory), "results of an earlier run")
        yield from self._classify_moose_output(directory, location)
        paths = [path for path in list_entries(directory) if path not in self.skipped and path not in self.claimed]
        files = [path for path in paths if not path.is_dir()]
        yield from self._classify_images(directory, [file for file in files if get_image_stem(file.name)], location)
        yield from self._classify_other_files([file for file in files if not get_image_stem(file.name)], location)
        for child in filter(Path.is_dir, paths):
            child_location = location if is_role_directory(child.name) else (*location, child.name)
            yield from self.walk(child, child_location, depth + 1)

    def _classify_moose_output(self, directory: Path, location: Location) -> Iterator[InputEntry]:
        """Yield the vertebra mask and the CT of a MOOSE subject, and skip its other runs, models and images."""
        entries = list_entries(directory)
        runs = list(filter(moose.is_run_directory, entries))
        mask = moose.find_vertebra_mask(directory)
        if mask is None:
            self.skipped |= dict.fromkeys(runs, "a MOOSE run without a vertebra model")
            return
        ct = moose.find_segmented_ct(mask) if runs else None
        yield InputEntry(mask, False, location, "")
        if ct:
            yield InputEntry(ct, True, location, "")
        for entry in runs if runs and not ct else entries:
            if entry not in (ct, mask, *mask.parents):
                self.skipped[entry] = "MOOSE's latest vertebra mask was not made from it"
            self.claimed.add(entry)

    def _classify_images(self, directory: Path, files: list[Path], location: Location) -> Iterator[InputEntry]:
        keys = {get_case_key(get_image_stem(file.name) or "") for file in files}
        if has_vertebra_masks(files) or (directory.name == "segmentations" and any(map(is_structure_name, keys))):
            vertebra_files = [file for file in files if parse_level(file.name)]
            if list_mask_files(directory) == list_image_files(directory):
                yield InputEntry(directory, False, location, "")
            else:
                self.skipped |= dict.fromkeys(vertebra_files, "a directory beside it holds the vertebrae's masks")
            is_segmenter_output = (
                sum("vertebrae_" in file.name for file in vertebra_files) >= _MIN_SEGMENTER_OUTPUT_FILES
            )
            files = [file for file in files if file not in vertebra_files]
            structure_files = [file for file in files if _is_structure(file, is_segmenter_output)]
            self.skipped |= dict.fromkeys(structure_files, "taken for another structure, beside the vertebrae's masks")
            files = [file for file in files if file not in structure_files]
        for file in files:
            if re.search(r"_seg-(subreg|spine)[_.]", file.name):
                self.skipped[file] = "it labels the parts of vertebrae, not their levels"
            else:
                yield _classify_image(file, location, keys)

    def _classify_other_files(self, files: list[Path], location: Location) -> Iterator[InputEntry]:
        dicom_files = []
        for file in files:
            if not os.access(file, os.R_OK):
                self.skipped[file] = "it cannot be opened"
            elif is_zip(file):
                try:
                    key = remove_words("dicom", get_case_key(file.stem))
                    yield InputEntry(file, True, location, key, dicom.find_zipped_ct(file))
                except InputError as error:
                    self.skipped[file] = str(error)
            elif advice := get_conversion_advice(file):
                self.skipped[file] = advice
            elif is_dicom(file):
                dicom_files.append(file)
            elif not _is_detached_voxel_file(file):
                self.skipped[file] = "not NIfTI, NRRD, MetaImage or DICOM"
        items = dicom.find_dicom_items(dicom_files, self.skipped) if dicom_files else []
        is_series_directory = any(item.path.is_dir() for item in items)  # a mask then pairs with the slices beside it
        for item in items:
            key = "" if is_series_directory else get_case_key(re.sub(r"(?i)\.dcm$", "", item.path.name))
            yield InputEntry(item.path, item.is_ct, location, key, item)


def _is_structure(file: Path, is_segmenter_output: bool) -> bool:
    """Return whether a file among binary masks is another structure, rather than the CT or another study."""
    stem = get_image_stem(file.name) or ""
    has_role_word = remove_words(f"{MASK_WORDS}|{CT_WORDS}", stem) != stem or stem.endswith(_CHANNEL_SUFFIX)
    return not has_role_word and bool(is_segmenter_output or find_mentioned_level(stem) or is_structure_name(stem))


def _is_detached_voxel_file(file: Path) -> bool:
    """Return whether `file` holds the voxels of a .mhd or .nhdr header in the same directory."""
    stems = [file.name.removesuffix(suffix) for suffix in VOXEL_FILE_SUFFIXES if file.name.endswith(suffix)]
    return any(file.with_name(stem + suffix).exists() for stem in stems for suffix in (".mhd", ".nhdr"))


def _classify_image(file: Path, location: Location, sibling_keys: set[str]) -> InputEntry:
    """Classify an image as a CT or a mask by its name and its directory's name."""
    stem = get_image_stem(file.name) or ""
    in_ct_directory = bool(re.fullmatch(r"(images?|cts?)(tr|ts)?", file.parent.name, re.IGNORECASE))
    in_mask_directory = re.fullmatch(rf"({MASK_WORDS})(tr|ts)?", file.parent.name, re.IGNORECASE)
    if in_mask_directory or remove_words(MASK_WORDS, stem) != stem or ".seg." in file.name.lower():
        return InputEntry(file, False, location, get_case_key(stem))
    case_name = stem.removesuffix(_CHANNEL_SUFFIX)
    if case_name != stem and (in_ct_directory or case_name in sibling_keys):  # otherwise 0000 is a case number
        return InputEntry(file, True, location, get_case_key(case_name))
    return InputEntry(file, in_ct_directory or remove_words(CT_WORDS, stem) != stem, location, get_case_key(stem))
