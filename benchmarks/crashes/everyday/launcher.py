"""Lives are forked from the top level of a warm interpreter, so that each exits as programs do."""

import contextvars
import ctypes
import gc
import importlib
import itertools
import json
import logging
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

import wal_gateway

from ..builds import sound
from .people import Caller
from .program import FATES, Crash, Plan, Program, Step, Turn
from .tools import POLICY, TOOLS, Deploy

_MAX_LIFE_SECONDS = 90
_START = """
import sys
sys.path.insert(0, sys.argv[1])
import wal_gateway
sys.path[0] = sys.argv[2]
from benchmarks.crashes.everyday.launcher import launch_each
launch_each()
"""


class Launcher:
    def __init__(self, build: Callable[[], None] = sound) -> None:
        folders = Path(wal_gateway.__file__).parents[1], Path(__file__).parents[3]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._send(build)

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def live(self, plan: Plan) -> int | None:
        """Gives the life's exit status, or None if it hung."""
        self._send(plan)
        return json.loads(self._process.stdout.readline())

    def _send(self, message: object) -> None:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()


def launch_each() -> None:
    pickle.load(sys.stdin.buffer)()
    contextvars.copy_context().run(_warm_up)
    # Python's own fork tells its child, which a gateway then takes for a server's worker.
    fork = ctypes.PyDLL(None).fork
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(10)
    assert threading.active_count() == 1, threading.enumerate()
    gc.collect()
    while sys.stdin.buffer.peek(1):
        plan = pickle.load(sys.stdin.buffer)
        _import_clients(plan)
        if not (pid := fork()):
            return _live(plan)
        ended = os.pidfd_open(pid)
        has_ended = select.select([ended], [], [], plan.killed_after or _MAX_LIFE_SECONDS)[0]
        if not has_ended:
            os.kill(pid, signal.SIGKILL)
        os.close(ended)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps(status if has_ended or plan.killed_after else None), flush=True)
    return None


def _import_clients(plan: Plan) -> None:
    """Not at the start, as they would make each fork for a log in a folder slower."""
    if "url" in plan.address:
        importlib.import_module("wal_gateway.client.authority")
        importlib.import_module("wal_gateway.gateway.service_telemetry")
    elif isinstance(plan.address["log"], str):
        importlib.import_module("wal_gateway.store.postgres.database")
    gc.freeze()


def _live(plan: Plan) -> None:
    output = os.open(plan.ledger.with_name("output"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    program = Program(plan)

    def report(kind: type, error: BaseException, trace: TracebackType | None) -> None:
        if kind is not Crash:
            traceback.print_exception(error)
            program.events.add("problem", note=f"a life raised {error!a}"[:200])

    sys.excepthook = report
    threading.excepthook = lambda failure: report(*failure[:3])
    program.live()


def _warm_up() -> None:
    """Make the lazy imports and fill the caches once, so that no life has to."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(f"    version: 1{POLICY}")
        steps = []
        fates = itertools.cycle(fate for fate in FATES if fate != "outlasts its timeout")
        for tool, fate in zip(TOOLS, fates, strict=False):
            call = Caller("ann", "named", "run").call(0, 0, Deploy(), 0, tool, fate, 0)
            steps.append(Step(call, fate, has_retry_decorator=True))
        address = {"log": folder / "wal", "policies": folder / "policy.yaml"}
        program = Program(Plan(folder / "ledger", address, Deploy(), "script", [Turn(steps)], True))
        logging.disable()
        with program.gateway:
            program.take_turns()
            program.gateway.recover()
        logging.disable(logging.NOTSET)
        program.events.close()
