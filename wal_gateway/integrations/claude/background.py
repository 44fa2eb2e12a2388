"""Shell commands that go on after their tool use has ended."""

import asyncio
from concurrent.futures import Future

import attrs

from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.claude_cli import tools
from wal_gateway.integrations.claude_cli.tools import Input

# The CLI stops a background command after half an hour.
_OVERDUE_SECONDS = 31 * 60


@attrs.frozen
class _Command:
    session: str
    end: Future[Completion]
    wait: asyncio.Task[None]
    if_stopped: Completion


class BackgroundCommands:
    def __init__(self) -> None:
        # By the CLI's id for the task.
        self._running: dict[str, _Command] = {}

    def begin(self, task_id: str, report: Input) -> Completion:
        """The tool use's outcome, which is unknown until the command ends."""
        end: Future[Completion] = Future()
        wait = asyncio.create_task(asyncio.sleep(_OVERDUE_SECONDS))
        wait.add_done_callback(lambda _: self.end(task_id))
        if_stopped = tools.completion_if_stopped(report)
        self._running[task_id] = _Command(report["session_id"], end, wait, if_stopped)
        return Completion(error=TimeoutError("It goes on in the background."), straggler=end)

    def end(self, task_id: str, completion: Completion | None = None) -> None:
        if command := self._running.pop(task_id, None):
            command.wait.cancel()
            command.end.set_result(completion or command.if_stopped)

    def close(self, session: str) -> None:
        for task_id, command in list(self._running.items()):
            if command.session == session:
                self.end(task_id)
