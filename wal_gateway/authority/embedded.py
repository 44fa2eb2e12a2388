"""The authority that holds the store: in the agent's own process, or in the log service.

Methods that write return once their records are synced. `client.authority` has the same methods.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from wal_gateway.authority import actions, admission, approvals, decisions, recovery, reports, runs
from wal_gateway.authority import messages as m
from wal_gateway.authority.callers import EVERYTHING, RemoteCaller
from wal_gateway.authority.context import StepContext
from wal_gateway.authority.credentials import CredentialFetcher, Provider
from wal_gateway.authority.facts import CallerMustLookUp, FactFetcher
from wal_gateway.authority.history import SearchIndexes
from wal_gateway.authority.lookups import Functions, Lookups
from wal_gateway.authority.matching import Prepared
from wal_gateway.authority.owners import Owners
from wal_gateway.authority.policy_reload import InForce, PolicyWatcher
from wal_gateway.io_mode import SYNC, IOMode, run_sync
from wal_gateway.policy import Policy, ToolSettings
from wal_gateway.records import kinds
from wal_gateway.store import Prerequisite, Store, Transaction, View

if TYPE_CHECKING:
    from wal_gateway.authority.definition_messages import ReviewedTools, ReviewTools
    from wal_gateway.authority.deliveries import Recipients
    from wal_gateway.authority.delivery_messages import Attempted, Owe, Take, Taken

T = TypeVar("T")


class Authority:
    """Operators' verbs need no policy, so an authority has none until `adopt` gives it one."""

    def __init__(
        self,
        store: Store,
        providers: Mapping[str, Provider] | None = None,
        enforcing: bool = True,
        lookups: Functions | None = None,
    ) -> None:
        store.keys()
        self.store = store
        self._providers = providers or {}
        self._lookups = Lookups(lookups or {})
        self._enforcing = enforcing
        self._owners = Owners(store.owner_locks)
        self._watcher: PolicyWatcher | None = None
        self._has_recorded_policy = False
        self._indexes = SearchIndexes()
        self._own: set[str] = set()
        self._remote_caller: RemoteCaller | None = None
        self._access = EVERYTHING

    def adopt(self, watcher: PolicyWatcher, owner: str) -> None:
        """A changed policy is recorded even if no call comes, since it may withdraw links."""

        def record_if_changed() -> None:
            if not self._has_recorded_policy:
                with self._read() as view:
                    last = view.index.latest_policies(1)
                if last and last != [watcher.in_force.policy.digest]:
                    self.open_as(owner)

        self._watcher = watcher
        watcher.start(record_if_changed, lambda: self.open_as(owner))

    def open_as(self, owner: str) -> None:
        """Be an owner without making a call, as the service is, whose policy visitors use."""
        run_sync(self._transact(lambda t: self._attend(t, owner), SYNC))

    def acting_for(self, remote_caller: RemoteCaller) -> Self:
        acting = copy.copy(self)
        acting._remote_caller, acting._access = remote_caller, remote_caller.access
        return acting

    @property
    def has_policy(self) -> bool:
        return self._watcher is not None

    @property
    def in_force(self) -> InForce:
        assert self._watcher is not None
        return self._watcher.in_force

    def is_policy_current(self) -> bool:
        """Whether `in_force` has taken account of the rule files as they are now."""
        assert self._watcher is not None
        return self._watcher.is_current()

    async def settings(self, tool: str, io_mode: IOMode) -> ToolSettings:
        return self.in_force.policy.settings(tool)

    # Runs

    async def enter(self, request: m.Enter, io_mode: IOMode) -> m.Entered:
        def enter(transaction: Transaction) -> m.Entered | Exception:
            self._attend(transaction, request.owner)
            return runs.enter(transaction, request)

        return _raised(await self._transact(enter, io_mode))

    async def add_context(self, request: m.AddContext, io_mode: IOMode) -> None:
        await self._transact(lambda transaction: runs.add_context(transaction, request), io_mode)

    # Calls

    async def admit(self, request: m.Admit, io_mode: IOMode) -> m.Admission | m.NeedsFacts:
        call = Prepared.of(request, self.store.keys())
        step = functools.partial(admission.admit, call)
        if call.lacks_paths(policy := self.in_force.policy):
            await call.resolve_paths(policy, io_mode)
        try:
            return await self._step(request.owner, step, io_mode, request.found)
        except CallerMustLookUp as needed:
            return needed.answer

    async def preview(self, request: m.Preview, io_mode: IOMode) -> list[str]:
        def look() -> list[str]:
            with self._read() as view:
                policy, search = self.in_force.policy, self._indexes.searches()
                return decisions.preview(view, policy, request, self._access, search)

        return await io_mode.offload(look) if self._enforcing else ["allow"] * len(request.calls)

    async def review_tools(self, request: "ReviewTools", io_mode: IOMode) -> "ReviewedTools":
        """It commits only if a definition is news to the log."""
        from wal_gateway.authority import definitions

        policy, access = self.in_force.policy if self._enforcing else None, self._access

        def look() -> "ReviewedTools | None":
            with self._read() as view:
                if definitions.news(view, request, access):
                    return None
                return definitions.review(view, policy, request, access)

        def record(transaction: Transaction) -> "ReviewedTools":
            definitions.record(transaction, request, access)
            return definitions.review(transaction, policy, request, access)

        return await io_mode.offload(look) or await self._transact(record, io_mode)

    async def report(self, report: m.Report, io_mode: IOMode) -> None:
        is_trusted = self._remote_caller is None or self._remote_caller.is_trusted
        await self._transact(reports.recorder(report, self.store.keys(), is_trusted), io_mode)

    # Recovery

    async def survey(self, request: m.Survey, io_mode: IOMode) -> m.Surveyed:
        return await self._transact(
            lambda t: recovery.survey(t, self._owners, request, self._access), io_mode
        )

    async def settle(self, request: m.Settle, io_mode: IOMode) -> m.Permit | m.RunAgain | None:
        return await self._step(request.owner, lambda c: recovery.settle(c, request), io_mode)

    async def undo(self, request: m.Undo, io_mode: IOMode) -> m.Permit | m.Refusal | None:
        return await self._step(request.owner, lambda c: recovery.undo(c, request), io_mode)

    async def mark_reported(self, entries: list[int], io_mode: IOMode) -> None:
        await self._transact(lambda t: t.append(kinds.Reported(entries)), io_mode)

    # Consumers. Their module is imported on first use, as a call does not need it.

    async def take(
        self, request: "Take", io_mode: IOMode, recipients: "Recipients | None" = None
    ) -> "Taken":
        from wal_gateway.authority import deliveries
        from wal_gateway.authority.delivery_messages import Taken

        def look() -> deliveries.Plan:
            with self._read() as view:
                return deliveries.plan(self.store, view, request, self._access, recipients)

        def take(transaction: Transaction) -> "Taken":
            self._announce(transaction, request.owner)
            self._owners.notice_losses(transaction, request.owner)
            return deliveries.take(transaction, request, plan)

        if (plan := await io_mode.offload(look)).is_idle:
            return Taken([], plan.read_through, plan.is_behind)
        return await self._transact(take, io_mode)

    async def owe(self, request: "Owe", io_mode: IOMode) -> None:
        from wal_gateway.authority import deliveries

        def owe(transaction: Transaction) -> None:
            self._announce(transaction, request.owner)
            deliveries.owe(transaction, request)

        await self._transact(owe, io_mode)

    async def attempted(self, report: "Attempted", io_mode: IOMode) -> None:
        from wal_gateway.authority import deliveries

        await self._transact(lambda t: deliveries.record_attempt(t, report), io_mode)

    def _announce(self, transaction: Transaction, owner: str) -> None:
        """As `_attend`, for an owner that needs no policy."""
        if self._remote_caller is None:
            self._own.add(owner)
            self._owners.announce(transaction, owner)
        else:
            self._owners.announce(transaction, owner, self._remote_caller.lease)

    # Reading. These block.

    def action(self, action_id: int, *, with_values: bool = True) -> actions.StoredAction:
        with self._read() as view:
            return actions.stored_action(view, action_id, with_values)

    def action_ids(
        self, run_id: str | None, state: str | None, disposition: str | None
    ) -> list[int]:
        phases = None if state is None else actions.phases_in(state)
        with self._read() as view:
            return actions.accessible_ids(view, self._access, run_id, phases, disposition)

    def aftermath(self) -> actions.Aftermath:
        with self._read() as view:
            return actions.aftermath(view, self._access)

    def unsettled(self) -> list[actions.Summary]:
        with self._read() as view:
            return recovery.unsettled(view, self._access)

    def standing_writes(self, run_id: str) -> list[int]:
        with self._read() as view:
            return actions.standing_writes(view, run_id)

    # Operators

    async def resolve(self, request: m.Resolve, io_mode: IOMode) -> None:
        def resolve(transaction: Transaction) -> Exception | None:
            self._owners.notice_losses(transaction, next(iter(self._own), None))
            return recovery.resolve(transaction, request)

        _raised(await self._transact(resolve, io_mode))

    async def answer(self, request: m.Answer, io_mode: IOMode) -> None:
        await self._transact(lambda t: approvals.answer(t, request), io_mode)

    async def note_answer_at_prompt(self, request: m.Answer, io_mode: IOMode) -> None:
        await self._transact(lambda t: approvals.note_answer_at_prompt(t, request), io_mode)

    async def close_owner(self, owner: str, cut_off: bool, io_mode: IOMode) -> None:
        await self._transact(
            lambda t: self._owners.close(t, owner, "closed", cut_off=cut_off), io_mode
        )

    def close(self, *, cut_off: bool = False) -> None:
        """If the log cannot be told, its owners will be found dead, which is safe."""
        if self._watcher is not None:
            self._watcher.stop()
        try:
            for owner in list(self._own):
                run_sync(self.close_owner(owner, cut_off, SYNC))
        finally:
            while self._own:
                self.store.owner_locks.release(self._own.pop())
            self.store.close()

    def _transact(
        self, job: Callable[[Transaction], T | Prerequisite], io_mode: IOMode
    ) -> Coroutine[Any, Any, T]:
        remote_caller = self._remote_caller
        if remote_caller is None:
            return self.store.transact(job, io_mode)

        def checked(transaction: Transaction) -> T | Prerequisite:
            remote_caller.check(transaction)
            return job(transaction)

        return self.store.transact(checked, io_mode)

    @contextlib.contextmanager
    def _read(self) -> Iterator[View]:
        with self.store.read() as view:
            if self._remote_caller is not None:
                self._remote_caller.check(view)
            yield view

    def _step(
        self,
        owner: str,
        step: Callable[[StepContext], T | Prerequisite],
        io_mode: IOMode,
        found: Mapping[str, m.Found] | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Take a step under the policy. What its prerequisites fetch is kept from run to run."""
        secrets, trust = CredentialFetcher(self._providers), self._indexes.searches()
        facts = FactFetcher(self._lookups, found)
        store, owners, access, enforcing = self.store, self._owners, self._access, self._enforcing

        def job(t: Transaction) -> T | Prerequisite:
            policy = self._attend(t, owner)
            return step(
                StepContext(store, t, policy, enforcing, owners, secrets, access, trust, facts)
            )

        return self._transact(job, io_mode)

    def _attend(self, transaction: Transaction, owner: str) -> Policy:
        """Have the log know the owner and its policy, before any record that rests on them."""
        if self._remote_caller is None:
            self._own.add(owner)
        else:
            self._owners.announce(transaction, owner, self._remote_caller.lease)
        in_force, self._has_recorded_policy = self.in_force, True
        for each in self._own:
            self._owners.announce(transaction, each)
            in_force.record(transaction, each)
        return in_force.policy


def _raised(answer: T | Exception) -> T:
    """A job returns its refusal, so that what it recorded on the way is still committed."""
    if isinstance(answer, Exception):
        raise answer
    return answer
