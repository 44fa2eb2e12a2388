"""Actions as users see them."""

import contextlib
import datetime
import json
from typing import Any, get_args

import attrs

from wal_gateway.authority.callers import EVERYTHING, AccessScope
from wal_gateway.authority.messages import Value
from wal_gateway.errors import NotInLog
from wal_gateway.policy.globs import cached
from wal_gateway.records import kinds, states, values
from wal_gateway.store import ArchiveNeeded, Transaction, View
from wal_gateway.store.index import rows
from wal_gateway.store.index.rows import ActionRow

_OUTCOMES: dict[states.Phase, str] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "rechecking": "failed",
    "not_applied": "not_applied",
    "backing_off": "not_applied",
    "compensated": "compensated",
}
_UNDONE_OR_TRIED: list[states.Phase] = [*states.COMPENSATING, "undo_unknown", "compensated"]


@attrs.frozen
class Action:
    """One guarded call, with all its attempts. `repr` leaves its values out."""

    id: int
    run_id: str
    principal: str
    tool: str
    target: str | None
    args: dict[str, Any] = attrs.field(repr=False, hash=False)
    idempotency_key: str
    started_at: datetime.datetime | None
    state: states.State
    disposition: states.Disposition
    # None until it has started; then `unknown`, or how it completed.
    outcome: str | None
    result: Any = attrs.field(repr=False, hash=False)
    # Of its request for approval, if it needed one. No `approvers` means any operator.
    rule: str | None = None
    approvers: tuple[str, ...] = ()
    expires_at: datetime.datetime | None = attrs.field(default=None, eq=False)
    # Whether some process was inside its tree of runs when it was read.
    run_is_open: bool = attrs.field(default=False, eq=False, repr=False)


@attrs.define
class Summary:
    """An action without its values, so it needs no key. Times are ISO 8601."""

    id: int
    run_id: str
    principal: str
    tool: str
    target: str | None
    effect: str
    idempotency_key: str
    created_at: str
    started_at: str | None
    state: states.State
    disposition: states.Disposition
    outcome: str | None
    attempts: int
    quarantine_reason: str | None
    # A compensation has started, and has not finished.
    half_undone: bool

    @classmethod
    def of(cls, row: ActionRow) -> "Summary":
        return cls(
            row.id,
            row.run_id,
            row.principal,
            row.tool,
            row.target,
            row.effect,
            row.idempotency_key,
            timestamp(row.created_at),
            None if row.started_at is None else timestamp(row.started_at),
            row.state,
            row.disposition,
            outcome_of(row.phase),
            row.attempt,
            row.quarantine,
            row.phase in (*states.COMPENSATING, "undo_unknown"),
        )


@attrs.define
class Terms:
    """Which rule asked for approval, who may give it, and until when."""

    rule: str | None
    # Empty if any operator may.
    approvers: list[str]
    expires_at: str

    @classmethod
    def of(cls, view: View, decided: kinds.Decided, expires: int | None = None) -> "Terms | None":
        if "approvals" not in decided.constraints:
            return None
        lists = [tuple(each["approvers"]) for each in decided.constraints["approvals"]]
        named = list(dict.fromkeys(name for names in lists for name in names))
        in_all = [name for name in named if all(cached(it).match(name) for it in lists if it)]
        expiry = (expires or decided.constraints["expires"]) - view.reading().lead
        return cls(decided.policy_rule, in_all or named, timestamp(expiry))


@attrs.define
class StoredAction:
    """An action with its values still in their stored form. Erased ones are None."""

    summary: Summary
    args: Value | None
    result: Value | None
    terms: Terms | None = None
    run_is_open: bool = False

    def public(self, args: dict[str, Any], result: Any) -> Action:
        it, terms = self.summary, self.terms
        return Action(
            it.id,
            it.run_id,
            it.principal,
            it.tool,
            it.target,
            args,
            it.idempotency_key,
            None if it.started_at is None else datetime.datetime.fromisoformat(it.started_at),
            it.state,
            it.disposition,
            it.outcome,
            result,
            rule=terms.rule if terms else None,
            approvers=tuple(terms.approvers if terms else ()),
            expires_at=datetime.datetime.fromisoformat(terms.expires_at) if terms else None,
            run_is_open=self.run_is_open,
        )


@attrs.define
class Aftermath:
    """What recovery has to report and to settle."""

    entries: list[int]
    actions: dict[states.State, list[int]]
    unsettled: list[int]


def aftermath(view: View, access: AccessScope) -> Aftermath:
    entries = [each for each in view.index.unreported_entries() if access.has_entry(view, each)]
    unsettled = [a.id for a in view.index.watched(rows.UNSETTLED) if access.has_action(view, a)]
    found: dict[states.State, list[int]] = {}
    for state in get_args(states.State):
        ids = set(unsettled if state == "started_unknown" else ())
        phases = [phase for phase in phases_in(state) if phase not in states.OWNED]
        for run_id in {entry.run_id for entry in entries}:
            ids.update(view.index.action_ids(run_id=run_id, phases=phases))
        found[state] = sorted(ids)
    return Aftermath([entry.id for entry in entries], found, unsettled)


def accessible_ids(
    view: View,
    access: AccessScope,
    run_id: str | None,
    phases: list[states.Phase] | None,
    disposition: str | None,
) -> list[int]:
    index = view.index
    run_ids: list[str | None] = [run_id]
    if run_id is None and access.root is not None:
        root = index.find_run(access.root)
        run_ids = [] if root is None else [*index.run_and_descendants(root)]
    found = []
    for each in run_ids:
        for action_id in index.action_ids(run_id=each, phases=phases, disposition=disposition):
            if access == EVERYTHING or access.has_action(view, index.action(action_id)):
                found.append(action_id)
            index.trim()
    return sorted(found)


def standing_writes(view: View, run_id: str) -> list[int]:
    """The writes of a run and its descendants that took effect, or may have; newest first."""
    run = view.index.find_run(run_id)
    if run is None:
        raise NotInLog.run(run_id)
    members = view.index.run_and_descendants(run)
    writes = [
        view.index.action(action_id)
        for member in members
        for action_id in view.index.action_ids(run_id=member, phases=states.MAY_HAVE_APPLIED)
    ]
    undoing = _made_while_undoing(view, members, writes)
    writes.sort(key=lambda action: (action.started_at, action.id), reverse=True)
    # An action and its successor had one effect between them.
    skipped = undoing | {each.id for each in writes if each.superseded_by is not None}
    return [e.id for e in writes if e.effect != "read" and e.id not in skipped]


def _made_while_undoing(view: View, run_ids: list[str], made: list[ActionRow]) -> set[int]:
    """The calls of compensate hooks, which a later rollback must not undo in their turn."""
    undone_at: dict[int | str | None, int] = {}
    for run_id in run_ids:
        for action_id in view.index.action_ids(run_id=run_id, phases=_UNDONE_OR_TRIED):
            for record in view.records_of(action_id):
                if isinstance(record.body, kinds.HookStarted) and record.body.hook == "compensate":
                    undone_at.setdefault(action_id, record.seq)
    found, first = set(), min(undone_at.values(), default=None)
    for action_id in sorted(each.id for each in made if first is not None and each.id > first):
        intent = view.record(action_id).body
        assert isinstance(intent, kinds.Intent)
        if undone_at.get(intent.parent_step, action_id) < action_id:
            undone_at[action_id] = action_id
            found.add(action_id)
    return found


def outcome_of(phase: states.Phase) -> str | None:
    return None if states.STATES[phase] == "not_started" else _OUTCOMES.get(phase, "unknown")


def moment(microseconds: int) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(microseconds / 1e6, datetime.UTC)


def timestamp(microseconds: int) -> str:
    return moment(microseconds).isoformat(timespec="milliseconds")


def phases_in(state: str) -> list[states.Phase]:
    phases = [phase for phase, coarse in states.STATES.items() if coarse == state]
    if not phases:
        raise ValueError(f"state is not_started, started_unknown or completed, not {state!r}")
    return phases


def require_action(view: View, action_id: int) -> ActionRow:
    action = view.index.find_action(action_id)
    if action is None:
        raise NotInLog.action(action_id)
    return action


def remark(transaction: Transaction, action: ActionRow, by: str, reason: str | None) -> None:
    if reason:
        transaction.note(action, kinds.Remark(by), json.dumps({"text": reason}).encode())


def stored_value(view: View, seq: int | None) -> Value | None:
    payload = view.payload(seq)
    return None if payload is None else Value(values.load(payload))


def stored_action(view: View, action_id: int, with_values: bool) -> StoredAction:
    row = require_action(view, action_id)
    args, result = (row.id, row.result_seq) if with_values else (None, None)
    stored = StoredAction(Summary.of(row), stored_value(view, args), stored_value(view, result))
    stored.run_is_open = view.index.has_open_entry(view.index.run(row.run_id).root)
    if with_values and row.expires_at is not None and row.decision_seq is not None:
        with contextlib.suppress(ArchiveNeeded):
            decided = view.record(row.decision_seq).body
            assert isinstance(decided, kinds.Decided)
            stored.terms = Terms.of(view, decided, row.expires_at)
    return stored
