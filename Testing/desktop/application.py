"""Run a desktop Slicer as a child process with isolated settings."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from shared_data import REPOSITORY

MODULES = [REPOSITORY / "VertebraFracture", REPOSITORY / "VertebraFractureTrain"]
TRAINING_SCRIPT = MODULES[1] / "VertebraFractureTrain.py"
SCRIPT_DIRECTORY = Path(__file__).with_name("inside")
_RUN_ID_VARIABLE = "VERTEBRA_FRACTURE_DESKTOP_RUN"  # in the environment of every process that a run starts
_EXCLUDED_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "QT_QPA_PLATFORM")
_TIMEOUT_S = 1200


class Application:
    """One Slicer process. Its output is written to a file in `directory`."""

    def __init__(self, launcher, directory: Path, *arguments):
        self.directory, self._run_id = directory, uuid.uuid4().hex
        environment = {name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES}
        environment |= {_RUN_ID_VARIABLE: self._run_id, "XDG_CONFIG_HOME": str(directory / "settings")}
        command = [launcher, "--no-splash", "--disable-settings", "--ignore-slicerrc", *map(str, arguments)]
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            assert shutil.which("xvfb-run"), "Slicer needs a display: install xvfb"
            command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1920x1080x24", *command]
        with (directory / "output.txt").open("ab") as output:
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, cwd=directory)

    @property
    def output(self):
        return (self.directory / "output.txt").read_text(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + _TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, f"timed out after {_TIMEOUT_S} s\n{self.output}"
            assert self.process.poll() is None or condition(), f"Slicer has ended\n{self.output}"
            time.sleep(0.1)

    def wait(self):
        """Return the exit status. Fails on a Python traceback or a leftover process."""
        try:
            status = self.process.wait(_TIMEOUT_S)
            _, leftover_processes = psutil.wait_procs(self._find_processes(), timeout=40)
            assert not leftover_processes, (
                f"Slicer left these running: {[process.cmdline() for process in leftover_processes]}"
            )
            assert "Traceback" not in self.output, self.output
            return status
        finally:
            self.kill()

    def count_workers(self):
        """Return the number of the module's worker processes, without the segmenter that a worker keeps loaded."""
        directories = set()
        for process in self._find_processes():
            with suppress(psutil.Error):
                if "vertebra_fracture.core.worker.server" in (command := process.cmdline()):
                    directories.add(Path(command[-1]))
        return sum(directory.parent not in directories for directory in directories)

    def kill(self):
        for process in self._find_processes():
            with suppress(psutil.Error):
                process.kill()

    def _find_processes(self):
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_RUN_ID_VARIABLE) == self._run_id:
                    processes.append(process)
        return processes


class Window(Application):
    """A Slicer with a main window, which runs the functions in inside/ on request."""

    def __init__(self, launcher, directory: Path, with_extension=True):
        modules = ["--additional-module-paths", *MODULES] if with_extension else []
        super().__init__(launcher, directory, *modules, "--python-script", SCRIPT_DIRECTORY / "main.py")

    def call(self, function, *arguments):
        """Call `function` ("module.name") in Slicer. Fails if it raises, or if Slicer logs an error during the call."""
        response_path = self.directory / "response.json"
        self._send_request(function, arguments)
        self.wait_until(lambda: response_path.exists() or ", in serve\n" in self.output)  # or the server has failed
        assert response_path.exists(), self.output
        reply = json.loads(response_path.read_text())
        response_path.unlink()
        assert not reply["errors"], "\n".join(reply["errors"])
        return reply["value"]

    def quit(self, function="user.quit_slicer", *arguments):
        self._send_request(function, arguments)
        assert self.wait() == 0, self.output

    def _send_request(self, function, arguments):
        temporary_path = self.directory / "request.draft"
        temporary_path.write_text(json.dumps([function, arguments], default=os.fspath))
        temporary_path.replace(temporary_path.with_suffix(".json"))


def start_training(launcher, directory: Path, *arguments):
    """Run the training script in a Slicer without a main window."""
    return Application(launcher, directory, "--no-main-window", "--python-script", TRAINING_SCRIPT, "--", *arguments)
