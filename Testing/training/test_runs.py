"""A run's records, and its termination, resumption and distribution."""

import json
import re
import socket
import subprocess
import sys
import time

import pytest
import torch

from digests import hash_file
from training_runs import MINIMAL_SETTINGS, list_training_patients, read_events, read_losses
from vertebra_fracture import InputError, load_model
from vertebra_fracture.models.model_file import read_tensors
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.engine import loop
from vertebra_fracture_train.engine.loop import DivergenceError, compute_rate_factor
from vertebra_fracture_train.training.fit import fit_model
from vertebra_fracture_train.training.pretrain import AUTOENCODER_FILE_NAME, pretrain_autoencoder

TRAIN = ["-m", "vertebra_fracture_train"]


@pytest.fixture(scope="module")
def run_directory(phantom_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    pretrain_autoencoder(phantom_dataset, directory, MINIMAL_SETTINGS.apply_overrides(pretrain_batch_size=3))
    return directory


def test_a_run_keeps_its_settings_curves_and_pictures(run_directory):
    settings = json.loads((run_directory / "settings.json").read_text())
    assert (settings["pretrain_steps"], settings["seed"], settings["vertebrae"]) == (3, 0, 3)
    assert [event.step for event in read_events(run_directory).Scalars("loss")] == [1, 2, 3]
    assert read_events(run_directory).Images("reconstructions")[-1].step == 3
    assert (run_directory / "pictures/step-000003.png").read_bytes().startswith(b"\x89PNG")


def test_the_model_records_the_patients_of_both_stages(phantom_dataset, run_directory, tmp_path, capsys):
    fit_model(
        phantom_dataset, tmp_path / "mine.safetensors", MINIMAL_SETTINGS.apply_overrides(progress=True), run_directory
    )
    model = load_model(tmp_path / "mine.safetensors")
    assert model.identity.name == "mine"
    assert list_training_patients(tmp_path / "mine.safetensors", phantom_dataset).startswith(
        "patient 0 patient 3 patient None"
    )
    progress = capsys.readouterr().err
    assert "\r" not in progress, "Slicer holds its output back until a line ends"
    assert re.fullmatch(r"fitting on cpu: +0%.*\n(.*\n)*fitting on cpu: 100%.*\n+", progress)


def test_the_seed_determines_the_weights(phantom_dataset, tmp_path):
    def fit_weights(directory, seed):
        fit_model(phantom_dataset, tmp_path / directory / "model", MINIMAL_SETTINGS.apply_overrides(seed=seed))
        return read_tensors(tmp_path / directory / "model", "model")[0]["encoder.head.0.weight"]

    assert torch.equal(fit_weights("a", 1), fit_weights("b", 1))
    assert not torch.equal(fit_weights("a", 1), fit_weights("a", 2))


def test_a_finished_run_is_kept_and_another_cannot_overwrite_it(phantom_dataset, run_directory):
    before = hash_file(run_directory / AUTOENCODER_FILE_NAME)
    same = MINIMAL_SETTINGS.apply_overrides(pretrain_batch_size=3)
    pretrain_autoencoder(phantom_dataset, run_directory, same.apply_overrides(fit_steps=9, checkpoint_every=7))
    with pytest.raises(InputError, match="differs in pretrain steps, seed"):
        pretrain_autoencoder(phantom_dataset, run_directory, same.apply_overrides(seed=1, pretrain_steps=4))
    with pytest.raises(InputError, match="differs in data"):
        pretrain_autoencoder(phantom_dataset.filter_records(lambda record: record.grade != 0), run_directory, same)
    assert hash_file(run_directory / AUTOENCODER_FILE_NAME) == before


def test_a_run_resumed_after_kill_9_ends_with_the_same_weights(phantom_dataset, tmp_path):
    """The graph encoder has the most state: dropout and running statistics, beside Adam's moments."""
    settings = PRESETS["default"].apply_overrides(
        encoder="graph", decoder="point", points=128, pretrain_steps=40, pretrain_batch_size=2, device="cpu"
    )
    options = "--encoder graph --decoder point --points 128 --steps 40 --batch-size 2 --device cpu --checkpoint-every 5"
    killed = tmp_path / "killed"
    command = [sys.executable, *TRAIN, "pretrain", phantom_dataset.directory, "--output", killed, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (killed / "checkpoint.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    assert 0 < read_tensors(killed / "checkpoint.safetensors", "checkpoint")[1]["step"] < 40
    with pytest.raises(InputError, match="not a finished pre-training run"):
        fit_model(phantom_dataset, tmp_path / "model", MINIMAL_SETTINGS, killed)

    time.sleep(1)  # TensorBoard orders its files by the second in which they began
    pretrain_autoencoder(phantom_dataset, killed, settings)
    pretrain_autoencoder(phantom_dataset, tmp_path / "uninterrupted", settings)
    assert hash_file(killed / AUTOENCODER_FILE_NAME) == hash_file(tmp_path / "uninterrupted" / AUTOENCODER_FILE_NAME)
    assert read_losses(killed) == read_losses(tmp_path / "uninterrupted")


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    phantom_dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "compute_rate_factor", lambda step, *_: 1 if step < 3 else 1e30)  # step 4 diverges
    with pytest.raises(DivergenceError, match="not finite at step 5; the checkpoint of step 2 is kept"):
        pretrain_autoencoder(
            phantom_dataset, tmp_path, MINIMAL_SETTINGS.apply_overrides(pretrain_steps=9, checkpoint_every=2)
        )
    tensors, record = read_tensors(tmp_path / "checkpoint.safetensors", "checkpoint")
    assert record["step"] == 2
    assert all(tensor.abs().max() < 1e6 for tensor in tensors.values())
    assert not (tmp_path / AUTOENCODER_FILE_NAME).exists()


def test_two_processes_under_torchrun_learn_what_one_does(phantom_dataset, run_directory, tmp_path, monkeypatch):
    """The batch of three is shared unevenly."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    options = ["--preset", "template", "--points", "128", "--steps", "3", "--batch-size", "3", "--device", "cpu"]
    command = [sys.executable, *torchrun, *TRAIN, "pretrain", phantom_dataset.directory, "--output", tmp_path, *options]
    subprocess.run(command, check=True)
    assert read_losses(tmp_path) == pytest.approx(read_losses(run_directory), rel=1e-4)
    distributed, single = (
        read_tensors(directory / AUTOENCODER_FILE_NAME, "model")[0] for directory in (tmp_path, run_directory)
    )
    assert max((distributed[name] - single[name]).abs().mean() for name in single) < 1e-5


def test_insufficient_data_is_rejected(phantom_dataset, run_directory, tmp_path):
    with pytest.raises(InputError, match="no assessed vertebra"):
        pretrain_autoencoder(
            phantom_dataset.filter_records(lambda record: record.reason is not None), tmp_path, MINIMAL_SETTINGS
        )
    with pytest.raises(InputError, match="has 1 and 0"):
        fit_model(
            phantom_dataset.filter_records(lambda record: record.level != "L1"), tmp_path / "model", MINIMAL_SETTINGS
        )
    with pytest.raises(InputError, match="at least 2 vertebrae"):
        pretrain_autoencoder(
            phantom_dataset, tmp_path, MINIMAL_SETTINGS.apply_overrides(encoder="graph", pretrain_batch_size=1)
        )
    with pytest.raises(InputError, match="only pre-trained"):
        load_model(run_directory / AUTOENCODER_FILE_NAME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"fit_steps": 0}, {"seed": -1}, {"fit_learning_rate": float("nan")}, {"points": 5}])
def test_invalid_settings_are_rejected(change):
    with pytest.raises(InputError, match=next(iter(change)).replace("_", " ")):
        MINIMAL_SETTINGS.apply_overrides(**change)


def test_the_papers_schedule_restarts_twice():
    paper = PRESETS["paper"]
    factors = [
        compute_rate_factor(step, paper.pretrain_steps, paper.restarts, paper.warmup) for step in range(0, 15_000, 2500)
    ]
    assert factors == pytest.approx([1, 0.5] * 3)
    assert compute_rate_factor(0, 100, 0, warmup=0.1) == pytest.approx(0.1)
