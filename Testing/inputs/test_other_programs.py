"""Files and directory trees as other programs write them."""

import json
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from input_files import assert_masks_match, convert_to_simpleitk
from vertebra_fracture import InputError
from vertebra_fracture.core import SNOMED_CT, Volume
from vertebra_fracture.inputs import discover_studies, read_study, read_vertebrae, write_nifti
from vertebra_fracture.inputs.fingerprint import measure_input_size

MOOSE_RUNS = ("moosez-2026-01-05-09-00-00", "moosez-2026-02-01-10-30-00")


def write_moose_subject(directory, spine, ct, levels):
    """Write two runs of two models. The label numbers fit no convention, so only the names give the levels."""
    label_map = Volume(np.where(spine.voxels, 7 * spine.voxels, 0).astype(np.uint8), spine.ijk_to_ras)
    names = {"vertebrae": [f"vertebra_{level}" for level in levels.values()], "organs": ["liver", "spleen", "a", "b"]}
    for run in MOOSE_RUNS:
        (output_directory := directory / run / "segmentations").mkdir(parents=True)
        (directory / run / "stats").mkdir()
        for model, model_names in names.items():
            write_nifti(label_map, output_directory / f"clin_CT_{model}_segmentation_CT_{directory.name}.nii.gz")
            entries = {7 * number: {"name": name} for number, name in zip(levels, model_names, strict=True)}
            path = output_directory / f"clin_CT_{model}_organ_indices.json"
            path.write_text(json.dumps({"organ_indices": entries}))
    for modality in ("CT", "PT"):
        write_nifti(ct, directory / f"{modality}_{directory.name}.nii.gz")
    return output_directory / f"clin_CT_vertebrae_segmentation_CT_{directory.name}.nii.gz"


def test_moose_tree(tmp_path, spine, ct, levels):
    masks = {name: write_moose_subject(tmp_path / name, spine, ct, levels) for name in ("S1", "S2")}
    discovery = discover_studies(tmp_path)
    expected = [(name, mask, tmp_path / name / f"CT_{name}.nii.gz") for name, mask in masks.items()]
    assert [(study.name, study.mask, study.ct) for study in discovery.studies] == expected
    assert {path.name for path in discovery.skipped} == {MOOSE_RUNS[0], "PT_S1.nii.gz", "PT_S2.nii.gz"}

    mask = masks["S1"]
    names_file = mask.with_name("clin_CT_vertebrae_organ_indices.json")
    assert measure_input_size(mask, is_ct=False) == mask.stat().st_size + names_file.stat().st_size
    for source in (mask, *mask.parents[:3]):
        scan = read_study(source)
        assert_masks_match(scan.masks, spine, levels)
        assert scan.files == (mask, names_file)
    assert_masks_match(read_vertebrae(mask.rename(tmp_path / "copy.nii.gz"), names_file), spine, levels)
    with pytest.raises(InputError, match="named 'liver'"):
        read_study(mask.with_name("clin_CT_organs_segmentation_CT_S1.nii.gz"))
    masks["S2"].with_name(names_file.name).write_text("{")
    with pytest.raises(InputError, match=r"organ_indices\.json are damaged"):
        read_study(masks["S2"])


def test_scenes_and_analyze_files_get_conversion_advice(tmp_path, spine):
    nibabel.save(nibabel.AnalyzeImage(spine.voxels.astype(np.uint8), None), tmp_path / "mask.hdr")
    zipfile.ZipFile(tmp_path / "scene.mrb", "w").close()
    advice = {"mask.hdr": "save it as .nii.gz", "mask.img": "save it as .nii.gz", "scene.mrb": "as .seg.nrrd"}
    write_nifti(spine, tmp_path / "case_seg.nii.gz")
    skipped = discover_studies(tmp_path).skipped
    for name, expected in advice.items():
        assert expected in skipped[tmp_path / name]
        with pytest.raises(InputError, match=expected):
            read_study(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "code_level", "identifier", "expected"),
    [
        ("L1 vertebra", "L1", "vertebrae_L6", "L6"),  # TotalSegmentator 3.0.1 gives L6 the code of L1
        ("Segment 1", "L1", "vertebrae_L6", "L6"),
        ("L5", "L1", "vertebrae_L6", "L5"),  # the user renamed it
        ("L2 vertebra", "L2", "vertebrae_L1", "L2"),  # the user chose another term
        ("Segment 1", "L2", "Segment_1", "L2"),
    ],
)
def test_segment_whose_code_and_id_disagree(tmp_path, spine, name, code_level, identifier, expected):
    image = convert_to_simpleitk(Volume((spine.voxels == 20).astype(np.uint8), spine.ijk_to_ras))
    tags = f"TerminologyEntry:list~SCT^123037004^Structure~SCT^{SNOMED_CT[code_level]}^{code_level} vertebra~^^|"
    for field, value in {"Name": name, "ID": identifier, "Tags": tags}.items():
        image.SetMetaData(f"Segment0_{field}", value)
    sitk.WriteImage(image, tmp_path / "mask.seg.nrrd")
    assert [mask.level for mask in read_vertebrae(tmp_path / "mask.seg.nrrd")] == [expected]
