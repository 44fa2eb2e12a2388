"""Signing checkpoints, and the keys that sign them. These functions block."""

from collections.abc import Mapping
from typing import Any

import attrs

from wal_gateway.audit import merkle
from wal_gateway.audit.chain import Chain
from wal_gateway.audit.checkpoint_copies import Copies
from wal_gateway.audit.merkle_cache import Tree, with_tree
from wal_gateway.audit.problems import Problem, Progress, bad_record, unreported
from wal_gateway.audit.signed_notes import (
    Checkpoint,
    Malformed,
    Signer,
    open_note,
    origin_of,
    to_base64,
)
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.platforms import can_write_in
from wal_gateway.records.record import decode
from wal_gateway.records.retention_kinds import LAST_CHECKPOINT, CheckpointMade, KeyRotated
from wal_gateway.store import Store, Transaction, View
from wal_gateway.store.keyfile import rotate_keys


@attrs.frozen
class RecordedCheckpoint:
    origin: str
    size: int
    root: str
    note: str
    verifier_key: str
    # Of the record that holds it.
    seq: int
    unix_millis: int


@attrs.frozen
class MadeCheckpoint(RecordedCheckpoint):
    new: bool


def verifier_key(store: Store) -> str:
    return str(_signer(store).verifier)


def last_checkpoint(store: Store) -> RecordedCheckpoint | None:
    """The newest checkpoint that the log records. This needs no key, and reads one record."""
    with store.read() as view:
        last = _last_recorded(view)
        if last is None:
            return None
        seq, made, checkpoint = last
        return RecordedCheckpoint(
            origin=checkpoint.origin,
            size=checkpoint.size,
            root=to_base64(checkpoint.root),
            note=checkpoint.note,
            verifier_key=made.verifier_key,
            seq=seq,
            unix_millis=view.record(seq).unix_millis,
        )


def make_checkpoint(
    store: Store, copy_to: str | None = None, progress: Progress = unreported
) -> MadeCheckpoint:
    """Sign and record a checkpoint, unless the last one lacks only checkpoints' own records.

    Raises `Problem`, and signs nothing, if the log contradicts an earlier checkpoint: the one that
    it records, the one beside its key file, or the one at `copy_to`.
    """
    signer = _signer(store)
    beside_keys = Copies(str(store.key_file.parent), store.log_id)
    elsewhere = [Copies(copy_to, store.log_id)] if copy_to is not None else []
    # These are read before the tree, so that none that is made meanwhile looks like a cut tail.
    earlier = {
        copy.latest_name: latest for copy in (beside_keys, *elsewhere) if (latest := copy.latest())
    }
    base = None
    with store.read() as view:
        last = _last_recorded(view)
    if last is not None:
        seq, made, checkpoint = last
        earlier = {f"record {seq}": checkpoint, **earlier}
        if made.verifier_key == str(signer.verifier):
            open_note(checkpoint.note, [signer.verifier])
            base = checkpoint

    size, root = with_tree(store, lambda tree: _true_root(store, tree, base, earlier), progress)
    if base is not None and _only_checkpoints(store, base.size, size):
        signed = base
    else:
        signed = Checkpoint.sign(signer, size, root)
        body = CheckpointMade(size, signed.note, str(signer.verifier))
        run_sync(store.transact(lambda transaction: _record(transaction, body), SYNC))
    if can_write_in(store.key_file.parent):
        beside_keys.advance(signed)
    for copy in elsewhere:
        copy.add(signed)
    recorded = last_checkpoint(store)
    assert recorded is not None
    return MadeCheckpoint(**attrs.asdict(recorded), new=signed is not base)


def rotate(store: Store, by: str, payload: bool = True, signing: bool = True) -> dict[str, Any]:
    """Change the key file, and record that. Gives the record's own fields."""
    store.keys()  # refuses the key file of another log
    before, after = rotate_keys(store.key_file, payload=payload, signing=signing)
    body = KeyRotated(by, after.sealing_id if payload else None)
    if signing:
        body.retired_verifier_key, body.verifier_key = (
            str(Signer(origin_of(store.log_id), secrets.signing_seed(store.log_id)).verifier)
            for secrets in (before, after)
        )
    run_sync(store.transact(lambda transaction: transaction.append(body), SYNC))
    return attrs.asdict(body)


def _signer(store: Store) -> Signer:
    return Signer(origin_of(store.log_id), store.keys().signing_seed())


def _last_recorded(view: View) -> tuple[int, CheckpointMade, Checkpoint] | None:
    seq = view.index.mark(LAST_CHECKPOINT)
    if seq is None:
        return None
    made = view.record(seq).body
    try:
        if isinstance(made, CheckpointMade):
            return seq, made, Checkpoint.parse(made.note)
    except Malformed:
        pass
    raise bad_record(seq, "it should hold the last checkpoint, and does not")


def _record(transaction: Transaction, body: CheckpointMade) -> None:
    last = _last_recorded(transaction)
    # Another process may have signed as much, or more, in the meantime.
    if last is None or last[1].size < body.size or last[1].verifier_key != body.verifier_key:
        transaction.append(body)


def _only_checkpoints(store: Store, after: int, last: int) -> bool:
    return all(
        decode(raw).kind == CheckpointMade.kind
        for batch in store.batches_after(after, last)
        for _, raw in batch
    )


def _true_root(
    store: Store, tree: Tree, base: Checkpoint | None, earlier: Mapping[str, Checkpoint]
) -> tuple[int, bytes]:
    """The root comes of `base`, which we signed, and the records since. The cache lends only
    hashes that are checked against one of those."""
    for copy, checkpoint in earlier.items():
        if checkpoint.size > tree.size:
            raise _contradiction(copy, tree.size + 1, checkpoint.size, "are missing")
    chain = Chain() if base is None else _chain_after(tree, base)
    for batch in store.batches_after(chain.tree.size, tree.size):
        for _, raw in batch:
            chain.add(raw)
    chain.finish()
    size, root = chain.tree.size, chain.tree.root()
    for copy, checkpoint in earlier.items():
        proof = merkle.consistency_proof(tree.subtrees, checkpoint.size, size)
        if not merkle.is_consistent(checkpoint.size, checkpoint.root, size, root, proof):
            raise _contradiction(copy, 1, checkpoint.size, "have changed")
    if (tree.size, tree.root(size)) != (size, root):
        raise Problem("The records changed while they were read. Run `wal-gateway verify`.")
    return size, root


def _chain_after(tree: Tree, base: Checkpoint) -> Chain:
    frontier = merkle.frontier_at(tree.subtrees, base.size)
    last = base.size - 1
    head, proof = tree.subtrees(0, last), merkle.inclusion_proof(tree.subtrees, last, base.size)
    if (
        frontier.root() != base.root
        or any(len(peak) != merkle.HASH_BYTES for peak in frontier.peaks)
        or not merkle.is_included(head, last, base.size, base.root, proof)
    ):
        raise _contradiction("the log itself", 1, base.size, "have changed")
    return Chain(tree=frontier, head=head)


def _contradiction(copy: str, first: int, last: int, what: str) -> Problem:
    return Problem(
        f"Nothing was signed: the log contradicts an earlier checkpoint ({copy}). Some of the "
        f"records {first} to {last} {what}. Run `wal-gateway verify` with that checkpoint. If an "
        "old backup was restored on purpose, move the checkpoint's file away, keep it, and run "
        "`wal-gateway keys rotate --signing`.",
        first,
        last,
    )
