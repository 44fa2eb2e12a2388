"""The log's answers to what a rule may ask."""

import hmac
from collections.abc import Mapping
from decimal import Decimal

import attrs

from wal_gateway.authority.trust_search import OverBudget, TrustSearch
from wal_gateway.store import View
from wal_gateway.store.index import limit_totals
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import RunRow


@attrs.define
class LogHistory:
    index: Index
    # Where payloads are read.
    view: View
    run: RunRow
    # On the wall clock, and how far the log's time is ahead of that.
    now: int
    lead: int
    search: TrustSearch
    # An answer would have taken too long under the log's lock, so the decision does not count.
    is_incomplete: bool = attrs.field(default=False, init=False)

    @property
    def runs(self) -> tuple[str, ...]:
        return (*self.run.ancestors, self.run.id)

    def labels(self) -> frozenset[str]:
        return frozenset(self.index.run(self.run.root).labels)

    def calls(self) -> Mapping[str, int]:
        return dict(self.index.run(self.run.root).calls)

    def trusts(self, value: str) -> bool:
        try:
            return self.search.trusts(self.view, self.index, self.runs, value)
        except OverBudget:
            self.is_incomplete = True
            return False

    def root_run(self) -> str:
        return self.run.root

    def bucket(self, limit: str, value: str) -> str:
        key = self.view.derived_key(f"buckets of the limit {limit}")
        return hmac.digest(key, value.encode(), "sha256").hex()[:32]

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        return limit_totals.used(self.index, limit, bucket, since and since + self.lead)
