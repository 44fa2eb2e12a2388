"""Records, checkpoints, proofs and holds."""

from typing import Any

from wal_gateway.audit import checkpoints
from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.problems import Problem, Progress, unreported
from wal_gateway.audit.prove import prove as make_bundle
from wal_gateway.errors import BadArguments
from wal_gateway.queries.catalog import Query
from wal_gateway.queries.index.run_records import records_of_run
from wal_gateway.retention import hold
from wal_gateway.store import Store

_PAGE_BYTES = 4 * 2**20

Answer = dict[str, Any]


def records(store: Store, *, after: int = 0) -> Answer:
    """The log's `size`, and its next `records` after a seq, each as its exact text."""
    if after < 0:
        raise BadArguments("after is a seq, or 0 for the start.")
    with store.read() as view:
        size = view.last_seq()
    page, room = [], _PAGE_BYTES
    for seq, raw in next(store.batches_after(after, size), ()):
        # Records are ASCII. This also brings a damaged one across as it is.
        page.append(raw.decode("latin-1"))
        after = seq
        if (room := room - len(raw)) <= 0:
            break
    return {"size": size, "records": page, "next": after}


def verifier_key(store: Store) -> Answer:
    """The key with which anyone can check this log's checkpoints."""
    return {"verifier_key": checkpoints.verifier_key(store)}


def checkpoint(store: Store, *, progress: Progress = unreported) -> Answer:
    """Sign the log as it stands. If it contradicts a checkpoint, the answer has `problem`."""
    try:
        return checkpoints.make_checkpoint(store, progress=progress)
    except Problem as problem:
        return problem.as_json()


def prove(
    store: Store,
    *,
    action_id: int | None = None,
    run_id: str | None = None,
    with_values: bool = False,
    checkpoint: str | None = None,
    earlier: str | None = None,
    progress: Progress = unreported,
) -> Answer:
    """A bundle of an action's or a run's records, of consistency with `earlier`, or of both.

    `checkpoint` and `earlier` are notes. If the log contradicts one, the answer has `problem`.
    """
    try:
        return make_bundle(
            store,
            action_id,
            run_id,
            with_values,
            checkpoint,
            earlier,
            progress,
            records_of_run=records_of_run,
        )
    except Problem as problem:
        return problem.as_json()


def _with_values(bundle: Answer) -> list[int]:
    shown = (each for each in bundle.get("records", ()) if "value" in each)
    return sorted({fields_of(each["seq"], each["record"].encode())["action_id"] for each in shown})


QUERIES = {
    "records": Query(records),
    "verifier_key": Query(verifier_key, "observer"),
    "last_checkpoint": Query(checkpoints.last_checkpoint, "observer"),
    "checkpoint": Query(checkpoint),
    "prove": Query(prove, reveals=_with_values),
    "hold": Query(hold.hold),
    "list_holds": Query(hold.list_holds),
}
