"""Queries of records, checkpoints, proofs and retention holds."""

from typing import Literal

import attrs

from wal_gateway.audit import checkpoints
from wal_gateway.audit.bundles import Bundle
from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.problems import Problem, Progress, unreported
from wal_gateway.errors import BadArguments
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index.operations import prove as make_bundle
from wal_gateway.queries.serialization import from_json
from wal_gateway.retention import legal_hold as holds
from wal_gateway.store import Store

_PAGE_BYTES = 4 * 2**20

last_checkpoint = query("observer")(checkpoints.last_checkpoint)
hold = query()(holds.hold)
list_holds = query()(holds.list_holds)


@attrs.frozen
class RecordPage:
    size: int
    records: list[str]
    next: int


@attrs.frozen
class VerifierKey:
    verifier_key: str


@attrs.frozen
class Contradiction:
    """The log contradicts a checkpoint, in the records `seq` to `last_seq` if that is known."""

    ok: Literal[False]
    seq: int | None
    last_seq: int | None
    problem: str


@query()
def records(store: Store, *, after: int = 0) -> RecordPage:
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
    return RecordPage(size, page, after)


@query("observer")
def verifier_key(store: Store) -> VerifierKey:
    """The key with which anyone can check this log's checkpoints."""
    return VerifierKey(checkpoints.verifier_key(store))


@query()
def checkpoint(
    store: Store, *, progress: Progress = unreported
) -> checkpoints.MadeCheckpoint | Contradiction:
    """Sign the log as it stands. If it contradicts a checkpoint, the answer has `problem`."""
    try:
        return checkpoints.make_checkpoint(store, progress=progress)
    except Problem as problem:
        return Contradiction(**problem.as_json())


def _actions_with_values(answer: Bundle | Contradiction) -> list[int]:
    shown = [each for each in answer.records if each.value] if isinstance(answer, Bundle) else []
    return sorted({fields_of(each.seq, each.record.encode())["action_id"] for each in shown})


@query(reveals=_actions_with_values)
def prove(
    store: Store,
    *,
    action_id: int | None = None,
    run_id: str | None = None,
    with_values: bool = False,
    checkpoint: str | None = None,
    earlier: str | None = None,
    progress: Progress = unreported,
) -> Bundle | Contradiction:
    """A bundle of an action's or a run's records, of consistency with `earlier`, or of both.

    `checkpoint` and `earlier` are notes. If the log contradicts one, the answer has `problem`.
    """
    try:
        made = make_bundle(store, action_id, run_id, with_values, checkpoint, earlier, progress)
    except Problem as problem:
        return Contradiction(**problem.as_json())
    return from_json(made, Bundle)
