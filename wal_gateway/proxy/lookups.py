"""Facts from the server's own read tools. Each is a logged call, and the client sees none of it."""

import contextlib
import json
import time
from typing import Any

import attrs

from wal_gateway.authority import facts, lookups
from wal_gateway.authority.messages import Found, Lookup, Origin
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import PAUSED, Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.model_messages import text_of
from wal_gateway.io_mode import SYNC
from wal_gateway.proxy import jsonrpc, results
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import Peer, ProxiedCall
from wal_gateway.records import values

# Lookups have a run of their own: the model has not read them, so they must not label its run,
# count as its calls, or add to what it trusts.
RUN_SUFFIX = ":lookups"


@attrs.frozen
class ToolLookups:
    guard: Conversations
    run_id: str
    name: str
    server: Peer
    catalog: Catalog

    async def look_up(self, proxied: ProxiedCall, lookup: Lookup) -> Found:
        server, _, tool = lookup.name.partition(".")
        if server != self.name:
            return facts.not_given(lookup.name)
        if (await self.guard.settings(lookup.name, SYNC)).effect != "read":
            return Found(failure=f"needs `effect: read` for {lookup.name} under `tools:`")
        listed = self.catalog.find(proxied, tool)
        arguments = values.displayable(lookup.arguments.tree)
        if "" in arguments:
            names = listed.schema.get("required") or [*listed.schema.get("properties", ())]
            if len(names) != 1:
                return Found(failure=f"needs a `with` that names the parameters of {lookup.name}")
            arguments = {names[0]: arguments[""]}
        request = ToolCall(lookup.name, arguments, listed.schema, None, None, origin=Origin())
        try:
            result = await self._call(proxied, tool, request, lookup.timeout)
        except TimeoutError:
            return lookups.TIMED_OUT
        except LogUnavailable:
            raise
        except Exception as error:  # its text may quote the server's answer
            kind = type(error).__name__ if isinstance(error, GatewayError) else "an error"
            return Found(failure=f"could not be looked up: {lookup.name} ended in {kind}")
        return lookups.found(_data_in(result))

    async def _call(
        self, proxied: ProxiedCall, tool: str, request: ToolCall, seconds: float
    ) -> Any:
        guard, turn = self.guard, object()
        run_id, principal = self.run_id + RUN_SUFFIX, guard.name("principal", None)
        position = await guard.position(
            run_id, principal, SYNC, anonymous=True, kind="request", turn=turn
        )
        try:
            admitted = await guard.admit(position, request, SYNC)
            if isinstance(admitted, Replayed):
                return admitted.recorded
            until = min(filter(None, (admitted.until, time.monotonic() + seconds)))
            params = {**jsonrpc.envelope(proxied.params), "name": tool, "arguments": request.args}
            asked = {"method": jsonrpc.CALL, "params": params}
            schema: Any = request.schema
            try:
                ended = await admitted.step(lambda: self.server.ask(proxied, asked, until, schema))
                if ended.error is None:
                    ended = results.completion_of(ended.value.body)
                    if ended is PAUSED:
                        ended = Completion(error=GatewayError("A lookup cannot ask for input."))
                await admitted.finish(ended)
                return ended.unwrap()
            finally:
                admitted.release()
        finally:
            guard.turns.post_end(turn, cut_off=False)


def _data_in(result: Json) -> Any:
    """The structured content, or else the text, as JSON if it is that."""
    if (structured := result.get("structuredContent")) is not None:
        return structured
    text = text_of(result)
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return json.loads(text or "")
    return text
