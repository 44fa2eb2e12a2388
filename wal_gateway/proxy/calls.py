"""One `tools/call`: decided, logged, forwarded, and its answer logged before the client has it."""

import functools
from typing import Any

import attrs

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import BadArguments, GatewayError, OutcomeUnknown
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.current import current_call
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.proxy import ambiguity, jsonrpc, results
from wal_gateway.proxy.approvals import Approvals
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.jsonrpc import Json, Message
from wal_gateway.proxy.peers import NotSent, Peer, ProxiedCall, Unanswered, readdressed
from wal_gateway.proxy.tasks import Tasks

IDEMPOTENCY_KEY = "wal-gateway/idempotency-key"


@attrs.frozen
class Calls:
    guard: Conversations
    # Of the run, unless the proxy was given a name for it.
    run_id: str
    name: str
    root: str | None
    server: Peer
    catalog: Catalog
    approvals: Approvals
    tasks: Tasks

    def answer(self, errand: ProxiedCall) -> bytes:
        """The line that the client is to get."""
        try:
            request = self._request(errand)
            position = run_sync(locate(self.guard, self.run_id, errand))
            attempt = functools.partial(self._perform, errand, position, request)
            return run_sync(self.approvals.asking(errand, position, request, attempt))
        except GatewayError as error:
            return jsonrpc.encode(results.refusal(errand, error))

    def finish(self, errand: ProxiedCall, *, is_delivered: bool) -> None:
        """A call whose client has its answer is finished, however the proxy later dies."""
        cut_off = errand.is_unanswered or not is_delivered
        self.guard.turns.post_end(errand, cut_off=cut_off)

    def _request(self, errand: ProxiedCall) -> ToolCall:
        listed = self.catalog.find(errand)
        name, arguments = f"{self.name}.{errand.params['name']}", errand.params.get("arguments")
        if problem := ambiguity.in_arguments(arguments or {}, listed.types):
            raise BadArguments(f"{name} did not run: {problem}")
        call_id = jsonrpc.dig(errand.params, "_meta", ambiguity.CALL_ID)
        # A server may take its folders from the client's roots, whatever it was started with.
        start = self.root if self.approvals.offered(errand, "roots") is None else None
        return ToolCall(
            name,
            arguments,
            listed.schema,
            call_id,
            start,
            origin=Origin(read_only=listed.read_only),
        )

    async def _perform(self, errand: ProxiedCall, position: Position, request: ToolCall) -> bytes:
        admitted = await self.guard.admit(position, request, SYNC)
        if isinstance(admitted, Replayed):
            return jsonrpc.encode(results.replay(errand, admitted.recorded))
        try:
            # The wait has its own timeout, so that it leaves no thread behind.
            ending = await admitted.step(lambda: self._forward(errand, request, admitted.until))
            if isinstance(ending.error, NotSent) and not _continues(errand.params):
                await admitted.withdraw()
                raise NotSent(f"{request.name} did not run. {ending.error}").telling_model(
                    f"{request.name} did not run. {ending.error.for_model}"
                )
            errand.is_unanswered = ending.error is not None
            ended = await admitted.finish(self._to_record(ending))
            if isinstance(ending.error, TimeoutError):
                ended.unwrap()
        finally:
            admitted.release()
        return readdressed(ending.unwrap(), errand.id)

    def _forward(self, errand: ProxiedCall, request: ToolCall, until: float | None) -> Message:
        """Written afresh from the values that were decided, never from the client's bytes."""
        running = current_call()
        meta = {**(errand.params.get("_meta") or {}), IDEMPOTENCY_KEY: running.idempotency_key}
        forwarded = {**errand.request, "params": {**errand.params, "_meta": meta}}
        schema: Any = request.schema
        try:
            return self.server.ask(errand, forwarded, until, schema)
        except Unanswered as error:
            raise OutcomeUnknown(
                f"{request.name} (action {running.id}) may or may not have taken effect. {error} "
                "Do not work around this. Tell your user that it has to be checked.",
                action_id=running.id,
            ) from None

    def _to_record(self, ending: Completion) -> Completion:
        if ending.error is None:
            return self.tasks.ending_of(ending.value.body) or results.ending_of(ending.value.body)
        if isinstance(ending.error, NotSent):
            return Completion(error=Unanswered("A call that had paused could not be continued."))
        return Completion(error=ending.error, timed_out=isinstance(ending.error, TimeoutError))


async def locate(guard: Conversations, run_id: str, turn: object) -> Position:
    """Each call is a turn of the proxy's run."""
    return await guard.locate(None, run_id, SYNC, anonymous=True, kind="request", turn=turn)


def _continues(params: Json) -> bool:
    return "requestState" in params or "inputResponses" in params
