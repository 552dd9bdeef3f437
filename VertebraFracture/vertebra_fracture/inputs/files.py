"""List and identify input files by their names and first bytes."""

import os
import sys
import zipfile
import zlib
from pathlib import Path

from ..core import THORACOLUMBAR, InputError
from .archives import check_archive, get_expansion_limit
from .limits import check_directory_depth
from .names import VOXEL_FILE_SUFFIXES, get_image_stem, parse_level

File = Path | zipfile.Path

_IS_ASCII_LOCALE = sys.getfilesystemencoding() == "ascii"
_MASK_DIRECTORIES = ("segmentations", "segmentation", "masks", "labels")


def text_to_path(text: str) -> Path:
    """Return the path that `text` names. Under an ASCII locale, file names are taken to be UTF-8."""
    return Path(os.fsdecode(text.encode(errors="surrogateescape")) if _IS_ASCII_LOCALE else text)


def path_to_text(path: str | Path) -> str:
    """Return the inverse of `text_to_path`."""
    return str(path).encode(errors="surrogateescape").decode(errors="surrogateescape")


def list_entries(directory: Path) -> list[Path]:
    """List a directory in sorted order, without hidden files such as macOS's `._` metadata files."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def list_image_files(directory: Path) -> list[Path]:
    """List the NIfTI, NRRD and MetaImage files in a directory."""
    return [path for path in list_entries(directory) if get_image_stem(path.name) and not path.is_dir()]


def has_vertebra_masks(files: list[Path]) -> bool:
    """Return whether a file is named after a vertebra. `C1_seg` and `S1_seg` do not count: they may be patients."""
    levels = {file: parse_level(file.name) for file in files}
    return any(level and (level in THORACOLUMBAR or "vert" in file.name.lower()) for file, level in levels.items())


def list_mask_files(directory: Path) -> list[Path]:
    """List the images in `directory` or in a subdirectory such as `segmentations`, preferring vertebra masks."""
    children = [path for path in list_entries(directory) if path.name.lower() in _MASK_DIRECTORIES and path.is_dir()]
    candidates = [list_image_files(path) for path in (*children, directory)]
    return next(filter(has_vertebra_masks, candidates), None) or next(filter(None, candidates), [])


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def get_conversion_advice(path: Path) -> str | None:
    """Return how to convert a file in a known format that is not read, or None for any other file."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".mrb", ".mrml")):
        return (
            "this is a Slicer scene. Open it in Slicer and analyse it there, or save its segmentation as .seg.nrrd "
            "and its CT as .nrrd (File > Save Data)"
        )
    has_header = name.endswith(".img") and path.with_name(path.name[: len(name) - 4] + ".hdr").exists()
    if name.endswith(".hdr") or has_header:
        return (
            "this is an Analyze or NIfTI pair (.hdr and .img), and Analyze has no reliable patient orientation. "
            "Open the .hdr in Slicer or ITK-SNAP, check that head, front and left are correct, and save it as .nii.gz"
        )
    return None


def is_dicom(file: File) -> bool:
    """Return whether a file has the DICM prefix or, lacking a preamble, starts with a low tag of group 2 or 8."""
    if not file.is_file() or get_image_stem(file.name) or file.name.lower().endswith(VOXEL_FILE_SUFFIXES):
        return False
    with file.open("rb") as stream:
        prefix = stream.read(132)
    return prefix[128:] == b"DICM" or (prefix[:2] in (b"\2\0", b"\x08\0") and prefix[3:4] == b"\0")


def list_dicom_files(path: Path, recursive: bool = False, depth: int = 0) -> list[File]:
    """List the DICOM files at `path`: a file, a zip archive or a directory.

    Subdirectories are searched if `recursive` is set or if the directory itself has no DICOM file. `depth` is the
    number of directories above `path` in the search.

    Raises:
        InputError: An archive is unreadable, or an archive or the depth exceeds its limit.
    """
    check_directory_depth(depth)
    if is_zip(path):
        try:
            archive = zipfile.ZipFile(path)
            check_archive(archive, get_expansion_limit(path.stat().st_size))
            members = (zipfile.Path(archive, name) for name in sorted(archive.namelist()))
            return [member for member in members if not member.name.startswith(".") and is_dicom(member)]
        except InputError as error:
            raise InputError(f"{error}. Unpack it and give the directory") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError("the zip archive is damaged, encrypted or uses an unsupported compression") from error
    paths = list_entries(path) if path.is_dir() else [path]
    files: list[File] = [file for file in paths if is_dicom(file) and file.name.upper() != "DICOMDIR"]
    if recursive or not files:
        children = (child for child in paths if child.is_dir() and not child.is_symlink())
        files += [file for child in children for file in list_dicom_files(child, recursive, depth + 1)]
    return files
