"""Recognize the output of the MOOSE segmenter.

Beside a subject's `CT_1.nii.gz`, each run writes `moosez-DATE/segmentations`. It holds, for each model, a label map
such as `clin_CT_vertebrae_segmentation_CT_1.nii.gz` and its names in `clin_CT_vertebrae_organ_indices.json`.
"""

import re
from pathlib import Path

from ..core import InputError, read_json
from .image import LabelNames
from .names import NIFTI_SUFFIXES

_RUN_DIRECTORY = re.compile(r"moosez-\d{4}(-\d\d){5}")
_LABEL_MAP = re.compile(r"(?P<model>(?:pre)?clin_.+?)_segmentation_(?P<image>.+)\.nii(\.gz)?")
_VERTEBRA_MODELS = ("clin_CT_vertebrae", "clin_CT_all_bones_v1", "clin_CT_fast_vertebrae")  # in order of preference


def is_run_directory(path: Path) -> bool:
    return bool(_RUN_DIRECTORY.fullmatch(path.name)) and path.is_dir()


def find_vertebra_mask(directory: Path) -> Path | None:
    """Return the latest vertebra label map in a subject's directory, a run directory or its `segmentations`."""
    if is_run_directory(directory.parent) and directory.name == "segmentations":
        directory = directory.parent
    runs = [directory] if is_run_directory(directory) else filter(is_run_directory, directory.glob("moosez-*"))
    patterns = [f"segmentations/{model}_segmentation_*.nii*" for model in _VERTEBRA_MODELS]
    files = (file for run in sorted(runs, reverse=True) for pattern in patterns for file in sorted(run.glob(pattern)))
    return next((file for file in files if _LABEL_MAP.fullmatch(file.name)), None)


def find_segmented_ct(mask: Path) -> Path | None:
    """Return the CT from which a result of `find_vertebra_mask` was made, if it is still in the subject's directory."""
    match = _LABEL_MAP.fullmatch(mask.name)
    files = [mask.parent.parent.parent / f"{match['image']}{suffix}" for suffix in NIFTI_SUFFIXES] if match else []
    return next(filter(Path.is_file, files), None)


def find_names_file(mask: Path) -> Path | None:
    """Return the file with the label names of `mask`, if it is a MOOSE label map that has one."""
    match = _LABEL_MAP.fullmatch(mask.name)
    return path if match and (path := mask.with_name(f"{match['model']}_organ_indices.json")).is_file() else None


def read_label_names(path: Path) -> LabelNames:
    """Read an `organ_indices.json`. Raises InputError if it is damaged."""
    try:
        return {int(number): (str(entry["name"]),) for number, entry in read_json(path)["organ_indices"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the label names in {path.name} are damaged ({error})") from error
