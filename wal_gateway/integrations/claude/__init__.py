"""The Claude Agent SDK. See docs/integrations/claude.md."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from wal_gateway.gateway.adapter import Adapter
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.conversations import Attributes, Conversations, Name
from wal_gateway.integrations.extras import needs_extra

with needs_extra("claude"):
    import claude_agent_sdk as sdk

    from wal_gateway.integrations.claude import connections, startup
    from wal_gateway.integrations.claude.hooks import Hooks
    from wal_gateway.integrations.claude.tool_uses import Tools

__all__ = ["guard"]


def guard(
    options: sdk.ClaudeAgentOptions,
    gateway: Gateway,
    *,
    servers: Mapping[str, Tools] | None = None,
    principal: Name = None,
    run: Name = None,
    approver: Name = None,
    attributes: Attributes = None,
    trust_prompts: bool = True,
    unguarded: str | Iterable[str] = (),
) -> sdk.ClaudeAgentOptions:
    """A copy of `options` whose hooks guard every tool call.

    `servers` has your in-process tools by server name, in place of `create_sdk_mcp_server`.
    `principal`, `run` and `approver` are text, or functions of the hook's input.
    `attributes` is a mapping for `run.attributes`, or such a function.
    What no hook can guard is turned off or refused, unless `unguarded` names it.
    """
    if not isinstance(options, sdk.ClaudeAgentOptions):
        raise TypeError(f"guard() takes ClaudeAgentOptions first, not {type(options).__name__}.")
    conversations = Conversations(
        gateway,
        principal,
        run,
        approver,
        attributes=attributes,
        trust_prompts=trust_prompts,
        unguarded=unguarded,
    )
    hooks = Hooks(conversations, options)
    changes: dict[str, Any] = startup.confined(options, conversations)
    changes["hooks"] = hooks.beside(options.hooks or {})
    connections.listen(Hooks)
    _warn_of_decorated_tools(options, gateway)
    if options.can_use_tool is not None:
        changes["can_use_tool"] = hooks.uses.can_use_tool
    if servers:
        if not isinstance(options.mcp_servers, dict):
            raise TypeError("With servers=, options.mcp_servers must be a dict, not a file.")
        made = {name: hooks.uses.server(name, tools) for name, tools in servers.items()}
        changes["mcp_servers"] = {**options.mcp_servers, **made}
    return dataclasses.replace(options, **changes)


def _warn_of_decorated_tools(options: sdk.ClaudeAgentOptions, gateway: Gateway) -> None:
    servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
    in_process = [name for name, server in servers.items() if server.get("type") == "sdk"]
    if in_process and Adapter(gateway).registry.tools:
        warnings.warn(
            f"A tool with the gateway's decorator in the server {in_process[0]!r} would be logged "
            "twice, and outside its run. Give its tools to guard() as servers={name: tools}.",
            stacklevel=3,
        )
