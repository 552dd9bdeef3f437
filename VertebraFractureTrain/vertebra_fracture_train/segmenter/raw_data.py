"""Export of the training cases as two data sets in nnU-Net's format."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from vertebra_fracture.comparison import resample_to_grid
from vertebra_fracture.core import InputError, Volume
from vertebra_fracture.ct import (
    COARSE_DIRECTORY,
    FINE_DIRECTORY,
    align_to_ras_axes,
    compute_bounding_box,
    downsample_volume,
    reorient_volume,
    to_hounsfield_units,
)
from vertebra_fracture.inputs import read_ct, write_nifti

from ..common import create_progress_bar, write_text
from .cases import SegmenterDataset

DATASET_NAMES = {COARSE_DIRECTORY: "Dataset001_coarse", FINE_DIRECTORY: "Dataset002_fine"}
_MARGIN_MM = 30.0  # larger than at inference, where the coarse model's box is already loose


def write_raw_data(
    dataset: SegmenterDataset, raw_directory: Path, coarse_spacing_mm: float, warn: Callable[[str], None]
) -> None:
    """Write both data sets to `raw_directory`, unless they are complete.

    The coarse model gets whole CTs with one label. The fine model gets the structures' bounding box with all
    labels.
    """
    if (raw_directory / DATASET_NAMES[FINE_DIRECTORY] / "dataset.json").exists():
        return
    case_count = 0
    for case in create_progress_bar(iterable=dataset.train, desc="Reading CTs"):
        try:
            ct = reorient_volume(to_hounsfield_units(read_ct(case.ct)))
            labels = _build_label_map(dataset.reader.read_masks(case.mask, dataset.label_names), ct)
        except InputError as error:
            warn(f"{case.name} is skipped: {error}")
            continue
        foreground = Volume(labels.voxels > 0, ct.ijk_to_ras)
        region = downsample_volume(foreground, coarse_spacing_mm)
        box = compute_bounding_box(foreground, _MARGIN_MM)
        assert box
        for stage, image, target in (
            (COARSE_DIRECTORY, downsample_volume(ct, coarse_spacing_mm), Volume(region.voxels > 0, region.ijk_to_ras)),
            (FINE_DIRECTORY, ct.crop(box), labels.crop(box)),
        ):
            write_nifti(
                align_to_ras_axes(image),
                raw_directory / DATASET_NAMES[stage] / "imagesTr" / f"case{case_count:05d}_0000.nii.gz",
            )
            write_nifti(
                align_to_ras_axes(target),
                raw_directory / DATASET_NAMES[stage] / "labelsTr" / f"case{case_count:05d}.nii.gz",
            )
        case_count += 1
    if not case_count:
        raise InputError("none of the training patients' CTs can be used")
    for stage, names in ((COARSE_DIRECTORY, {1: "region"}), (FINE_DIRECTORY, dataset.label_names)):
        description = {
            "channel_names": {"0": "CT"},
            "labels": {"background": 0} | {name: label for label, name in names.items()},
            "numTraining": case_count,
            "file_ending": ".nii.gz",
            "overwrite_image_reader_writer": "NibabelIOWithReorient",
        }
        write_text(raw_directory / DATASET_NAMES[stage] / "dataset.json", json.dumps(description, indent=2))


def _build_label_map(masks: dict[int, Volume], ct: Volume) -> Volume:
    """Return a label map on the CT's grid. Where structures overlap, the smaller one takes precedence."""
    labels, voxel_count = np.zeros_like(ct.voxels, np.min_scalar_type(max(masks))), 0
    for label in sorted(masks, key=lambda label: -np.count_nonzero(masks[label].voxels) * masks[label].voxel_mm3):
        ijk = np.rint(ct.to_ijk(resample_to_grid(ct, masks[label]).get_foreground_points_ras())).astype(int)
        labels[tuple(ijk[((ijk >= 0) & (ijk < labels.shape)).all(axis=1)].T)] = label
        voxel_count += len(ijk)
    if np.count_nonzero(labels) <= voxel_count / 4:
        raise InputError("its mask lies mostly outside its CT")
    return Volume(labels, ct.ijk_to_ras)
