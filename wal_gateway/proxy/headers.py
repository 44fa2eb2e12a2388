"""The HTTP headers of a request: the operator's own, and those that mirror the body."""

import base64
import os
import re
import string
from collections.abc import Iterable, Iterator
from typing import Any

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json

VERSION = "MCP-Protocol-Version"
SESSION = "Mcp-Session-Id"

_TOKEN = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_RESERVED = re.compile(r"mcp-.*|accept|content-.*|transfer-encoding|last-event-id", re.IGNORECASE)
_ENCODED = re.compile(r"=\?base64\?.*\?=")
_NAMED_BY = {
    jsonrpc.CALL: "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}


def given(options: Iterable[str]) -> dict[str, str]:
    """From `Name: value`, where `$NAME` is an environment variable. Errors never quote a value."""
    headers = {}
    for option in options:
        name, colon, value = option.partition(":")
        if not (colon and _TOKEN.fullmatch(name)):
            raise GatewayError("--header takes a name and a value, as in 'X-Team: billing'.")
        if _RESERVED.fullmatch(name):
            raise GatewayError(f"--header cannot set {name}, which the proxy sets itself.")
        try:
            headers[name] = string.Template(value).substitute(os.environ).strip()
        except KeyError as error:
            raise GatewayError(f"--header {name} needs the variable {error.args[0]}.") from None
        except ValueError:
            raise GatewayError(f"--header {name} has a lone $. Write $$ for one.") from None
        if not (headers[name].isascii() and headers[name].isprintable()):
            raise GatewayError(f"--header {name} must be one line of ASCII.")
    return headers


def mirroring(body: Any, schema: Json | None) -> dict[str, str]:
    """What 2026-07-28 repeats in headers for routers to read. Older protocols have none."""
    params, method = jsonrpc.dig(body, "params"), jsonrpc.dig(body, "method")
    version = jsonrpc.stateless_version(params)
    if not isinstance(version, str):
        return {}
    values = {VERSION: version, "Mcp-Method": method}
    if method in _NAMED_BY:
        values["Mcp-Name"] = params.get(_NAMED_BY[method])
    values.update(_parameters(schema, params.get("arguments")))
    return {
        name: header_text(value)
        for name, value in values.items()
        if isinstance(value, str | int | float)
    }


def _parameters(schema: Any, arguments: Any) -> Iterator[tuple[str, Any]]:
    properties = jsonrpc.dig(schema, "properties")
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        part = jsonrpc.dig(properties, name)
        header = jsonrpc.dig(part, "x-mcp-header")
        if isinstance(header, str) and _TOKEN.fullmatch(header):
            yield f"Mcp-Param-{header}", value
        if part is not None:
            yield from _parameters(part, value)


def header_text(value: str | float) -> str:
    text = value if isinstance(value, str) else jsonrpc.encode(value).decode()
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="
