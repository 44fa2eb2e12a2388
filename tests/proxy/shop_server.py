"""An MCP server with orders. It never answers about one that it does not list."""

import json
import sys

ORDER_ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOLS = [{"name": "order", "inputSchema": ORDER_ID}, {"name": "refund", "inputSchema": {}}]
ORDER = {"total": 50, "note": "s3cret"}


def result_of(method, params):
    if method == "tools/list":
        return {"tools": TOOLS}
    if params["name"] == "refund":
        return {"content": [{"type": "text", "text": "refunded"}]}
    return {
        "text": {"content": [{"type": "text", "text": json.dumps(ORDER)}]},
        "structured": {"content": [], "structuredContent": ORDER},
        "absent": {"content": [{"type": "text", "text": "no s3cret order"}], "isError": True},
    }.get(params["arguments"]["id"])


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and (result := result_of(message["method"], message.get("params"))):
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
