"""Rebuilding every index from the records. Calls wait only if one has to be replaced."""

import contextlib
from typing import Any

from wal_gateway.audit import merkle_cache
from wal_gateway.audit.chain import Chain
from wal_gateway.audit.problems import Progress, bad_record, unreported
from wal_gateway.audit.scan import decoded, walk
from wal_gateway.platforms import remove
from wal_gateway.records.retention_kinds import Reindexed
from wal_gateway.retention import batches
from wal_gateway.store import Store, Transaction, View
from wal_gateway.store.rebuild import Rebuilt
from wal_gateway.store.vacuum import SqliteReclaimer

_BATCH_RECORDS = 1000


def reindex(
    store: Store, by: str, *, dry_run: bool = False, progress: Progress = unreported
) -> dict[str, Any]:
    """Raises `Problem`, and changes nothing, if the records themselves are not sound."""
    chain = Chain()

    def catch_up(view: View) -> None:
        while batch := view.stored_after(rebuilt.seq, _BATCH_RECORDS):
            for seq, raw in batch:
                chain.add(raw)
                rebuilt.add(decoded(seq, raw))

    def refill(transaction: Transaction) -> None:
        catch_up(transaction)
        rebuilt.replace_indexes(transaction, store.reclaimer)

    def replace(transaction: Transaction) -> None:
        refill(transaction)
        transaction.append(Reindexed(by, repaired))

    with store.reclaimer.alone(), contextlib.closing(Rebuilt(bad_record)) as rebuilt:
        with store.read() as view:
            total = view.last_seq()
            for record in walk(view, store.archive.uncached(), chain):
                rebuilt.add(record)
                if record.seq % _BATCH_RECORDS == 0:
                    progress(record.seq, total)
            chain.finish()
            repaired = list(rebuilt.differences(view))
        is_file_damaged = bool(store.file_problems())
        if not repaired and is_file_damaged:
            repaired = ["database"]
        if not dry_run:
            # Damaged indexes of an earlier format may not bear being migrated as they are.
            if repaired and not store.migrate(refill):
                with store.read() as view:
                    catch_up(view)
                if is_file_damaged and isinstance(store.reclaimer, SqliteReclaimer):
                    # First, as a log that takes no commits must not lose its indexes.
                    batches.commit(store, lambda _: None)
                    store.reclaimer.discard_indexes()
                batches.commit(store, replace)
            else:
                batches.append(store, Reindexed(by, repaired))
            for cache in store.cache_folder.glob("*.db"):
                remove(cache)
            merkle_cache.catch_up(store, progress)
    return {"dry_run": dry_run, "records": total, "repaired": repaired}
