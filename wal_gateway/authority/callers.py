"""Callers in other processes, and how far each may reach into the log."""

from collections.abc import Callable, Sequence

import attrs

from wal_gateway.policy.globs import cached
from wal_gateway.store import View
from wal_gateway.store.index.rows import ActionRow, EntryRow, RunRow


@attrs.frozen
class AccessScope:
    """None sets no bound."""

    # The outermost run of the one tree that is in reach.
    root: str | None = None
    # What the principal of a run, and of each run around it, must be, or the globs it must match.
    principal: str | None = None
    principals: tuple[str, ...] | None = None
    tools: tuple[str, ...] | None = None

    def has_principal(self, principal: str) -> bool:
        matches = self.principals is None or cached(self.principals).match(principal)
        return matches and self.principal in (None, principal)

    def scopes(self, entry: EntryRow) -> list[Sequence[str]]:
        """Each list of tool globs that a call from this entry must match."""
        return [*entry.scopes, *(() if self.tools is None else [self.tools])]

    def has_run(self, run: RunRow) -> bool:
        principals = (run.principal, *run.outer_principals)
        return self.root in (None, run.root) and all(map(self.has_principal, principals))

    def has_entry(self, view: View, entry: EntryRow) -> bool:
        return self == EVERYTHING or self.has_run(view.index.run(entry.run_id))

    def has_action(self, view: View, action: ActionRow) -> bool:
        return self == EVERYTHING or self.has_run(view.index.run(action.run_id))


EVERYTHING = AccessScope()


@attrs.frozen
class Lease:
    """The terms of an owner in another process, which is alive for as long as it renews."""

    seconds: float
    pid: int
    host: str


@attrs.frozen
class RemoteCaller:
    access: AccessScope
    lease: Lease
    # Raises if the request may not be made. It runs in the request's own transaction.
    check: Callable[[View], None]
    # Whether rules may read the results that it reports.
    is_trusted: bool = False
