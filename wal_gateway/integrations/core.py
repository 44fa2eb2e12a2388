"""What every integration shares: a framework's tool call as a guarded call, in its own run.

Methods take a `Pace`. A sync hook passes `BLOCKING` and drives them with `run_blocking`.
"""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from wal_gateway.authority.messages import Consent, Withdraw
from wal_gateway.errors import (
    NOT_SET_UP,
    AlreadyDone,
    ApprovalRequired,
    BadArguments,
    Denied,
    GatewayError,
    LogUnavailable,
    OutcomeNotRecorded,
)
from wal_gateway.gateway import current
from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.dispatch import Named
from wal_gateway.gateway.failures import Paused, classify
from wal_gateway.gateway.gateway import Gateway, operator_name
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.names import checked_name
from wal_gateway.gateway.runs import Position, Run
from wal_gateway.gateway.tools import Options, Tool
from wal_gateway.gateway.wrappers import GUARDED_BY
from wal_gateway.integrations import threads
from wal_gateway.integrations.turns import Turn, Turns
from wal_gateway.io_mode import IOMode
from wal_gateway.records import values
from wal_gateway.text import visible

_log = logging.getLogger("wal_gateway")
_MAX_REMEMBERED_PROMPTS = 100_000
_MAX_CACHED_TOOLS = 10_000
_MAX_QUOTED_LENGTH = 4000

PAUSED = Completion(error=Paused())
# The framework turned the call away before the tool's first line, as for invalid arguments.
NOT_RUN = Completion()


class ErrorResult(Exception):
    """A tool's error that came as a result. It is `failed` or `unknown`, as `errors:` says."""


@attrs.define
class ToolCall:
    """One call, as a framework hands it over."""

    name: str
    args: Any
    # The tool's input schema. Hand over the same object each time, if you can.
    schema: Mapping[str, Any] | None = None
    # The same only for the same call made again. None where the framework has no such id.
    call_id: str | None = None
    # Where relative paths start: "." is the working directory, and None makes them unevaluable.
    working_directory: str | None = "."
    # The classes that a recorded result may be rebuilt from.
    result_type: Any = Any
    # The framework gives the tool its context, which may say who the user is.
    takes_context: bool = False
    # The tool's server says that it changes nothing.
    read_only: bool = False
    # Any text that changes with each new message of the user. `prompt_mark` makes one.
    prompt: str | None = None
    consents: tuple[Consent, ...] = ()
    # The tool belongs to an object or a connection, which may be one user's.
    hidden_input: bool = False
    # The arguments that count for holds, unless the policy names others.
    compare: tuple[str, ...] | None = None
    # `Admit` has the meanings of these.
    awaits_person: bool = False
    is_shared: bool = False
    asks_alone: bool = False
    step: str | None = None

    @property
    def origin(self) -> current.Origin:
        return current.Origin(
            self.call_id or None,
            from_model=True,
            prompt=self.prompt,
            takes_context=self.takes_context,
            read_only=self.read_only,
            consents=self.consents,
            hidden_input=self.hidden_input,
            awaits_person=self.awaits_person,
            is_shared=self.is_shared,
            asks_alone=self.asks_alone,
            step=self.step,
        )


@attrs.define
class Replayed:
    """The tool did not run. `recorded` is what `interpret` made of its earlier result."""

    recorded: Any


class Guard:
    def __init__(self, gateway: Gateway) -> None:
        if not isinstance(gateway, Gateway):
            raise TypeError(f"Give a wal_gateway.Gateway, not {type(gateway).__name__}.")
        self.gateway = gateway
        self.turns = Turns()
        self._declared: set[tuple[str, str, bytes, bool]] = set()
        self._tools: dict[str, tuple[Mapping[str, Any] | None, Tool]] = {}

    def position_around(self) -> Position | None:
        """That of the run or the call that this code is already in."""
        if position := self.gateway._runs.position.get():
            return Position(*position)  # a copy, which cannot expire in the middle of a call
        if threads.has_outlived_its_call():
            raise Denied(
                "No tool ran. A guarded call started this thread and has ended, so nothing says "
                "whose work this is. Give work that outlasts a tool to a ThreadPoolExecutor, and "
                "start a thread that serves other conversations outside any tool."
            ).telling_model(NOT_SET_UP)
        return None

    async def position(
        self,
        run_id: str,
        principal: str | None,
        io_mode: IOMode,
        *,
        is_users_name: bool = False,
        anonymous: bool = False,
        kind: Literal["own", "request"] = "own",
        turn: Hashable = None,
    ) -> Position:
        """The run that the user has opened around the agent, or else the framework's own.

        `anonymous` says that we or the framework made the id up, and a `request` is a server's run.
        `turn` is any name for the turn under way, by which `turns.end` will end it.
        """
        runs = self.gateway._runs
        if position := self.position_around():
            return position

        if isinstance(turn, Turn) and turn.is_over:  # work that outlived it
            turn = None

        def make() -> Run:
            run = Run(
                runs,
                run_id,
                principal,
                lasting=True,
                anonymous=anonymous and not is_users_name,
                kind=kind,
                is_turn=turn is not None,
            )
            # A token that is bound to one run has the last word on a name that the user never gave.
            run._unnamed = not is_users_name
            return run

        return Position(self.turns.run(turn, (run_id, principal), make))

    async def declare_prompt(
        self, position: Position, id: str, content: str, io_mode: IOMode
    ) -> None:
        await self._declare(position, id, content, "user", True, io_mode)

    async def declare_untrusted(
        self, position: Position, source: str, texts: Iterable[str], io_mode: IOMode
    ) -> None:
        """Text that no user wrote, which labels the run. `source` is a word such as "summary".

        Any error is raised, and must stop the call: without the label, rules would allow more.
        """
        for number, text in enumerate(texts, 1):
            await self._declare(position, f"{source}-{number}", text, source, False, io_mode)

    async def _declare(
        self, position: Position, id: str, content: str, source: str, trusted: bool, io_mode: IOMode
    ) -> None:
        """Declaring the same text in the same run again costs no commit."""
        run, session = position.run, await self.gateway._runs.opener.session(io_mode)
        await run._entry(session, io_mode)  # a token may change the run's id
        digest = hashlib.sha256(content.encode("utf-8", "surrogatepass")).digest()
        if (mark := (session.owner, run.id, digest, trusted)) not in self._declared:
            await run._add_context(id, content, source, trusted, io_mode)
            if len(self._declared) >= _MAX_REMEMBERED_PROMPTS:
                self._declared.clear()
            self._declared.add(mark)

    @contextlib.contextmanager
    def inside(self, position: Position, request: ToolCall) -> Iterator[None]:
        """Make the next guarded call that request, in that run."""
        token = self.gateway._runs.position.set(position)
        try:
            with current.originating(request.origin):
                yield
        finally:
            self.gateway._runs.position.reset(token)

    def guards_itself(self, function: object) -> bool:
        """Whether it has this gateway's decorator. If so, just run it `inside` the run."""
        while isinstance(function, functools.partial):
            function = function.func
        return getattr(function, GUARDED_BY, None) is self.gateway._caller

    async def open(self, position: Position, request: ToolCall, io_mode: IOMode) -> Call:
        """For a call that starts in one hook and ends in another: `begin`, `end`, `release`."""
        tool = self._tool(request)
        with self.inside(position, request):
            return await Call.open(
                self.gateway._caller, tool, (request.args,), {}, io_mode, request.working_directory
            )

    async def perform(
        self,
        position: Position,
        request: ToolCall,
        body: Callable[[], Any],
        interpret: Callable[[Completion], Completion],
        io_mode: IOMode,
    ) -> Completion | Replayed:
        """Run `body`, which is async unless `pace` is blocking, and give how it ended.

        `interpret` says what to record: `Ending(plain data)`, `Ending(error=...)`, `PAUSED` or
        `NOT_RUN`. The gateway's own refusals are raised.
        """
        call = await self.open(position, request, io_mode)
        try:
            if replay := await call.begin():
                return Replayed(replay.value)
            return await run_to_end(call, body, interpret)
        finally:
            call.release()

    async def answer(
        self,
        action_id: int,
        approved: bool,
        by: str | None,
        reason: str | None,
        io_mode: IOMode,
        *,
        overturn: bool = False,
    ) -> None:
        """Record the answer that a person gave through the framework's own prompt.

        `overturn` is only for a person who was shown that the request had been rejected.
        """
        session = await self.gateway._runs.opener.session(io_mode)
        given: Literal["approved", "rejected"] = "approved" if approved else "rejected"
        await session.authority.answer(
            action_id, given, operator_name(by), reason, io_mode, overturn=overturn
        )

    async def may_run_again(self, request: ToolCall, error: BaseException, io_mode: IOMode) -> bool:
        """Whether a tool that has raised may be entered again within the same action."""
        session = await self.gateway._runs.opener.session(io_mode)
        settings = await session.authority.settings(request.name, io_mode)
        if settings.effect in ("read", "idempotent") or (request.read_only and not settings.effect):
            return True
        return classify(error, errors=settings.errors) == "not_applied"

    def _tool(self, request: ToolCall) -> Tool:
        schema, tool = self._tools.get(request.name) or (None, None)
        if tool is None or (schema is not request.schema and schema != request.schema):
            try:
                name = checked_name(request.name, "A tool's name")
            except (TypeError, ValueError) as error:
                raise BadArguments(f"No tool ran. {error}") from None
            if len(self._tools) >= _MAX_CACHED_TOOLS:
                self._tools.clear()
            shape = Named.of(name, request.schema or {})
            shape = attrs.evolve(shape, result_type=request.result_type)
            tool = Tool(name, _run_by_the_framework, shape, Options(compare=request.compare))
            self._tools[name] = (request.schema, tool)
        return tool


async def run_to_end(
    call: Call, body: Callable[[], Any], interpret: Callable[[Completion], Completion]
) -> Completion:
    """Run a call that has begun, and record its end. A timeout is raised."""
    ending = await call.step(body, not call.io_mode.blocking, call.until)
    if ending.timed_out or ending.straggler is not None:
        call.interpret = lambda late: late if (seen := interpret(late)) is NOT_RUN else seen
        recorded = await call.end(ending)
        return recorded.unwrap() if ending.timed_out else recorded
    await record_end(call, interpret(ending))
    return ending


async def record_end(call: Call, ending: Completion) -> None:
    """If the log is away, the outbox will tell it: the model needs the result either way."""
    with contextlib.suppress(OutcomeNotRecorded, LogUnavailable):
        if ending is NOT_RUN:
            await call.report(Withdraw(call.session.owner, call.request))
        else:
            await call.end(ending)


def _run_by_the_framework() -> None:
    """Stands for the function of a tool that only its framework can call."""


def declined(action_id: int | None, rule: str | None = None, reason: str | None = None) -> Denied:
    """A person's no stops the call, even if the log would not take it as the request's answer."""
    said = f"A person declined this call (action {action_id}). Do not make it again unless asked."
    return Denied(
        f"{said} Their reason: {reason}" if reason else said, action_id=action_id, rule=rule
    )


def for_model(error: GatewayError, result: Any = None) -> str:
    """The text of a tool error. A model that repeated a call is given the earlier result."""
    is_listed = error.hold is not None or isinstance(error, ApprovalRequired)
    if not is_listed and error.for_model != str(error):  # or nobody would learn the cause
        _log.warning("A model's call was refused: %s", visible(str(error)))
    if isinstance(error, AlreadyDone | OutcomeNotRecorded) and result is None:
        result = error.result
    if result is None:
        return error.for_model
    try:
        text = as_text(result)
    except values.Unconvertible:
        return error.for_model
    cut = " [cut short]" if len(text) > _MAX_QUOTED_LENGTH else ""
    return f"{error.for_model} Its result was: {text[:_MAX_QUOTED_LENGTH]}{cut}"


def prompt_mark(messages: Sequence[object]) -> str | None:
    """For `ToolCall.prompt`, given the user's messages so far."""
    if not messages:
        return None
    return hashlib.sha256(ascii([len(messages), messages[-1]]).encode()).hexdigest()


def as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return values.dump(values.displayable(values.to_tree(result))).decode()
