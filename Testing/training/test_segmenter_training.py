"""Training through the real nnU-Net for a few steps."""

import json
import re
from dataclasses import asdict

import nibabel
import numpy as np
import pytest

from standin_weights import STRUCTURE_HU, create_coded_ct
from vertebra_fracture import InputError
from vertebra_fracture.comparison import compare
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.ct.model_directory import read_segmenter_directory
from vertebra_fracture.ct.regions import compute_bounding_box, reorient_volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_spine
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.segmenter.cases import collect_cases
from vertebra_fracture_train.segmenter.raw_data import write_raw_data

pytest.importorskip("nnunetv2", reason="nnU-Net is not installed")

LEVELS, PANCREAS = ["T12", "L1"], 40
LABEL_NAMES = {1: "vertebrae_T12", 2: "vertebrae_L1", 3: "pancreas"}


@pytest.fixture(scope="module")
def scan():
    mask = make_synthetic_spine(LEVELS, {}, 3.0)
    ct = create_coded_ct(mask)
    mask.voxels[3:6, -5:-1, 5:10], ct.voxels[3:6, -5:-1, 5:10] = PANCREAS, STRUCTURE_HU["pancreas"]
    return ct, mask


@pytest.fixture
def directory(scan, tmp_path):
    """Anna has two scans, exported from Slicer with cropped masks. Ben's is as in the TotalSegmentator data set."""
    ct, mask = scan
    directory, names = tmp_path / "scans é", {VERSE_NUMBERS[level]: level for level in LEVELS} | {PANCREAS: "pancreas"}
    permuted_ct = reorient_volume(ct, like=Volume(ct.voxels, np.diag([1, -1, -1, 1])[:, [1, 2, 0, 3]]))
    for name in ("a1", "a2", "c"):
        write_nifti(permuted_ct, directory / f"{name}_ct.nii.gz")
        write_nifti(mask.crop(compute_bounding_box(mask, 0.0)), directory / f"{name}_seg.nii.gz", names)
    (directory / "grades.csv").write_text("scan,patient,level,grade\na1,anna,L1,0\na2,anna,L1,\nc,cleo,L1,0\n")
    write_nifti(ct, directory / "ben" / "ct.nii.gz")
    for number, name in zip(names, ("vertebrae_T12", "vertebrae_L1", "Pancreas"), strict=True):
        write_nifti(
            Volume(mask.voxels == number, mask.ijk_to_ras), directory / "ben" / "segmentations" / f"{name}.nii.gz"
        )
    return directory


def collect_test_cases(*folders, structures=(), held_out=(), seed=0, warn=pytest.fail):
    return collect_cases(folders, None, None, structures, held_out, seed, warn)


def test_training_resumes_and_scores_a_held_out_patient_as_compare_does(directory, tmp_path, monkeypatch, capsys):
    def interrupt(message):
        if message.startswith("Fine model: epoch 1 "):
            raise KeyboardInterrupt

    output = tmp_path / "modèle"
    command = ["segmenter", str(directory), "--output", str(output), "--preset", "small", "--held-out", "Cleo"]
    command += ["--steps", "3", "--checkpoint-every", "1", "--spacing", "4", "--device", "cpu"]
    with monkeypatch.context() as patch:
        patch.setattr("vertebra_fracture.cli.console.print_progress", interrupt)
        assert main(command) == 1
    with pytest.raises(InputError, match="training has not finished"):
        read_segmenter_directory(output)
    assert main([*command, "--seed", "1"]) == 2
    assert "differs in seed" in capsys.readouterr().err

    assert main(command) == 0
    printed = capsys.readouterr()
    assert "Resuming" in printed.err and "coarse model" not in printed.err and "epoch 1 of" not in printed.err
    assert read_segmenter_directory(output).fine.names == LABEL_NAMES and not (output / "work").exists()
    assert json.loads((output / "fine" / "dataset.json").read_text())["numTraining"] == 3
    shared_files = [path for path in output.rglob("*") if path.is_file()]
    assert not [
        path
        for path in shared_files
        if ".nii" in path.name
        or (re.search(rb"cleo|anna|scans ", path.read_bytes()) and path.suffix in (".json", ".txt"))
    ]
    scores = json.loads((tmp_path / "modèle_held_out" / "scores.json").read_text())
    by_name = {
        structure.pop("name").removeprefix("vertebrae_"): structure for structure in scores["scans"]["c"]["structures"]
    }
    compared = compare(directory / "c_seg.nii.gz", tmp_path / "modèle_held_out" / "c_seg.nii.gz")
    assert compared.structures and list(by_name) == [*LEVELS, "pancreas"]
    for structure in compared.structures:
        assert {"name": structure.name, **by_name[structure.name]} == pytest.approx(asdict(structure))
    assert all(by_name[name]["dice"] == 0 for name in compared.only_in_reference)
    assert f"structures: {np.mean([structure['dice'] for structure in by_name.values()]):.3f}" in printed.out


def test_nnunet_gets_labels_that_lie_on_their_ct_in_every_layout(directory, tmp_path):
    dataset = collect_test_cases(directory, held_out=["cleo"])
    assert dataset.label_names == LABEL_NAMES and set(dataset.scan_counts.values()) == {3}
    write_raw_data(dataset, tmp_path / "raw", 6.0, pytest.fail)
    for number in range(3):
        coarse, region, image, labels = (
            nibabel.load(tmp_path / "raw" / dataset / file).get_fdata()
            for dataset in ("Dataset001_coarse", "Dataset002_fine")
            for file in (f"imagesTr/case0000{number}_0000.nii.gz", f"labelsTr/case0000{number}.nii.gz")
        )
        for label, name in LABEL_NAMES.items():
            np.testing.assert_array_equal(labels == label, image == STRUCTURE_HU[name])
        np.testing.assert_array_equal(region == 1, coarse > -40)


def test_the_split_is_by_patient_and_a_corrected_mask_changes_the_digest(directory, scan):
    held_out = {tuple(case.name for case in collect_test_cases(directory, seed=seed).held_out) for seed in range(8)}
    assert held_out == {("a1", "a2"), ("ben",), ("c",)}
    before = collect_test_cases(directory, held_out=["cleo"]).digest
    write_nifti(
        Volume(scan[1].voxels == 19, scan[1].ijk_to_ras), directory / "ben" / "segmentations" / "Pancreas.nii.gz"
    )
    assert collect_test_cases(directory, held_out=["cleo"]).digest != before


def test_unnamed_masks_in_a_separate_directory_take_the_requested_name(scan, tmp_path):
    ct, mask = scan
    for name in ("p1", "p2", "p3"):
        write_nifti(Volume(mask.voxels == PANCREAS, mask.ijk_to_ras), tmp_path / "labelsTr" / f"{name}.nii.gz")
    for name in ("p1", "p2"):
        write_nifti(ct, tmp_path / "imagesTr" / f"{name}_0000.nii.gz")
    warnings = []
    dataset = collect_test_cases(
        tmp_path / "imagesTr", tmp_path / "labelsTr", structures=["pancreas"], warn=warnings.append
    )
    assert dataset.label_names == {1: "pancreas"} and warnings == ["skipped scans without a CT: p3"]
    with pytest.raises(InputError, match="need two patients"):
        collect_test_cases(tmp_path, warn=warnings.append)
    assert "p2 is skipped: its labels have no names" in warnings[-1]
    (tmp_path / "dataset.json").write_text('{"labels": {"0": "background", "1": "gland"}}')
    assert collect_test_cases(tmp_path, warn=warnings.append).label_names == {1: "gland"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--structures", "pankreas"], "did you mean pancreas?"),
        (["--held-out", "dora"], "dora is not among the usable patients"),
        (["--held-out", "anna", "ben", "cleo"], "none is left for training"),
        (["--output", "{directory}/model"], "--output must lie outside"),
        (["--output", "{directory}/.."], "holds other files"),
    ],
)
def test_invalid_options_are_rejected_and_nothing_is_written(directory, tmp_path, capsys, options, message):
    before = set(tmp_path.rglob("*"))
    options = [option.format(directory=directory) for option in options]
    assert main(["segmenter", str(directory), "--output", str(tmp_path / "model"), *options]) == 2
    assert message in capsys.readouterr().err and set(tmp_path.rglob("*")) == before
