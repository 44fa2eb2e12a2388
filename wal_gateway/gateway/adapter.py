"""The one internal interface to a gateway, for framework adapters, the proxy and commands.

Methods take an `IOMode`. A sync hook passes `SYNC` and drives them with `run_sync`.
"""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs

from wal_gateway.authority.actions import Aftermath, Summary
from wal_gateway.authority.definition_messages import ReviewedTools, ReviewTools
from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.messages import Admission, Answer, Finish, Origin, Preview, Previewed
from wal_gateway.client.endpoint import service_at
from wal_gateway.errors import NOT_SET_UP, Denied
from wal_gateway.gateway import current, read_tools, threads
from wal_gateway.gateway.admitted import NOT_RUN, Admitted, Receipt, Replayed
from wal_gateway.gateway.arguments import MappingArguments
from wal_gateway.gateway.attempt import converted
from wal_gateway.gateway.attributes import attributes_tree
from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.dispatch import called_name
from wal_gateway.gateway.failures import classify, describe
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.names import operator_name
from wal_gateway.gateway.runs import Position, Run
from wal_gateway.gateway.session import Opener, Session, Setup
from wal_gateway.gateway.tools import Options, Tool, run_elsewhere
from wal_gateway.gateway.turns import Turn, Turns
from wal_gateway.gateway.wrappers import FINDS_TOOL, GUARDED_BY
from wal_gateway.io_mode import IOMode, run_sync
from wal_gateway.policy.model import ToolSettings
from wal_gateway.records import values
from wal_gateway.store.location import key_file, log_location, pinned

_MAX_REMEMBERED_PROMPTS = 100_000
_MAX_CACHED_TOOLS = 10_000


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
    # The arguments that count for holds, unless the policy names others.
    compare: tuple[str, ...] | None = None
    origin: Origin = attrs.field(factory=Origin)
    # Finds the same agent's other tools, for the policy's `reconcile:`.
    reads: read_tools.Finder | None = None


@attrs.frozen
class Decorated:
    """A function that has the gateway's decorator, and what its framework will call it with."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def unwrapped(self) -> tuple[Tool, tuple[Any, ...], dict[str, Any]]:
        function, args, kwargs = self.function, self.args, self.kwargs
        while isinstance(function, functools.partial):
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        if inspect.ismethod(function):
            args = (function.__self__, *args)
        return getattr(function, FINDS_TOOL)(args, kwargs), args, kwargs


class Adapter:
    def __init__(self, gateway: Gateway) -> None:
        if not isinstance(gateway, Gateway):
            raise TypeError(f"Give a wal_gateway.Gateway, not {type(gateway).__name__}.")
        self.gateway, self._runtime, self._runs = gateway, gateway._runtime, gateway._runs
        self.registry = self._runtime.registry
        self.turns = Turns()
        self._declared: set[tuple[str, str, bytes, bool]] = set()
        self._tools: dict[str, tuple[Mapping[str, Any] | None, Tool]] = {}

    # Runs

    def position_around(self) -> Position | None:
        """That of the run or the call that this code is already in."""
        if position := self._runs.position.get():
            return Position(*position)  # a copy, which cannot expire in the middle of a call
        if threads.has_outlived_its_call():
            raise Denied(
                "No tool ran. A guarded call started this thread and has ended, so nothing says "
                "whose work this is. Give work that outlasts a tool to a ThreadPoolExecutor, and "
                "start a thread that serves other conversations outside any tool."
            ).telling_model(NOT_SET_UP)
        return None

    def position(
        self,
        run_id: str,
        principal: str | None,
        *,
        is_users_name: bool = False,
        anonymous: bool = False,
        kind: Literal["own", "request"] = "own",
        turn: Hashable = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Position:
        """The run that the user has opened around the agent, or else the framework's own.

        `anonymous` says that we or the framework made the id up, and a `request` is a server's run.
        `turn` is any name for the turn under way, by which `turns.end` will end it.
        """
        if position := self.position_around():
            return position
        if isinstance(turn, Turn) and turn.is_over:  # work that outlived it
            turn = None
        try:
            tree = attributes_tree(attributes)
        except (TypeError, ValueError) as error:
            raise Denied(f"No tool ran. {error}").telling_model(NOT_SET_UP) from None

        def make() -> Run:
            run = Run(
                self._runs,
                run_id,
                principal,
                lasting=True,
                anonymous=anonymous and not is_users_name,
                kind=kind,
                is_turn=turn is not None,
                attributes=attributes,
            )
            # A token that is bound to one run has the last word on a name that the user never gave.
            run._unnamed = not is_users_name
            return run

        # Other attributes enter the run afresh, so that the log refuses them.
        conversation = run_id, principal, tree and values.canonical(tree)
        return Position(self.turns.run(turn, conversation, make))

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

    async def declare_read(
        self, position: Position, id: str, content: str | bytes, source: str, io_mode: IOMode
    ) -> None:
        """As `declare_untrusted`, for something that has a name. Each read is recorded."""
        await position.run._add_context(id, content, source, False, io_mode)

    async def _declare(
        self, position: Position, id: str, content: str, source: str, trusted: bool, io_mode: IOMode
    ) -> None:
        """Declaring the same text in the same run again costs no commit."""
        run, session = position.run, await self._session(io_mode)
        await run._entry(session, io_mode)  # a token may change the run's id
        digest = hashlib.sha256(content.encode("utf-8", "surrogatepass")).digest()
        if (mark := (session.owner, run.id, digest, trusted)) not in self._declared:
            await run._add_context(id, content, source, trusted, io_mode)
            if len(self._declared) >= _MAX_REMEMBERED_PROMPTS:
                self._declared.clear()
            self._declared.add(mark)

    async def enter(self, position: Position, io_mode: IOMode) -> int:
        """Record that the run is entered, which otherwise waits for its first call."""
        return await position.run._entry(await self._session(io_mode), io_mode)

    @contextlib.contextmanager
    def at(self, position: Position) -> Iterator[None]:
        """Make the guarded calls inside belong to that run."""
        token = self._runs.position.set(position)
        try:
            yield
        finally:
            self._runs.position.reset(token)

    # Calls

    async def admit(
        self,
        position: Position,
        request: ToolCall,
        io_mode: IOMode,
        decorated: Decorated | None = None,
    ) -> Admitted | Replayed:
        """Decide the call and record its start. The gateway's refusals are raised."""
        tool, args, kwargs = (
            decorated.unwrapped() if decorated else (self._tool(request), (request.args,), {})
        )
        with self.inside(position, request):
            start = request.working_directory
            call = await Call.open(self._runtime, tool, args, kwargs, io_mode, start)
        try:
            if (replay := await call.admit()) is None:
                return Admitted(call)
        except BaseException:
            call.release()
            raise
        call.release()
        return Replayed(replay.value)

    @contextlib.contextmanager
    def inside(self, position: Position, request: ToolCall) -> Iterator[None]:
        """Make the next guarded call that request, in that run."""
        origin = attrs.evolve(request.origin, from_model=True)
        token = read_tools.beside_the_call.set(request.reads)
        try:
            with self.at(position), current.originating(request.call_id or None, origin):
                yield
        finally:
            read_tools.beside_the_call.reset(token)

    def guards_itself(self, function: object) -> bool:
        """Whether it has this gateway's decorator. If so, just run it `inside` the run."""
        while isinstance(function, functools.partial):
            function = function.func
        return getattr(function, GUARDED_BY, None) is self._runtime

    def watch(self, watcher: Callable[[Admission], None]) -> None:
        """It is told each of the log's answers to a call, in the caller's own context."""
        if watcher not in self._runtime.watchers:
            self._runtime.watchers.append(watcher)

    async def settings(self, tool: str, io_mode: IOMode) -> ToolSettings:
        return await (await self._session(io_mode)).authority.settings(tool, io_mode)

    async def preview(
        self,
        position: Position,
        tool: str,
        calls: list[Previewed],
        paths: dict[str, dict[str, list[str]]],
        io_mode: IOMode,
    ) -> list[str]:
        """What rules would say of each call. Nothing is permitted or recorded."""
        request = Preview(await self.enter(position, io_mode), tool, calls, paths)
        return await (await self._session(io_mode)).authority.preview(request, io_mode)

    async def review_tools(self, request: ReviewTools, io_mode: IOMode) -> ReviewedTools:
        return await (await self._session(io_mode)).authority.review_tools(request, io_mode)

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
        given: Literal["approved", "rejected"] = "approved" if approved else "rejected"
        request = Answer(action_id, given, operator_name(by), reason, overturn)
        await (await self._session(io_mode)).authority.answer(request, io_mode)

    async def finish_late(
        self, receipt: Receipt, completion: Completion, millis: int, io_mode: IOMode
    ) -> None:
        """Record the end of a call that was admitted by a process which has gone since."""
        finish = Finish(receipt.action_id, receipt.attempt, "succeeded", millis)
        finish.idempotency_key = receipt.idempotency_key
        if completion is NOT_RUN:
            finish.outcome = "not_applied"
        elif (error := completion.error) is None:
            finish.result = converted(completion.value)
        else:
            errors = (await self.settings(receipt.tool, io_mode)).errors
            finish.outcome, finish.error = classify(error, errors=errors), describe(error)
        await (await self._runs.opener.session(io_mode, with_policy=False)).send(finish, io_mode)

    async def local_authority(self, io_mode: IOMode, *, with_policy: bool = True) -> Authority:
        """For what only a gateway with a log of its own can do."""
        authority = (await self._runs.opener.session(io_mode, with_policy=with_policy)).authority
        assert isinstance(authority, Authority)
        return authority

    async def may_run_again(self, request: ToolCall, error: BaseException, io_mode: IOMode) -> bool:
        """Whether a tool that has raised may be entered again within the same action."""
        settings = await self.settings(request.name, io_mode)
        effect = settings.effect or ("read" if request.origin.read_only else "write")
        return effect != "write" or classify(error, errors=settings.errors) == "not_applied"

    # Commands

    @property
    def setup(self) -> Setup:
        return self._runs.opener.setup

    def reconfigure(self, setup: Setup) -> None:
        """Close the gateway, and have it open as `setup` says when it is next used."""
        self.gateway.close()
        self._runs.opener = Opener(setup)

    @contextlib.contextmanager
    def reconfigured(self, setup: Setup) -> Iterator[None]:
        """Use another log for a while, outside any run, and leave the gateway's own one open."""
        runs = self._runs
        before, position = (runs.opener, runs.has_opened_one), runs.position.get()
        runs.opener, runs.has_opened_one = Opener(setup), False
        runs.position.set(None)
        try:
            yield
        finally:
            runs.position.set(position)
            runs.opener.close()
            runs.opener, runs.has_opened_one = before

    def recover_every(self, seconds: float) -> Callable[[], None]:
        """Start recovering in the background. What it returns brings the next pass forward."""
        return self.gateway._recover_every(seconds).wake

    def redirect(self, log: str | None, policies: str | None, keys: str | None) -> None:
        """Use the places that a command was given, and never make a log."""
        setup = self.setup
        self.reconfigure(
            attrs.evolve(
                setup,
                log=(service_at(log) or log_location(log)) if log else setup.log,
                policies=pinned(policies) if policies else setup.policies,
                keys=key_file(keys) if keys else setup.keys,
                journal=None,
                create=False,
                takes_over=False,
                announces_new_log=False,
            )
        )

    def classify(self) -> Aftermath:
        """Record which owners have died. No tool or hook is run, and no policy is needed."""
        return run_sync(self.gateway._recovery(with_policy=False).classify())

    def summary(self, action_id: int) -> Summary:
        authority = self.gateway._recovery(with_policy=False).session.authority
        return authority.action(action_id, with_values=False).summary

    async def _session(self, io_mode: IOMode) -> Session:
        return await self._runs.opener.session(io_mode)

    def _tool(self, request: ToolCall) -> Tool:
        schema, tool = self._tools.get(request.name) or (None, None)
        if tool is None or (schema is not request.schema and schema != request.schema):
            name = called_name(request.name)
            if len(self._tools) >= _MAX_CACHED_TOOLS:
                self._tools.clear()
            shape = MappingArguments.of(name, request.schema or {}, result_type=request.result_type)
            tool = Tool(name, run_elsewhere, shape, Options(compare=request.compare))
            self._tools[name] = (request.schema, tool)
        return tool
