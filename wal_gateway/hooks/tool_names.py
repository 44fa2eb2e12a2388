"""Hosts' tools, under the names and arguments that one policy can serve for both."""

import os
import re
from typing import Any

from wal_gateway import platforms
from wal_gateway.authority.messages import Origin
from wal_gateway.errors import BadArguments
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.hooks import patches
from wal_gateway.hooks.installation import Host
from wal_gateway.integrations.claude_cli import tools
from wal_gateway.integrations.claude_cli.tools import Input

# Each with the host's argument that becomes `path`.
_FILE_TOOLS = {
    "Read": ("files.read", "file_path"),
    "LSP": ("files.read", "filePath"),
    "view_image": ("files.read", "path"),
    "Grep": ("files.search", "path"),
    "Glob": ("files.list", "path"),
    "Write": ("files.write", "file_path"),
    "Edit": ("files.write", "file_path"),
    "MultiEdit": ("files.write", "file_path"),
    "NotebookEdit": ("files.write", "notebook_path"),
}
_WEB_TOOLS = {"WebFetch": "web.fetch", "WebSearch": "web.search"}
# Codex puts it before some of its tools for subagents, with nothing between.
_CODEX_NAMESPACE = re.compile(r"^multi_agent_v\d+")
# fmt: off
# What a subagent or a scheduled prompt goes on to do is guarded call by call.
_CONVERSATION = (tools.READS - {"ListMcpResourcesTool", "ReadMcpResourceTool"}) | {
    "ReportFindings", "ScheduleWakeup", "Skill", "TaskCreate", "TaskStop", "TaskUpdate",
    "close_agent", "followup_task", "interrupt_agent", "list_agent_models", "list_agents",
    "request_user_input", "resume_agent", "send_input", "spawn_agent", "tool_search",
    "update_plan", "wait_agent",
}
# Their text is the operation, so a call with other text is no rewording.
_COMPARED = {
    "shell.run": ("command", "cwd"),
    "files.write": ("path", "edits", "patch", *sorted(set().union(*tools.EDITORS.values()))),
}
# fmt: on
_READS = ("files.read", "files.search", "files.list", "web.", "agent.")


def call_of(host: Host, event: Input) -> ToolCall:
    cwd = text_in(event, "cwd")
    if not os.path.isabs(cwd):
        raise BadArguments("The host's `cwd` is not an absolute path.")
    name, args = _translated(host, event, cwd)
    return ToolCall(
        name,
        args,
        call_id=text_in(event, "tool_use_id"),
        working_directory=cwd,
        compare=_COMPARED.get(name),
        origin=Origin(
            read_only=is_read(name),
            # Every other call has its folder or its absolute paths among its arguments.
            takes_context=name.startswith(("agent.", "host.")),
        ),
    )


def is_read(name: str) -> bool:
    return name.startswith(_READS)


def _translated(host: Host, event: Input, cwd: str) -> tuple[str, dict[str, Any]]:
    name, given = text_in(event, "tool_name"), event.get("tool_input")
    args = dict(given) if isinstance(given, dict) else {"input": given}
    if not tools.is_built_in(name):
        return "mcp." + name.removeprefix("mcp__").replace("__", ".", 1), args
    if event.get("tool_target_is_remote") or args.get("isolation") == "remote":
        return f"host.{name}", args  # this machine's paths say nothing of it
    if name == "apply_patch":
        return _patch(text_in(args, "command"), cwd)
    if name in ("Bash", "PowerShell") or (name == "Monitor" and "command" in args):
        # A description is left out: a model words it anew when it makes an approved call again.
        shell = {"command": text_in(args, "command"), "cwd": cwd}
        if host == "codex" and (found := patches.in_shell_line(shell["command"])):
            return _patch(found[1], os.path.join(cwd, found[0]))
        if name == "PowerShell" or (host == "codex" and platforms.IS_WINDOWS):
            shell["shell"] = "powershell"
        return "shell.run", shell
    if name in _FILE_TOOLS:
        tool, argument = _FILE_TOOLS[name]
        is_optional = name in ("Grep", "Glob")
        path = cwd if is_optional and not args.get(argument) else text_in(args, argument)
        args.pop(argument, None)
        return tool, {**args, "path": path if path.startswith("~") else os.path.join(cwd, path)}
    name = _CODEX_NAMESPACE.sub("", name)
    return _WEB_TOOLS.get(name) or f"{'agent' if name in _CONVERSATION else 'host'}.{name}", args


def _patch(patch: str, cwd: str) -> tuple[str, dict[str, Any]]:
    paths = [os.path.join(cwd, each) for each in patches.paths_of(patch)]
    return "files.write", {"path": paths[0] if len(paths) == 1 else paths, "patch": patch.strip()}


def text_in(fields: Input, name: str) -> str:
    if not isinstance(value := fields.get(name), str) or not value:
        raise BadArguments(f"The host's event has no text for `{name}`.")
    return value
