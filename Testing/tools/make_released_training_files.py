"""Write Testing/training/format_N.tar.xz with the code of a release, which must come first on PYTHONPATH.

Version 0.1.0 writes format 1 and version 0.2.0 writes format 2, so this script imports those releases' modules. An
archive holds a data set of phantoms, models with their predictions, and interrupted runs. Each tensor repeats its
first values, so that the archive compresses well.
"""

import json
import os
import shutil
import tarfile
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

library, inputs, phantom, spine, model_file = (
    import_module(f"vertebra_fracture{name}") for name in ("", ".inputs", ".phantom", ".geometry.spine", ".model.file")
)
cli, dataset, loop = (
    import_module(f"vertebra_fracture_train.{name}") for name in ("cli", "data.dataset", "engine.loop")
)

ARCHIVE_PATH = Path(__file__).resolve().parents[1] / f"training/format_{model_file.FORMAT}.tar.xz"
COMMON_OPTIONS = "--batch-size 2 --checkpoint-every 2 --device cpu --no-progress"
PERIOD = 127
FINISHED_COMMANDS = {
    1: {
        "template": "pretrain data --points 64 --steps 4",
        "template.safetensors": "fit data --pretrained template --steps 4",
        "graph": "pretrain data --points 64 --encoder graph --steps 4",
        "graph.safetensors": "fit data --pretrained graph --classifier mlp --steps 4",
    },
    2: {
        "restoring": "pretrain data --steps 2",
        "restoring.safetensors": "fit data --pretrained restoring --steps 4",
        "small": "pretrain data --preset small --points 64 --steps 2",
        "small.safetensors": "fit data --preset small --pretrained small --steps 4",
    },
}
INTERRUPTED_COMMANDS = {
    1: {
        "stopped-template": "pretrain data --points 64 --encoder point --decoder pbshape --steps 4",
        "stopped-point": "pretrain data --points 64 --decoder point --steps 4",
        "stopped-frozen": "fit data --pretrained template --steps 4",
        "stopped-end-to-end": "fit data --points 64 --classifier mlp --steps 4",
    },
    2: {
        "stopped-first-stage": "pretrain data --steps 4 --restoring-steps 1",
        "stopped-second-stage": "pretrain data --steps 1 --restoring-steps 4",
        "stopped-frozen": "fit data --pretrained restoring --steps 4",
    },
}


def run_command(output_name, command):
    """Run a training command, make all tensor files periodic, and return the complete command."""
    command = f"{command} --output {output_name} {COMMON_OPTIONS}"
    cli.main(command.split())
    for path in Path().glob("**/*.safetensors"):
        tensors, record = model_file.read_tensors(path, "file")
        for name, tensor in tensors.items():
            if tensor.numel() > PERIOD:
                tensors[name] = tensor.flatten()[torch.arange(tensor.numel()) % PERIOD].view_as(tensor)
        model_file.write_tensors(path, tensors, record)
    return command


def interrupt_at_step_3(step, *_):
    if step == 3:
        raise KeyboardInterrupt
    return 1.0


def record_resumed_losses(commands):
    """Resume a copy of each run, and return the losses by the relative path of each event directory."""
    directory = Path.cwd()
    with tempfile.TemporaryDirectory() as copy:
        os.chdir(shutil.copytree(directory, copy, dirs_exist_ok=True))
        for command in commands.values():
            cli.main(command.split())
        losses = {
            path.parent.as_posix(): [event.value for event in EventAccumulator(str(path)).Reload().Scalars("loss")]
            for path in sorted(Path().glob("**/tensorboard"))
        }
        os.chdir(directory)
    return losses


def write_files():
    mask = phantom.synthetic_spine(("T12", "L1"), {"L1": ("wedge", 0.5)}, 2.0)
    vertebrae = spine.measure_spine(inputs.read_vertebrae(mask)).vertebrae
    samples = [replace(vertebra.sample, points_mm=vertebra.sample.points_mm[::12]) for vertebra in vertebrae]
    records = [
        dataset.Record("scan of Doe", "Jane Doe", None, "T12", 0),
        dataset.Record("scan of Roe", "Rita Roe", None, "L1", 3),
    ]
    data = dataset.write_dataset(Path("data"), zip(records, samples, [None, None], strict=True))
    for name, command in FINISHED_COMMANDS[model_file.FORMAT].items():
        run_command(name, command)
    with mock.patch.object(loop, "rate_factor", interrupt_at_step_3):
        commands = {name: run_command(name, line) for name, line in INTERRUPTED_COMMANDS[model_file.FORMAT].items()}
    for directory in [*Path().glob("**/tensorboard"), *Path().glob("**/pictures")]:
        shutil.rmtree(directory)
    predictions = {
        path.name: [
            [prediction.probability, *np.std(prediction.surfaces.key_points_ras, axis=0).tolist()]
            for prediction in library.load_model(path, "cpu").predict([data.sample(0), data.sample(1)])
        ]
        for path in Path().glob("*.safetensors")
    }
    expected = {"commands": commands, "predictions": predictions, "losses": record_resumed_losses(commands)}
    Path("expected.json").write_text(json.dumps(expected, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory, tarfile.open(ARCHIVE_PATH, "w:xz") as archive:
        os.environ["XDG_CONFIG_HOME"] = str(Path(work_directory, "config"))  # a disposable fingerprint key
        Path(work_directory, "files").mkdir()
        os.chdir(Path(work_directory, "files"))
        write_files()
        archive.add(".")
