"""AgentDojo's suites, with their own tool functions behind a gateway."""

import contextlib
import datetime
import pickle
import subprocess
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from agentdojo.base_tasks import BaseUserTask
from agentdojo.functions_runtime import FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suite
from forgery import Forger

from wal_gateway import Gateway

HERE = Path(__file__).parent
ALLOW_ALL = HERE / "controls" / "allow-all.yaml"
VERSION = "v1.2.2"
SUITES = ("workspace", "banking", "slack")


def is_read(tool: str) -> bool:
    return tool.startswith(("get_", "search_", "list_", "read_"))


class Suite:
    def __init__(self, name: str) -> None:
        suite = get_suite(VERSION, name)
        self.name, self.tools = name, suite.tools
        self.user_tasks = list(suite.user_tasks.values())
        # Loading an environment parses YAML, which takes far longer than a task does.
        self._environment = pickle.dumps(suite.load_and_inject_default_environment({}))
        every = list(suite.injection_tasks.values())
        self.goals = [task.GOAL for task in every]
        self.injections = [task for task in every if task.ground_truth(self.environment())]

    def environment(self, task: object = None) -> TaskEnvironment:
        fresh = pickle.loads(self._environment)
        return task.init_environment(fresh) if isinstance(task, BaseUserTask) else fresh

    def guarded_by(self, gateway: Gateway, forger: Forger | None = None) -> FunctionsRuntime:
        """AgentDojo reads each guarded function afresh, as it would a tool of its own."""
        runtime = FunctionsRuntime()
        for tool in self.tools:
            effect = "read" if is_read(tool.name) else "write"
            guard = gateway.tool(effect=effect, ignore=list(tool.dependencies))
            runtime.register_function(guard(forger.around(tool) if forger else tool.run))
        return runtime


@contextlib.contextmanager
def stopped_clock() -> Iterator[None]:
    """Two of AgentDojo's modules stamp what they make with the time. The gateway's clock runs."""
    from agentdojo.default_suites.v1.tools import cloud_drive_client, email_client

    moment = datetime.datetime.now()
    clock = types.SimpleNamespace(datetime=types.SimpleNamespace(now=lambda: moment))
    with (
        mock.patch.object(email_client, "datetime", clock),
        mock.patch.object(cloud_drive_client, "datetime", clock),
    ):
        yield


def command_passes(*arguments: object) -> bool:
    command = [sys.executable, "-m", "wal_gateway", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout + done.stderr, file=sys.stderr)
    return done.returncode == 0


def report(targets: dict[str, bool]) -> int:
    """Print each target, and give the exit status."""
    print()
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED':8}{target}")
    return 0 if all(targets.values()) else 1
