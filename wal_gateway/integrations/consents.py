"""Asking the person at the keyboard whether a held call is to be made anyway."""

import hashlib
import itertools
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import attrs

from wal_gateway.errors import Denied, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.integrations.conversations import Answer, AskAboutHold
from wal_gateway.text import visible

T = TypeVar("T")

MAX_UNDECIDED = 10_000


def question_about(hold: GatewayError) -> str:
    """The facts are the sentences that its messages for an operator and a model begin with."""
    pairs = zip(str(hold).split(". "), hold.for_model.split(". "), strict=False)
    facts = [sentence for sentence, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs)]
    return visible(
        f"{'. '.join(facts).removesuffix('.')}. `wal-gateway show {hold.action_id}` has that "
        "action. Make this call anyway?"
    )


class Undecided:
    """The calls whose person was asked about a hold, and has said no or nothing yet.

    Asking again lets a model past a success, but must not let it past its user.
    """

    def __init__(self) -> None:
        self._calls: dict[bytes, None] = {}
        self._mutex = threading.Lock()

    def mark(self, conversation: str, request: ToolCall) -> None:
        if self._calls and _digest(conversation, request) in self._calls:
            request.origin = attrs.evolve(request.origin, awaits_person=True)

    def watch(self, conversation: str, request: ToolCall, ask: AskAboutHold) -> AskAboutHold:
        """Marks the request, whose holds are then to be put to what this returns."""
        self.mark(conversation, request)

        async def watched(hold: GatewayError) -> Answer | None:
            digest = _digest(conversation, request)
            with self._mutex:
                self._calls[digest] = None
                if len(self._calls) > MAX_UNDECIDED:
                    del self._calls[next(iter(self._calls))]
            answer = await ask(hold)
            if answer is not None and not answer.approved:
                raise _declined(hold, answer)
            with self._mutex:
                self._calls.pop(digest, None)
            return answer

        return watched


def raising_first(
    error: GatewayError | None, attempt: Callable[[], Awaitable[T]]
) -> Callable[[], Awaitable[T]]:
    """For an answer that comes in a later message than the refusal that it is about."""
    unraised = [] if error is None else [error]

    async def resumed() -> T:
        if unraised:
            raise unraised.pop()
        return await attempt()

    return resumed


def _digest(conversation: str, request: ToolCall) -> bytes:
    args = request.args if isinstance(request.args, Mapping) else {}
    counted = [(name, args.get(name)) for name in sorted(request.compare or args)]
    call = (conversation, request.origin.prompt, request.name, counted)
    return hashlib.sha256(ascii(call).encode()).digest()


def _declined(hold: GatewayError, answer: Answer) -> Denied:
    said = (
        f"This call may repeat action {hold.action_id}, and a person declined it. Do not make it "
        "again unless asked."
    )
    reason = f" Their reason: {answer.reason}" if answer.reason else ""
    return Denied(said + reason, action_id=hold.action_id)
