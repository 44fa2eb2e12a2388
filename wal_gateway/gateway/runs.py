"""Runs: who is calling, and within what piece of work."""

import collections
import functools
import hashlib
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, ParamSpec, Self, TypeVar, cast

from wal_gateway.authority.messages import AddContext, Enter, Entered, Leave
from wal_gateway.errors import NOT_SET_UP, BadArguments, Denied, GatewayError
from wal_gateway.exit_status import is_failure
from wal_gateway.gateway import process_kind
from wal_gateway.gateway.attributes import attributes_tree
from wal_gateway.gateway.names import MAX_TARGET_LENGTH, checked_name
from wal_gateway.gateway.session import Opener, Session
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync
from wal_gateway.observe.content_hashes import content_bytes, crlf_hash
from wal_gateway.records import kinds, values

P = ParamSpec("P")
T = TypeVar("T")


class Position(NamedTuple):
    """Where code is: in which run, and inside which of its actions."""

    run: "Run"
    action_id: int | None = None


class Runs:
    """One gateway's runs."""

    def __init__(self, opener: Opener) -> None:
        self.opener = opener
        self.position = ContextVar[Position | None]("wal_gateway.position", default=None)
        self.has_opened_one = False
        self._implicit: dict[str, Run] = {}

    def locate(self, session: Session) -> Position:
        if position := self.position.get():
            return position
        if self.has_opened_one:
            raise Denied(
                "The tool did not run, as it was called outside any run, where the run's "
                "principal, labels and limits would not apply. Call it inside "
                "`with gateway.run(...)`; in another thread, wrap the function in `run.bind(fn)`."
            ).telling_model(NOT_SET_UP)
        if session.owner not in self._implicit:
            run = Run(self, f"process-{session.pid}-{session.owner[:8]}", lasting=True)
            run._unnamed, run._naming = True, "implicit"
            self._implicit.setdefault(session.owner, run)
        return Position(self._implicit[session.owner])


class Run:
    """A piece of an agent's work. Enter it with `with` or `async with`."""

    def __init__(
        self,
        runs: Runs,
        id: str | None = None,
        principal: str | None = None,
        tools: str | Sequence[str] | None = None,
        *,
        rerun: bool = False,
        lasting: bool = False,
        anonymous: bool = False,
        kind: Literal["own", "request", "recovery"] = "own",
        is_turn: bool = False,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """`anonymous` says that the id was made up. A `request` is a server's run.

        A turn is entered by its first call, as a lasting run is, but only its own end finishes it.
        """
        self.id = f"run-{os.urandom(8).hex()}" if id is None else checked_name(id, "A run's id")
        self._unnamed = id is None
        self._naming: kinds.Naming = "anonymous" if anonymous or id is None else "named"
        self._kind, self._is_turn = kind, is_turn
        self._principal = None if principal is None else checked_name(principal, "A principal")
        self._attributes = attributes_tree(attributes)
        self._tools = None
        if tools is not None:
            globs = [tools] if isinstance(tools, str) else tools
            self._tools = [checked_name(glob, "Each of tools=") for glob in globs]
        self._runs, self._rerun, self._lasting = runs, bool(rerun), lasting
        self._outer: Position | None = None
        self._inside = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._request = os.urandom(8).hex()
        # By owner: a forked child that goes on with the run enters it as an owner of its own.
        self._entries: dict[str, Entered] = {}
        self._calls_made: dict[bytes, Iterator[int]] = collections.defaultdict(itertools.count)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, principal={self.principal!r})"

    @property
    def principal(self) -> str | None:
        """On whose behalf the run acts. A default is known once the run has been entered."""
        return next((entered.principal for entered in self._entries.values()), self._principal)

    def __enter__(self) -> Self:
        return run_sync(self._enter(SYNC))

    async def __aenter__(self) -> Self:
        return await self._enter(ASYNC)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_sync(self._exit(is_failure(error), SYNC))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._exit(is_failure(error), ASYNC)

    def add_context(
        self, id: str, content: object, source: str | None = None, trusted: bool = False
    ) -> None:
        """Declare that `content` entered the model's context. Untrusted content labels the run."""
        run_sync(self._add_context(id, content, source, trusted, SYNC))

    async def aadd_context(
        self, id: str, content: object, source: str | None = None, trusted: bool = False
    ) -> None:
        """`add_context`, without blocking the event loop."""
        await self._add_context(id, content, source, trusted, ASYNC)

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """A function that runs in this run, on whichever thread it is called."""
        variable = self._runs.position
        here = variable.get()
        position = here if here and here.run is self else Position(self)

        @functools.wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            token = variable.set(position)
            try:
                return function(*args, **kwargs)
            finally:
                variable.reset(token)

        @functools.wraps(function)
        async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            token = variable.set(position)
            try:
                return await cast(Any, function)(*args, **kwargs)
            finally:
                variable.reset(token)

        return cast(Any, bound_async) if inspect.iscoroutinefunction(function) else bound

    async def _enter(self, io_mode: IOMode) -> Self:
        if self._inside:
            raise GatewayError("This Run is in use. Call gateway.run(id) again to enter it twice.")
        self._start_afresh()
        if "smolagents" in sys.modules:
            from wal_gateway.gateway.code_agents import keep_the_run

            keep_the_run()
        self._outer = self._runs.position.get()
        self._runs.has_opened_one |= self._outer is None
        session = await self._runs.opener.session(io_mode)
        try:
            await self._entry(session, io_mode, lasting=False)
        except BaseException:
            session.outbox.post(self._leaving(session, cut_off=False))
            raise
        self._inside = True
        self._runs.position.set(Position(self))
        return self

    async def _exit(self, cut_off: bool, io_mode: IOMode) -> None:
        # Not by token: frameworks enter and leave a run in different copies of a context.
        self._runs.position.set(self._outer)
        self._inside = False
        await self._leave(cut_off, io_mode)

    async def _leave(self, cut_off: bool, io_mode: IOMode) -> None:
        session = self._runs.opener.current
        if session is not None and session.owner in self._entries:
            await session.send(self._leaving(session, cut_off), io_mode)

    def _post_leave(self, cut_off: bool) -> None:
        """For code that cannot wait. The log is told ahead of this process's next call."""
        session = self._runs.opener.current
        if session is not None and session.owner in self._entries:
            session.outbox.post(self._leaving(session, cut_off))

    def _leaving(self, session: Session, cut_off: bool) -> Leave:
        return Leave(session.owner, self._request, "exception" if cut_off else "finished")

    async def _entry(self, session: Session, io_mode: IOMode, *, lasting: bool = True) -> int:
        """This owner's entry in the run, which is recorded now if it has not been."""
        entered = self._entries.get(session.owner)
        if entered is None:
            if lasting and not (self._entries or self._lasting):
                raise GatewayError("Enter the run first: `with gateway.run(...) as run:`.")
            request = Enter(
                session.owner,
                self._request,
                self.id,
                self.principal,
                tools=self._tools,
                lasting=lasting and not self._is_turn,
                rerun=self._rerun,
                unnamed=self._unnamed,
                naming=self._naming,
                attributes=self._attributes,
            )
            if outer := self._outer:
                request.parent_entry = await outer.run._entry(session, io_mode)
                request.parent_step = outer.action_id or outer.run.id
            elif self._kind != "recovery":
                # A lasting run is entered by whichever thread makes its first call.
                is_main = threading.current_thread() is threading.main_thread()
                serves = self._kind == "request" or not (lasting or is_main)
                request.script = process_kind.place(self._runs.opener.setup.log, self.id, serves)
                request.command = process_kind.command() if request.script == "first" else None
            entered = self._entries[session.owner] = await session.authority.enter(request, io_mode)
            self.id = entered.run_id
        return entered.entry

    def _count_in_rerun(self, owner: str, digest: Callable[[], bytes]) -> tuple[int, int] | None:
        """The entry of the outermost rerun around this run, and its equal calls so far."""
        rerun, run = None, cast(Run | None, self)
        while run is not None:
            rerun = run if run._rerun else rerun
            run = run._outer.run if run._outer else None
        if rerun is None:
            return None
        return rerun._entries[owner].entry, next(rerun._calls_made[digest()])

    async def _add_context(
        self, id: str, content: object, source: str | None, trusted: bool, io_mode: IOMode
    ) -> None:
        checked_name(id, "A context's id")
        if not isinstance(source, str | None) or len(source or "") > MAX_TARGET_LENGTH:
            raise ValueError(f"source= is a string of at most {MAX_TARGET_LENGTH} characters.")
        if not isinstance(trusted, bool):
            raise TypeError("trusted= is True or False.")
        try:
            data = content_bytes(content)
        except values.Unconvertible as error:
            raise BadArguments(
                f"The context {id!r} cannot be recorded: {error}. Give it as text or bytes."
            ) from None
        text = _trusted_text(content, data) if trusted else None
        session = await self._runs.opener.session(io_mode)
        entry = await self._entry(session, io_mode)
        request = AddContext(entry, id, hashlib.sha256(data).hexdigest(), source, text)
        request.crlf_sha256 = crlf_hash(content)
        await session.authority.add_context(request, io_mode)


def _trusted_text(content: object, data: bytes) -> str:
    if isinstance(content, str | bytes | bytearray):
        return data.decode("utf-8", "replace")
    # A line for each value: as JSON, escapes would run into the words beside them.
    lines, pending = [], [values.plain(values.to_tree(content))]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            lines.append(str(value))
    return "\n".join(reversed(lines))
