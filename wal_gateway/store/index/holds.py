"""The index of holds: each action under the slots that `records.holds` gives it."""

import itertools
from collections.abc import Sequence
from typing import Any

from wal_gateway.records import holds, states
from wal_gateway.records.holds import Side, Standing
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import OPEN, ActionRow, EntryRow

# A longer entry is searched when a call comes, as filing it would hold the log's lock too long.
MAX_FILED_ACTIONS = 1000

_IN_DOUBT = ("overdue", "unknown", "reconciling", *states.COMPENSATING, "undo_unknown")
# What holds calls only, or more widely, once its run is cut off.
_AFFECTED_BY_CUT_OFF: tuple[states.Phase, ...] = ("running", "succeeded", "failed")


def standings(action: ActionRow, is_cut_off: bool) -> list[Standing]:
    phase = action.phase
    if phase in states.PENDING or phase == "paused":
        return ["waiting"]
    if phase == "rejected":
        return ["rejected"] if action.expires_at else []
    if action.is_read:
        return []
    if phase in _IN_DOUBT or (phase == "running" and (action.in_doubt or is_cut_off)):
        return ["unknown"]
    if phase == "succeeded":
        return ["unseen", "late"] if action.undelivered else ["unseen"] if is_cut_off else []
    found: list[Standing] = ["unsent"] if action.keeps_key else []
    # Format 1 promised nothing of a failure, and recorded no digests for it.
    if phase in states.FAILED and action.equal_hash is not None:
        found.append("failed")
    return found


def side_of(index: Index, action: ActionRow, *, is_cut_off: bool = False) -> Side:
    entry = index.entry(action.entry)
    root = index.run(entry.root)
    return Side(
        (action.tool,),
        action.digests,
        action.key_hash is not None,
        action.hidden_input,
        action.principal,
        root.id,
        root.naming,
        root.is_script,
        root.command_hash,
        (holds.version_digest(action.tool, action.version),),
        is_cut_off or entry.state == "cut_off",
    )


def filings(index: Index, action: ActionRow, is_cut_off: bool) -> dict[bytes, tuple[str, int]]:
    """By slot: the digest, and when it lapses."""
    if not (found := standings(action, is_cut_off)):
        return {}
    side = side_of(index, action, is_cut_off=is_cut_off)
    expires = None if action.phase == "paused" else action.expires_at
    return {
        slot: (digest, until)
        for row in holds.TABLE
        if row.earlier in found
        for slot, digest, until in holds.filings(row, side, action.changed_at, expires)
    }


def refile(index: Index, action: ActionRow) -> None:
    wanted = filings(index, action, index.entry(action.entry).state == "cut_off")
    if not (wanted or action.is_filed):
        return
    if action.is_filed:
        query = "SELECT slot, until, action_id FROM holds WHERE action_id = ?"
        for key in index.db.execute(query, (action.id,)).fetchall():
            index.holds.remove(key)
    # Even what has lapsed, as the clock may be wrong.
    filed = {(slot, until, action.id): digest for slot, (digest, until) in wanted.items()}
    # Each digest is a slot too, which tells most calls at once that nothing holds them.
    latest = dict(sorted(wanted.values()))
    filed.update({(digest.encode(), at, action.id): digest for digest, at in latest.items()})
    index.holds.prefetch(filed)
    for key, digest in filed.items():
        index.holds.set(key, digest)
    action.is_filed = bool(wanted)
    index.save_action(action)


def file_cut_off(index: Index, entry: EntryRow) -> None:
    """File what an entry did, or mark it `unfiled`. The caller stores the entry."""
    made = index.actions_of(entry, MAX_FILED_ACTIONS + 1)
    entry.unfiled = int(len(made) > MAX_FILED_ACTIONS)
    for action in () if entry.unfiled else made:
        refile(index, action)


class Search:
    """The actions that one call may be a repeat of, by row of the table."""

    def __init__(self, index: Index, call: Side, now: int) -> None:
        self._index, self._call, self._now = index, call, now
        self._digests = call.sought
        self._filed = {digest for digest in self._digests if index.has_filed(digest, now)}
        self._unfiled = self._if_cut_off(
            self._newest_in(
                "id IN (SELECT id FROM entries WHERE unfiled = 1 AND root = ? UNION ALL "
                "SELECT id FROM entries WHERE unfiled = 1 AND principal = ? AND left_at > ?)",
                (call.root, call.principal, now - holds.HOUR),
            )
        )

    def matches(self, row: holds.Row, most: int) -> list[ActionRow]:
        """The newest few of each slot, nearest slot first."""
        if not (self._filed or self._unfiled):
            return []
        found: dict[int, None] = {}
        for slot, digest in holds.probes(row, self._call):
            filed = self._index.filed(slot, self._now) if digest in self._filed else ()
            ids = {*itertools.islice(filed, most), *self._unfiled.get(slot, ())}
            found.update(dict.fromkeys(sorted(ids, reverse=True)[:most]))
        return [self._index.known_action(action_id) for action_id in found]

    def match_if_cut_off(self, owner: str) -> ActionRow | None:
        """An action that would hold the call if this owner's open entries were cut off."""
        running = [
            action
            for action in self._index.watched(OPEN, owner)
            if action.tool in self._call.tools or not action.digests.equal.isdisjoint(self._digests)
        ]
        finished = self._newest_in("state = 'open' AND owner = ?", (owner,))
        filed = self._if_cut_off([*running, *finished])
        rows = (row for row in holds.TABLE if row.error)
        slots = (slot for row in rows for slot, _ in holds.probes(row, self._call))
        found = (filed[slot][0] for slot in slots if slot in filed) if filed else iter(())
        return next(map(self._index.action, found), None)

    def _newest_in(self, entries: str, parameters: Sequence[Any]) -> list[ActionRow]:
        return self._index.newest_in_entries(
            entries, parameters, self._digests, self._call.tools, _AFFECTED_BY_CUT_OFF
        )

    def _if_cut_off(self, actions: list[ActionRow]) -> dict[bytes, list[int]]:
        """What would be filed under each slot if these actions' entries were."""
        found: dict[bytes, list[int]] = {}
        for action in actions:
            for slot, (_, until) in filings(self._index, action, True).items():
                if until > self._now:
                    found.setdefault(slot, []).append(action.id)
        return found
