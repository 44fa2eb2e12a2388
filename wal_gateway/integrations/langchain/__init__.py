"""LangChain's `create_agent` and LangGraph's `ToolNode`. See docs/integrations/langchain.md."""

from wal_gateway.integrations.extras import needs_extra

_PRIVATE_NAMES = {
    "langchain_core.tools:BaseTool": "_run _arun _injected_args_keys",
    "langgraph.types:Command": "_update_as_tuples",
}

with needs_extra("langchain", _PRIVATE_NAMES):
    from wal_gateway.integrations.langchain.middleware import GatewayMiddleware

__all__ = ["GatewayMiddleware"]
