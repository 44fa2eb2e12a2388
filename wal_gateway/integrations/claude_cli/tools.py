"""What is known of the tools that are built into Claude's CLI, and what its reports mean."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from wal_gateway.errors import AlreadyDone, GatewayError
from wal_gateway.gateway.admitted import NOT_RUN, ErrorResult, Replayed
from wal_gateway.gateway.failures import NoEffect
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.model_messages import for_model, text_of

Input = Mapping[str, Any]

# fmt: off
# They change nothing outside the conversation. A subagent's own calls are guarded one by one.
READS = frozenset({
    "Agent", "AskUserQuestion", "CronList", "EnterPlanMode", "ExitPlanMode", "Glob", "Grep", "LSP",
    "ListAgents", "ListMcpResourcesTool", "Read", "ReadMcpResourceTool", "Task", "TaskGet",
    "TaskList", "TaskOutput", "TodoWrite", "ToolSearch", "WebFetch", "WebSearch",
})
# fmt: on
_SHELLS = ("Bash", "PowerShell")
EDITORS = {
    "Edit": ("file_path", "old_string", "new_string"),
    "NotebookEdit": ("notebook_path", "cell_id", "new_source", "edit_mode"),
    "Write": ("file_path", "content"),
}
# Their text is the operation, so a call with other text is no rewording.
COMPARED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_SHELLS, "Monitor"), ("command",)),
    **EDITORS,
    "Skill": ("skill", "args"),
}

_EXIT = re.compile(r"Exit code (\d+)$(?!\nCommand timed out)", re.MULTILINE)
# What a shell reports for the `timeout` command, SIGINT, SIGKILL and SIGTERM.
_STOPPED_MIDWAY = (124, 130, 137, 143)
_FILE_UNTOUCHED = re.compile(
    r"E(ACCES|ISDIR|NOENT|NOTDIR|PERM|ROFS)\b|String to replace not found"
    r"|File (content )?has (not been read|been (unexpectedly )?modified|changed since)"
)
_CUT_SHORT = re.compile(r"(?i)abort|cancel|interrupt|timed out|doesn't want to")

UNREPORTED = Completion(error=TimeoutError("No report came."))
IN_BACKGROUND = Completion("It was started in the background, and gave no exit status.")


def is_built_in(name: str) -> bool:
    return not name.startswith("mcp__")


def is_remote_agent(call: Input) -> bool:
    return is_built_in(call["tool_name"]) and call["tool_input"].get("isolation") == "remote"


def completion_of(report: Input) -> Completion:
    """Of a PostToolUse or a PostToolUseFailure."""
    name = report["tool_name"]
    if report["hook_event_name"] == "PostToolUse":
        response = report["tool_response"]
        if name in _SHELLS and isinstance(response, dict) and response.get("interrupted"):
            return Completion(error=asyncio.CancelledError())
        return interpret(Completion(response))
    if report.get("is_interrupt"):
        return Completion(error=asyncio.CancelledError())
    error = report["error"]
    if name in _SHELLS:
        exited = _EXIT.match(error)
        return (
            exit_status(int(exited[1]), error) if exited else Completion(error=TimeoutError(error))
        )
    if name in EDITORS and _FILE_UNTOUCHED.match(error):
        return Completion(error=NoEffect(error))
    return Completion(error=ErrorResult(error))


def completion_without_report(call: Input) -> Completion:
    """By the end of a batch, the CLI has reported each tool that it ran and did not cut short."""
    response = call.get("tool_response")
    if not isinstance(response, str):
        return UNREPORTED
    for name in ("file_path", "notebook_path", "command"):  # which a refusal may quote
        if isinstance(value := call["tool_input"].get(name), str) and value:
            response = re.sub(rf"(?<!\w)\S*{re.escape(value)}(?!\w)", "", response)
    return UNREPORTED if _CUT_SHORT.search(response.replace(call["tool_name"], "")) else NOT_RUN


def background_task(report: Input) -> str | None:
    """The id under which a command goes on in the background."""
    response = report.get("tool_response")
    if report["tool_name"] in _SHELLS and isinstance(response, dict):
        return response.get("backgroundTaskId")
    return None


def completion_if_stopped(report: Input) -> Completion:
    """To stop a server that one has started in the background leaves nothing in doubt."""
    if report["tool_input"].get("run_in_background"):
        return IN_BACKGROUND
    return UNREPORTED


def completion_of_task(notice: Input) -> Completion | None:
    """Of the CLI's message that a background task has ended. None without an exit status."""
    summary = notice.get("summary") or ""
    exited = re.search(r"exit code (\d+)\)?$", summary)
    if exited and notice.get("status") in ("completed", "failed"):
        return exit_status(int(exited[1]), summary)
    return None


def exit_status(status: int, text: str) -> Completion:
    """An exit status is the command's result."""
    return Completion(error=TimeoutError(text)) if status in _STOPPED_MIDWAY else Completion(text)


def interpret(completion: Completion) -> Completion:
    result = completion.value
    if isinstance(result, dict) and (result.get("is_error") or result.get("isError")):
        return Completion(error=ErrorResult(text_of(result) or "The tool reported an error."))
    return completion


def already_made(tool: str, replayed: Replayed) -> AlreadyDone:
    """A hook has no way to give a result."""
    text = f"This call to {tool} has already been made, so it was not made again."
    return AlreadyDone(text, result=replayed.recorded)


def refusal_text(error: GatewayError) -> str:
    return for_model(error, text_of(getattr(error, "result", None)))
