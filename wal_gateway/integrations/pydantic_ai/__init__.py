"""Pydantic AI. See docs/integrations/pydantic-ai.md."""

from wal_gateway.integrations.extras import needs_extra

_PRIVATE_NAMES = {
    "pydantic_ai:Agent": "_output_schema _output_validators _function_toolset _user_toolsets",
    "pydantic_ai:RunContext": "_answered_by _enclosing_runs _live_output_submitter",
    "pydantic_ai.capabilities:AbstractCapability": "_handles_deferred_tool_calls",
    "pydantic_ai.tool_manager:ToolManager": "for_run_step",
    "pydantic_ai._function_schema:FunctionSchema": "_call_args",
    "pydantic_ai._output:ObjectOutputProcessor": "_function_schema _choice_values",
    "pydantic_ai._output:TextFunctionOutputProcessor": "_function_schema",
}

with needs_extra("pydantic-ai", _PRIVATE_NAMES):
    from wal_gateway.integrations.pydantic_ai.capability import GatewayCapability

__all__ = ["GatewayCapability"]
