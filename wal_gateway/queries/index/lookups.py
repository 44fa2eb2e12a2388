"""Runs, actions and items from the index, in the form that answers give them."""

import json
import sqlite3
from typing import Any, Literal

import attrs

from wal_gateway.authority.actions import outcome_of, timestamp
from wal_gateway.errors import NotInLog
from wal_gateway.observe.record_to_event import parse
from wal_gateway.queries.index.schema import (
    ALL_TIME,
    HOUR_MICROS,
    IndexedAction,
    IndexedRun,
    storable,
)
from wal_gateway.records import kinds, states

MAX_LIMIT = 1_000_000


@attrs.frozen(kw_only=True)
class Run:
    run_id: str
    root: str
    parent_run: str | None
    principal: str
    parent_step: int | str | None


@attrs.frozen(kw_only=True)
class DecisionStep:
    seq: int
    at: str
    step: str
    kind: str
    decision: str
    policy_rule: str | None
    policy_digest: str
    reason: str
    # As in the record, it is there only if it is false.
    enforced: bool | None = None


@attrs.frozen(kw_only=True)
class Step:
    """Any other record that moved an action, with those of these fields that it has."""

    seq: int
    at: str
    step: str
    kind: str
    reason: str | None = None
    outcome: str | None = None
    duration_millis: int | None = None
    error_type: str | None = None
    answer: str | None = None
    hook: str | None = None
    verdict: str | None = None
    by: str | None = None


@attrs.frozen(kw_only=True)
class Action:
    """An action as it stands, with the last decision on it and each step that moved it."""

    id: int
    run_id: str
    effect: str
    tool: str
    target: str | None
    parent_step: int | str | None
    created_at: str
    state: states.State
    disposition: states.Disposition
    outcome: str | None
    attempts: int
    decision: str | None
    rule: str | None
    reason: str | None
    enforced: bool
    policy_digest: str | None
    duration_millis: int | None
    crashed: bool
    steps: list[DecisionStep | Step]


@attrs.frozen(kw_only=True)
class _Item:
    seq: int
    run_id: str
    at: str
    # Only in the console's list of what a run took in.
    labels: list[str] | None = None
    # Only in a tree.
    parent: int | None = None
    depth: int | None = None


@attrs.frozen(kw_only=True)
class Context(_Item):
    type: Literal["context"]
    context_id: str
    content_hash: str
    source: str | None
    trusted: bool


@attrs.frozen(kw_only=True)
class _ActionItem(_Item):
    action_id: int
    tool: str
    target: str | None


@attrs.frozen(kw_only=True)
class Result(_ActionItem):
    type: Literal["result", "withheld"]
    outcome: str
    content_hash: str | None


@attrs.frozen(kw_only=True)
class Repeat(_ActionItem):
    type: Literal["repeat"]
    answer: str


@attrs.frozen(kw_only=True)
class Adoption(_ActionItem):
    type: Literal["adopted"]


Item = Context | Result | Repeat | Adoption


def fields_of(value: attrs.AttrsInstance) -> dict[str, Any]:
    """For making a subclass's instance from it."""
    return attrs.asdict(value, recurse=False)


def indexed_run(db: sqlite3.Connection, run_id: str) -> IndexedRun:
    found = db.execute("SELECT detail FROM runs WHERE id = ?", (storable(run_id),)).fetchone()
    if found is None:
        raise NotInLog.run(run_id)
    return IndexedRun.load(found[0])


def indexed_action(db: sqlite3.Connection, action_id: int) -> IndexedAction:
    found = db.execute("SELECT detail FROM actions WHERE id = ?", (action_id,)).fetchone()
    if found is None:
        raise NotInLog.action(action_id)
    return IndexedAction.load(found[0])


def run_of(db: sqlite3.Connection, run_id: str) -> Run:
    run = indexed_run(db, run_id)
    return Run(
        run_id=run.id,
        root=run.root_id,
        parent_run=run.parent,
        principal=run.principal,
        parent_step=run.parent_step,
    )


def action_of(db: sqlite3.Connection, action_id: int) -> Action:
    action = indexed_action(db, action_id)
    steps: list[DecisionStep | Step] = []
    decided, durations = None, {}
    for seq, at, step, attempt, kind, kept in action.steps:
        fields = {"seq": seq, "at": timestamp(at), "step": step, "kind": kind, **kept}
        if kind == kinds.Decided.kind:
            fields["enforced"] = None if kept["enforced"] else False
            steps.append(decided := DecisionStep(**fields))
        else:
            steps.append(Step(**fields))
        if "duration_millis" in kept:
            # An attempt that outlasts its timeout reports twice, each time from its start.
            durations[attempt] = kept["duration_millis"]
    return Action(
        id=action_id,
        run_id=action.run_id,
        effect=action.effect,
        tool=action.tool,
        target=action.target,
        parent_step=action.parent_step,
        created_at=timestamp(action.at),
        state=states.STATES[action.progress.phase],
        disposition=action.progress.disposition,
        outcome=outcome_of(action.progress.phase),
        attempts=action.progress.attempt,
        decision=action.decision,
        rule=decided.policy_rule if decided else None,
        reason=decided.reason if decided else None,
        enforced=decided is None or decided.enforced is None,
        policy_digest=decided.policy_digest if decided else None,
        duration_millis=sum(durations.values()) if durations else None,
        crashed=any(each.step == "lose_owner" for each in steps),
        steps=steps,
    )


def item_of(db: sqlite3.Connection, seq: int, *, with_labels: bool = False) -> Item:
    """Anything but a run or an action."""
    query = (
        "SELECT type, run, at, action, code, name, content_hash, detail FROM items WHERE seq = ?"
    )
    type, run_id, at, action_id, code, name, content, detail = db.execute(query, (seq,)).fetchone()
    item: dict[str, Any] = {"type": type, "seq": seq, "run_id": run_id, "at": timestamp(at)}
    if type == "context":
        source, trusted = parse(detail)
        if with_labels:
            item["labels"] = [] if trusted else ["untrusted"]
        return Context(
            **item, context_id=name, content_hash=content, source=source, trusted=trusted
        )
    action = indexed_action(db, action_id)
    item |= {"action_id": action_id, "tool": action.tool, "target": action.target}
    if with_labels:
        item["labels"] = parse(detail or b"[]")
    if type == "adopted":
        return Adoption(**item)
    if type == "repeat":
        return Repeat(**item, answer=code)
    return Result(**item, outcome=code, content_hash=content)


def spenders(db: sqlite3.Connection, limit_id: str, since: int | None) -> list[tuple[str, float]]:
    """A limit's buckets, each with the most that it can have used since then, highest first."""
    hours = (ALL_TIME, ALL_TIME) if since is None else (max(since, 0) // HOUR_MICROS, 2**62)
    query = (
        "SELECT bucket, sum(amount) FROM spent WHERE limit_id = ? AND hour BETWEEN ? AND ? "
        "GROUP BY bucket ORDER BY 2 DESC"
    )
    found = db.execute(query, (json.dumps(limit_id), *hours))
    return [(json.loads(bucket), most) for bucket, most in found]


def last_charge(db: sqlite3.Connection, limit_id: str, bucket: str) -> int:
    query = "SELECT seq FROM charged WHERE limit_id = ? AND bucket = ?"
    return int(db.execute(query, (json.dumps(limit_id), json.dumps(bucket))).fetchall()[0][0])


def last_policies(db: sqlite3.Connection) -> list[str]:
    """The digest of the policy that was last used, if any was."""
    return [digest for (digest,) in db.execute("SELECT digest FROM last_policy")]


def erasure_of(db: sqlite3.Connection, seq: int) -> tuple[int, str] | None:
    """When a record's payload was erased, and by whom."""
    query = "SELECT unix_millis, name FROM erasures WHERE last >= ? AND first <= ? ORDER BY seq"
    return next(((at, json.loads(by)) for at, by in db.execute(query, (seq, seq))), None)
