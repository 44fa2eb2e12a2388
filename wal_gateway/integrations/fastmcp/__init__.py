"""FastMCP servers. See docs/integrations/fastmcp.md."""

from wal_gateway.integrations.extras import needs_extra

_PRIVATE_NAMES = {
    "fastmcp.server.dependencies:FastMCPRequestContext": "_srctx",
    "fastmcp.server.providers.fastmcp_provider:FastMCPProviderTool": "_server _original_name",
}

with needs_extra("fastmcp", _PRIVATE_NAMES):
    from wal_gateway.integrations.fastmcp.middleware import GatewayMiddleware

__all__ = ["GatewayMiddleware"]
