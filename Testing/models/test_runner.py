"""The fallback from a GPU to the CPU, and the GPU worker."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from vertebra_fracture.models import NetworkRunner, gpu_worker, runner

pytestmark = pytest.mark.usefixtures("simulated_gpu")
INPUTS = torch.arange(6.0).reshape(3, 2)


@pytest.fixture
def network():
    return torch.nn.Linear(2, 1).eval()


@pytest.fixture(scope="module")
def endpoint():
    return gpu_worker.start_server(None)


def apply_network(network, inputs):
    return [network(inputs)]


def fail_on_copy(network, original_id):
    if id(network) != original_id:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
    return "cpu"


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_failed_call_is_repeated_on_the_cpu_and_the_next_uses_the_gpu(network, endpoint, monkeypatch, is_remote):
    monkeypatch.setattr(gpu_worker, "_endpoint", endpoint if is_remote else None)
    gpu = NetworkRunner(network, "cuda")
    assert isinstance(gpu._copy, gpu_worker.RemoteNetwork) == is_remote
    assert gpu.run(fail_on_copy, id(network)) == "cpu"
    assert gpu.warnings == ("the GPU (cpu:0) failed, so the CPU is used: CUDA out of memory",)
    assert str(gpu.device) == "cpu"
    assert torch.equal(gpu.run(apply_network, INPUTS)[0], network(INPUTS))
    assert (str(gpu.device), gpu.warnings) == ("cpu:0", ())


def test_a_gpu_that_keeps_failing_is_tried_again_after_an_interval(network, monkeypatch):
    gpu = NetworkRunner(network, "cuda")
    for _ in range(runner.MAX_GPU_FAILURES):
        gpu.run(fail_on_copy, id(network))
    gpu.run(apply_network, INPUTS)
    assert gpu.warnings
    monkeypatch.setattr(runner, "RETRY_INTERVAL_S", 0)
    gpu.run(apply_network, INPUTS)
    assert not gpu.warnings


def test_a_failure_is_reported_only_to_its_thread(network):
    gpu = NetworkRunner(network, "cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gpu.run, fail_on_copy, id(network)).result()
        assert pool.submit(lambda: gpu.warnings).result() and not gpu.warnings


def test_a_stopped_gpu_worker_is_a_failure_and_its_replacement_is_used(network, endpoint, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_worker, "_endpoint", gpu_worker.Endpoint(str(tmp_path / "absent"), b"key"))
    gpu = NetworkRunner(network, "cuda")
    assert "the GPU worker has stopped" in gpu.warnings[0]
    gpu_worker.set_endpoint(endpoint)
    gpu.run(apply_network, INPUTS)
    assert not gpu.warnings


def test_the_gpu_worker_keeps_the_networks_of_concurrent_clients_apart(endpoint, monkeypatch):
    monkeypatch.setattr(gpu_worker, "_endpoint", endpoint)
    runners = [NetworkRunner(torch.nn.Linear(2, 1), "cuda") for _ in range(4)] * 5
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda gpu: (*gpu.run(apply_network, INPUTS), gpu.warnings), runners))
    for gpu, (output, warnings) in zip(runners, results, strict=True):
        assert torch.equal(output, gpu.network(INPUTS)) and not warnings


def test_a_runner_can_be_sent_to_another_process(network):
    copy = pickle.loads(pickle.dumps(NetworkRunner(network, "cuda")))
    assert torch.equal(copy.run(apply_network, INPUTS)[0], network(INPUTS))
