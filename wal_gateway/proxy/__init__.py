"""`wal-gateway proxy`: a JSON-RPC relay that guards an MCP server's tools."""
