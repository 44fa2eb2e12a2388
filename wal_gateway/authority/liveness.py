"""Owners that hold a lease, and have not been heard from since some moment.

A killed owner's lease outlives it by some seconds, and its restart may come sooner. Whoever
might be that restart waits until the owner renews its lease, or the lease lapses.
"""

from wal_gateway.authority.callers import AccessScope
from wal_gateway.store import Transaction
from wal_gateway.store.index import rows
from wal_gateway.store.index.holds import Search
from wal_gateway.store.index.rows import ActionRow, EntryRow


def twin_of_the_silent(
    transaction: Transaction, search: Search, caller: EntryRow
) -> ActionRow | None:
    """An action that would hold the call if its owner were dead, and which may be.

    That owner has been silent since the caller's run was entered.
    """
    if transaction.index.owners().keys() <= {caller.owner}:
        return None
    for silent in transaction.leases.silent_since(caller.entered_at) - {caller.owner}:
        if twin := search.match_if_cut_off(silent):
            return twin
    return None


def count_silent(
    transaction: Transaction, since: int, asker: str | None, access: AccessScope
) -> int:
    """Those that are in the middle of something which is in the asker's reach."""
    index = transaction.index
    return sum(
        any(access.has_entry(transaction, entry) for entry in index.open_entries(owner))
        or any(access.has_action(transaction, each) for each in index.watched(rows.OPEN, owner))
        for owner in transaction.leases.silent_since(since) - {asker}
    )
