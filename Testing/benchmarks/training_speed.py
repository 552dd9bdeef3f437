"""The paper's point-to-pbShape training step, by its authors' modules and by ours.

    git clone https://github.com/multimodallearning/shape_matters
    python Testing/benchmarks/training_speed.py shape_matters [--device cuda] [--batch-size 64]

A step is augmentation, encoder, decoder, loss, backward pass and Adam. The CPU works with one thread in float32, and
a GPU in mixed precision.
"""

import argparse
import runpy
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest import mock

import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import direct_forms as direct
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.models.networks.factory import build_network
from vertebra_fracture.models.networks.grid import VERTEBRA_GRID
from vertebra_fracture.models.networks.inputs import stack_clouds
from vertebra_fracture.models.networks.patch import voxelize_surfaces
from vertebra_fracture.quality import measure_spine
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.data.dataset import Record, write_dataset
from vertebra_fracture_train.engine.augmentation import AFFINE_NOISE_STD
from vertebra_fracture_train.engine.loop import compute_gradients
from vertebra_fracture_train.engine.memory import disable_heap_trimming
from vertebra_fracture_train.engine.processes import ProcessGroup
from vertebra_fracture_train.training.pretrain import STAGE_FACTORIES

PAPER = PRESETS["paper"]


def create_our_step(dataset, batch_size, device):
    network = build_network(replace(PAPER.architecture, classifier=None))
    (stage,) = STAGE_FACTORIES["pbshape"](
        network, dataset, PAPER.apply_overrides(pretrain_batch_size=batch_size), ProcessGroup(device)
    )
    parameters, steps = list(stage.objective.to(device).parameters()), count()
    optimizer = torch.optim.Adam(parameters, PAPER.pretrain_learning_rate, foreach=True)

    def run_step():
        compute_gradients(stage.objective, stage, next(steps), parameters)
        optimizer.step()

    return run_step


def create_reference_step(checkout, dataset, batch_size, device):
    """Return a step of the authors' modules, fed as in the paper: resampled patches, and points sampled by
    threshold.
    """
    modules = checkout / "shape_matters/aemodels"  # file by file, since the package cannot be imported
    encoder = runpy.run_path(modules / "pointEncoder.py")["PointNet_M"]().to(device)
    decoder = runpy.run_path(modules / "pbDecoder.py")["pbDecoder"]((batch_size, 1, *VERTEBRA_GRID.shape), device).to(
        device
    )
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], PAPER.pretrain_learning_rate)
    surfaces_mm = stack_clouds([dataset.read_sample(i % len(dataset)).points_mm for i in range(batch_size)])
    stored = voxelize_surfaces(surfaces_mm, VERTEBRA_GRID)

    def run_step():
        patches = stored.to(device)
        affines = torch.eye(3, 4, device=device) + AFFINE_NOISE_STD * torch.randn(batch_size, 3, 4, device=device)
        sample_grid = functional.affine_grid(affines, (batch_size, 1, *VERTEBRA_GRID.shape), align_corners=False)
        patches, targets = (
            functional.grid_sample(volumes[:, None], sample_grid, align_corners=False)
            for volumes in (patches, direct.compute_target_patches(patches))
        )
        points = torch.stack([direct.sample_patch_points(patch[0], PAPER.points) for patch in patches])
        with torch.autocast(device.type, enabled=device.type == "cuda"):
            loss = direct.compute_smooth_l1_loss(decoder(encoder(points.mT)), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return run_step


def measure_median_seconds(step, device, repeats):
    """Return the median CPU time, or the synchronized wall time on a GPU, after one warm-up step."""
    clock = time.process_time if device.type == "cpu" else lambda: torch.cuda.synchronize() or time.perf_counter()
    return statistics.median(timeit.repeat(step, timer=clock, number=1, repeat=1 + repeats)[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="of the authors' repository")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch-size", type=int, default=16, help="default: 16, a quarter of 64, as in their code")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    device, batch_size = arguments.device, arguments.batch_size
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", message="Default grid_sample|input's size at dim")

    spine = measure_spine(read_vertebrae(make_synthetic_spine(("T10", "T11", "T12", "L1", "L2", "L3", "L4", "L5"))))
    entries = [(Record("", "", None, vertebra.mask.level), vertebra.sample, None) for vertebra in spine.vertebrae]
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor.to(device)),
    ):
        dataset = write_dataset(Path(directory), entries)
        reference_step, our_step = (
            create_reference_step(arguments.checkout, dataset, batch_size, device),
            create_our_step(dataset, batch_size, device),
        )
        seconds = {"the authors'": measure_median_seconds(reference_step, device, arguments.repeats)}
        if device.type == "cpu":
            disable_heap_trimming()  # as our training does
            seconds["the authors', with our reuse of memory"] = measure_median_seconds(
                reference_step, device, arguments.repeats
            )
        seconds["ours"] = measure_median_seconds(our_step, device, arguments.repeats)
    print(f"Per vertebra, on {torch.cuda.get_device_name() if device.type == 'cuda' else 'one CPU core'}")
    for name, duration_s in seconds.items():
        print(f"{1000 * duration_s / batch_size:8.3g} ms {duration_s / seconds['ours']:5.1f}x  {name}")


if __name__ == "__main__":
    main()
