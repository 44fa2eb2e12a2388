"""The log's answers to what a rule may ask."""

import functools
import hmac
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import attrs

from wal_gateway.authority.trust_search import OverBudget, TrustSearch, WordIndexes
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.history_reads import ATTRIBUTES_GONE
from wal_gateway.policy.model import ResultQuery
from wal_gateway.policy.result_fields import ResultFields, Success
from wal_gateway.records import values
from wal_gateway.store import View
from wal_gateway.store.index import limit_totals
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import RunRow

if TYPE_CHECKING:
    from wal_gateway.authority.result_search import ResultIndexes, ResultSearch


class SearchIndexes:
    """What a process keeps in memory, so that a long run is not searched from its start."""

    def __init__(self) -> None:
        self.words = WordIndexes()

    @functools.cached_property
    def results(self) -> "ResultIndexes":
        from wal_gateway.authority.result_search import ResultIndexes

        return ResultIndexes()

    def searches(self) -> "Searches":
        return Searches(self)


class Searches:
    """What one request has found out, which lasts from one try at its decision to the next."""

    __slots__ = ("_indexes", "_is_under_lock", "_results", "context")

    def __init__(self, indexes: SearchIndexes) -> None:
        self.context = TrustSearch(indexes.words)
        self._indexes, self._is_under_lock = indexes, False
        self._results: ResultSearch | None = None

    @property
    def results(self) -> "ResultSearch":
        """Most decisions read none, and so do not pay for this."""
        if self._results is None:
            from wal_gateway.authority.result_search import ResultSearch

            self._results = ResultSearch(self._indexes.results)
            if self._is_under_lock:
                self._results.begin_under_lock()
        return self._results

    def without_budget(self) -> "Searches":
        return Searches(self._indexes)

    def begin_under_lock(self) -> None:
        self._is_under_lock = True
        self.context.begin_under_lock()
        if self._results is not None:
            self._results.begin_under_lock()

    def begin_in_view(self, view: View, runs: Sequence[str]) -> None:
        self._is_under_lock = False
        self.context.begin_in_view(view, runs)
        if self._results is not None:
            self._results.begin_in_view()


@attrs.define
class LogHistory:
    index: Index
    # Where payloads are read.
    view: View
    run: RunRow
    # On the wall clock, and how far the log's time is ahead of that.
    now: int
    lead: int
    search: Searches
    # An answer would have taken too long under the log's lock, so the decision does not count.
    is_incomplete: bool = attrs.field(default=False, init=False)

    @property
    def runs(self) -> tuple[str, ...]:
        return (*self.run.ancestors, self.run.id)

    def labels(self) -> frozenset[str]:
        return frozenset(self.index.run(self.run.root).labels)

    def calls(self) -> Mapping[str, int]:
        return dict(self.index.run(self.run.root).calls)

    def succeeded(self) -> Mapping[str, int]:
        return self.index.run(self.run.root).succeeded

    def results(self, query: ResultQuery, fields: ResultFields) -> Sequence[Success]:
        root = self.index.run(self.run.root)
        try:
            return self.search.results.results(self.view, self.index, root, query, fields)
        except OverBudget:
            self.is_incomplete = True
            return []

    def attributes(self) -> tuple[int, Mapping[str, Any]]:
        seq = self.index.run(self.run.root).attributes_seq
        if (found := attributes_in(self.view, seq)) is None:
            raise Unevaluable(ATTRIBUTES_GONE)
        return seq, found

    def is_trusted_field(self, value: str, fields: ResultFields) -> bool:
        root = self.index.run(self.run.root)
        try:
            return self.search.results.trusts(self.view, self.index, root, value, fields)
        except OverBudget:
            self.is_incomplete = True
            return False

    def trusts(self, value: str) -> bool:
        try:
            return self.search.context.trusts(self.view, self.index, self.runs, value)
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


def attributes_in(view: View, seq: int) -> Mapping[str, Any] | None:
    """Those that an entry gave, if `seq` is not 0. None if they are gone."""
    payload = view.payload(seq) if seq else b"{}"
    return None if payload is None else dict(values.plain(values.load(payload)))
