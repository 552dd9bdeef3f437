"""Requirements are declared once, and installing them changes no bundled package. pip is replaced by a script."""

import importlib.util
import os
import sys
import tomllib

import numpy
import pytest
import torch

from shared_data import REPOSITORY
from vertebra_fracture.core import hardware
from vertebra_fracture.core.requirements import Requirement, read_requirements
from vertebra_fracture.models.device import select_device
from vertebra_fracture_train import cli
from vertebra_fracture_train.common import packages


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA T1000\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    hardware.find_nvidia_gpu.cache_clear()
    yield
    hardware.find_nvidia_gpu.cache_clear()


def test_pip_and_the_installers_read_the_same_lists():
    dynamic = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]["dynamic"]
    groups = {"core": dynamic["dependencies"], **dynamic["optional-dependencies"]}
    for group in groups.keys() - {"test"}:
        lines = [line for line in (REPOSITORY / groups[group]["file"]).read_text().splitlines() if line[0] != "#"]
        assert [line for requirement in read_requirements(group) for line in requirement.lines] == lines
        assert all(requirement.min_version for requirement in read_requirements(group))
    absent = () if os.environ.get("CI") else ("ct", "segmenter")  # the test extra leaves these out, and CI adds them
    for requirement in read_requirements(*groups.keys() - {"test", *absent}):
        assert importlib.util.find_spec(requirement.module)


def test_intel_macs_alone_are_kept_on_numpy_1():
    from packaging.requirements import Requirement as Parsed

    [numpy_requirements] = [
        list(map(Parsed, requirement.lines)) for requirement in read_requirements("core") if requirement.name == "numpy"
    ]
    for machine, allowed in (("x86_64", False), ("arm64", True)):
        mac = {"sys_platform": "darwin", "platform_machine": machine}
        assert (
            all("2.0" in line.specifier for line in numpy_requirements if not line.marker or line.marker.evaluate(mac))
            == allowed
        )


def test_a_version_too_old_is_missing_unless_slicer_bundles_it():
    assert Requirement("nibabel", ("nibabel>=5.2",)).is_satisfied()
    assert not Requirement("nibabel", ("nibabel>=10.0",)).is_satisfied()
    assert Requirement("pydicom", ("pydicom>=10.0",)).is_satisfied()


def test_missing_packages_are_installed_only_on_request(tmp_path, monkeypatch, capsys):
    absent = Requirement("absent_package", ("absent_package>=1",))
    monkeypatch.setattr(packages, "read_requirements", lambda *groups: [*read_requirements(*groups), absent])
    monkeypatch.syspath_prepend(tmp_path)
    arguments = ["fit", str(tmp_path), "--output", str(tmp_path / "model")]
    assert cli.main(arguments) == 1
    stderr = capsys.readouterr().err
    assert f"-m pip install 'absent_package>=1' numpy=={numpy.__version__}" in stderr and " torch==" in stderr

    monkeypatch.setattr(packages, "build_install_command", lambda _: [sys.executable, "-c", "raise SystemExit(1)"])
    assert cli.main(["--install-packages", *arguments]) == 1
    installer = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w')", str(tmp_path / "absent_package.py")]
    monkeypatch.setattr(packages, "build_install_command", lambda _: installer)
    assert cli.main(["--install-packages", *arguments]) == 2
    assert "is not a data set" in capsys.readouterr().err
    assert not packages.find_missing_packages()


def test_windows_with_a_gpu_gets_no_torch_from_pypi(gpu, monkeypatch):
    hardware.find_nvidia_gpu()
    monkeypatch.setattr(packages, "build_install_command", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "platform", "win32")
    assert "could not use the GPU (NVIDIA T1000)" in packages.ensure_packages("train", install=True)


def test_an_unused_gpu_is_named_unless_the_user_chose_so(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    [warning] = select_device(None)[1]
    assert warning.startswith("the GPU (NVIDIA T1000) is not used, because this PyTorch was built without CUDA")
    assert not select_device("cpu")[1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not select_device(None)[1]


def test_commands_on_windows_are_for_powershell(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = [r"C:\Users\O'Neil $x\Slicer.exe", "--no-splash", "--", "fit", "torch>=2.2", "A.csv"]
    expected = r"& 'C:\Users\O''Neil $x\Slicer.exe' --no-splash '--' fit 'torch>=2.2' A.csv"
    assert packages.format_shell_command(words) == expected
    assert packages.format_shell_command(words, windowed=True) == f"{expected} | Out-Host"


def test_arrays_pass_to_a_torch_that_cannot_read_this_numpy(monkeypatch):
    from vertebra_fracture.models.numpy_bridge import patch_numpy_bridge

    def unavailable(*_):
        raise RuntimeError("Numpy is not available")

    for name in ("torch.tensor", "torch.as_tensor"):  # so that they are put back
        monkeypatch.setattr(name, getattr(torch, name.partition(".")[2]))
    monkeypatch.setattr("torch.from_numpy", unavailable)
    monkeypatch.setattr("torch.Tensor.numpy", unavailable)
    patch_numpy_bridge()
    read_only = numpy.broadcast_to(numpy.arange(3, dtype=numpy.float32), (2, 3))
    for convert in (torch.from_numpy, torch.tensor, torch.as_tensor):
        round_tripped = convert(read_only).numpy()
        assert (
            round_tripped.dtype == numpy.float32
            and round_tripped.flags.writeable
            and (round_tripped == read_only).all()
        )
    assert torch.tensor(numpy.int16(3), dtype=torch.float32).item() == torch.tensor([3.0]).item()
    assert torch.from_numpy(read_only[0] > 1).numpy().tolist() == [False, False, True]
