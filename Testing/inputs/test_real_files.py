from dataclasses import replace

import nibabel
import numpy as np
import pytest

from input_files import assert_masks_match
from shared_data import DATA, needs_data
from vertebra_fracture import InputError
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_segments, read_study
from vertebra_fracture.inputs.conventions import CONVENTIONS
from vertebra_fracture.inputs.discovery import discover_studies
from vertebra_fracture.inputs.labelmap import assign_levels

pytestmark = needs_data

LUMBAR = "L1 L2 L3 L4 L5"
EXAMPLE = "formats/totalsegmentator-example"


def load_volume(path):
    """Load a volume without its label names and its file name."""
    image = nibabel.load(DATA / path)
    return Volume(np.asanyarray(image.dataobj), image.affine)


def read_levels(source):
    return " ".join(mask.level for mask in read_study(source).masks)


@pytest.mark.parametrize(
    ("path", "levels"),
    [
        ("formats/level-subset/example_ts_output.nii.gz", "T8 T10 L4"),
        (
            "formats/slicer-exports/ct327_seg_pred.nrrd",
            f"C2 C6 C7 T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 {LUMBAR} sacrum",
        ),
        ("formats/slicer-exports/ct328 segmentation TS.seg.nrrd", f"T9 T10 T11 T12 {LUMBAR} S1 sacrum"),
        ("formats/slicer-exports/ct328_seg_MONAI.nrrd", f"T8 T9 T10 T11 T12 {LUMBAR} sacrum"),
        (f"{EXAMPLE}/example_seg_fast_force_split.nii.gz", f"T11 T12 {LUMBAR} S1 sacrum"),
        (f"{EXAMPLE}/totalseg.nii.gz", f"T11 T12 {LUMBAR} S1"),
        (f"{EXAMPLE}/totalseg_vertebrae_pp_refined.nii.gz", f"T12 {LUMBAR}"),
        ("formats/totalsegmentator-s0009", f"T9 T10 T11 T12 {LUMBAR}"),
        ("formats/tptbox/sub-ct_seg-vert_label-22_msk.nii.gz", "L2 L3 L4"),
        ("train/verse/sub-verse013_seg-vert_msk.nii.gz", "L1"),
    ],
)
def test_levels(path, levels):
    assert read_levels(DATA / path) == levels


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (f"{EXAMPLE}/example_seg_mr.nii.gz", "under one label"),
        (f"{EXAMPLE}/totalseg_vertebrae_body.nii.gz", "under one label"),
        (f"{EXAMPLE}/example_seg_roi_subset.nii.gz", "no vertebrae found.*liver"),
        ("formats/slicerio/Segmentation.seg.nrrd", "lumbar vertebral column"),
        ("formats/slicerio/SegmentationOverlapping.seg.nrrd", "lumbar vertebral column"),
        ("formats/tptbox/sub-ct_seg-subreg_label-22_msk.nii.gz", "parts of vertebrae"),
    ],
)
def test_rejection_names_cause_and_persists_without_label_names(path, cause):
    with pytest.raises(InputError, match=cause):
        read_study(DATA / path)
    if path.endswith(".nii.gz"):
        with pytest.raises(InputError):
            read_study(load_volume(path))


@pytest.mark.parametrize(
    "path",
    [
        f"{EXAMPLE}/example_ct.nii.gz",
        "formats/totalsegmentator-s0009/ct.nii.gz",
        "formats/tptbox/sub-ct_label-22_ct.nii.gz",
        "train/totalsegmentator/s0002/ct.nii.gz",  # not quite orthonormal
        "train/totalsegmentator/s0003/ct.nii.gz",
    ],
)
def test_cts_equal_nibabels(path):
    ct, expected = read_study(DATA / path).ct, load_volume(path)
    np.testing.assert_array_equal(ct.voxels, expected.voxels)
    np.testing.assert_array_equal(ct.ijk_to_ras, expected.ijk_to_ras)


def test_ct_exported_by_slicer():
    assert read_study(DATA / "formats/slicerio/CTChest4.nrrd").ct.voxels.shape == (128, 128, 34)


def test_masks_equal_nibabels():
    path = "train/verse/sub-verse004_seg-vert_msk.nii.gz"
    assert_masks_match(
        read_study(DATA / path).masks, load_volume(path), {n: CONVENTIONS["verse"][n] for n in range(16, 25)}
    )


def test_every_training_mask_is_read_and_verse_needs_no_file_name():
    studies = discover_studies(DATA / "train").studies
    assert (len(studies), sum(study.ct is not None for study in studies)) == (26, 2)
    levels = {study: read_levels(study.mask) for study in studies}
    assert sum(len(set(expected.split()) - {"S1", "sacrum"}) for expected in levels.values()) == 253
    for study, expected in levels.items():
        if study.mask.is_file() and " " in expected:
            image = nibabel.load(study.mask)
            assert read_levels(nibabel.Nifti1Image(image.dataobj, image.affine)) == expected


def test_unnamed_automatic_masks_need_no_option():
    spans = [read_levels(path).split() for path in sorted((DATA / "check").glob("*.nii.gz"))]
    assert " ".join(f"{levels[0]}-{levels[-1]}" for levels in spans) == (
        "C6-L5 T12-L5 T11-L6 T8-L5 T8-L5 T12-L5 C6-L5 C4-L5 C1-L6 C6-T12 T9-L5 C1-L5"
    )


@pytest.mark.parametrize("tool", ["vista3d", "skellytour-medium", "skellytour-high", "totalspineseg", "abdomenatlas"])
def test_renumbered_real_spine_is_identified_or_error_lists_its_levels(tool):
    segments = read_segments(DATA / "train/verse/sub-verse009_seg-vert_msk.nii.gz")
    numbers = {level: number for number, level in CONVENTIONS[tool].items()}
    for span in (slice(12), slice(11), slice(-5, None), slice(None)):
        levels = [CONVENTIONS["verse"][segment.number] for segment in segments[span]]
        renumbered = [
            replace(segment, number=numbers[level]) for segment, level in zip(segments[span], levels, strict=True)
        ]
        if tool == "abdomenatlas":  # one level from TotalSegmentator's vertebrae_mr
            with pytest.raises(InputError, match=rf"abdomenatlas \({levels[0]} to {levels[-1]}"):
                assign_levels(renumbered)
        else:
            assert list(assign_levels(renumbered).values()) == levels
