"""The analysis on a GPU: a simulated one, and a real one if there is one. Needs neither VTK nor SimpleITK."""

import pytest
import torch

from vertebra_fracture import Pipeline, inputs, read_results
from vertebra_fracture.cli import check_gpu, main
from vertebra_fracture.cohort import BatchOptions, screen_cohort
from vertebra_fracture.core import Worker
from vertebra_fracture.models import NetworkRunner, gpu_worker, runner
from vertebra_fracture.quality import get_repair_runner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def spine():
    return inputs.make_synthetic_spine(("T12", "L1", "L2", "L3"), {"L1": ("wedge", 0.45)}, 1.5)


@pytest.fixture
def run_quick_check(spine, monkeypatch, simulated_gpu, capsys):
    """A function that runs `check-gpu` on the simulated GPU, and returns the exit status and the output."""
    monkeypatch.setattr(check_gpu, "REPEAT_COUNT", 1)
    monkeypatch.setattr(check_gpu, "RUN_MANY_COUNT", 1)
    monkeypatch.setattr(check_gpu, "make_demo_spine", lambda: spine)
    yield lambda *arguments: (main(["check-gpu", *map(str, arguments)]), capsys.readouterr().out)
    get_repair_runner.cache_clear()


def test_check_gpu_passes_with_every_network_in_the_gpu_worker(run_quick_check, monkeypatch):
    calls, run = set(), gpu_worker.RemoteNetwork.run
    monkeypatch.setattr(gpu_worker, "_endpoint", gpu_worker.start_server(None))
    monkeypatch.setattr(gpu_worker.RemoteNetwork, "run", lambda *args: calls.add(args[1].__name__) or run(*args))
    status, output = run_quick_check()
    assert status == 0 and output.count("| passed") == 5 and "FAILED" not in output
    assert calls >= {"_predict_coarse", "_predict_fine", "encode", "_decode_crops", "_compute_embeddings"}


@pytest.mark.parametrize("fault", ["wrong weights", "out of memory"])
def test_check_gpu_fails_on_a_faulty_gpu(run_quick_check, spine, monkeypatch, tmp_path, fault):
    run = runner.ResidentNetwork.run

    def run_with_fault(resident, function, arguments):
        if fault == "out of memory" and arguments:
            raise RuntimeError(fault)
        for parameter in resident._network.parameters():
            parameter.data *= 0.9
        return run(resident, function, arguments)

    monkeypatch.setattr(runner.ResidentNetwork, "run", run_with_fault)
    inputs.write_nifti(spine, tmp_path / "anna.nii")
    status, output = run_quick_check(tmp_path / "anna.nii", "--labels", "verse")
    assert status == 1 and "FAILED" in output and "anna" not in output
    assert ("out of memory" in output) == (fault == "out of memory")


def test_check_gpu_refuses_a_missing_gpu(capsys):
    assert main(["check-gpu", "--device", "cuda:99"]) == 2
    assert "there is no GPU to check (the GPU (cuda:99) failed" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cuda:99", pytest.param("cuda", marks=needs_gpu)])
def test_batch_runs_its_networks_in_one_gpu_worker(spine, tmp_path, monkeypatch, device):
    jobs, run_job = [], Worker.run_job
    monkeypatch.setattr(Worker, "run_job", lambda worker, job: jobs.append(job) or run_job(worker, job))
    inputs.write_nifti(spine, tmp_path / "scans" / "a_seg.nii.gz")
    inputs.write_nifti(inputs.make_synthetic_ct(spine), tmp_path / "scans" / "b_ct.nii.gz")
    options = BatchOptions("verse", device=device, segmenter="builtin", report=False, models=False)
    entries = screen_cohort(tmp_path / "scans", tmp_path / "cohort", options, jobs=2 if device == "cuda" else 1)
    assert len(entries) == 2 and jobs == [gpu_worker.start_server]
    for entry in entries:
        study = read_results(tmp_path / "cohort" / entry.name)
        assert [finding.fractured for finding in study.vertebrae] == [False, True, False, False]
        assert study.device == ("cuda" if device == "cuda" else "cpu")
        assert sum("the GPU" in warning for warning in study.warnings) == (device != "cuda")
        assert not any("has stopped" in warning for warning in study.warnings)


@needs_gpu
def test_check_gpu_passes_on_cuda():
    assert main(["check-gpu"]) == 0


@needs_gpu
def test_run_many_uses_cuda(spine):
    studies = list(Pipeline().run_many([spine] * 6, "verse"))
    assert all(study == studies[0] and study.device == "cuda" and not study.warnings for study in studies)


@needs_gpu
def test_the_gpu_worker_stops_after_an_error_that_corrupts_its_context(monkeypatch):
    worker, network = Worker(), torch.nn.Embedding(2, 2)
    monkeypatch.setattr(gpu_worker, "_endpoint", worker.run_job(gpu_worker.start_server))
    gpu = NetworkRunner(network, "cuda")
    with pytest.raises(IndexError):  # on the CPU, after a device-side assertion
        gpu.run(torch.nn.Embedding.forward, torch.tensor([5]))
    assert gpu.warnings and worker._connection.process.wait(30) == 1
    gpu_worker.set_endpoint(worker.run_job(gpu_worker.start_server))
    assert torch.equal(gpu.run(torch.nn.Embedding.forward, torch.tensor([1]))[0], network.weight[1])
    assert not gpu.warnings
    worker.stop()
