"""The OpenAI Agents SDK. See docs/integrations/openai-agents.md."""

from wal_gateway.integrations.extras import needs_extra

_PRIVATE_NAMES = {
    "agents:FunctionTool": "_agent_instance _is_agent_tool _is_codex_tool _mcp_annotations "
    "_mcp_server_ref _mcp_tool_binding",
    "agents:Handoff": "_agent_ref",
    "agents:RunContextWrapper": "_approvals",
    "agents:RunState": "_conversation_id _current_agent _starting_agent",
    "agents.tool": "_DEFAULT_FAILURE_HANDLED_ATTR",
    "agents.run_internal.tool_actions:ComputerAction": "_filter_supported_kwargs",
}

with needs_extra("openai-agents", _PRIVATE_NAMES):
    from wal_gateway.integrations.openai_agents.agents import guard

__all__ = ["guard"]
