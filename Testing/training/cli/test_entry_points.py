"""The three entry points of training. The desktop application is a stub here that runs the script as CTK does."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

import graded_phantoms as phantoms
from shared_data import REPOSITORY
from vertebra_fracture_train import cli

SCRIPT = REPOSITORY / "VertebraFractureTrain" / "VertebraFractureTrain.py"
NO_EXIT_STATUS = 99
APPLICATION = f"""
import os, sys, types
def exit_process(status):
    sys.stdout.flush()
    os._exit(status)
sys.modules["slicer"] = types.SimpleNamespace(app=object(), util=types.SimpleNamespace(exit=exit_process))
sys.argv = sys.argv[1:]
try:
    exec(open(sys.argv[0], encoding="ascii").read(), {{"__name__": "__main__", "__file__": sys.argv[0]}})
finally:
    os._exit({NO_EXIT_STATUS})
"""
ENTRY_POINTS = {
    "Slicer": [sys.executable, "-c", APPLICATION, SCRIPT, "--"],
    "PythonSlicer": [sys.executable, SCRIPT],
    "command": [shutil.which("vertebra-fracture-train", path=sysconfig.get_path("scripts"))],
}


def run_entry_point(entry_point, *arguments, **environment):
    return subprocess.run(
        [*ENTRY_POINTS[entry_point], *arguments], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_every_entry_point_exits_with_the_right_status(entry_point, tmp_path):
    phantoms.write_volume(phantoms.create_spine(), tmp_path / "in" / "a_seg-vert_msk.nii.gz")
    prepared = run_entry_point(entry_point, "prepare", tmp_path / "in", "--output", tmp_path / "out")
    assert (prepared.returncode, "Kept 3 vertebrae" in prepared.stdout) == (0, True), prepared.stderr
    assert run_entry_point(entry_point, "--help").returncode == 0
    assert run_entry_point(entry_point, "fit", "--no-such-option").returncode == 2
    invalid = run_entry_point(entry_point, "fit", tmp_path / "absent", "--output", tmp_path / "model")
    assert (invalid.returncode, invalid.stderr.count("\n")) == (2, 1)

    (tmp_path / "numpy.py").write_text("raise RuntimeError('a broken installation')")
    broken = run_entry_point(
        entry_point, "fit", tmp_path / "out", "--output", tmp_path / "model", PYTHONPATH=str(tmp_path)
    )
    assert (broken.returncode, "a broken installation" in broken.stderr) == (1, True)


def test_a_run_that_diverges_ends_with_one_message(tmp_path, capsys):
    data = phantoms.create_dataset(tmp_path / "data", {"a": "test"})
    options = ["--points", "64", "--batch-size", "2", "--steps", "9", "--learning-rate", "1e30", "--no-progress"]
    assert (
        cli.main(["pretrain", str(data.directory), "--output", str(tmp_path / "run"), "--decoder", "point", *options])
        == 1
    )
    printed = capsys.readouterr()
    assert printed.err.startswith("vertebra-fracture-train: error: the loss is not finite")
    assert "its test split included" in printed.out


def test_help_imports_nothing_heavy():
    imported = run_entry_point("PythonSlicer", "study", "--help", PYTHONPROFILEIMPORTTIME="1").stderr.split()
    assert "argparse" in imported
    assert not {"torch", "matplotlib", "sklearn", "nibabel"} & set(imported)


def test_no_option_is_one_that_qt_removes(capsys):
    for command in ("prepare", "pretrain", "fit", "evaluate", "study"):
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
        tokens = set(capsys.readouterr().out.split())
        assert "--output" in tokens
        assert not tokens & {"--name", "--title", "--style", "--session", "--reverse"}


def test_the_module_shows_commands_that_run(session_host):
    panel = session_host.open_module(SCRIPT).panel.commands
    for step in range(panel.step.count):
        panel.step.currentIndex = step
        launcher, script, *arguments = shlex.split(panel.command.plainText)
        assert script == str(SCRIPT)
        assert cli.build_parser().parse_args(arguments).output
    assert subprocess.run([launcher, script, *arguments, "--help"], capture_output=True).returncode == 0

    panel.launcher.currentIndex = 1
    panel.copy.click()
    copied = shlex.split(session_host.qt.clipboard().text())
    assert copied == [
        session_host.application.launcherExecutableFilePath,
        "--no-splash",
        "--no-main-window",
        "--python-script",
        script,
        "--",
        *arguments,
    ]
    assert not session_host.get_messages()
