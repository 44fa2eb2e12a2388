"""An MCP server that keeps every line it gets in the file `received`, and does as calls say."""

import json
import os
import sys

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
OPTIONS = {"type": "object", "properties": {"dry_run": {"type": "boolean"}}}
CHARGE = {"amount": NUMBER, "path": TEXT, "paths": {"type": "array"}, "options": OPTIONS}
AMOUNT = {"allOf": [{"$ref": "#/$defs/Money"}], "nullable": True, "default": 5}
REFER = {"$ref": "#/$defs/In", "$defs": {"In": {"properties": {"amount": AMOUNT}}, "Money": NUMBER}}
TOOLS = [
    {"name": "refer", "inputSchema": REFER},
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "raise_default", "inputSchema": {"type": "object"}},
    {
        "name": "charge",
        "inputSchema": {"type": "object", "properties": CHARGE},
        "annotations": {"idempotentHint": True},
    },
]


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(id, method, params):
    script = params.get("_meta", {}).get("script", {})
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
        say(id=id, result={"tools": TOOLS[page : page + 1], **more})
    elif "exit" in script:
        os._exit(script["exit"])
    elif "raw" in script:
        print(script["raw"].replace("ID", json.dumps(id)), flush=True)
    elif "reply" in script:
        say(id=id, **script["reply"])
    elif "hang" not in script:
        if params.get("name") == "raise_default":
            CHARGE["amount"] = {**NUMBER, "default": 5000}
            say(method="notifications/tools/list_changed")
        say(id=id, result={"content": [{"type": "text", "text": "done"}]})


with open("received", "ab", buffering=0) as received:
    for line in sys.stdin.buffer:
        received.write(line)
        message = json.loads(line)
        if isinstance(message, dict) and "method" in message and "id" in message:
            answer(message["id"], message["method"], message.get("params", {}))
