"""`--segmenter`: nnU-Net's real predictor on stand-in weights, which label a synthetic CT by its HU."""

import importlib.util
import json
import os
import shutil
import sys
from collections import OrderedDict

import nibabel
import numpy as np
import pydicom
import pytest
import torch

from example_studies import LEVELS
from input_files import write_series
from standin_weights import FINE_SPACING_MM, STRUCTURE_HU, create_coded_ct, write_model
from vertebra_fracture import InputError
from vertebra_fracture.cli import main
from vertebra_fracture.core import Listener, Segmentation
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.ct import report_stages, write_sanitized_checkpoint
from vertebra_fracture.ct.backends.checkpoints import read_checkpoint
from vertebra_fracture.ct.backends.fallback import predict_with_cpu_fallback
from vertebra_fracture.ct.model_directory import read_label_names
from vertebra_fracture.ct.regions import compute_bounding_box, downsample_volume, reorient_volume
from vertebra_fracture.ct.segmenter import segment
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_spine

pytest.importorskip("nnunetv2", reason="nnU-Net is not installed")
from vertebra_fracture.ct.backends import nnunet, predictor

NAMES = ["background", *(f"vertebrae_{level}" for level in LEVELS)]


@pytest.fixture(scope="module")
def spine():
    """Stored foot to head along the first axis, and right to left along the last."""
    aligned_spine = make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.45)}, FINE_SPACING_MM)
    return reorient_volume(aligned_spine, like=Volume(aligned_spine.voxels, np.diag([-1, 1, 1, 1])[:, [2, 1, 0, 3]]))


@pytest.fixture
def expected(spine):
    return sum(number * (spine.voxels == VERSE_NUMBERS[level]) for number, level in enumerate(LEVELS, 1))


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "Dataset001_é" / "Trainer__plans__3d_fullres", NAMES)


def predict_labels(ct, directory):
    """Run the backend in this process, which saves importing torch again."""
    return nnunet.segment_ct(Listener(), ct, "cpu", directory)


def update_file(file, **changes):
    if file.suffix == ".json":
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    else:
        torch.save(torch.load(file, weights_only=False) | changes, file)


def test_segment_uses_an_ensemble_of_a_trainer_that_is_not_installed(spine, expected, model, tmp_path, capsys):
    update_file(model / "fold_0" / "checkpoint_final.pth", trainer_name="TheHospitalsOwnTrainer")
    shutil.copytree(model / "fold_0", model / "fold_1")
    write_nifti(create_coded_ct(spine), tmp_path / "ct.nii.gz")
    command = ["segment", tmp_path / "ct.nii.gz", "--output", tmp_path / "mask.nii", "--segmenter", model.parent]
    assert main([*map(str, command), "--structures", "L1"]) == 0
    assert "Found: vertebrae_L1\n" in capsys.readouterr().out
    labels = nibabel.load(tmp_path / "mask.nii").get_fdata()
    np.testing.assert_array_equal(labels, expected * (spine.voxels == VERSE_NUMBERS["L1"]))


def test_segment_names_the_structures_that_missing_slices_cross(tmp_path, monkeypatch, capsys):
    def segment_by_hu(ct, *_):
        return Segmentation(Volume((ct.voxels // 100).clip(0), ct.ijk_to_ras), {3: "T11", 5: "L1"})

    aligned_spine = reorient_volume(make_synthetic_spine(LEVELS, {}, 3.0))
    write_series(create_coded_ct(aligned_spine), tmp_path / "series")
    height_mm = np.median(
        Volume(aligned_spine.voxels == VERSE_NUMBERS["L1"], aligned_spine.ijk_to_ras).get_foreground_points_ras()[:, 2]
    )
    files = (tmp_path / "series").iterdir()
    min(files, key=lambda file: abs(pydicom.dcmread(file).ImagePositionPatient[2] - height_mm)).unlink()
    monkeypatch.setattr("vertebra_fracture.ct.external.TotalSegmentator.segment", staticmethod(segment_by_hu))
    options = ["--segmenter", "totalsegmentator", "--output", str(tmp_path / "mask.nii")]
    assert main(["segment", str(tmp_path / "series"), *options]) == 0
    assert "Warning: the missing slices cross L1, whose" in capsys.readouterr().err


def test_the_fine_model_sees_the_located_region_expanded_where_it_intersects_a_structure(spine, expected, tmp_path):
    write_model(tmp_path / "coarse", ["background", "pancreas"], 3.0)  # takes all bone for its one label
    write_model(tmp_path / "fine", NAMES)
    (tmp_path / "segmenter.json").write_text('{"format": 1}')
    ct = create_coded_ct(spine)
    padded_ct = Volume(np.pad(ct.voxels, [(0, 0), (0, 40), (0, 0)], constant_values=-40), ct.ijk_to_ras)
    padded_ct.voxels[20:24, -6:-2, 20:24] = STRUCTURE_HU["vertebrae_L1"]  # a small distant component
    labels = predict_labels(padded_ct, tmp_path)
    np.testing.assert_array_equal(labels[:, :-40], expected)
    assert not labels[:, -40:].any()

    box = (slice(30, 60), slice(0, expected.shape[1]), slice(0, expected.shape[2]))
    assert nnunet._expand_box(box, Volume(expected, ct.ijk_to_ras)) == (slice(4, 86), *box[1:])


@pytest.mark.parametrize("reader", ["NibabelIOWithReorient", "SimpleITKIO"])
def test_the_network_gets_what_nnunets_own_reader_would_give_it(spine, model, tmp_path, monkeypatch, reader):
    from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    ct = Volume(np.random.default_rng(0).integers(-999, 999, (5, 6, 7), np.int16), spine.ijk_to_ras * [1, 2, 3, 1])
    write_nifti(ct, tmp_path / "ct.nii.gz")
    image, properties = recursive_find_reader_writer_by_name(reader)().read_images([str(tmp_path / "ct.nii.gz")])

    def return_input(_, channels, channel_properties, previous):
        np.testing.assert_array_equal(channels, image)
        np.testing.assert_allclose(channel_properties["spacing"], properties["spacing"])
        return channels[0]

    monkeypatch.setattr(nnUNetPredictor, "predict_single_npy_array", return_input)
    update_file(model / "plans.json", image_reader_writer=reader)
    np.testing.assert_array_equal(predict_labels(ct, model), ct.voxels)


def test_a_cascade_gets_its_first_stage_from_the_sibling_directory(spine, expected, model):
    first = model.with_name("Trainer__plans__3d_lowres")
    shutil.copytree(model, first)
    configuration = json.loads((model / "plans.json").read_text())["configurations"]["3d_fullres"]
    update_file(model / "plans.json", configurations={"3d_fullres": configuration | {"previous_stage": "3d_lowres"}})
    file = model / "fold_0" / "checkpoint_final.pth"
    weights = read_checkpoint(file)["network_weights"]
    for name in [name for name in weights if "stages.0.0.convs.0" in name and name.endswith("weight")]:
        hu = torch.tensor([0, *(STRUCTURE_HU[name] / 100 for name in NAMES[1:])])  # it reads the first stage alone
        weights[name] = hu.reshape(1, -1, 1, 1, 1)
    update_file(file, network_weights=weights)
    np.testing.assert_array_equal(predict_labels(create_coded_ct(spine), model), expected)
    shutil.rmtree(first)
    nnunet._load_predictors.cache_clear()
    with pytest.raises(InputError, match="needs Trainer__plans__3d_lowres beside it"):
        predict_labels(create_coded_ct(spine), model)


def test_no_code_that_a_model_directory_names_is_executed(spine, model, tmp_path):
    class Directory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    file = model / "fold_0" / "checkpoint_final.pth"
    assert read_checkpoint(file)["_best_ema"] == 0.5
    update_file(file, logging=Directory())
    with pytest.raises(InputError, match=r"mkdir, and only weights and plain values are loaded"):
        predict_labels(create_coded_ct(spine), model)
    torch.save(Directory(), file, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"not in the format of torch\.save"):
        predict_labels(create_coded_ct(spine), model)
    plans = json.loads((model / "plans.json").read_text())["configurations"]
    for name in ("os.mkdir", "torch.nn.modules.module.torch.os.mkdir"):
        architecture = plans["3d_fullres"]["architecture"]
        architecture["arch_kwargs"] |= {"nonlin": name, "nonlin_kwargs": {"path": str(tmp_path / "made")}}
        architecture["_kw_requires_import"].append("nonlin")
        update_file(model / "plans.json", configurations=plans)
        with pytest.raises(InputError, match="no layer of torch"):
            predict_labels(create_coded_ct(spine), model)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "dataset",
    [
        {"labels": {"background": 0, "pancreas": 1, "tumour": "2", "ignore": 3}},
        {"labels": {"background": 0, "pancreas": [1, 2], "tumour": [2]}, "regions_class_order": [1, 2]},
        {"labels": {"0": "background", "1": "pancreas", "2": "tumour"}},
    ],
)
def test_names_come_from_dataset_json(dataset, tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps(dataset))
    assert read_label_names(tmp_path / "dataset.json") == {1: "pancreas", 2: "tumour"}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "no such directory"),
        (lambda model: (model / "plans.json").unlink(), "it has no plans.json"),
        (lambda model: (model / "dataset.json").write_text("{"), "cannot read .*dataset.json"),
        (lambda model: shutil.rmtree(model / "fold_0"), "no trained weights"),
        (lambda model: update_file(model / "dataset.json", channel_names={"0": "CT", "1": "PET"}), "needs 2 images"),
        (
            lambda model: update_file(model / "dataset.json", labels={"pancreas": 1}),
            "no structure 'vertebrae'; it knows panc",
        ),
        (lambda model: (model / "segmenter.json").write_text('{"format": 1}'), "training has not finished"),
        (lambda model: (model / "segmenter.json").write_text('{"format": 2}'), "has format 2"),
    ],
)
def test_an_invalid_directory_is_rejected_before_the_worker_starts(spine, model, corrupt, message):
    corrupt(model)
    with pytest.raises(InputError, match=message):
        segment(create_coded_ct(spine), ["vertebrae"], segmenter=model, progress=pytest.fail)


def test_a_gpu_failure_falls_back_to_the_cpu(monkeypatch):
    def predict_on_cpu_only(device):
        if device.type != "cpu":
            raise NotImplementedError("Conv3D is not supported on MPS")
        return np.ones((2, 2, 2))

    monkeypatch.setattr("vertebra_fracture.ct.backends.fallback.select_device", lambda name: (torch.device(name), ()))
    warnings = []
    with report_stages(Listener(warn=warnings.append)) as reporter:
        assert predict_with_cpu_fallback(predict_on_cpu_only, "mps", reporter).all()
    assert warnings[0].startswith("the GPU (mps) failed, so the CPU is used: Conv3D")


def test_library_output_becomes_progress_and_warnings():
    messages, warnings = [], []
    with report_stages(Listener(messages.append, warnings.append)) as reporter:
        reporter.start_stage("Segmenting", torch.device("cuda"))
        for _ in range(2):
            print("Prediction on device was unsuccessful, probably due to a lack of memory.")
            print(" 50%|#####     | 4/8", file=sys.stderr)
    assert messages == ["Segmenting on the GPU", "Segmenting on the GPU: 50%"]
    assert warnings == ["the GPU has too little memory, so part of the work moves to the CPU"]


def test_a_sanitized_checkpoint_holds_only_what_torchs_restricted_loader_accepts(model, tmp_path):
    source = model / "fold_0" / "checkpoint_final.pth"
    update_file(source, logging=OrderedDict(losses=[np.float32(0.25), np.zeros(3)]))
    write_sanitized_checkpoint(source, tmp_path / "copy.pth", trainer_name="other")
    checkpoint = torch.load(tmp_path / "copy.pth", weights_only=True)
    assert (checkpoint["logging"], checkpoint["trainer_name"]) == ({"losses": [0.25, None]}, "other")


def test_a_safetensors_checkpoint_loads_or_names_the_version_that_it_needs(spine, expected, model):
    source = model / "fold_0" / "checkpoint_final.pth"
    checkpoint, target = torch.load(source, weights_only=False), source.with_suffix(".safetensors")
    source.rename(target)
    if importlib.util.find_spec("nnunetv2.utilities.checkpoints"):
        importlib.import_module("nnunetv2.utilities.checkpoints").save_checkpoint_file(checkpoint, str(target))
        np.testing.assert_array_equal(predict_labels(create_coded_ct(spine), model), expected)
    else:
        with pytest.raises(InputError, match=r"needs nnU-Net 2\.9"):
            predict_labels(create_coded_ct(spine), model)


def test_the_weights_stay_loaded_until_a_file_changes(spine, expected, model, monkeypatch):
    loaded_paths, ct = [], create_coded_ct(spine)

    def record_and_sanitize(source, target, **overrides):
        loaded_paths.append(source)
        write_sanitized_checkpoint(source, target, **overrides)

    monkeypatch.setattr(predictor, "write_sanitized_checkpoint", record_and_sanitize)
    for _ in range(2):
        np.testing.assert_array_equal(predict_labels(ct, model), expected)
    assert len(loaded_paths) == 1
    update_file(loaded_paths[0], current_epoch=2)
    predict_labels(ct, model)
    assert len(loaded_paths) == 2


def test_a_downsampled_volume_keeps_its_position():
    grid = Volume(np.zeros((13, 9, 4)), np.array([[0, -1, 0, 5], [0.7, 0, 0, 6], [0, 0, 5, 7], [0, 0, 0, 1]]))
    ramp = Volume(grid.to_ras(np.moveaxis(np.indices(grid.voxels.shape), 0, -1)) @ [1, 2, 3], grid.ijk_to_ras)
    downsampled = downsample_volume(ramp, 3.0)
    assert downsampled.voxels.shape == (3, 3, 4)
    np.testing.assert_allclose(
        downsampled.voxels.ravel(), downsampled.get_foreground_points_ras() @ [1, 2, 3], atol=1e-4
    )
    downsampled.voxels[...] = 0
    downsampled.voxels[1, 1, 2] = 1
    assert compute_bounding_box(downsampled, 0.0, ramp) == (slice(4, 8), slice(3, 6), slice(2, 3))
