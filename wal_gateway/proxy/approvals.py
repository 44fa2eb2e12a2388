"""Asking the person at the client about an approval or a hold, through elicitation."""

import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from wal_gateway.authority.messages import Consent
from wal_gateway.errors import GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.consents import Answer, Approver, Undecided, raising_first
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.elicitation import FORM, Postponed, is_approval, question
from wal_gateway.io_mode import SYNC
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import Peer, ProxiedCall

MAX_OPEN_QUESTIONS = 1024

_KEY = "wal-gateway-approval"
_CONTINUATION = ("requestState", "inputResponses")


@attrs.frozen
class _Question:
    about: GatewayError
    params: Json
    # The answers to the call's earlier questions.
    consents: tuple[Consent, ...]


class Approvals:
    def __init__(self, guard: Conversations, client: Peer) -> None:
        self._guard, self._client = guard, client
        # As the client declared them in `initialize`.
        self.capabilities: Any = None
        self._open: dict[str, _Question] = {}
        self._undecided = Undecided()
        self._mutex = threading.Lock()

    async def asking(
        self,
        proxied: ProxiedCall,
        position: Position,
        request: ToolCall,
        attempt: Callable[[], Awaitable[bytes]],
    ) -> bytes:
        """What `attempt` gives once the person has said yes, or a response that puts a question."""
        put, reply = self._take_answer(proxied)
        if put is not None:
            request.origin = attrs.evolve(request.origin, consents=put.consents)
            attempt = raising_first(put.about, attempt)

        async def ask(about: GatewayError) -> Answer | None:
            given = reply if put is not None and about is put.about else self._ask(proxied, about)
            approved = is_approval(jsonrpc.dig(given, "action"), jsonrpc.dig(given, "content"))
            if approved is None:
                return None
            return Answer(approved, reason="Answered in the MCP client." if approved else None)

        approver = Approver(self._guard, position, None, SYNC)
        watched = self._undecided.watch("", request, ask)
        try:
            return await approver.asking(attempt, ask, request, watched)
        except Postponed as postponed:
            return jsonrpc.encode(self._put_in_result(proxied, postponed, request))

    def offered(self, proxied: ProxiedCall, capability: str) -> Any:
        """What the client says of one of its capabilities. None if it lacks it."""
        if not jsonrpc.stateless_version(proxied.params):
            return jsonrpc.dig(self.capabilities, capability)
        key = jsonrpc.PROTOCOL_META + "clientCapabilities"
        return jsonrpc.dig(proxied.params, "_meta", key, capability)

    def _ask(self, proxied: ProxiedCall, about: GatewayError) -> Any:
        stateless = jsonrpc.stateless_version(proxied.params)
        modes = self.offered(proxied, "elicitation")
        if not isinstance(modes, dict) or ("url" in modes and "form" not in modes):
            return None
        try:
            text = question(self._guard.gateway, about)
            if stateless:
                raise Postponed(about, text)
            return self._client.ask(proxied, _elicitation(text)).body.get("result")
        except GatewayError:
            return None

    def _take_answer(self, proxied: ProxiedCall) -> tuple[_Question | None, Any]:
        """The answer that a 2026-07-28 call brings, which is kept from the server."""
        params, state = proxied.params, proxied.params.get("requestState")
        if not (isinstance(state, str) and state.startswith(_KEY)):
            return None, None
        reply = jsonrpc.dig(params, "inputResponses", _KEY)
        for name in _CONTINUATION:
            params.pop(name, None)
        with self._mutex:
            put = self._open.pop(state, None)
        if put is None or not is_same_call(put.params, params):
            return None, None
        params.update({n: put.params[n] for n in _CONTINUATION if n in put.params})
        return put, reply

    def _put_in_result(self, proxied: ProxiedCall, postponed: Postponed, request: ToolCall) -> Json:
        state, about = f"{_KEY}-{os.urandom(16).hex()}", postponed.about.with_traceback(None)
        with self._mutex:
            self._open[state] = _Question(about, proxied.params, request.origin.consents)
            if len(self._open) > MAX_OPEN_QUESTIONS:
                del self._open[next(iter(self._open))]
        questions = {_KEY: _elicitation(postponed.text)}
        result = {"resultType": "input_required", "inputRequests": questions}
        return jsonrpc.response(proxied.id, {**result, "requestState": state})


def _elicitation(text: str) -> Json:
    return {"method": "elicitation/create", "params": {"message": text, "requestedSchema": FORM}}


def is_same_call(one: Json, other: Json) -> bool:
    return all((one.get(name) or {}) == (other.get(name) or {}) for name in ("name", "arguments"))
