"""What is known of each connected session, and which of the log's runs it is in."""

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Literal

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.claude_cli import files, tools
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.integrations.conversations import Conversations, new_run_id
from wal_gateway.io_mode import ASYNC

# A fork has another session's history, and none of the labels of that one's run.
FORKED = ("history", ["A forked session's history."])


@attrs.define
class Session:
    """What is known of a session while its CLI is connected."""

    # During a turn: a mark of its user's last message.
    prompt: str | None = None
    is_working: bool = False
    # The files that edits have looked in, until rules have been asked about them.
    edited: list[str] = attrs.field(factory=list)
    # Why the model may not be given this conversation again.
    stopped: str | None = None
    # Text that the model has and the log has not, with its source. No call is made before it is.
    undeclared: list[tuple[str, list[str]]] = attrs.field(factory=list)
    # By subagent: a name for the model's message whose calls are being made.
    steps: dict[str | None, str] = attrs.field(factory=dict)
    agents: set[str | None] = attrs.field(factory=set)


class Sessions:
    """`named` has the sessions whose ids the program chose."""

    def __init__(
        self,
        guard: Conversations,
        named: Collection[str | None] = (),
        *,
        is_fork: bool = False,
        kind: Literal["own", "request"] = "own",
    ) -> None:
        self._guard, self._named, self._is_fork, self._kind = guard, named, is_fork, kind
        self._sessions: dict[str, Session] = {}

    def of(self, input: Input) -> Session:
        id = input["session_id"]
        if id not in self._sessions:
            self._sessions[id] = Session()
            if self._is_fork:
                self._sessions[id].undeclared.append(FORKED)
        return self._sessions[id]

    async def locate(self, input: Input) -> Position:
        id, session = input["session_id"], self.of(input)
        session.agents.add(input.get("agent_id"))
        position = self._guard.locate(
            input, id, anonymous=id not in self._named, kind=self._kind, turn=agent_of(input)
        )
        while session.undeclared:
            source, texts = first = session.undeclared[0]
            if source == "user":
                await self._guard.declare_prompts(position, texts, ASYNC)
            else:
                await self._guard.declare_untrusted(position, source, texts, ASYNC)
            session.undeclared = [each for each in session.undeclared if each is not first]
        return position

    def step(self, input: Input) -> str:
        """For `Origin.step`."""
        return self.of(input).steps.setdefault(input.get("agent_id"), new_run_id())

    async def declare(self, input: Input, source: str, texts: list[str]) -> None:
        self.of(input).undeclared.append((source, texts))
        with contextlib.suppress(GatewayError):  # each tool call will report it
            await self.locate(input)

    async def why_stopped(
        self, input: Input, reader_at: Callable[[Position], files.Reader] | None = None
    ) -> str | None:
        """The CLI looks for an edit's text before any hook, and its answer cannot be changed."""
        session = self.of(input)
        if (edited := [*session.edited]) and not session.stopped:
            try:
                reader_at = reader_at or functools.partial(files.Reader, self._guard)
                denied = await reader_at(await self.locate(input)).denied(edited)
            except GatewayError as error:
                return tools.refusal_text(error)
            session.edited = [each for each in session.edited if each not in edited]
            if denied:
                session.stopped = (
                    f"An Edit has looked in {denied[0]}, which the policy does not let the model "
                    "read, so this conversation has ended. Start a new session, or send /clear."
                )
        return session.stopped

    def find(self, id: str) -> Session | None:
        return self._sessions.get(id)

    async def end_turn(self, agent: tuple[str, str | None], *, cut_off: bool) -> None:
        if session := self._sessions.get(agent[0]):
            session.steps.pop(agent[1], None)
            session.agents.discard(agent[1])
            if agent[1] is None:
                session.prompt, session.is_working = None, False
        await self._guard.turns.end(agent, ASYNC, cut_off=cut_off)

    def close(self, session: str) -> None:
        for agent in self._sessions.pop(session, Session()).agents:
            self._guard.turns.post_end((session, agent), cut_off=True)


def agent_of(input: Input) -> tuple[str, str | None]:
    """A subagent has turns of its own, which may outlast its parent's."""
    return input["session_id"], input.get("agent_id")
