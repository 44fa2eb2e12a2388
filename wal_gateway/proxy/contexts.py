"""Resources and prompts that the client reads, as the untrusted context of the proxy's run."""

import base64
import contextlib
import re
from typing import Any

import attrs

from wal_gateway.gateway.names import MAX_NAME_LENGTH
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import SYNC
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.calls import locate
from wal_gateway.proxy.peers import ProxiedCall
from wal_gateway.text import visible

# Each part costs a commit, so an answer with more is recorded as one.
MAX_PARTS = 100

# A context's id is stored in the clear, and these parts of a URI may hold a password or a token.
_PRIVATE = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)


@attrs.frozen
class Contexts:
    guard: Conversations
    run_id: str
    name: str

    async def record(self, proxied: ProxiedCall, result: Any) -> None:
        """If it raises, the client must not get the result: rules would allow too much."""
        if result is None or jsonrpc.dig(result, "resultType") == "input_required":
            return
        if proxied.request["method"] == jsonrpc.READ_RESOURCE:
            kind, asked = "resource", _PRIVATE.sub("", str(proxied.params.get("uri")))
            parts = jsonrpc.dig(result, "contents")
        else:
            kind, asked = "prompt", str(proxied.params.get("name"))
            parts = jsonrpc.dig(result, "messages")
        if not (isinstance(parts, list) and 0 < len(parts) <= MAX_PARTS):
            parts = [result]
        id, source = visible(asked)[:MAX_NAME_LENGTH] or kind, f"{self.name}.{kind}"
        position = locate(self.guard, self.run_id, proxied)
        for part in parts:
            await self.guard.declare_read(position, id, _content(part), source, SYNC)


def _content(part: Any) -> str | bytes:
    """A file's own text or bytes, so that `trace` finds the run from the file."""
    inner = jsonrpc.dig(part, "content") or part
    inner = jsonrpc.dig(inner, "resource") or inner
    if isinstance(text := jsonrpc.dig(inner, "text"), str):
        return text.encode(errors="replace").decode()
    if isinstance(data := jsonrpc.dig(inner, "blob") or jsonrpc.dig(inner, "data"), str):
        with contextlib.suppress(ValueError):
            return base64.b64decode(data)
    return jsonrpc.encode(part)
