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
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import SYNC
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.definitions import Definitions
from wal_gateway.proxy.peers import ProxiedCall
from wal_gateway.proxy.reads import Reads
from wal_gateway.records import values

# Lookups have a run of their own: the model has not read them, so they must not label its run,
# count as its calls, or add to what it trusts.
RUN_SUFFIX = ":lookups"


@attrs.frozen
class ToolLookups:
    guard: Conversations
    run_id: str
    name: str
    reads: Reads
    catalog: Catalog
    definitions: Definitions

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
        origin = Origin(tool_changed=self.definitions.is_changed(tool, listed.definition))
        request = ToolCall(lookup.name, arguments, listed.schema, None, None, origin=origin)
        try:
            result = await self._call(tool, request, lookup.timeout)
        except TimeoutError:
            return lookups.TIMED_OUT
        except LogUnavailable:
            raise
        except Exception as error:  # its text may quote the server's answer
            kind = type(error).__name__ if isinstance(error, GatewayError) else "an error"
            return Found(failure=f"could not be looked up: {lookup.name} ended in {kind}")
        return lookups.found(_parsed(result))

    async def _call(self, tool: str, request: ToolCall, seconds: float) -> Any:
        guard, turn = self.guard, object()
        run_id, principal = self.run_id + RUN_SUFFIX, guard.name("principal", None)
        position = guard.position(run_id, principal, anonymous=True, kind="request", turn=turn)
        try:
            admitted = await guard.admit(position, request, SYNC)
            if isinstance(admitted, Replayed):
                return admitted.recorded
            until = min(filter(None, (admitted.until, time.monotonic() + seconds)))
            try:
                ended = await admitted.step(lambda: self.reads.read(tool, request.args, until))
                await admitted.finish(ended)
                return ended.unwrap()
            finally:
                admitted.release()
        finally:
            guard.turns.post_end(turn, cut_off=False)


def _parsed(result: Any) -> Any:
    """A tool with no structured content usually sends JSON as text."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(result)
    return result
