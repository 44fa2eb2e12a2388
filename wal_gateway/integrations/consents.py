"""Asking the person at the keyboard about a call that needs approval, or is held."""

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import attrs

from wal_gateway.authority.messages import Consent
from wal_gateway.client.wire import ConsentRefused
from wal_gateway.errors import ApprovalRequired, Denied, GatewayError
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import Admitted
from wal_gateway.gateway.names import operator_name
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations, name_or_refusal, permits_refused
from wal_gateway.integrations.model_messages import declined, fingerprint
from wal_gateway.io_mode import IOMode
from wal_gateway.records import holds
from wal_gateway.text import visible

T = TypeVar("T")

MAX_UNDECIDED = 10_000
_log = logging.getLogger("wal_gateway")


@attrs.frozen
class Answer:
    """What a person said at the framework's own prompt. Without `by`, it is the principal's."""

    approved: bool
    by: str | None = None
    reason: str | None = None


Ask = Callable[[ApprovalRequired], Awaitable[Answer | None]]
AskAboutHold = Callable[[GatewayError], Awaitable[Answer | None]]


@attrs.frozen
class Approver:
    """Takes a person's answers about the calls at one position. `context` is the framework's."""

    guard: Conversations
    position: Position
    context: Any
    io_mode: IOMode

    async def asking(
        self,
        attempt: Callable[[], Awaitable[T]],
        ask: Ask,
        request: ToolCall | None = None,
        ask_about_hold: AskAboutHold | None = None,
    ) -> T:
        """Try again for as long as a person has answers: once to approval, and once to each hold.

        Holds are asked about only with `ask_about_hold` and the `request` that `attempt` makes.
        """
        has_answered, objection = False, None
        shown: dict[int | None, GatewayError] = {}
        while True:
            try:
                return await attempt()
            except ApprovalRequired as asked:
                if has_answered or (answer := await ask(asked)) is None:
                    raise with_objection(asked, objection) from None
                assert asked.action_id is not None
                if not answer.approved:
                    await self.decline(asked.action_id, answer, attempt)
                    raise declined(asked.action_id, asked.rule, answer.reason) from None
                has_answered, objection = True, await self.record(asked.action_id, answer)
            except GatewayError as error:
                if shown and isinstance(error, ConsentRefused):
                    raise next(iter(shown.values())) from None
                is_open = holds.a_person_may_release(error.hold) and error.action_id not in shown
                if not is_open or request is None or ask_about_hold is None:
                    raise
                if (answer := await ask_about_hold(error)) is None or not answer.approved:
                    raise
                shown[error.action_id] = error
                await self._consent(request, error, answer)

    async def record(self, action_id: int, answer: Answer, *, overturn: bool = False) -> str | None:
        """Why the log did not take the answer, or None if it did."""
        try:
            by = self._who_gave(answer)
            await self.guard.answer(
                action_id, answer.approved, by, answer.reason, self.io_mode, overturn=overturn
            )
        except GatewayError as error:
            _log.warning("An answer was not recorded: %s", error)
            return str(error)
        return None

    async def decline(
        self, action_id: int, answer: Answer, attempt: Callable[[], Awaitable[object]]
    ) -> None:
        """Record a person's no, and that the model is told of it. `attempt` never gets to run."""
        if await self.record(action_id, answer) is None:
            # By refusing the call, the log learns that its model was told. A permit is withdrawn.
            with permits_refused(), contextlib.suppress(GatewayError):
                await attempt()

    async def refuse(self, request: ToolCall, decorated: Decorated | None, answer: Answer) -> None:
        """A framework names only the call that a person refused. Admitting it finds the request."""
        admit = functools.partial(self.guard.admit, self.position, request, self.io_mode, decorated)
        try:
            admitted = await admit()
        except ApprovalRequired as asked:
            assert asked.action_id is not None
            await self.decline(asked.action_id, answer, admit)
        except GatewayError:
            return  # nothing is waiting
        else:
            if isinstance(admitted, Admitted):
                await admitted.withdraw()

    async def _consent(self, request: ToolCall, hold: GatewayError, answer: Answer) -> None:
        """A person was shown the hold and said yes, so the request's next attempt carries that."""
        assert hold.action_id is not None
        if hold.hold == "rejected" and not await self.record(hold.action_id, answer, overturn=True):
            return
        consent = Consent(hold.action_id, operator_name(self._who_gave(answer)))
        request.origin = attrs.evolve(request.origin, consents=(*request.origin.consents, consent))

    def _who_gave(self, answer: Answer) -> str | None:
        by = answer.by if answer.by is not None else self.guard.name("approver", self.context)
        return self.position.run.principal if by is None else name_or_refusal(by, "Who answered")


def with_objection(request: ApprovalRequired, objection: str | None) -> ApprovalRequired:
    if objection:
        request.for_model = f"The answer that was given does not count. {request.for_model}"
        request.args = (f"{objection} {request}",)
    return request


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
    return fingerprint((conversation, request.origin.prompt, request.name, counted))


def _declined(hold: GatewayError, answer: Answer) -> Denied:
    said = (
        f"This call may repeat action {hold.action_id}, and a person declined it. Do not make it "
        "again unless asked."
    )
    reason = f" Their reason: {answer.reason}" if answer.reason else ""
    return Denied(said + reason, action_id=hold.action_id)
