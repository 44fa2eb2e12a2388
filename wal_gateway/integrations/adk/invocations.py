"""ADK's invocations. Each is a turn, and knows which text in it the user wrote."""

import asyncio
import contextlib
import urllib.parse

import attrs
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import Session

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations.adk import prompts
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import ASYNC


@attrs.define
class Invocation:
    guard: Conversations
    turn: Turn = attrs.field(factory=Turn)
    # The user's message as it arrived, and all text that came from no user and no tool call.
    words: list[str] = attrs.field(factory=list)
    _others: dict[str, None] = attrs.field(factory=dict)

    async def locate(self, context: Context) -> Position:
        """The session's run, once it has been told what the model has read."""
        guard, session = self.guard, context.session
        position = guard.locate(context, _run_id(session), turn=self.turn)
        await guard.declare_untrusted(position, "message", [*self._others], ASYNC)
        words = self.words if guard.trust_prompts else prompts.history(session)
        await guard.declare_prompts(position, words, ASYNC)
        return position

    async def take_message(self, context: Context) -> None:
        """A session does not say who wrote its text, so the run is told as each message comes."""
        stored = prompts.newest(context.session)
        self._others.update(dict.fromkeys(text for text in stored if text not in self.words))
        if self.words or self._others:
            await self._declare(context)

    async def take_request(self, context: Context, request: LlmRequest) -> None:
        added = prompts.added_to(request, context)
        if new := [text for text in added if text not in self._others]:
            self._others.update(dict.fromkeys(new))
            await self._declare(context)

    async def _declare(self, context: Context) -> None:
        with contextlib.suppress(GatewayError):  # each call tries again, and is refused if it fails
            await self.locate(context)


class Invocations:
    def __init__(self, guard: Conversations) -> None:
        self._guard = guard
        self._open: dict[tuple[str, str], _Open] = {}

    def begin(self, context: InvocationContext) -> Invocation:
        self.forget_ended()
        if (key := _key(context)) not in self._open:
            task = asyncio.current_task()
            assert task is not None
            opened = self._open[key] = _Open(Invocation(self._guard), context, task)
            task.add_done_callback(opened.cut_off)
        return self._open[key].invocation

    def of(self, context: Context | InvocationContext) -> Invocation:
        """One whose start we did not see has no turn, and no trusted words."""
        if opened := self._open.get(_key(context)):
            return opened.invocation
        unseen = Invocation(self._guard)
        unseen.turn.is_over = True
        return unseen

    def forget_ended(self) -> None:
        """No callback tells of a cancellation. It marks the context, and may end the task."""
        for key, opened in self._open.copy().items():
            if opened.invocation.turn.is_over or opened.context.is_aborted:
                opened.task.remove_done_callback(opened.cut_off)
                opened.cut_off()
                self._open.pop(key, None)


@attrs.frozen(eq=False)
class _Open:
    invocation: Invocation
    context: InvocationContext
    task: asyncio.Task[object]

    def cut_off(self, _: object = None) -> None:
        self.invocation.turn.cut_off()


def _key(context: Context | InvocationContext) -> tuple[str, str]:
    return _run_id(context.session), context.invocation_id


def _run_id(session: Session) -> str:
    """A session's id is unique only for one user of one app."""
    names = (session.app_name, session.user_id, session.id)
    return "/".join(urllib.parse.quote(name, safe="@:+") for name in names)
