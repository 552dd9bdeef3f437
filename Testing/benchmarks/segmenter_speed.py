"""Times `analyze` from a CT of 512 x 512 x 400 to findings, cold, with the built-in segmenter.

    PYTHONPATH=Testing python Testing/benchmarks/segmenter_speed.py CT [--totalsegmentator]

CT is a scan of the trunk, whose upper 400 mm are resampled to that size. `--totalsegmentator` also times
TotalSegmentator's vertebra route, with random networks of nnU-Net's standard size. Since those cannot locate the spine,
they get the CT already cropped to it, which favours them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import standin_weights
from vertebra_fracture import ct as segmenters
from vertebra_fracture import inputs, models
from vertebra_fracture.core import Listener, Volume
from vertebra_fracture.ct.builtin import load_network
from vertebra_fracture.ct.builtin.segmenter import outline_vertebrae

SHAPE, SPACING_MM = (512, 512, 400), np.array([0.75, 0.75, 1.0])
LENGTH_FACTOR = 10
CROP_MARGIN_MM = 20.0
PATCH_SHAPES = {"locator": [112, 112, 128], "vertebrae": [128, 128, 128], "bodies": [128, 128, 128]}
STAGE_WIDTHS = [32, 64, 128, 256, 320, 320]


def create_test_ct(path):
    source = segmenters.reorient_volume(inputs.read_ct(path))
    steps, last_ijk = SPACING_MM / source.spacing_mm, np.subtract(source.voxels.shape, 1)
    start_ijk = (last_ijk - steps * np.subtract(SHAPE, 1)) * [0.5, 0.5, 1]
    voxels = ndimage.affine_transform(source.voxels, steps, start_ijk, SHAPE, np.int16, order=1, cval=-1000)
    voxels += np.random.default_rng(0).integers(-20, 21, SHAPE, np.int16)  # so that it decompresses as slowly as a scan
    return Volume(voxels, np.diag([*SPACING_MM, 1]))


def time_command(*arguments):
    """Return the wall time in seconds and the peak memory in GB of one `vertebra-fracture` process."""
    start_s = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "vertebra_fracture", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return time.perf_counter() - start_s, usage.ru_maxrss / 1e6


def time_outlining(ct):
    """Return the seconds from voxels to unnamed vertebrae, for `ct` and for `LENGTH_FACTOR` copies end to end."""
    network = models.fuse_for_inference(load_network(segmenters.find_builtin_weights(segmenters.BUILTIN))[0])
    for count in (1, LENGTH_FACTOR):
        repeated_ct = Volume(np.tile(ct.voxels, count), ct.ijk_to_ras)
        start_s = time.perf_counter()
        outline_vertebrae(models.NetworkRunner(network, "cpu"), repeated_ct, Listener())
        yield time.perf_counter() - start_s


def write_full_size_models(directory):
    """Write random networks whose last layer labels every voxel as L1, so that every stage runs on the whole image."""
    import torch
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    standin_weights.write_standin_weights(directory)
    for role, patch_shape in PATCH_SHAPES.items():
        model_directory = directory.joinpath(*standin_weights.get_standin_models()[role].directory.parts[-2:])
        labels = json.loads((model_directory / "dataset.json").read_text())["labels"]
        widths = STAGE_WIDTHS[: 5 if role == "locator" else 6]
        shape = {
            "n_stages": len(widths),
            "features_per_stage": widths,
            "kernel_sizes": 3,
            "strides": [1] + [2] * (len(widths) - 1),
            "n_conv_per_stage": 2,
            "n_conv_per_stage_decoder": 2,
        }
        layers = {"conv_op": "Conv3d", "norm_op": "InstanceNorm3d", "nonlin": "LeakyReLU"}
        classes = {key: getattr(torch.nn, name) for key, name in layers.items()}
        network = PlainConvUNet(1, num_classes=len(labels), norm_op_kwargs={}, **classes, **shape)
        network.decoder.seg_layers[-1].bias.data[labels["vertebrae_L1"]] = 100

        plans_path, checkpoint_path = model_directory / "plans.json", next(model_directory.rglob("*.pth"))
        plans = json.loads(plans_path.read_text())
        configuration = plans["configurations"]["3d_fullres"]
        configuration["patch_size"] = patch_shape
        configuration["architecture"] |= {
            "arch_kwargs": shape | {key: f"torch.nn.{name}" for key, name in layers.items()} | {"norm_op_kwargs": {}},
            "_kw_requires_import": list(layers),
        }
        plans_path.write_text(json.dumps(plans))
        checkpoint = torch.load(checkpoint_path, weights_only=False)
        torch.save(checkpoint | {"network_weights": network.state_dict()}, checkpoint_path)
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ct", type=Path, metavar="CT")
    parser.add_argument("--totalsegmentator", action="store_true")
    arguments = parser.parse_args()
    ct = create_test_ct(arguments.ct)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        inputs.write_nifti(ct, ct_path := directory / "ct.nii.gz")
        options = ("--segmenter", "builtin", "--device", "cpu", "--output", directory / "results")
        builtin_s, memory_gb = time_command("analyze", ct_path, *options)
        print(f"Built-in segmenter, file to report: {builtin_s:.1f} s, {memory_gb:.2f} GB", flush=True)
        if arguments.totalsegmentator:
            mask = inputs.open_nifti(next(directory.glob("results/*_vertebrae.nii.gz"))).load()
            inputs.write_nifti(ct.crop(segmenters.compute_bounding_box(mask, CROP_MARGIN_MM)), ct_path)
            os.environ["TOTALSEG_WEIGHTS_PATH"] = str(write_full_size_models(directory / "weights"))
            options = ("--segmenter", "totalsegmentator", "--device", "cpu", "--output", directory / "mask.nii.gz")
            total_s, _ = time_command("segment", ct_path, *options)
            print(f"TotalSegmentator, cropped file to mask: {total_s:.0f} s, {total_s / builtin_s:.1f} times as long")
    short_s, long_s = time_outlining(ct)
    print(f"Outlining alone: {short_s:.1f} s; {LENGTH_FACTOR} times the length: {long_s:.1f} s")


if __name__ == "__main__":
    main()
