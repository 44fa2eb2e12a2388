"""A site with a keyed tool, an archive's place, and ways to look at the bytes of both."""

import contextlib
import time
from pathlib import Path

from sites import Site

from wal_gateway.audit.verify import verify
from wal_gateway.queries.index import operations
from wal_gateway.retention import erase, legal_hold
from wal_gateway.store.archive.blob_store import BlobStore

POLICY = """
rules:
  - {id: all, allow: '*'}
  - {id: large, ask: refund, when: args.amount > 1000}
"""


def now():
    return int(time.time() * 1e6)


class Shop(Site):
    def __init__(self, folder, server=None, place=None):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, server and server.url())
        self.server, self.place = server, place or str(folder / "cold")
        self.policy(POLICY)
        self.options = ["--log", self.log, *(["--keys", self.keys] if self.keys else [])]

    def open(self):
        gateway = self.gateway()

        @gateway.tool("refund", key="{order}")
        def refund(order: str, amount: float = 20, note: str = "") -> str:
            self.ledger.add(order)
            if order.startswith("lost"):
                raise TimeoutError
            return f"receipt for {order}"

        return gateway, refund

    def refund(self, run_id, *orders, principal="support", **options):
        """Gives each call's result, or its exception."""
        gateway, refund = self.open()
        answers = []
        with gateway, gateway.run(run_id, principal=principal):
            for order in orders:
                try:
                    answers.append(refund(order, **options))
                except Exception as error:
                    answers.append(error)
        return answers

    def do(self, function, *arguments, **options):
        with self.store() as store:
            return function(store, *arguments, **options)

    def erase(self, dry_run=False, **selection):
        chosen = erase.Selection(**(selection or {"before": now()}))
        return self.do(operations.erase, chosen, "olga", dry_run=dry_run)

    def archive(self, before=None, **options):
        return self.do(operations.archive, self.place, before or now(), "olga", **options)

    def hold(self, run_id, **options):
        return self.do(legal_hold.hold, run_id=run_id, by="olga", **options)

    def verify(self, **options):
        return self.do(verify, **options)

    def sql(self, query, *parameters):
        with self.store() as store, store.read() as view:
            return view.db.execute(query, parameters).fetchall()

    def change(self, statement, *parameters):
        from wal_gateway.retention.batches import commit

        self.do(commit, lambda transaction: transaction.db.execute(statement, parameters))

    def stored(self):
        """The seqs of the records that are in the store itself."""
        return {seq for (seq,) in self.sql("SELECT seq FROM records")}

    def sealed(self, *run_ids):
        """The bytes that the store has for these runs' payloads."""
        seqs = {record["seq"] for record in self.records() if record.get("run_id") in run_ids}
        return {seq: data for seq, data in self.sql("SELECT * FROM payloads") if seq in seqs}

    def readable(self, seqs):
        with self.store() as store, store.read() as view:
            return {seq for seq in seqs if view.payload(seq) is not None}

    @property
    def shelf(self):
        return BlobStore(self.do(lambda store: store.archive.folder(self.place)))

    def on_disk(self, sealed):
        """The payloads of which any part is in a file of the store or of the archive."""
        shelf = self.shelf
        everything = b"".join([*self._store_files(), *map(shelf.read, shelf.names())])
        return {seq for seq, data in sealed.items() if any(p in everything for p in pieces(data))}

    def _store_files(self):
        if self.server is None:
            paths = [path for path in Path(self.log).rglob("*") if path.is_file()]
        else:
            self.server.sql("CHECKPOINT")
            found = self.sql(
                "SELECT pg_relation_filepath(unnest(ARRAY[oid, reltoastrelid])) FROM pg_class "
                "WHERE relkind = 'r' AND relnamespace = current_schema::text::regnamespace"
            )
            paths = [self.server.folder / "data" / name for (name,) in found if name]
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                yield path.read_bytes()


def pieces(sealed):
    """A long payload is split between pages, so it is looked for in parts."""
    return [sealed[start : start + 16] for start in range(2, len(sealed) - 16, 1024)]
