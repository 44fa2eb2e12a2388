"""One request, and the checks that keep it within its token."""

import functools
import hashlib
import re
from collections.abc import Callable
from typing import TypeVar

import attrs

from wal_gateway.authority.callers import Lease, RemoteCaller
from wal_gateway.authority.embedded import Authority
from wal_gateway.client.wire import Forbidden
from wal_gateway.errors import BadArguments
from wal_gateway.gateway.names import valid_name
from wal_gateway.io_mode import IOMode
from wal_gateway.queries.approvals import within_reach
from wal_gateway.records import values
from wal_gateway.service.rewind_check import ClaimedPositions
from wal_gateway.service.state import Service
from wal_gateway.service.tokens import Grant
from wal_gateway.store import Transaction, View
from wal_gateway.store.index.rows import ActionRow, EntryRow, RunRow

T = TypeVar("T")

_PROCESS = re.compile(r"(\d{1,10})@([\w.%-]{1,255})", re.ASCII)
_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


@attrs.frozen
class RequestContext:
    service: Service
    grant: Grant
    # As the caller describes itself: `pid@host`.
    process: str
    io_mode: IOMode
    claim: ClaimedPositions = attrs.field(factory=ClaimedPositions)

    def authority(self, check: Callable[[View], object] = lambda view: None) -> Authority:
        """It checks the token, and runs `check`, in the same transaction as it acts."""

        def checks(view: View) -> None:
            self.grant.check(view)
            self.claim.check(view)
            check(view)

        found = _PROCESS.fullmatch(self.process)
        pid, host = (int(found[1]), found[2]) if found else (0, "unknown")
        lease = Lease(self.service.lease_seconds, pid, host)
        caller = RemoteCaller(self.grant.access, lease, checks, self.grant.trust_context)
        return self.service.authority.acting_for(caller)

    async def transact(self, job: Callable[[Transaction], T]) -> T:
        def checked(transaction: Transaction) -> T:
            self.grant.check(transaction)
            self.claim.check(transaction)
            return job(transaction)

        return await self.service.store.transact(checked, self.io_mode)

    async def read(self, look: Callable[[View], T]) -> T:
        def checked() -> T:
            with self.service.store.read() as view:
                self.grant.check(view)
                self.claim.check(view)
                return look(view)

        return await self.io_mode.offload(checked)

    def owner(self, given: str, request: str = "-") -> str:
        """The owner's id in the log. No token can name an owner that another's bearer made."""
        if not (_ID.fullmatch(given) and _ID.fullmatch(request)):
            raise BadArguments("An owner or request is 1 to 64 letters, digits or any of `_.:-`.")
        return f"{_scope(self.grant.role, self.grant.run, self.grant.principals)}-{given}"

    # Whether a thing exists outside the token's reach is not disclosed.

    def run(self, view: View, run_id: str) -> RunRow:
        run = view.index.find_run(valid_name(run_id, "A run's id"))
        if run is None or not self.grant.access.has_run(run):
            raise self.out_of_reach(f"the run {run_id!r}")
        return run

    def entry(self, view: View, entry_id: int, owner: str | None = None) -> EntryRow:
        entry = view.index.find_entry(entry_id)
        if entry is None or not self.grant.access.has_entry(view, entry):
            raise self.out_of_reach(f"entry {entry_id}")
        if owner not in (None, entry.owner):
            raise BadArguments(f"Entry {entry_id} is another owner's. Enter the run first.")
        return entry

    def action(self, view: View, action_id: int) -> ActionRow:
        if self.grant.role == "approver":
            return within_reach(view, action_id, self.grant.sub)
        action = view.index.find_action(action_id)
        if action is None or not self.grant.access.has_action(view, action):
            raise self.out_of_reach(f"action {action_id}")
        return action

    def out_of_reach(self, what: str) -> Forbidden:
        grant = self.grant
        if grant.role == "agent":
            bounds = f"the run {grant.run!r} and its child runs, as {grant.principals[0]!r}"
        elif grant.role == "orchestrator":
            bounds = f"the runs of {', '.join(map(repr, grant.principals))}"
        else:
            return Forbidden(f"This log does not have {what}. `wal-gateway log` lists what it has.")
        return Forbidden(
            f"This token is for {bounds}, which leaves out {what}. Stay within that, or ask for "
            "another token."
        )


@functools.lru_cache(maxsize=4096)
def _scope(*bounds: object) -> str:
    return hashlib.sha256(repr(bounds).encode()).hexdigest()[:24]


def tree(given: values.Json, what: str) -> None:
    try:
        values.check_tree(given)
    except values.Unconvertible as error:
        raise BadArguments(f"{what} cannot be recorded, as {error}.") from None
