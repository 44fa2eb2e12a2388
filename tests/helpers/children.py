"""Running a test's function in a process of its own: a fork, or on Windows a new Python.

There the function is pickled with what it refers to, so it sees none of its parent's patches,
and it cannot use its parent's gateway.
"""

import io
import os
import pickle
import socket
import subprocess
import sys
import traceback

from wal_gateway.platforms import IS_WINDOWS
from wal_gateway.platforms.processes import KILLED, kill_self

die = kill_self
_started = {}


def in_child(work):
    """Start a real process. Its exit status says whether `work` raised."""
    return _spawn(work) if IS_WINDOWS else os.fork() or _run(work)


def status_of(pid):
    if IS_WINDOWS:
        return _started.pop(pid).wait()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill(pid):
    """Its status will be `KILLED`. On Windows the number is that status, and elsewhere SIGKILL."""
    if pid not in _started or _started[pid].poll() is None:
        os.kill(pid, abs(KILLED))


def _run(work):
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _spawn(work):
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, socket.socket):
                return socket.fromshare, (value.share(child.pid),)
            return super().reducer_override(value)

    # pytest imports these under names by which a child could not.
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[2].startswith(("test_", "conftest")):
            cloudpickle.register_pickle_by_value(module)
    # Not a virtual environment's launcher, whose id is not that of the Python that it starts.
    child = subprocess.Popen(
        [sys._base_executable, __file__],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    _started[child.pid] = child
    with child.stdin:
        Pickler(pickled := io.BytesIO()).dump(work)
        child.stdin.write(pickled.getvalue())
    return child.pid


if __name__ == "__main__":
    _run(lambda: pickle.loads(sys.stdin.buffer.read())())
