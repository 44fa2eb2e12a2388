"""What a `clock.jumped` record does to the indexes."""

from wal_gateway.records.kinds import ClockJumped
from wal_gateway.records.record import Record
from wal_gateway.store.index import holds, limit_totals, rows
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import ActionRow
from wal_gateway.store.schema import ENTRIES


def project_jump(index: Index, record: Record, jumped: ClockJumped) -> None:
    if jumped.fast_since is not None:
        spell = (record.seq, jumped.fast_since, record.time)
        index.db.execute("INSERT INTO fast_spells VALUES (?, ?, ?)", spell)
        _redate(index, record.time)
    elif jumped.micros > 0:
        # No time has passed in which a request could have landed, so the waits go on.
        for action in (*index.watched(rows.UNSETTLED), *index.watched(rows.HOLDING)):
            action.changed_at = min(action.changed_at + jumped.micros, record.time)
            action.deadline = action.deadline and action.deadline + jumped.micros
            holds.refile(index, action)
            index.save_action(action)


def _redate(index: Index, now: int) -> None:
    """All that the fast clock dated is taken to have happened just now."""
    limit_totals.redate(index, now)
    for entry in index.entries_left_after(now):
        entry.left_at = now
        ENTRIES.update(index.db, entry)
    for action in index.actions_dated_after(now):
        _redate_action(action, now)
        holds.refile(index, action)
        index.save_columns(action, "created_at")


def _redate_action(action: ActionRow, now: int) -> None:
    error = max(action.changed_at, action.created_at) - now
    action.expires_at = action.expires_at and action.expires_at - error
    action.deadline = action.deadline and action.deadline - error
    action.changed_at = min(action.changed_at, now)
    action.created_at = min(action.created_at, now)
    action.charged_at = min(action.charged_at, now)
    action.started_at = action.started_at and min(action.started_at, now)
