"""Owners arriving, leaving, and being found dead.

A killed owner's lease outlives it by some seconds, and its restart may come sooner. Whoever
might be that restart waits until the silent owner renews its lease, or the lease lapses.
"""

import os
from typing import Literal

from wal_gateway import platforms
from wal_gateway.authority.callers import AccessScope, Lease
from wal_gateway.records import kinds, states
from wal_gateway.store import Transaction
from wal_gateway.store.database import Presence
from wal_gateway.store.index import rows
from wal_gateway.store.index.holds import Search
from wal_gateway.store.index.rows import ActionRow, EntryRow

Ending = Literal["closed", "died", "vanished"]


class Owners:
    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        # Owners that are known to have outlived, or to live beside, all that came before them.
        self._established: set[str] = set()

    def announce(self, transaction: Transaction, owner: str, lease: Lease | None = None) -> None:
        """Make sure that the log knows the owner, even if it was once taken for lost."""
        if owner in transaction.index.owners():
            return
        if lease is None:
            self._presence.hold(transaction.leases, owner)
            transaction.append(kinds.OwnerOpened(owner, os.getpid(), platforms.host_name()))
        else:
            transaction.append(kinds.OwnerOpened(owner, lease.pid, lease.host))
            transaction.leases.grant(owner, lease.seconds)

    def notice_losses(self, transaction: Transaction, asker: str | None) -> None:
        """Record what every dead owner left behind. Owners are probed once a commit."""
        if transaction.memo.get("probed"):
            return
        transaction.memo["probed"] = True
        others = [owner for owner in transaction.index.owners() if owner != asker]
        leased = transaction.leases.holders() if others else set()
        for owner in others:
            if owner in leased or (life := self._presence.probe(owner)) == "alive":
                continue
            if transaction.leases.revoke_if_lapsed(owner):
                self.close(transaction, owner, life, cut_off=True)

    def may_be_restart(self, transaction: Transaction, owner: str) -> bool:
        """Whether an owner that was there before this one may be dead, and not yet known to be."""
        if owner in self._established:
            return False
        self.notice_losses(transaction, owner)
        opened_at = transaction.index.owners()[owner].opened_at - transaction.now + transaction.wall
        if transaction.leases.silent_since(opened_at) - {owner}:
            return True
        transaction.after_commit.append(lambda: self._established.add(owner))
        return False

    def close(self, transaction: Transaction, owner: str, ending: Ending, *, cut_off: bool) -> None:
        index = transaction.index
        if owner not in index.owners():
            return
        for action in index.watched(rows.OPEN, owner):
            if action.phase in states.OWNED:
                transaction.note(action, kinds.Lost(action.attempt, stopped=ending != "vanished"))
        for entry in index.open_entries(owner):
            finished = entry.lasting and not cut_off
            left = kinds.RunLeft(entry.id, "finished" if finished else "owner_gone")
            transaction.append(left, entry.run_id)
        transaction.append(kinds.OwnerClosed(owner, ending))
        transaction.leases.revoke(owner)
        self._established.discard(owner)
        if ending != "vanished":
            transaction.after_commit.append(lambda: self._presence.remove(owner))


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
    """Silent owners that are in the middle of something which is in the asker's reach."""
    index = transaction.index
    return sum(
        any(access.has_entry(transaction, entry) for entry in index.open_entries(owner))
        or any(access.has_action(transaction, each) for each in index.watched(rows.OPEN, owner))
        for owner in transaction.leases.silent_since(since) - {asker}
    )
