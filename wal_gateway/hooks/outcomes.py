"""How a call ended, where no after-hook says so.

Neither host calls a hook when a person says no at its prompt, and Codex calls none for a tool that
fails. Both write it into their transcripts. What cannot be found there stays unknown.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import attrs

from wal_gateway.gateway.admitted import NOT_RUN, ErrorResult
from wal_gateway.gateway.failures import NoEffect
from wal_gateway.gateway.invoke import Completion
from wal_gateway.hooks.installation import Host
from wal_gateway.hooks.state import OpenCall
from wal_gateway.integrations.claude_cli import tools
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.integrations.model_messages import as_text, text_of

# It begins all that we say, which Claude Code gives to the model if it has nobody to ask.
PREFIX = "wal-gateway: "

_BY_CLAUDES_RULES = re.compile(r"Permission to use |denied by your permission settings|hook error")
_CODEX_REFUSED = re.compile(
    r"(\w+ failed[^\n]*)?\bRejected\(|(patch|exec command|command) rejected"
    r"|user (rejected|cancelled)|(Command|Tool call) blocked by"
)
_CODEX_UNTOUCHED = re.compile(r"apply_patch verification failed|failed to parse function arg")
_CODEX_STATUS = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)


@attrs.frozen
class Ending:
    completion: Completion
    is_declined: bool = False
    # The host had nobody to put our question to.
    is_unasked: bool = False


def transcript_of(host: Host, event: Input) -> tuple[str | None, int]:
    """The file that will have the call's result, and its size so far."""
    path, agent = event.get("transcript_path"), event.get("agent_id")
    if not isinstance(path, str) or not os.path.isabs(path):
        return None, 0
    if host == "claude-code" and agent:
        path = os.path.join(path.removesuffix(".jsonl"), "subagents", f"agent-{agent}.jsonl")
    return path, os.path.getsize(path) if os.path.isfile(path) else 0


def in_batch(call: Input) -> Ending:
    """Of one of the calls in Claude Code's PostToolBatch."""
    response = call.get("tool_response")
    if isinstance(response, str) and PREFIX in response:
        return Ending(NOT_RUN, is_unasked=True)
    completion = tools.completion_without_report(call)
    is_declined = completion is NOT_RUN and not _BY_CLAUDES_RULES.search(str(response))
    return Ending(completion, is_declined)


def in_transcript(host: Host, id: str, call: OpenCall) -> Ending | None:
    """None if the transcript has no end of the call yet. It reads each line only once."""
    for entry in _new_entries(id, call):
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # a line of another kind
            if ending := (_of_codex if host == "codex" else _of_claude)(entry, id, call):
                return ending
    return None


def _new_entries(id: str, call: OpenCall) -> Iterator[Any]:
    if call.transcript is None or not os.path.isfile(call.transcript):
        return
    with contextlib.suppress(OSError), open(call.transcript, "rb") as file:
        file.seek(call.offset)
        while (line := file.readline()).endswith(b"\n"):
            call.offset += len(line)
            if id.encode() in line:
                with contextlib.suppress(ValueError):
                    yield json.loads(line)


def _of_claude(entry: Input, id: str, call: OpenCall) -> Ending | None:
    blocks = entry["message"]["content"] if entry["type"] == "user" else ()
    result = next((each for each in blocks if each.get("tool_use_id") == id), None)
    if result is None or call.is_in_background:
        return None
    text, decision = text_of(result) or result["content"], entry.get("permissionDecision") or {}
    if entry.get("toolDenialBeforeRun") or decision.get("decision") == "reject":
        is_answer = decision.get("source", "").startswith("user") and "ruleSource" not in decision
        by_person = entry.get("toolDenialByPerson") or is_answer
        return Ending(NOT_RUN, bool(by_person), is_unasked=not by_person and PREFIX in text)
    if entry.get("toolDenialKind") or entry.get("toolCallEnded"):
        return Ending(tools.UNREPORTED)
    # Its after-hook did not reach us.
    event = "PostToolUseFailure" if result.get("is_error") else "PostToolUse"
    report = {"hook_event_name": event, "tool_name": call.host_tool, "error": text}
    return Ending(tools.completion_of({**report, "tool_response": entry.get("toolUseResult")}))


def _of_codex(entry: Input, id: str, call: OpenCall) -> Ending | None:
    payload = entry["payload"]
    if payload.get("item", {}).get("id") == id and payload["item"].get("status") == "declined":
        return Ending(NOT_RUN)
    if payload.get("call_id") != id or not payload["type"].endswith("_call_output"):
        return None
    output = payload["output"]
    text = text_of({"content": output}) or as_text(output)
    # What follows is the tool's own text, which could say anything.
    header = text.partition("Output:\n")[0]
    if "Process running with session ID" in header:
        call.is_in_background = True
        return None
    if "aborted by user" in header:
        return Ending(tools.UNREPORTED)
    if _CODEX_REFUSED.match(header):
        return Ending(NOT_RUN)
    if _CODEX_UNTOUCHED.match(header):
        return Ending(Completion(error=NoEffect(text)))
    if status := _CODEX_STATUS.search(header):
        return Ending(tools.exit_status(int(status[1]), text))
    return Ending(Completion(error=ErrorResult(text)))
