"""The jobs that core/test_worker.py runs in a worker process."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def get_pid(context):
    return os.getpid()


def return_argument(context, value):
    return value


def raise_error(context, error):
    raise error


def yield_two_results(context):
    context.progress("progress")
    yield 1
    context.warn("warning")
    yield 2


def kill_own_process(context):
    print("allocating", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def start_endless_tasks(context, is_blocking):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    threading.Thread(target=threading.Event().wait).start()  # prevents a normal exit of the interpreter
    context.progress(f"{os.getpid()} {child.pid}")
    threading.Event().wait(None if is_blocking else 0)


def write_forever(context, directory):
    for index in itertools.count():
        Path(directory, str(index)).mkdir(parents=True, exist_ok=True)
        time.sleep(0.001)


def write_after_stop(context, path):
    with context.exit_lock:
        yield "locked"
        while not context.cancelled():
            time.sleep(0.01)
        time.sleep(0.5)
        path.write_text("complete")
