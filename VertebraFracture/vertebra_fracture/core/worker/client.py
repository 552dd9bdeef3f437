"""The parent's side of a worker. It uses no threads, and its `Steps` never block."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..errors import Cancelled, InputError, OutputError, WorkerCrashError
from ..progress import Listener
from ..steps import Steps, StepState, run_to_completion
from .mailbox import CONFIGURATION_FILE, Mailbox, Reply
from .termination import CREATION_FLAGS, remove_directories, terminate_process_tree

# A function, or "module:function" if the parent must not import it. It is called with a JobContext and the arguments.
Job = Callable[..., Any] | str

_IMPORT_ROOT = Path(__file__).resolve().parents[3]


def get_python_executable() -> str:
    """Return the running interpreter. Inside the Slicer application, that is the launcher PythonSlicer."""
    is_slicer_application = getattr(sys.modules.get("slicer"), "app", None)
    return (is_slicer_application and shutil.which("PythonSlicer")) or sys.executable


@dataclass(frozen=True)
class WorkerOptions:
    """How a worker process starts and stops.

    Attributes:
        initializer: "module:function" to call without arguments before the first job.
        environment: Environment variables to set in the worker.
        temporary_directory: The parent of the worker's private directory. Default: the system's.
        cleanup_directories: Further directories to remove when the worker ends, even if the parent is killed.
        blocking_stop: If true, stopping terminates the process tree and waits for it. If false, it returns
            immediately, and the worker terminates itself as soon as no job holds `JobContext.exit_lock`.
    """

    initializer: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    temporary_directory: str | None = None
    cleanup_directories: Sequence[Path] = ()
    blocking_stop: bool = True


class WorkerConnection:
    """One worker process, and the private directory that holds its messages and all its temporary files."""

    def __init__(self, options: WorkerOptions) -> None:
        configuration = {
            "sys_path": [os.path.abspath(path) for path in sys.path],  # noqa: PTH100
            "working_directory": Path.cwd(),
            "initializer": options.initializer,
            "cleanup_directories": options.cleanup_directories,
        }
        with _wrap_write_errors(options.temporary_directory or tempfile.gettempdir()):
            # The prefix is short because nnU-Net opens a socket below, and macOS limits its path to 103 bytes.
            self.directory = Path(tempfile.mkdtemp(prefix="vf", dir=options.temporary_directory)).absolute()
            (self.directory / CONFIGURATION_FILE).write_text(json.dumps(configuration, default=str))
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (open for the lifetime of the process)
        self.listener = Listener()
        self.has_rejected_job = False  # the job ended with an InputError or OutputError, so no reply is pending
        self._requests, self._replies = Mailbox(self.directory, "request"), Mailbox(self.directory, "reply")
        temporary_variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.directory))
        self.process = subprocess.Popen(
            [get_python_executable(), "-m", f"{__package__}.server", str(self.directory)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            bufsize=0,
            cwd=_IMPORT_ROOT,  # where -m looks first
            env={**os.environ, **temporary_variables, "PYTHONIOENCODING": "utf-8", **options.environment},
            start_new_session=True,
            creationflags=CREATION_FLAGS,
        )
        self.close = weakref.finalize(self, _stop_process, self.process, self.directory, self._log, options)
        assert self.process.stdin
        with suppress(OSError):  # if the process has already exited, `receive_result` reports the cause
            self.process.stdin.write(b"\n")

    def send_job(self, job: Job, *arguments: Any) -> Steps[None]:
        """Ask the worker to call `job(context, *arguments)`."""
        with _wrap_write_errors(self.directory):
            yield from self._requests.send_message((job, arguments))

    def receive_result(self) -> Steps[Any]:
        """Return the job's return value or, for a generator, its next value. Pass its messages to `listener`.

        Raises:
            VertebraFractureError: The job raised it.
            WorkerError: The job raised any other exception. The traceback is in `__notes__`.
            WorkerCrashError: The process exited.
            Cancelled: `listener.cancelled()` returned true.
        """
        while True:
            if self.listener.cancelled():
                raise Cancelled
            has_exited = self.process.poll() is not None
            if not self._replies.has_message():
                if has_exited:
                    raise self._create_crash_error()
                yield StepState.WAITING
                continue
            reply: Reply = yield from self._replies.receive_message()
            if reply.kind == "result":
                return reply.payload
            if reply.kind == "error":
                self.has_rejected_job = isinstance(reply.payload, InputError | OutputError)
                raise reply.payload
            (self.listener.warn if reply.kind == "warning" else self.listener.progress)(reply.payload)

    def _create_crash_error(self) -> WorkerCrashError:
        self._log.seek(0)
        output = self._log.read().decode(errors="replace").strip()
        status = self.process.returncode
        cause = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
        last_line = f". Its last output: {output.splitlines()[-1]}" if output else ""
        error = WorkerCrashError(
            f"the background process stopped unexpectedly ({cause}), possibly because memory ran out{last_line}"
        )
        error.add_note(output)
        return error


class Worker:
    """A process that starts on demand and stays alive between jobs, so that imports and weights load once.

    The process, its descendants and its temporary files end on `stop`, with this object, or with the parent process.
    """

    def __init__(self, options: WorkerOptions | None = None) -> None:
        self._options = options or WorkerOptions()
        self._connection: WorkerConnection | None = None
        self._stopping_processes: list[subprocess.Popen[bytes]] = []  # referenced until they can be reaped

    @property
    def is_running(self) -> bool:
        return self._connection is not None and self._connection.process.poll() is None

    def start(self) -> WorkerConnection:
        """Start a process unless one is running, and return its connection."""
        if not self.is_running:
            self.stop()
        self._connection = self._connection or WorkerConnection(self._options)
        return self._connection

    def stop(self) -> None:
        """Stop the process. The next job starts a new one."""
        if self._connection:
            self._connection.close()
            self._stopping_processes.append(self._connection.process)
        self._connection = None
        self._stopping_processes = [process for process in self._stopping_processes if process.poll() is None]

    @contextmanager
    def open_job(self, listener: Listener | None = None) -> Iterator[WorkerConnection]:
        """Reserve the connection for one job. Leaving the block early stops the process, discarding unread replies."""
        connection = self.start()
        connection.listener, connection.has_rejected_job = listener or Listener(), False
        try:
            yield connection
        except BaseException:
            if not connection.has_rejected_job:
                self.stop()
            raise
        finally:
            connection.listener = Listener()  # its callbacks may reference this worker's owner

    def submit_job(self, job: Job, *arguments: Any, listener: Listener | None = None) -> Steps[Any]:
        """Run a job that has one result, without blocking. Raises the errors of `WorkerConnection.receive_result`."""
        with self.open_job(listener) as connection:
            yield from connection.send_job(job, *arguments)
            return (yield from connection.receive_result())

    def run_job(self, job: Job, *arguments: Any, listener: Listener | None = None) -> Any:
        """Run a job that has one result, and wait for it."""
        with closing(self.submit_job(job, *arguments, listener=listener)) as steps:
            return run_to_completion(steps)


def _stop_process(process: "subprocess.Popen[bytes]", directory: Path, log: IO[bytes], options: WorkerOptions) -> None:
    # Libraries can hang while the interpreter shuts down, so the worker is always terminated by a signal.
    if options.blocking_stop:
        terminate_process_tree(process)
    assert process.stdin
    process.stdin.close()
    log.close()
    (directory / CONFIGURATION_FILE).unlink(missing_ok=True)
    remove_directories([directory, *options.cleanup_directories])


@contextmanager
def _wrap_write_errors(directory: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write to the temporary directory {directory}: {error.strerror or error}") from error
