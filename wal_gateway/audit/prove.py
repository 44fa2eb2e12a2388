"""Making bundles from a store."""

from collections.abc import Callable
from typing import Any

from wal_gateway.audit import bundles, merkle
from wal_gateway.audit.bundles import Bundle, Earlier, Proved, Value
from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.checkpoints import (
    RecordedCheckpoint,
    last_checkpoint,
    make_checkpoint,
    verifier_key,
)
from wal_gateway.audit.merkle_cache import Tree, with_tree
from wal_gateway.audit.problems import Problem, Progress, unreported
from wal_gateway.audit.signed_notes import Checkpoint, Malformed, origin_of
from wal_gateway.authority.actions import require_action
from wal_gateway.errors import GatewayError, NotInLog
from wal_gateway.records import kinds, values
from wal_gateway.records.record import compact_json
from wal_gateway.store import Store
from wal_gateway.store.keyfile import MissingKeys

# Records as (seq, stored bytes).
_Records = list[tuple[int, bytes]]
# By a record's seq: its value, or why that is withheld.
_Shown = dict[int, Value | str]
# Gives at most so many of a run's records.
RecordsOfRun = Callable[[Store, str, int, Progress], _Records]


def prove(
    store: Store,
    action_id: int | None = None,
    run_id: str | None = None,
    with_values: bool = False,
    checkpoint: str | None = None,
    earlier: str | None = None,
    progress: Progress = unreported,
    *,
    records_of_run: RecordsOfRun,
) -> dict[str, Any]:
    """A bundle of an action's or a run's records, of consistency with `earlier`, or of both.

    `checkpoint` and `earlier` are notes. Without `checkpoint`, the last one serves if it covers
    the records; otherwise one is made.
    """
    records: _Records = []
    if action_id is not None and run_id is not None:
        raise GatewayError("Name an action or a run, not both.")
    if action_id is not None:
        records = _of_action(store, action_id)
    elif run_id is not None:
        records = _of_run(store, run_id, records_of_run, progress)
    elif earlier is None:
        raise GatewayError("Name what to prove: an action's id, --run ID or --from CHECKPOINT.")
    old = None if earlier is None else _of_this_log(store, earlier)
    new = _of_this_log(store, checkpoint or _covering(store, records, old, progress))
    if records and records[-1][0] > new.size:
        raise GatewayError(
            f"The checkpoint covers {new.size} records, and record {records[-1][0]} is to be "
            "proved. Give a later one, or none."
        )
    if old is not None and old.size > new.size and checkpoint:
        raise GatewayError("--from takes the earlier checkpoint, and --checkpoint the later.")
    shown = _values(store, records) if with_values else {}
    bundle = with_tree(store, lambda tree: _bundle(tree, records, shown, old, new), progress)
    fields: dict[str, Any] = bundles.converter.unstructure(bundle)
    # Half of the limit, which leaves room for any indentation.
    if len(compact_json(fields)) > bundles.MAX_BUNDLE_BYTES // 2:
        raise _too_large(f"{bundles.MAX_BUNDLE_BYTES >> 21} MiB")
    return fields


def _of_action(store: Store, action_id: int) -> _Records:
    """Not the repeats that other runs made of it, which bear their ids."""
    with store.read() as view:
        require_action(view, action_id)
        records = view.records_of(action_id)
    runs = {record.run_id for record in records if not isinstance(record.body, kinds.Repeated)}
    return [(record.seq, record.raw) for record in records if record.run_id in runs]


def _of_run(store: Store, run_id: str, find: RecordsOfRun, progress: Progress) -> _Records:
    records = find(store, run_id, bundles.MAX_BUNDLE_RECORDS + 1, progress)
    if len(records) > bundles.MAX_BUNDLE_RECORDS:
        raise _too_large(f"{bundles.MAX_BUNDLE_RECORDS:,} records")
    if not records:
        raise NotInLog.run(run_id)
    return records


def _covering(store: Store, records: _Records, old: Checkpoint | None, progress: Progress) -> str:
    last = last_checkpoint(store)
    if old is not None or last is None or last.size < records[-1][0] or _retired(store, last):
        last = make_checkpoint(store, progress=progress)
    return last.note


def _retired(store: Store, last: RecordedCheckpoint) -> bool:
    try:
        return last.verifier_key != verifier_key(store)
    except MissingKeys:
        return False


def _of_this_log(store: Store, note: str) -> Checkpoint:
    try:
        checkpoint = Checkpoint.parse(note)
    except Malformed as error:
        raise GatewayError(f"That is not a checkpoint: {error}.") from None
    if checkpoint.origin != origin_of(store.log_id):
        raise GatewayError(
            f"The checkpoint is of the log {checkpoint.origin}, and this log is "
            f"{origin_of(store.log_id)}."
        )
    return checkpoint


def _values(store: Store, records: _Records) -> _Shown:
    """A decision's inputs may tell of other runs, and an exception's text has no digest, so only
    arguments and results are shown."""
    shown: _Shown = {}
    size = 0
    for seq, raw in records:
        if bundles.value_digest(fields_of(seq, raw)) is None:
            continue
        with store.read() as view:
            payload = view.payload(seq)
        if payload is None:
            shown[seq] = "it is no longer stored"
        elif values.holds_secret(tree := values.load(payload)):
            shown[seq] = "it holds the hash of a secret, against which guesses could be tried"
        else:
            canonical = values.canonical(tree)
            shown[seq] = Value(store.keys().salt(canonical), canonical.decode())
            if (size := size + len(canonical)) > bundles.MAX_BUNDLE_BYTES // 2:
                raise _too_large(f"{bundles.MAX_BUNDLE_BYTES >> 21} MiB")
    return shown


def _bundle(
    tree: Tree, records: _Records, shown: _Shown, old: Checkpoint | None, new: Checkpoint
) -> Bundle:
    """Every proof is checked here as its reader will check it."""
    for checkpoint in filter(None, (old, new)):
        if checkpoint.size > tree.size or tree.root(checkpoint.size) != checkpoint.root:
            raise Problem(
                f"The log's first {checkpoint.size} records are not those that the checkpoint "
                "signed. Run `wal-gateway verify` with it.",
                1,
                checkpoint.size,
            )
    proved = []
    for seq, raw in records:
        proof, value = merkle.inclusion_proof(tree.subtrees, seq - 1, new.size), shown.get(seq)
        if isinstance(value, str):
            proved.append(Proved(seq, raw.decode(), proof, withheld=value))
        else:
            proved.append(Proved(seq, raw.decode(), proof, value))
    bundles.check_records(proved, new)
    earlier = None
    if old is not None:
        earlier = Earlier(old.note, merkle.consistency_proof(tree.subtrees, old.size, new.size))
        bundles.check_consistency(old, new, earlier.proof)
    return Bundle(bundles.BUNDLE_VERSION, new.note, proved, earlier)


def _too_large(limit: str) -> GatewayError:
    return GatewayError(
        f"A bundle holds at most {limit}. Prove single actions, or hand over an export."
    )
