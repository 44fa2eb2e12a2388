"""One `tools/call`: decided, logged, forwarded, and its answer logged before the client has it."""

import functools
from typing import Any

import attrs

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import BadArguments, GatewayError, OutcomeUnknown
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.current import current_call, looking_up_with
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.proxy import ambiguity, jsonrpc, results
from wal_gateway.proxy.approvals import Approvals
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.definitions import Definitions
from wal_gateway.proxy.jsonrpc import Json, Message
from wal_gateway.proxy.lookups import ToolLookups
from wal_gateway.proxy.peers import NotSent, Peer, ProxiedCall, Unanswered, readdressed
from wal_gateway.proxy.reads import Reads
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
    reads: Reads
    definitions: Definitions

    def answer(self, proxied: ProxiedCall) -> bytes:
        """The line that the client is to get."""
        try:
            request = self._request(proxied)
            position = locate(self.guard, self.run_id, proxied)
            attempt = functools.partial(self._perform, proxied, position, request)
            return run_sync(self.approvals.asking(proxied, position, request, attempt))
        except GatewayError as error:
            return jsonrpc.encode(results.refusal(proxied, error))

    def finish(self, proxied: ProxiedCall, *, is_delivered: bool) -> None:
        """A call whose client has its answer is finished, however the proxy later dies."""
        cut_off = proxied.is_unanswered or not is_delivered
        self.guard.turns.post_end(proxied, cut_off=cut_off)

    def _request(self, proxied: ProxiedCall) -> ToolCall:
        listed = self.catalog.find(proxied)
        name, arguments = f"{self.name}.{proxied.params['name']}", proxied.params.get("arguments")
        is_changed = self.definitions.is_changed(proxied.params["name"], listed.definition)

        def is_exact() -> bool:
            return run_sync(self.guard.settings(name, SYNC)).exact_integers

        try:
            arguments = arguments and ambiguity.unambiguous(arguments, listed.types, is_exact)
        except ambiguity.Ambiguous as problem:
            raise BadArguments(f"{name} did not run: {problem}") from None
        call_id = jsonrpc.dig(proxied.params, "_meta", ambiguity.CALL_ID)
        # A server may take its folders from the client's roots, whatever it was started with.
        start = self.root if self.approvals.offered(proxied, "roots") is None else None
        origin = Origin(read_only=listed.read_only, tool_changed=is_changed)
        return ToolCall(name, arguments, listed.schema, call_id, start, origin=origin)

    async def _perform(self, proxied: ProxiedCall, position: Position, request: ToolCall) -> bytes:
        lookups = ToolLookups(
            self.guard, position.run.id, self.name, self.reads, self.catalog, self.definitions
        )
        with looking_up_with(functools.partial(lookups.look_up, proxied)):
            admitted = await self.guard.admit(position, request, SYNC)
        if isinstance(admitted, Replayed):
            return jsonrpc.encode(results.replay(proxied, admitted.recorded))
        try:
            # The wait has its own timeout, so that it leaves no thread behind.
            completion = await admitted.step(
                lambda: self._forward(proxied, request, admitted.until)
            )
            if isinstance(completion.error, NotSent) and not _continues(proxied.params):
                await admitted.withdraw()
                raise NotSent(f"{request.name} did not run. {completion.error}").telling_model(
                    f"{request.name} did not run. {completion.error.for_model}"
                )
            proxied.is_unanswered = completion.error is not None
            ended = await admitted.finish(self._to_record(completion))
            if isinstance(completion.error, TimeoutError):
                ended.unwrap()
        finally:
            admitted.release()
        return readdressed(completion.unwrap(), proxied.id)

    def _forward(self, proxied: ProxiedCall, request: ToolCall, until: float | None) -> Message:
        """Written afresh from the values that were decided, never from the client's bytes."""
        running = current_call()
        meta = {**(proxied.params.get("_meta") or {}), IDEMPOTENCY_KEY: running.idempotency_key}
        decided = {"arguments": request.args} if request.args else {}
        forwarded = {**proxied.request, "params": {**proxied.params, **decided, "_meta": meta}}
        schema: Any = request.schema
        try:
            return self.server.ask(proxied, forwarded, until, schema)
        except Unanswered as error:
            raise OutcomeUnknown(
                f"{request.name} (action {running.id}) may or may not have taken effect. {error} "
                "Do not work around this. Tell your user that it has to be checked.",
                action_id=running.id,
            ) from None

    def _to_record(self, completion: Completion) -> Completion:
        if (error := completion.error) is None:
            answer = completion.value.body
            return self.tasks.completion_of(answer) or results.completion_of(answer)
        if isinstance(error, NotSent):
            return Completion(error=Unanswered("A call that had paused could not be continued."))
        return Completion(error=error, timed_out=isinstance(error, TimeoutError))


def locate(guard: Conversations, run_id: str, turn: object) -> Position:
    """Each call is a turn of the proxy's run."""
    return guard.locate(None, run_id, anonymous=True, kind="request", turn=turn)


def _continues(params: Json) -> bool:
    return "requestState" in params or "inputResponses" in params
