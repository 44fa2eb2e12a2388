"""Google's Agent Development Kit. See docs/integrations/adk.md."""

from wal_gateway.integrations.extras import needs_extra

with needs_extra("adk"):
    from wal_gateway.integrations.adk.plugin import GatewayPlugin

__all__ = ["GatewayPlugin"]
