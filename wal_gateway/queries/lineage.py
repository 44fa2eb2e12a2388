"""The index behind `trace` and `tree`: who asked for what, and what each run took in.

It holds all that those answers need, so they read no record again, archived or not. A *tree* is a
run with its child runs, and is named by its `root`.
"""

import json
import sqlite3
from typing import Any

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.record_to_event import parse
from wal_gateway.queries.shared_index import SharedIndex
from wal_gateway.records import kinds, states
from wal_gateway.records.record import MalformedRecord, Record, compact_json, decode
from wal_gateway.store.transaction import DamagedRecord

# `items` is what happened in each run. Its `type` is one of:
#   run      the run was first entered
#   context  content was declared
#   action   a call made a new action
#   adopted  a call started an action that another run had asked for
#   repeat   a call was answered from the log
#   result   a result or an exception was handed to its caller
#   withheld a result was recorded that no caller was waiting for
_SCHEMA = """
CREATE TABLE runs (id TEXT PRIMARY KEY, root TEXT, parent TEXT, seq INTEGER) WITHOUT ROWID;
CREATE INDEX runs_by_root ON runs (root);
CREATE TABLE entries (seq INTEGER PRIMARY KEY, run TEXT, at INTEGER, left_at INTEGER, ending TEXT);
CREATE INDEX entries_by_run ON entries (run);
CREATE TABLE items (seq INTEGER PRIMARY KEY, root TEXT, run TEXT, type TEXT, action INTEGER,
    code TEXT, name TEXT, content_hash TEXT, result_hash TEXT, at INTEGER, detail TEXT);
CREATE INDEX items_by_root ON items (root, seq);
CREATE INDEX items_by_action ON items (action) WHERE action IS NOT NULL;
CREATE INDEX items_by_name ON items (name) WHERE name IS NOT NULL;
CREATE INDEX items_by_content ON items (content_hash, seq) WHERE content_hash IS NOT NULL;
CREATE INDEX items_by_result ON items (result_hash) WHERE result_hash IS NOT NULL;
CREATE TABLE steps (action INTEGER, seq INTEGER, at INTEGER, step TEXT, attempt INTEGER,
    detail TEXT, PRIMARY KEY (action, seq)) WITHOUT ROWID
"""
# The answers to a repeat that hand over a result or an exception's text.
HANDED_OVER = ("result", "already_done", "failure")
MAX_LIMIT = 1_000_000

_STEP_FIELDS = (
    "decision", "policy_rule", "policy_digest", "reason", "enforced", "outcome", "duration_millis",
    "error_type", "answer", "hook", "verdict", "by",
)  # fmt: skip


class NotInLog(GatewayError):
    """The log has no run or action of that name."""


def run_of(db: sqlite3.Connection, run_id: str) -> Json:
    query = "SELECT runs.root, parent, detail FROM runs JOIN items USING (seq) WHERE id = ?"
    found = db.execute(query, (storable(run_id),)).fetchone()
    if found is None:
        raise NotInLog(f"This log has no run {run_id!r}. `wal-gateway log` shows each action's.")
    return {"run_id": run_id, "root": found[0], "parent_run": found[1], **json.loads(found[2])}


def action_of(db: sqlite3.Connection, action_id: int) -> Json:
    """The action as it stands, with the last decision on it and each step that moved it."""
    query = "SELECT run, code, at, detail FROM items WHERE seq = ? AND type = 'action'"
    found = db.execute(query, (action_id,)).fetchone()
    if found is None:
        raise NotInLog(f"This log has no action {action_id}. `wal-gateway log` lists them.")
    run_id, effect, created_at, detail = found
    progress, steps = states.Progress(), []
    query = "SELECT seq, at, step, attempt, detail FROM steps WHERE action = ? ORDER BY seq"
    for seq, at, step, attempt, fields in db.execute(query, (action_id,)):
        progress = states.advance(progress, step, attempt)
        steps.append({"seq": seq, "at": timestamp(at), "step": step, **json.loads(fields)})
    decided: Json = next((step for step in reversed(steps) if "decision" in step), {})
    durations = [step["duration_millis"] for step in steps if "duration_millis" in step]
    return {
        "id": action_id,
        "run_id": run_id,
        "effect": effect,
        **json.loads(detail),
        "created_at": timestamp(created_at),
        "state": states.STATES[progress.phase],
        "disposition": progress.disposition,
        "outcome": _outcome(progress.phase),
        "attempts": progress.attempt,
        "decision": decided.get("decision"),
        "rule": decided.get("policy_rule"),
        "reason": decided.get("reason"),
        "enforced": decided.get("enforced", True),
        "policy_digest": decided.get("policy_digest"),
        "duration_millis": sum(durations) if durations else None,
        "crashed": any(step["step"] == "lose_owner" for step in steps),
        "steps": steps,
    }


def item_of(db: sqlite3.Connection, seq: int) -> Json:
    """Anything but a run or an action."""
    query = (
        "SELECT type, run, action, code, name, content_hash, at, detail FROM items WHERE seq = ?"
    )
    type, run_id, action_id, code, name, content, at, detail = db.execute(query, (seq,)).fetchone()
    item = {"type": type, "seq": seq, "run_id": run_id, "at": timestamp(at)}
    if type == "context":
        return item | {"context_id": name, "content_hash": content, **json.loads(detail)}
    (intent,) = db.execute("SELECT detail FROM items WHERE seq = ?", (action_id,)).fetchone()
    item |= {"action_id": action_id} | {key: json.loads(intent)[key] for key in ("tool", "target")}
    if type in ("result", "withheld"):
        return item | {"outcome": code, "content_hash": content}
    return item | {"answer": code} if type == "repeat" else item


def storable(name: str) -> str:
    """Undecodable bytes on a command line become surrogates, which SQLite would refuse."""
    return name.encode("utf-8", "backslashreplace").decode()


def _outcome(phase: states.Phase) -> str | None:
    if states.STATES[phase] != "completed":
        return None if states.STATES[phase] == "not_started" else "unknown"
    return {"backing_off": "not_applied", "rechecking": "failed"}.get(phase, phase)


def _absorb(db: sqlite3.Connection, batch: list[tuple[int, bytes]]) -> None:
    for seq, raw in batch:
        if b'"run_id"' not in raw or b'"kind":"credential.resolved"' in raw:
            continue
        try:
            record = decode(raw)
            if record.action_id is None:
                _absorb_run(db, record)
            else:
                _absorb_action(db, record)
        except MalformedRecord as error:
            raise DamagedRecord(seq, str(error)) from error
        except LookupError as error:
            raise DamagedRecord(seq, "it names a run or an action that never began") from error


def _absorb_run(db: sqlite3.Connection, record: Record) -> None:
    match record.body:
        case kinds.RunEntered() as entered:
            entry = (record.seq, record.run_id, record.wall)
            db.execute("INSERT INTO entries VALUES (?, ?, ?, NULL, NULL)", entry)
            parent = None if entered.parent_entry is None else _run_at(db, entered.parent_entry)
            root = record.run_id if parent is None else _root_of(db, parent)
            run = (record.run_id, root, parent, record.seq)
            if db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", run).rowcount:
                detail = {"principal": entered.principal, "parent_step": entered.parent_step}
                _add(db, record, "run", detail=detail)
        case kinds.RunLeft() as left:
            ending = (record.wall, left.ending, left.entry)
            db.execute("UPDATE entries SET left_at = ?, ending = ? WHERE seq = ?", ending)
        case kinds.ContextAdded() as added:
            about = {"source": added.source, "trusted": added.trusted}
            name = storable(added.context_id)
            _add(db, record, "context", name=name, hashes=(added.content_hash, None), detail=about)


def _absorb_action(db: sqlite3.Connection, record: Record) -> None:
    body = record.body
    if isinstance(body, kinds.Intent):
        detail = {"tool": body.tool, "target": body.target, "parent_step": body.parent_step}
        _add(db, record, "action", code=body.effect, detail=detail)
    elif isinstance(body, kinds.Repeated):
        _add(db, record, "repeat", code="result_withheld" if body.withheld else body.answer)
    elif moved := states.step_of(body):
        fields = parse(record.raw)
        if isinstance(body, kinds.Started) and body.entry is not None:
            if (caller := _run_at(db, body.entry)) != _caller_of(db, record):
                _add(db, record, "adopted", run_id=caller)
        elif isinstance(body, kinds.Ended) or "result_hash" in fields:
            _add_result(db, record, fields)
        kept = {"kind": record.kind} | {key: fields[key] for key in _STEP_FIELDS if key in fields}
        step = (record.action_id, record.seq, record.wall, *moved, compact_json(kept))
        db.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", step)


def _add_result(db: sqlite3.Connection, record: Record, fields: Json) -> None:
    if fields.get("retrying") or fields.get("still_running"):
        return
    query = "SELECT 1 FROM steps WHERE action = ? AND attempt = ? AND step = 'time_out'"
    gave_up = db.execute(query, (record.action_id, fields["attempt"])).fetchall()
    _add(
        db,
        record,
        "result" if record.kind == "tool.outcome" and not gave_up else "withheld",
        run_id=_caller_of(db, record),
        code=fields.get("outcome", "succeeded"),
        hashes=(fields.get("content_hash"), fields.get("result_hash")),
    )


def _add(
    db: sqlite3.Connection,
    record: Record,
    type: str,
    *,
    run_id: str | None = None,
    code: str | None = None,
    name: str | None = None,
    hashes: tuple[str | None, str | None] = (None, None),
    detail: Json | None = None,
) -> None:
    run_id = run_id or record.run_id
    place = (record.seq, _root_of(db, run_id), run_id, type, record.action_id)
    db.execute(
        "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*place, code, name, *hashes, record.wall, detail and compact_json(detail)),
    )


def _root_of(db: sqlite3.Connection, run_id: str | None) -> str:
    return _one(db, "SELECT root FROM runs WHERE id = ?", run_id)


def _run_at(db: sqlite3.Connection, entry: int) -> str:
    return _one(db, "SELECT run FROM entries WHERE seq = ?", entry)


def _caller_of(db: sqlite3.Connection, record: Record) -> str:
    """The run that waits for this action's result."""
    query = "SELECT run FROM items WHERE action = ? AND type IN ('action', 'adopted')"
    return _one(db, query + " ORDER BY seq DESC LIMIT 1", record.action_id)


def _one(db: sqlite3.Connection, query: str, key: Any) -> str:
    return str(db.execute(query, (key,)).fetchall()[0][0])


LINEAGE = SharedIndex("lineage-1", _SCHEMA, _absorb)
