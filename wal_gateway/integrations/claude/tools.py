"""What is known of the tools that are built into Claude's CLI, and what its reports mean."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

import attrs

from wal_gateway.gateway.failures import NoEffect
from wal_gateway.gateway.invoke import Ending
from wal_gateway.integrations.core import NOT_RUN, ErrorResult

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
_EDITORS = {
    "Edit": ("file_path", "old_string", "new_string"),
    "NotebookEdit": ("notebook_path", "cell_id", "new_source", "edit_mode"),
    "Write": ("file_path", "content"),
}
# Their text is the operation, so a call with other text is no rewording.
COMPARED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_SHELLS, "Monitor"), ("command",)),
    **_EDITORS,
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
_NOTIFICATION = "<task-notification>"

UNREPORTED = Ending(error=TimeoutError("No report came."))


def is_built_in(name: str) -> bool:
    return not name.startswith("mcp__")


def ending_of(report: Input) -> Ending:
    """Of a PostToolUse or a PostToolUseFailure."""
    name = report["tool_name"]
    if report["hook_event_name"] == "PostToolUse":
        response = report["tool_response"]
        if name in _SHELLS and isinstance(response, dict) and response.get("interrupted"):
            return Ending(error=asyncio.CancelledError())
        return interpret(Ending(response))
    if report.get("is_interrupt"):
        return Ending(error=asyncio.CancelledError())
    error = report["error"]
    if name in _SHELLS:
        exited = _EXIT.match(error)
        return _exit(int(exited[1]), error) if exited else Ending(error=TimeoutError(error))
    if name in _EDITORS and _FILE_UNTOUCHED.match(error):
        return Ending(error=NoEffect(error))
    return Ending(error=ErrorResult(error))


def ending_without_report(told_to_model: object) -> Ending:
    """By the end of a batch, the CLI has reported each tool that it ran and did not cut short."""
    was_refused = isinstance(told_to_model, str) and not _CUT_SHORT.search(told_to_model)
    return NOT_RUN if was_refused else UNREPORTED


def overdue_task(report: Input) -> str | None:
    """The id under which a command goes on in the background, having outlasted its timeout."""
    response = report.get("tool_response")
    if report["tool_name"] in _SHELLS and isinstance(response, dict):
        return response.get("backgroundTaskId") if "timedOutAfterMs" in response else None
    return None


@attrs.frozen
class Notification:
    """The CLI's word that a background task has ended. It comes as if it were the user's prompt."""

    task_id: str
    ending: Ending


def is_notification(prompt: str) -> bool:
    return _NOTIFICATION in prompt


def notifications(prompt: str) -> list[Notification]:
    found = []
    for text in prompt.split(_NOTIFICATION)[1:]:
        id, status, summary = (_element(name, text) for name in ("task-id", "status", "summary"))
        exited = re.search(r"exit code (\d+)\)?$", summary)
        has_exited = exited and status in ("completed", "failed")
        ending = _exit(int(exited[1]), summary) if exited and has_exited else UNREPORTED
        found.append(Notification(id, ending))
    return found


def _element(name: str, text: str) -> str:
    found = re.search(f"<{name}>([^<]*)</{name}>", text)
    return found[1] if found else ""


def _exit(status: int, text: str) -> Ending:
    """An exit status is the command's result."""
    return Ending(error=TimeoutError(text)) if status in _STOPPED_MIDWAY else Ending(text)


def interpret(ending: Ending) -> Ending:
    result = ending.value
    if isinstance(result, dict) and (result.get("is_error") or result.get("isError")):
        return Ending(error=ErrorResult(text_of(result) or "The tool reported an error."))
    return ending


def text_of(result: Any) -> str | None:
    blocks = result.get("content") if isinstance(result, dict) else None
    if not isinstance(blocks, list):
        return None
    return "\n".join(
        str(each["text"]) for each in blocks if isinstance(each, dict) and "text" in each
    )
