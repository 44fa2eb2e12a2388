"""What a `Gateway` does with its log apart from calls: recovering, reading and answering."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any, get_args

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action
from wal_gateway.authority.embedded import Authority
from wal_gateway.client.endpoint import Endpoint
from wal_gateway.errors import BadArguments, GatewayError, LogUnavailable
from wal_gateway.gateway.names import operator_name
from wal_gateway.gateway.runs import Runs
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.tools import Applied, NotApplied, known_result, one_of
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync
from wal_gateway.observe import content_hashes
from wal_gateway.records import states, values
from wal_gateway.store.location import StrPath

if TYPE_CHECKING:  # imported on first use, as a call needs none of them
    from wal_gateway.gateway.background_recovery import BackgroundRecovery
    from wal_gateway.gateway.recovery import Recovery
    from wal_gateway.gateway.recovery_reports import RecoveryReport, RollbackReport
    from wal_gateway.observe.metrics import Metrics
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.halts import Halt


class Operations:
    _runs: Runs
    _runtime: Runtime
    _background: "BackgroundRecovery | None" = None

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
        # An outcome that is still on its way must not be overtaken by a verdict.
        session = self._up_to_date(or_fail=True).session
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

    def _up_to_date(self, *, or_fail: bool = False) -> "Recovery":
        """A program reads its own writes, also those that are sent in the background."""
        recovery = self._recovery(with_policy=False)
        try:
            run_sync(recovery.session.outbox.flush(SYNC))
        except LogUnavailable:
            if or_fail:
                raise
        return recovery

    def _recovery(self, *, with_policy: bool = True) -> "Recovery":
        return run_sync(self._open_recovery(SYNC, with_policy))

    async def _open_recovery(self, io_mode: IOMode, with_policy: bool = True) -> "Recovery":
        from wal_gateway.gateway.recovery import Recovery

        session = await self._runs.opener.session(io_mode, with_policy=with_policy)
        every = self._background.every if self._background else None
        return Recovery(self._runtime, session, io_mode, every)


def _action_id(id: int, whose: str = "An action's") -> int:
    """Ids travel through forms and command lines, so one that arrives as digits is taken too."""
    if isinstance(id, str) and id.isdecimal():
        return int(id)
    if isinstance(id, bool) or not isinstance(id, int):
        raise TypeError(f"{whose} id is an integer, not {type(id).__name__}.")
    return id
