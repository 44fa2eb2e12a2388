"""`Gateway`: the one object that users hold."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args, overload

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action
from wal_gateway.authority.credentials import os_user
from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.lookups import checked_lookups
from wal_gateway.client.endpoint import Endpoint, endpoint, service_at
from wal_gateway.errors import BadArguments, GatewayError, LogUnavailable
from wal_gateway.exit_status import is_failure
from wal_gateway.gateway import signatures
from wal_gateway.gateway.arguments import Parameters
from wal_gateway.gateway.dispatch import Dispatcher, Schemas
from wal_gateway.gateway.events import Events
from wal_gateway.gateway.names import MAX_FORMER_NAMES, checked_name
from wal_gateway.gateway.runs import Run, Runs
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Opener, Setup
from wal_gateway.gateway.signatures import P, R
from wal_gateway.gateway.tools import Applied, NotApplied, Options, Tool, known_result, one_of
from wal_gateway.gateway.wrappers import default_name, guard
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync
from wal_gateway.observe import content_hashes
from wal_gateway.observe.journal import Journal
from wal_gateway.policy.model import Effect
from wal_gateway.policy.templates import Template
from wal_gateway.records import states, values
from wal_gateway.store.location import StrPath, key_file, log_location, pinned

if TYPE_CHECKING:  # imported on first use, as a call needs none of them
    from wal_gateway.gateway.background_recovery import BackgroundRecovery
    from wal_gateway.gateway.consumers import Consumers
    from wal_gateway.gateway.recovery import Recovery
    from wal_gateway.gateway.recovery_reports import RecoveryReport, RollbackReport
    from wal_gateway.observe.metrics import Metrics
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.halts import Halt

Names = str | Iterable[str]
_Matcher = type[BaseException] | Callable[[Any], bool]
Errors = _Matcher | Iterable[_Matcher]


class Gateway:
    """Guards tools: no call runs before its record is synced to `log`, and `policies` allow it.

    Nothing is opened until first use. docs/api.md describes every argument.
    """

    _background: "BackgroundRecovery | None" = None
    _consumers: "Consumers | None" = None

    def __init__(
        self,
        log: StrPath | None = None,
        policies: StrPath | None = None,
        keys: StrPath | None = None,
        *,
        create: bool = True,
        providers: Mapping[str, Callable[..., Any]] | None = None,
        lookups: Mapping[str, Callable[..., Any]] | None = None,
        mode: Literal["enforce", "observe"] = "enforce",
        approval_wait: float = 0,
        on_approval: Callable[[Action], Any] | None = None,
        journal: Journal | None = None,
        max_diagnostic_entries: int = 0,
        recover_every: float | None = None,
        on_answer: Callable[[Action], Any] | None = None,
        notify: str | Iterable[str] = (),
        webhook_secret: str | None = None,
    ) -> None:
        one_of("mode", mode, "enforce", "observe")
        if not isinstance(create, bool):
            raise TypeError("create= is True or False.")
        if service := service_at(log):
            raise LogUnavailable(
                f"{service} is a log service, which has its own policy and keys. "
                "Use Gateway.connect(url, token=...) for it."
            )
        places = log_location(log), _policies_path(policies), key_file(keys)
        setup = Setup(
            *places, dict(providers or {}), mode, journal, create, lookups=checked_lookups(lookups)
        )
        self._assemble(setup, approval_wait, on_approval, max_diagnostic_entries)
        self._consume(on_answer, notify, webhook_secret)
        if recover_every is not None:
            self._recover_every(recover_every)

    @classmethod
    def connect(
        cls,
        url: str | Sequence[str] | None = None,
        token: str | Callable[[], str] | None = None,
        *,
        approval_wait: float = 0,
        on_approval: Callable[[Action], Any] | None = None,
        journal: Journal | None = None,
        max_diagnostic_entries: int = 0,
        recover_every: float | None = None,
        on_answer: Callable[[Action], Any] | None = None,
    ) -> Self:
        """A gateway whose log service decides and writes. The token bounds what it may do."""
        service = endpoint(url or os.environ.get("WAL_GATEWAY_LOG", ""), token)
        setup = Setup(service, _policies_path(None), None, {}, "enforce", journal)
        gateway = cls.__new__(cls)
        gateway._assemble(setup, approval_wait, on_approval, max_diagnostic_entries)
        gateway._consume(on_answer)
        if recover_every is not None:
            gateway._recover_every(recover_every)
        return gateway

    def _assemble(
        self,
        setup: Setup,
        approval_wait: float,
        on_approval: Callable[[Action], Any] | None,
        max_diagnostic_entries: int,
    ) -> None:
        if not approval_wait >= 0:
            raise ValueError("approval_wait= is a number of seconds.")
        if not isinstance(setup.journal, Journal | None):
            raise TypeError("journal= takes a Journal, as in Journal('events').")
        self._runs = Runs(Opener(setup))
        self._runtime = Runtime(self._runs, approval_wait, on_approval)
        self.events = Events(self._runtime, max_diagnostic_entries)

    def _recover_every(self, seconds: float) -> "BackgroundRecovery":
        from wal_gateway.gateway.background_recovery import BackgroundRecovery

        self._background = BackgroundRecovery(self._runtime, seconds)
        self._background.start()
        return self._background

    def _consume(
        self,
        on_answer: Callable[[Action], Any] | None,
        notify: str | Iterable[str] = (),
        webhook_secret: str | None = None,
    ) -> None:
        if notify or on_answer is not None or self._runtime.on_approval is not None:
            from wal_gateway.gateway.consumers import Consumers

            self._consumers = Consumers(self._runtime, on_answer, notify, webhook_secret)

    def _close(self, cut_off: bool | None) -> None:
        if self._consumers is not None:
            self._consumers.stop()
        if self._background is not None:
            self._background.stop()
        self._runs.opener.close(cut_off=cut_off)

    def __repr__(self) -> str:
        setup = self._runs.opener.setup
        if isinstance(setup.log, Endpoint):
            return f"Gateway.connect({str(setup.log)!r})"
        return f"Gateway({str(setup.log)!r}, policies={str(setup.policies)!r})"

    def close(self) -> None:
        """End the implicit run and let go of the log, once any call under way has ended."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(is_failure(error))

    # Guarding

    @overload
    def tool(self, name: Callable[P, R], /) -> signatures.Guarded[P, R]: ...
    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        effect: Effect = ...,
        target: str | Callable[..., object] | None = ...,
        key: str | Callable[..., object] | None = ...,
        secret: Names = ...,
        ignore: Names = ...,
        unknown_on: Errors = ...,
        no_effect_on: Errors = ...,
        retry_on: Errors = ...,
        timeout: float | None = ...,
        settle_after: float = ...,
        on_unknown: Literal["quarantine", "compensate"] = ...,
        compare: Names | None = ...,
        formerly: Names = ...,
        refusals: Literal["raise"] = ...,
    ) -> signatures.Decorator: ...
    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        refusals: Literal["return"],
        effect: Effect = ...,
        target: str | Callable[..., object] | None = ...,
        key: str | Callable[..., object] | None = ...,
        secret: Names = ...,
        ignore: Names = ...,
        unknown_on: Errors = ...,
        no_effect_on: Errors = ...,
        retry_on: Errors = ...,
        timeout: float | None = ...,
        settle_after: float = ...,
        on_unknown: Literal["quarantine", "compensate"] = ...,
        compare: Names | None = ...,
        formerly: Names = ...,
    ) -> signatures.ReturningDecorator: ...
    def tool(
        self,
        name: Any = None,
        *,
        effect: Effect | None = None,
        target: str | Callable[..., object] | None = None,
        key: str | Callable[..., object] | None = None,
        secret: Names = (),
        ignore: Names = (),
        unknown_on: Errors = (),
        no_effect_on: Errors = (),
        retry_on: Errors = (),
        timeout: float | None = None,
        settle_after: float = 30,
        on_unknown: Literal["quarantine", "compensate"] = "quarantine",
        compare: Names | None = None,
        formerly: Names = (),
        refusals: Literal["raise", "return"] = "raise",
    ) -> Any:
        """Guard a function or method, sync or async. Its signature and docstring stay the same."""
        one_of("refusals", refusals, "raise", "return")
        given_name = None if name is None or callable(name) else checked_name(name, "A tool's name")
        secrets, ignored = _names(secret), _names(ignore)
        compared = None if compare is None else _names(compare)
        former_names = tuple(checked_name(each, "Each of formerly=") for each in _names(formerly))
        if len(former_names) > MAX_FORMER_NAMES:
            raise ValueError(f"formerly= takes at most {MAX_FORMER_NAMES} names.")

        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            tool_name = given_name or default_name(function)
            parameters = Parameters(
                function, tool=tool_name, ignore=ignored, secret=secrets, compare=compared or ()
            )

            def template(spec: str | Callable[..., object] | None, option: str) -> Template | None:
                made = None if spec is None else Template(spec, option=option, tool=tool_name)
                if made is not None and not parameters.takes_any_keyword:
                    made.check(parameters.names, secrets)
                return made

            options = Options(
                effect,
                template(target, "target"),
                template(key, "key"),
                secrets,
                unknown_on,
                no_effect_on,
                retry_on,
                timeout,
                settle_after,
                on_unknown,
                compared,
                former_names,
                refusals,
            )
            tool = Tool(tool_name, function, parameters, options)
            if options.retry_on and tool.form in ("generator", "async_generator"):
                raise ValueError("retry_on= cannot take back what a generator has yielded.")
            self._runtime.registry.add(tool, named_by_user=given_name is not None)
            guarded = guard(self._runtime, function, lambda args, kwargs: tool, refusals)
            guarded.reconcile = partial(tool.hooks.register, "reconcile")
            guarded.compensate = partial(tool.hooks.register, "compensate")
            return guarded

        return decorate(name) if callable(name) else decorate

    @overload
    def executor(self, function: Callable[P, R], /) -> signatures.GuardedExecutor[P, R]: ...
    @overload
    def executor(
        self,
        /,
        *,
        schemas: Schemas | None = ...,
        settle_after: float = ...,
        refusals: Literal["raise"] = ...,
    ) -> signatures.ExecutorDecorator: ...
    @overload
    def executor(
        self,
        /,
        *,
        refusals: Literal["return"],
        schemas: Schemas | None = ...,
        settle_after: float = ...,
    ) -> signatures.ReturningExecutorDecorator: ...
    def executor(
        self,
        function: Any = None,
        /,
        *,
        schemas: Schemas | None = None,
        settle_after: float = 30,
        refusals: Literal["raise", "return"] = "raise",
    ) -> Any:
        """Guard a dispatcher `execute(name, args)`. Its tools' options come from the policy."""
        one_of("refusals", refusals, "raise", "return")

        def decorate(function: Any) -> Any:
            dispatcher = Dispatcher(
                function, schemas, Options(settle_after=settle_after, refusals=refusals)
            )
            self._runtime.registry.dispatchers.append(dispatcher)
            guarded = guard(self._runtime, function, dispatcher.tool_called, refusals)
            guarded.reconcile = lambda name: partial(dispatcher.hooks(name).register, "reconcile")
            guarded.compensate = lambda name: partial(dispatcher.hooks(name).register, "compensate")
            return guarded

        return decorate if function is None else decorate(function)

    def run(
        self,
        id: str | None = None,
        principal: str | None = None,
        *,
        rerun: bool = False,
        tools: str | Sequence[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Run:
        """A run to enter with `with` or `async with`. The same id enters the same run again."""
        return Run(self._runs, id, principal, tools, rerun=rerun, attributes=attributes)

    # Recovering

    def recover(self) -> "RecoveryReport":
        """Settle what dead processes left unknown, as far as the tools' hooks allow."""
        return run_sync(self._recovery().recover())

    async def arecover(self) -> "RecoveryReport":
        """`recover`, with async tools and hooks run on the caller's event loop."""
        return await (await self._open_recovery(ASYNC)).recover()

    def resume(self, id: int) -> Any:
        """Run an approved or abandoned action from its stored arguments, and give its result."""
        return run_sync(self._recovery().resume(_action_id(id))).unwrap()

    async def aresume(self, id: int) -> Any:
        """`resume`, without blocking the event loop."""
        return (await (await self._open_recovery(ASYNC)).resume(_action_id(id))).unwrap()

    def rollback(
        self, run_id: str, *, by: str | None = None, reason: str | None = None
    ) -> "RollbackReport":
        """Compensate the completed writes of a run and its child runs, newest first."""
        return run_sync(self._recovery().rollback(run_id, operator_name(by), reason))

    # Reading and operating

    def action(self, id: int) -> Action:
        """One action as it stands now."""
        return self._up_to_date().load(_action_id(id))

    def actions(
        self,
        *,
        run_id: str | None = None,
        state: states.State | None = None,
        disposition: states.Disposition | None = None,
    ) -> Sequence[Action]:
        """The actions that match all that is given, oldest first."""
        if disposition is not None:
            one_of("disposition", disposition, *get_args(states.Disposition))
        if state is not None:
            one_of("state", state, *get_args(states.State))
        from wal_gateway.gateway.recovery_reports import listed

        recovery = self._up_to_date()
        ids = recovery.session.authority.action_ids(run_id, state, disposition)
        return listed(ids, recovery.load)

    def metrics(self) -> "Metrics":
        """A snapshot of counts and latencies. It answers even while the log does not."""
        from wal_gateway.gateway.metrics import current_metrics

        return current_metrics(self._runs.opener.telemetry)

    def trace(
        self,
        *,
        id: str | None = None,
        hash: str | None = None,
        file: StrPath | None = None,
        content: object = None,
        action: int | None = None,
        limit: int = 1000,
    ) -> dict[str, Any]:
        """Where some content came in and what followed, or all that an action had in context."""
        if sum(each is not None for each in (file, content, hash)) > 1:
            raise GatewayError("Give one of hash=, file= and content=.")
        question: dict[str, object] = {"id": id, "hash": hash, "action": action, "limit": limit}
        if file is not None:
            question["hash"] = content_hashes.hashes_of_file(file)
        elif content is not None:
            question["hash"] = content_hashes.hash_of_content(content)
        return self._runs.opener.telemetry.observers(False).source.trace(question)

    def resolve(
        self,
        id: int,
        verdict: Applied | NotApplied,
        *,
        by: str | None = None,
        reason: str | None = None,
    ) -> Action:
        """Say what became of an unknown or failed action, or that a success has been undone."""
        if not isinstance(verdict, Applied | NotApplied):
            raise TypeError("The verdict is Applied(result) or NotApplied().")
        result = None
        if isinstance(verdict, Applied) and known_result(verdict):
            try:
                result = m.Value(values.to_tree(verdict.result))
            except values.Unconvertible as error:
                raise BadArguments(f"The result cannot be recorded: {error}.") from None
        session = self._recovery(with_policy=False).session
        run_sync(session.outbox.flush(SYNC))
        applied = isinstance(verdict, Applied)
        request = m.Resolve(_action_id(id), applied, operator_name(by), result, reason, True)
        run_sync(session.authority.resolve(request, SYNC))
        return self.action(id)

    def approve(self, id: int, *, by: str | None = None, reason: str | None = None) -> Action:
        """Let a waiting or rejected call run once, when it is next made or resumed."""
        return self._answer(m.Answer(_action_id(id), "approved", operator_name(by), reason, True))

    def reject(
        self,
        id: int,
        *,
        by: str | None = None,
        reason: str | None = None,
        message: str | None = None,
    ) -> Action:
        """Refuse a waiting call, or take back an unused approval. The model is told `message`."""
        name = operator_name(by)
        return self._answer(m.Answer(_action_id(id), "rejected", name, reason, message=message))

    def halt(
        self,
        reason: str,
        *,
        principal: str | None = None,
        run_id: str | None = None,
        tool: str | None = None,
        by: str | None = None,
    ) -> "Halt":
        """Stop the calls that match from starting, in every process. Without a match, stop all."""
        from wal_gateway.queries.halts import halt

        scope = {"principal": principal, "run_id": run_id, "tool": tool}
        with self._queries() as queries:
            return queries.ask(halt, reason=reason, by=operator_name(by), **scope)

    def lift_halt(self, id: int | None = None, *, by: str | None = None) -> "list[Halt]":
        """Lift one halt, or else all of them, and give those that were lifted."""
        from wal_gateway.queries.halts import lift_halt

        halt_id = None if id is None else _action_id(id, "A halt's")
        with self._queries() as queries:
            return queries.ask(lift_halt, by=operator_name(by), halt_id=halt_id)

    def halts(self) -> "list[Halt]":
        """The halts that are in force, oldest first."""
        from wal_gateway.queries.halts import list_halts

        with self._queries() as queries:
            return queries.ask(list_halts)

    def _queries(self) -> "AbstractContextManager[QueryClient]":
        """They need no policy, so they work whatever state the rule files are in."""
        from wal_gateway.queries import LocalQueries, RemoteQueries

        if isinstance(log := self._runs.opener.setup.log, Endpoint):
            return closing(RemoteQueries(log))
        authority = self._recovery(with_policy=False).session.authority
        assert isinstance(authority, Authority)
        return nullcontext(LocalQueries(authority.store))

    def _answer(self, request: m.Answer) -> Action:
        run_sync(self._recovery(with_policy=False).session.authority.answer(request, SYNC))
        return self.action(request.action_id)

    def _up_to_date(self) -> "Recovery":
        """A program reads its own writes, also those that are sent in the background."""
        recovery = self._recovery(with_policy=False)
        with suppress(LogUnavailable):
            run_sync(recovery.session.outbox.flush(SYNC))
        return recovery

    def _recovery(self, *, with_policy: bool = True) -> "Recovery":
        return run_sync(self._open_recovery(SYNC, with_policy))

    async def _open_recovery(self, io_mode: IOMode, with_policy: bool = True) -> "Recovery":
        from wal_gateway.gateway.recovery import Recovery

        session = await self._runs.opener.session(io_mode, with_policy=with_policy)
        every = self._background.every if self._background else None
        return Recovery(self._runtime, session, io_mode, every)


def _policies_path(given: StrPath | None) -> Path:
    return pinned(given or os.environ.get("WAL_GATEWAY_POLICIES") or "policies")


def operator_name(by: str | None) -> str:
    return os_user() if by is None else checked_name(by, "by=")


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _action_id(id: int, whose: str = "An action's") -> int:
    """Ids travel through forms and command lines, so one that arrives as digits is taken too."""
    if isinstance(id, str) and id.isdecimal():
        return int(id)
    if isinstance(id, bool) or not isinstance(id, int):
        raise TypeError(f"{whose} id is an integer, not {type(id).__name__}.")
    return id
