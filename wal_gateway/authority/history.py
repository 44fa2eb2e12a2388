"""The log's answers to what a rule may ask."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal

import attrs

from wal_gateway.store import totals
from wal_gateway.store.index import Index
from wal_gateway.store.rows import RunRow


@attrs.define
class LogHistory:
    index: Index
    payload: Callable[[int], bytes | None]
    run: RunRow
    # On the wall clock, and how far the log's time is ahead of that.
    now: int
    lead: int

    def labels(self) -> frozenset[str]:
        return frozenset(self.index.run(self.run.root).labels)

    def calls(self) -> Mapping[str, int]:
        return dict(self.index.run(self.run.root).calls)

    def trusted_texts(self) -> tuple[str, ...]:
        payloads = (
            self.payload(seq)
            for run_id in (*self.run.ancestors, self.run.id)
            for seq in self.index.trusted_contexts(run_id)
        )
        return tuple(json.loads(payload)["text"] for payload in payloads if payload is not None)

    def root_run(self) -> str:
        return self.run.root

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        return totals.used(self.index.db, limit, bucket, since and since + self.lead)
