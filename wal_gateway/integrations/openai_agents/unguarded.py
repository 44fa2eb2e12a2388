"""What an agent can have done where no guard sees it, each with why and what to do."""

from collections.abc import Iterable, Iterator
from typing import Any

from agents import FunctionTool
from agents import tool as sdk
from agents.sandbox.capabilities import Memory

from wal_gateway.gateway.exception_chains import member
from wal_gateway.integrations.provider_tools import run_by_provider

Reasons = Iterator[tuple[str, str]]

_RUN_HERE = (
    FunctionTool,
    sdk.ApplyPatchTool,
    sdk.ComputerTool,
    sdk.CustomTool,
    sdk.LocalShellTool,
    # These two only find or call the agent's other tools.
    sdk.ProgrammaticToolCallingTool,
    sdk.ToolSearchTool,
)
_TOOL_PARAMETERS = ("tools", "web_search_options")


def in_tools(tools: Iterable[Any]) -> Reasons:
    for tool in tools:
        if isinstance(tool, sdk.HostedMCPTool):
            label = tool.tool_config.get("server_label")
            yield f"hosted_mcp.{label}", "The model's provider calls it. Put it in mcp_servers."
        elif getattr(tool, "_is_codex_tool", False):
            yield tool.name, "Codex runs commands of its own choice. Use a SandboxAgent instead."
        elif _may_be_sent_again(tool):
            why = "Its server's max_retry_attempts may repeat a write within one action."
            yield tool.name, f"{why} Set that to 0."
        elif not isinstance(tool, _RUN_HERE) and not (
            isinstance(tool, sdk.ShellTool) and tool.executor is not None
        ):
            yield run_by_provider(tool.name)


def _may_be_sent_again(tool: Any) -> bool:
    if not isinstance(tool, FunctionTool) or tool._mcp_server_ref is None:
        return False
    is_read = getattr(tool._mcp_annotations, "read_only_hint", None) is True
    return not is_read and bool(getattr(tool._mcp_server_ref(), "max_retry_attempts", 0))


def in_prompt(prompt: Any) -> Reasons:
    if isinstance(prompt, dict):
        why = "A prompt that the provider stores may have tools. Use instructions= in its place."
        yield f"prompt.{prompt.get('id')}", why


def in_settings(settings: Any) -> Reasons:
    arguments = member(settings, "extra_args")
    for extra in (arguments, member(arguments, "extra_body"), member(settings, "extra_body")):
        for name in _TOOL_PARAMETERS:
            if isinstance(extra, dict) and extra.get(name) is not None:
                why = "It gives the provider tools directly. List them in the agent's tools."
                yield f"model_settings.{name}", why


def in_agent(agent: Any) -> Reasons:
    yield from in_tools(agent.tools)
    yield from in_prompt(agent.prompt)
    yield from in_settings(agent.model_settings)
    for capability in getattr(agent, "capabilities", ()):
        if isinstance(capability, Memory) and capability.generate is not None:
            why = "An agent of the SDK's own runs commands as the sandbox closes."
            yield "memory", f"{why} Give Memory generate=None."
