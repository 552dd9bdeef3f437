"""A file loaded into Slicer gives what the same file gives on the command line."""

import numpy as np
import pytest
import slicer

import vertebra_fracture
from shared_data import DATA, needs_data
from slicer_host import files
from slicer_host.panel_driver import LEVELS, add_phantom, create_phantom
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs import read_vertebrae
from VertebraFractureLib.scene.input_nodes import read_source
from VertebraFractureLib.state.source import read_masks

LOADERS = {
    "segmentation": files.load_segmentation,
    "label map": lambda path: files.load_volume(path, label_map=True),
    "volume": files.load_volume,
}
CASES = [
    ("train/verse/sub-verse004_seg-vert_msk.nii.gz", "segmentation"),
    ("train/verse/sub-verse005_seg-vert_msk.nii.gz", "label map"),
    ("train/totalsegmentator/s0328/segmentations/vertebrae_T12.nii.gz", "segmentation"),
    ("formats/slicer-exports/ct328 segmentation TS.seg.nrrd", "segmentation"),
    ("formats/slicer-exports/ct328_seg_MONAI.nrrd", "label map"),
    ("formats/slicerio/SegmentationOverlapping.seg.nrrd", "segmentation"),
    ("formats/level-subset/example_ts_output.nii.gz", "volume"),
    ("formats/tptbox/sub-ct_seg-subreg_label-22_msk.nii.gz", "label map"),
    ("formats/totalsegmentator-example/totalseg.nii.gz", "segmentation"),
    ("formats/totalsegmentator-example/totalseg_vertebrae_pp_refined.nii.gz", "label map"),
    ("formats/totalsegmentator-example/example_seg_mr.nii.gz", "segmentation"),
    ("formats/totalsegmentator-example/example_seg_roi_subset.nii.gz", "label map"),
]


def summarize_masks(read):
    """Return each level's voxel count and center, or the error message without its file name prefix."""
    try:
        masks = read()
    except InputError as error:
        return str(error).split(": ", 1)[1]
    return {
        mask.level: pytest.approx(
            [mask.volume.voxels.sum(), *mask.volume.to_ras(np.argwhere(mask.volume.voxels).mean(axis=0))], abs=0.01
        )
        for mask in masks
    }


def assert_same_vertebrae(first, second):
    first, second = summarize_masks(first), summarize_masks(second)
    assert first == (
        second
        if isinstance(second, str)
        else {level: approximation.expected for level, approximation in second.items()}
    )


@needs_data
@pytest.mark.parametrize(("file", "loader_name"), CASES)
def test_nodes_and_files_give_the_same_vertebrae_or_refusal(host, file, loader_name):
    node = LOADERS[loader_name](DATA / file)
    host.clear_messages()  # Slicer's readers warn about floats
    assert_same_vertebrae(lambda: read_masks(read_source(node), None), lambda: read_vertebrae(DATA / file))


@needs_data
def test_the_panel_and_the_library_give_the_same_findings_with_a_ct(driver):
    mask, ct = (DATA / f"formats/totalsegmentator-example/{name}.nii.gz" for name in ("totalseg", "example_ct"))
    expected = vertebra_fracture.analyze(mask, ct).vertebrae
    findings = driver.run_analysis(files.load_volume(mask, label_map=True), files.load_volume(ct)).study.vertebrae
    assert any(finding.density_hu for finding in expected)
    for actual, expected_finding in zip(findings, expected, strict=True):
        assert (actual.level, actual.reason, actual.grade) == (
            expected_finding.level,
            expected_finding.reason,
            expected_finding.grade,
        )
        assert actual.center_ras == pytest.approx(expected_finding.center_ras, abs=0.01)
        assert (actual.probability, actual.density_hu) == pytest.approx(
            (expected_finding.probability, expected_finding.density_hu), abs=0.005
        )


def test_an_exported_label_map_keeps_its_names(host):
    source = add_phantom()
    exported = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    assert slicer.modules.segmentations.logic().ExportAllSegmentsToLabelmapNode(source, exported)
    assert_same_vertebrae(
        lambda: read_masks(read_source(exported), None), lambda: read_vertebrae(create_phantom(), "verse")
    )


def test_segments_in_several_layers_or_only_as_surfaces_are_read(host):
    source = add_phantom()
    segmentation = source.GetSegmentation()
    segmentation.SeparateSegmentLabelmap(segmentation.GetNthSegmentID(2))
    assert segmentation.GetNumberOfLayers() == 2
    assert_same_vertebrae(
        lambda: read_masks(read_source(source), None), lambda: read_vertebrae(create_phantom(), "verse")
    )
    source.SetReferenceImageGeometryParameterFromVolumeNode(files.add_volume(create_phantom(), "grid"))
    source.CreateClosedSurfaceRepresentation()
    source.SetSourceRepresentationToClosedSurface()
    source.RemoveBinaryLabelmapRepresentation()
    assert tuple(mask.level for mask in read_masks(read_source(source), None)) == LEVELS
    assert not segmentation.ContainsRepresentation("Binary labelmap")


def test_a_mask_that_was_loaded_as_a_plain_volume_is_analysed_as_a_mask(driver):
    unknown = Volume(create_phantom().voxels * 9, create_phantom().ijk_to_ras)
    driver.run_analysis(ct=files.add_volume(unknown, "unknown numbers"))
    assert "Numbering" in driver.status and "--labels" not in driver.status
    driver.run_analysis(ct=files.add_volume(create_phantom(), "mask"))
    assert driver.summary.startswith("Vertebral fracture at L1") and "HU" not in driver.get_rows()["L1"]
