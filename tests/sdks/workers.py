"""A real Celery worker, whose broker is a folder."""

import contextlib
import os
import signal
import subprocess
import sys

SETTINGS = """
app.conf.update(
    broker_transport_options={
        "data_folder_in": "queue",
        "data_folder_out": "queue",
        "control_folder": "control",
        "polling_interval": 0.05,
    },
    result_backend="file://results",
    worker_enable_remote_control=False,
)
"""


def run_task(folder, source, call):
    """Starts a worker on `source`, which defines `app`, and returns what the task ended with."""
    for name in ("queue", "control", "results"):
        (folder / name).mkdir()
    (folder / "worker.py").write_text(source + SETTINGS)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    command = [sys.executable, "-m", "celery", "-A", "worker", "worker", "-c", "1", *quiet]
    ask = f"from worker import *; print(repr({call}.get(60, propagate=False, interval=0.05)))"
    worker = subprocess.Popen(command, cwd=folder, start_new_session=True)
    try:
        return subprocess.check_output([sys.executable, "-c", ask], cwd=folder, text=True).strip()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
