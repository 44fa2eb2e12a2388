"""Holds, which exempt a run and the runs inside it from erasure and archiving."""

import json
from typing import Any

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.evidence.retention.steps import commit
from wal_gateway.records.retention_kinds import HOLD, Held
from wal_gateway.store import Store, Transaction, View, retained
from wal_gateway.store.rows import RunRow

MAX_REASON_LENGTH = 16384


def hold(
    store: Store,
    *,
    run_id: str,
    by: str,
    release: bool = False,
    reason: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Exempt a run and the runs inside it from erasure and archiving, or release it."""
    if reason and len(reason) > MAX_REASON_LENGTH:
        raise BadArguments(f"A reason has at most {MAX_REASON_LENGTH:,} characters. Shorten it.")

    def standing(view: View) -> dict[str, Any]:
        outer = require_run(view, run_id).ancestors
        return {
            "run_id": run_id,
            "held": not release,
            "changed": (view.index.mark(HOLD + run_id) is not None) == release,
            "held_through": [each for each in outer if view.index.mark(HOLD + each)],
            "dry_run": dry_run,
        }

    def change(transaction: Transaction) -> dict[str, Any]:
        answer = standing(transaction)
        if answer["changed"]:
            text = json.dumps({"text": reason}).encode() if reason else None
            transaction.append(Held(run_id, by, release), run_id, payload=text)
        return answer

    if not dry_run:
        return commit(store, change)
    with store.read() as view:
        return standing(view)


def list_holds(store: Store) -> list[dict[str, Any]]:
    """The runs that are held, in the order in which they were."""
    found = []
    with store.read() as view:
        for run_id, seq in retained.holds(view.db).items():
            record, text = view.record(seq), view.payload(seq)
            found.append(
                {
                    "run_id": run_id,
                    "by": record.fields["by"],
                    "since": timestamp(record.wall),
                    "reason": text and json.loads(text)["text"],
                }
            )
    return found


def require_run(view: View, run_id: str) -> RunRow:
    run = view.index.find_run(run_id) if run_id.isprintable() else None
    if run is None:
        raise GatewayError(f"This log has no run {run_id!r}. `wal-gateway log` lists them.")
    return run
