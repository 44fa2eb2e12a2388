"""A sandbox's commands, which may go on after the call that started them has returned.

Only `write_stdin` tells of such a command's exit, and the sandbox kills it when it closes.
"""

import functools
import re

from agents import FunctionTool
from agents.sandbox.capabilities.tools import ExecCommandTool, WriteStdinTool

from wal_gateway.gateway.admitted import NOT_RUN, Admitted, GoesOn
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations.conversations import PerObject
from wal_gateway.integrations.openai_agents.sessions import turn

# The other arguments say only how to wait and how much to show.
COMPARED = ("cmd", "workdir")

# A command's own output always comes after a line that says that it ended or goes on.
_HEAD = r"Chunk ID: \w+\nWall time: .*\n"
_TIMED_OUT = re.compile(_HEAD + "(?!Process )")
_RUNNING = re.compile(_HEAD + r"Process running with session ID (\d+)\n")
# The SDK words two errors of its own as exits.
_EXITED = re.compile(
    _HEAD + r"Process exited (?!with code 1\nOutput:\n(write_stdin failed:|stdin is not available))"
)

# The SDK returns these in place of running the command.
_TURNED_AWAY = ("Invalid tool arguments", "Invalid workdir.")

# By sandbox, and then by the SDK's id for the process: its call, and what that returned.
_running = PerObject(lambda _: dict[int, tuple[Admitted, Completion]]())


def interpret(tool: ExecCommandTool, returned: Completion) -> Completion:
    text, current = str(returned.value), turn.get()
    if text.startswith(_TURNED_AWAY):
        return NOT_RUN
    running = _RUNNING.match(text)
    if running and current is not None and not current.is_over:
        keep = functools.partial(_keep, tool.session, int(running[1]), current, returned)
        return Completion(GoesOn(keep))
    return Completion(error=TimeoutError(text)) if running or _TIMED_OUT.match(text) else returned


async def notice_exit(tool: FunctionTool, arguments: str, returned: Completion) -> None:
    if isinstance(tool, WriteStdinTool) and _EXITED.match(str(returned.value)):
        process = tool.args_model.model_validate_json(arguments).session_id
        if found := _running[tool.session].pop(process, None):
            admitted, result = found
            await admitted.finish(result)


def _keep(sandbox: object, process: int, own: Turn, result: Completion, call: Admitted) -> None:
    _running[sandbox][process] = call, result
    own.on_end.append(call.release)  # which leaves it unknown, unless it has finished
