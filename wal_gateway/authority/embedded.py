"""The authority that holds the store: in the agent's own process, or in the log service."""

import contextlib
import copy
import functools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Literal, Self, TypeVar

from wal_gateway.authority import actions, approvals, previews, reports, runs, settling
from wal_gateway.authority import messages as m
from wal_gateway.authority.admission import Admitter
from wal_gateway.authority.context import Context
from wal_gateway.authority.credentials import NeedsSecret, Provider, Secrets
from wal_gateway.authority.deciding import SlowDecision
from wal_gateway.authority.matching import Prepared
from wal_gateway.authority.owners import Owners
from wal_gateway.authority.policies import InForce, PolicyWatcher
from wal_gateway.authority.trusting import TrustSearch, WordIndexes
from wal_gateway.authority.visitors import EVERYTHING, Visitor
from wal_gateway.pace import BLOCKING, Pace, run_blocking
from wal_gateway.policy import Policy, ToolSettings
from wal_gateway.records import kinds
from wal_gateway.store import Store, Transaction, View

T = TypeVar("T")


class _PolicyChanged:
    """The rule files were reloaded while the request was being prepared."""


class Authority:
    """Operators' verbs need no policy, so an authority has none until `adopt` gives it one."""

    def __init__(
        self, store: Store, providers: Mapping[str, Provider] | None = None, enforcing: bool = True
    ) -> None:
        store.keys()
        self.store = store
        self._providers = providers or {}
        self._enforcing = enforcing
        self._owners = Owners(store.owner_locks)
        self._watcher: PolicyWatcher | None = None
        self._words = WordIndexes()
        self._own: set[str] = set()
        self._visitor: Visitor | None = None
        self._reach = EVERYTHING

    def adopt(self, watcher: PolicyWatcher) -> None:
        self._watcher = watcher
        watcher.start(lambda: run_blocking(self._transact(self._record_policy, BLOCKING)))

    def open_as(self, owner: str) -> None:
        """Be an owner without making a call, as the service is, whose policy visitors use."""
        run_blocking(self._transact(lambda t: self._attend(t, owner), BLOCKING))

    def acting_for(self, visitor: Visitor) -> Self:
        acting = copy.copy(self)
        acting._visitor, acting._reach = visitor, visitor.reach
        return acting

    @property
    def has_policy(self) -> bool:
        return self._watcher is not None

    @property
    def in_force(self) -> InForce:
        assert self._watcher is not None
        return self._watcher.in_force

    async def settings(self, tool: str, pace: Pace) -> ToolSettings:
        return self.in_force.policy.settings(tool)

    # Runs

    async def enter(self, request: m.Enter, pace: Pace) -> m.Entered:
        def enter(transaction: Transaction) -> m.Entered | Exception:
            self._attend(transaction, request.owner)
            return runs.enter(transaction, request)

        return _raised(await self._transact(enter, pace))

    async def add_context(self, request: m.AddContext, pace: Pace) -> None:
        await self._transact(lambda transaction: runs.add_context(transaction, request), pace)

    # Calls

    async def admit(self, request: m.Admit, pace: Pace) -> m.Admission:
        call = Prepared.of(request, self.store.keys())

        async def prepare(policy: Policy) -> None:
            if request.paths is not None:
                call.paths = request.paths
            elif policy.reads_paths(request.tool):
                start = request.working_directory
                call.paths = await pace.offload(
                    lambda: policy.resolve_paths(
                        request.tool, call.plain_args, start and os.path.abspath(start)
                    )
                )

        return await self._under_policy(
            request.owner, lambda context: Admitter(context, call).admit(), pace, prepare
        )

    async def preview(self, request: m.Preview, pace: Pace) -> list[str]:
        def look() -> list[str]:
            with self._read() as view:
                policy, search = self.in_force.policy, TrustSearch(self._words)
                return previews.verdicts(view, policy, request, self._reach.tools, search)

        return await pace.offload(look) if self._enforcing else ["allow"] * len(request.calls)

    async def report(self, report: m.Report, pace: Pace) -> None:
        await self._transact(reports.recorder(report, self.store.keys()), pace)

    # Recovery

    async def survey(self, request: m.Survey, pace: Pace) -> m.Surveyed:
        return await self._transact(
            lambda t: settling.survey(t, self._owners, request, self._reach), pace
        )

    async def settle(self, request: m.Settle, pace: Pace) -> m.Permit | m.RunAgain | None:
        return await self._under_policy(request.owner, lambda c: settling.settle(c, request), pace)

    async def undo(self, request: m.Undo, pace: Pace) -> m.Permit | m.Refusal | None:
        return await self._under_policy(request.owner, lambda c: settling.undo(c, request), pace)

    async def mark_reported(self, entries: list[int], pace: Pace) -> None:
        await self._transact(lambda t: t.append(kinds.Reported(entries)), pace)

    # Reading. These block.

    def action(self, action_id: int, *, with_values: bool = True) -> actions.StoredAction:
        with self._read() as view:
            return actions.stored_action(view, action_id, with_values)

    def action_ids(
        self, run_id: str | None, state: str | None, disposition: str | None
    ) -> list[int]:
        phases = None if state is None else actions.phases_in(state)
        with self._read() as view:
            return actions.ids_in_reach(view, self._reach, run_id, phases, disposition)

    def aftermath(self) -> actions.Aftermath:
        with self._read() as view:
            return actions.aftermath(view, self._reach)

    def standing_writes(self, run_id: str) -> list[int]:
        with self._read() as view:
            return actions.standing_writes(view, run_id)

    # Operators

    async def resolve(self, request: m.Resolve, pace: Pace) -> None:
        def resolve(transaction: Transaction) -> Exception | None:
            self._owners.notice_losses(transaction, next(iter(self._own), None))
            return settling.resolve(transaction, request)

        _raised(await self._transact(resolve, pace))

    async def answer(
        self,
        action_id: int,
        answer: Literal["approved", "rejected"],
        by: str,
        reason: str | None,
        pace: Pace,
        *,
        overturn: bool = False,
    ) -> None:
        await self._transact(
            lambda t: approvals.answer(t, action_id, answer, by, reason, overturn=overturn), pace
        )

    async def close_owner(self, owner: str, cut_off: bool, pace: Pace) -> None:
        await self._transact(
            lambda t: self._owners.close(t, owner, "closed", cut_off=cut_off), pace
        )

    def close(self, *, cut_off: bool = False) -> None:
        """If the log cannot be told, its owners will be found dead, which is safe."""
        if self._watcher is not None:
            self._watcher.stop()
        try:
            for owner in list(self._own):
                run_blocking(self.close_owner(owner, cut_off, BLOCKING))
        finally:
            while self._own:
                self.store.owner_locks.release(self._own.pop())
            self.store.close()

    async def _transact(self, job: Callable[[Transaction], T], pace: Pace) -> T:
        visitor = self._visitor
        if visitor is None:
            return await self.store.transact(job, pace)

        def checked(transaction: Transaction) -> T:
            visitor.check(transaction)
            return job(transaction)

        return await self.store.transact(checked, pace)

    @contextlib.contextmanager
    def _read(self) -> Iterator[View]:
        with self.store.read() as view:
            if self._visitor is not None:
                self._visitor.check(view)
            yield view

    async def _under_policy(
        self,
        owner: str,
        step: Callable[[Context], T | NeedsSecret],
        pace: Pace,
        prepare: Callable[[Policy], Awaitable[None]] | None = None,
    ) -> T:
        """Take a step that may need a slow secret, without holding the lock while it comes."""
        secrets, trust = Secrets(self._providers), TrustSearch(self._words)

        def job(policy: Policy, transaction: Transaction) -> T | NeedsSecret | _PolicyChanged:
            if self._attend(transaction, owner) is not policy:
                return _PolicyChanged()
            return step(
                Context(
                    transaction, policy, self._enforcing, self._owners, secrets, self._reach, trust
                )
            )

        while True:
            policy = self.in_force.policy
            if prepare is not None:
                await prepare(policy)
            try:
                answer = await self._transact(functools.partial(job, policy), pace)
            except SlowDecision as slow:
                await pace.offload(functools.partial(slow.rehearse, self.store, policy, trust))
                continue
            if isinstance(answer, NeedsSecret):
                await secrets.fetch(answer.spec, pace)
            elif not isinstance(answer, _PolicyChanged):
                return answer

    def _attend(self, transaction: Transaction, owner: str) -> Policy:
        """Have the log know the owner and its policy, before any record that rests on them."""
        if self._visitor is None:
            self._own.add(owner)
        else:
            self._owners.announce(transaction, owner, self._visitor.lease)
        return self._record_policy(transaction)

    def _record_policy(self, transaction: Transaction) -> Policy:
        in_force = self.in_force
        for owner in self._own:
            self._owners.announce(transaction, owner)
            in_force.record(transaction, owner)
        return in_force.policy


def _raised(answer: T | Exception) -> T:
    """A job returns its refusal, so that what it recorded on the way is still committed."""
    if isinstance(answer, Exception):
        raise answer
    return answer
