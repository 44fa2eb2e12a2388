"""Answering `run.trusts` without holding the log's lock for long.

A decision searches under the lock only while that is cheap. Past its budget it is made once in a
read view, which fills in the answers, and then again under the lock. A run with much trusted
context gets an index of words in memory, so a search reads only the texts that could match.
"""

import collections
import json
import threading
from collections.abc import Iterator, Sequence

import attrs

from wal_gateway.policy.trust import occurs_whole, words_in
from wal_gateway.store import View
from wal_gateway.store.index.lookups import Index

# In characters searched. Reading one text costs as much as searching so many.
_BUDGET_UNDER_LOCK = 64_000
_COST_OF_A_TEXT = 4000
_MAX_INDEXED_RUNS = 256


class OverBudget(Exception):
    pass


@attrs.define
class _Words:
    """Which of one run's trusted texts have each word. It keeps hashes, and so no erased text."""

    through: int = 0
    every: list[int] = attrs.field(factory=list)
    by_word: dict[int, list[int]] = attrs.field(factory=dict)
    mutex: threading.Lock = attrs.field(factory=threading.Lock)

    def catch_up(self, view: View, run_id: str) -> None:
        with self.mutex:
            for seq in view.index.trusted_contexts(run_id, after=self.through):
                for word in set(map(hash, words_in(_text(view, seq)))):
                    self.by_word.setdefault(word, []).append(seq)
                self.every.append(seq)
                self.through = seq

    def candidates(self, value: str) -> list[int]:
        lists = (self.by_word.get(hash(word), []) for word in words_in(value))
        return min(lists, key=len, default=self.every)


class WordIndexes:
    """Only read views add to these, as what a transaction sees may yet be rolled back."""

    def __init__(self) -> None:
        self._by_run: collections.OrderedDict[str, _Words] = collections.OrderedDict()
        self._mutex = threading.Lock()

    def of(self, run_id: str) -> _Words:
        return self._by_run.get(run_id) or _Words()

    def catch_up(self, view: View, run_id: str) -> None:
        with self._mutex:
            words = self._by_run.setdefault(run_id, _Words())
            self._by_run.move_to_end(run_id)
            if len(self._by_run) > _MAX_INDEXED_RUNS:
                self._by_run.popitem(last=False)
        words.catch_up(view, run_id)


@attrs.define
class TrustSearch:
    """One request's answers."""

    indexes: WordIndexes
    # By value: the record in which it was found, or else the last that was searched.
    _found: dict[str, int] = attrs.field(factory=dict)
    _searched: dict[str, int] = attrs.field(factory=dict)
    # None away from the lock.
    _budget: int | None = None

    def begin_under_lock(self) -> None:
        self._budget = _BUDGET_UNDER_LOCK

    def begin_in_view(self, view: View, runs: Sequence[str]) -> None:
        self._budget = None
        for run_id in runs:
            self.indexes.catch_up(view, run_id)

    def trusts(self, view: View, index: Index, runs: Sequence[str], value: str) -> bool:
        if value in self._found and not view.index.retention.is_erased(self._found[value]):
            return True
        is_in_view = self._budget is None
        if value not in self._searched:
            self._spend(len(value))
        for seq in self._candidates(index, runs, value):
            self._spend(_COST_OF_A_TEXT + (0 if is_in_view else view.payload_size(seq)))
            if occurs_whole(value, _text(view, seq)):
                if is_in_view:
                    self._found[value] = seq
                return True
        if is_in_view:
            self._searched[value] = view.last_seq()
        return False

    def _candidates(self, index: Index, runs: Sequence[str], value: str) -> Iterator[int]:
        searched = self._searched.get(value, 0)
        most = None if self._budget is None else self._budget // _COST_OF_A_TEXT + 1
        for run_id in runs:
            words = self.indexes.of(run_id)
            through = words.through
            if searched < through:
                yield from (seq for seq in reversed(words.candidates(value)) if seq > searched)
            yield from index.trusted_contexts(run_id, max(through, searched), most)

    def _spend(self, cost: int) -> None:
        if self._budget is not None:
            self._budget -= cost
            if self._budget < 0:
                raise OverBudget


def _text(view: View, seq: int) -> str:
    payload = view.payload(seq)
    return "" if payload is None else str(json.loads(payload)["text"])
