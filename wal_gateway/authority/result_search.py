"""Answering `run.results`, and `run.trusts` for trusted fields, whatever the length of the run.

The values are those of the actions' own records, so they are as durable as the outcomes, and go
when those are erased. Each question that a tree of runs is asked gets an index in memory, which a
decision brings up to date. Past its budget under the log's lock, it does that in a read view.
"""

import collections
import hashlib
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from wal_gateway.authority.trust_search import OverBudget
from wal_gateway.policy import globs, history_reads
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.model import ResultQuery
from wal_gateway.policy.result_fields import ResultFields, Success
from wal_gateway.records import values
from wal_gateway.store import Transaction, View
from wal_gateway.store.index import successes
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import ActionRow, RunRow

# In bytes decoded. Reading one row costs as much as decoding so many.
_BUDGET_UNDER_LOCK = 256_000
_COST_OF_A_ROW = 4000
_MAX_INDEXES = 1024
# What a success is filed under if it may match any value, and if it has been erased.
_ANY, _ERASED = "any", "erased"


@attrs.frozen
class _Filing:
    # The same for successes that a rule cannot tell apart.
    group: bytes
    keys: frozenset[Hashable]


_GONE = _Filing(b"", frozenset([_ERASED]))


@attrs.define
class _Filed:
    """Actions by key. It keeps hashes, and so no erased value."""

    through: int = 0
    group_of: dict[int, bytes] = attrs.field(factory=dict)
    members: dict[bytes, set[int]] = attrs.field(factory=dict)
    groups: dict[Hashable, set[bytes]] = attrs.field(factory=dict)
    mutex: threading.Lock = attrs.field(factory=threading.Lock)

    def take(self, changes: Mapping[int, _Filing | None], through: int) -> None:
        with self.mutex:
            if through <= self.through:
                return
            for action_id, filing in changes.items():
                if action_id in self.group_of:
                    self.members[self.group_of.pop(action_id)].discard(action_id)
                if filing is not None:
                    self.group_of[action_id] = filing.group
                    self.members.setdefault(filing.group, set()).add(action_id)
                    for key in filing.keys:
                        self.groups.setdefault(key, set()).add(filing.group)
            self.through = through


@attrs.frozen
class _Standing:
    """An index, with the changes that it has yet to take."""

    filed: _Filed
    changes: Mapping[int, _Filing | None]

    def __len__(self) -> int:
        with self.filed.mutex:
            known = self.filed.group_of
            return len(known) + sum(bool(new) - (id in known) for id, new in self.changes.items())

    def find(self, keys: Iterable[Hashable], most: int, *, distinct: bool = True) -> list[int]:
        with self.filed.mutex:
            return sorted(itertools.islice(self._find(frozenset(keys), distinct), most))

    def _find(self, keys: frozenset[Hashable], distinct: bool) -> Iterator[int]:
        filed, changes = self.filed, self.changes
        yield from (id for id, new in changes.items() if new and not new.keys.isdisjoint(keys))
        for group in (group for key in keys for group in filed.groups.get(key, ())):
            members = (id for id in filed.members[group] if id not in changes)
            yield from itertools.islice(members, 1 if distinct else None)


class ResultIndexes:
    def __init__(self) -> None:
        self._filed: collections.OrderedDict[Hashable, _Filed] = collections.OrderedDict()
        self._mutex = threading.Lock()

    def of(self, question: Hashable) -> _Filed:
        with self._mutex:
            filed = self._filed.setdefault(question, _Filed())
            self._filed.move_to_end(question)
            if len(self._filed) > _MAX_INDEXES:
                self._filed.popitem(last=False)
        return filed


@attrs.define
class ResultSearch:
    """One request's answers."""

    indexes: ResultIndexes
    # What a read view has loaded for the decision under the lock, since which erasure.
    _loaded: dict[tuple[int, int], Success] = attrs.field(factory=dict)
    _erasure: int | None = None
    # None away from the lock.
    _budget: int | None = None
    _tries: int = 0

    def begin_under_lock(self) -> None:
        # It grows, so that a run which others keep adding to cannot starve a call.
        self._budget = _BUDGET_UNDER_LOCK << self._tries

    def begin_in_view(self) -> None:
        self._budget, self._tries = None, self._tries + 1

    def results(
        self, view: View, index: Index, root: RunRow, query: ResultQuery, fields: ResultFields
    ) -> list[Success]:
        def is_wanted(tool: str) -> bool:
            return fields.of(tool).remember is not None and globs.cached((query.glob,)).match(tool)

        def file(success: Success) -> _Filing:
            item = fields.of(success.tool).remembered(success)
            return _Filing(_digest(item), frozenset([_key(item, query.field)]))

        question = (fields.key, query.glob, query.field)
        standing = self._standing(view, index, root, question, is_wanted, file)
        if standing.find([_ERASED], 1):
            raise Unevaluable(history_reads.RESULT_GONE)
        count = sum(n for tool, n in root.succeeded.items() if is_wanted(tool))
        if len(standing) != count and standing.filed.through <= root.last_remembered:
            raise Unevaluable(history_reads.NOT_REMEMBERED)
        keys = [_ANY, _hash(query.value)] if query.field else [_ANY]
        found = standing.find(keys, history_reads.MAX_RESULTS + 1, distinct=query.distinct)
        if len(found) > history_reads.MAX_RESULTS:
            raise Unevaluable(history_reads.TOO_MANY_RESULTS)
        return [self._load(view, action, keep=True) for action in _in_sight(index, found)]

    def trusts(
        self, view: View, index: Index, root: RunRow, value: str, fields: ResultFields
    ) -> bool:
        def trusted(success: Success) -> set[str]:
            return fields.of(success.tool).trusted(success)

        def file(success: Success) -> _Filing:
            texts = sorted(trusted(success))
            return _Filing(_digest(texts), frozenset(map(hash, texts)))

        standing = self._standing(
            view, index, root, fields.key, lambda tool: bool(fields.of(tool).trusts), file
        )
        for action in _in_sight(index, standing.find([hash(value)], 2)):
            if value in trusted(self._load(view, action, keep=True)):
                return True
        if standing.find([_ERASED], 1):
            raise Unevaluable(history_reads.RESULT_GONE)
        return False

    def _standing(
        self,
        view: View,
        index: Index,
        root: RunRow,
        question: Hashable,
        is_wanted: Callable[[str], bool],
        file: Callable[[Success], _Filing],
    ) -> _Standing:
        through = root.last_remembered
        if not through:
            return _Standing(_Filed(), {})
        if (erasure := view.index.mark(successes.LAST_ERASURE)) != self._erasure:
            self._loaded, self._erasure = {}, erasure
        filed = self.indexes.of((root.id, erasure, question))
        changes: dict[int, _Filing | None] = {}
        after = filed.through
        for action_id in successes.changes(index, root.id, after) if after < through else ():
            self._spend(_COST_OF_A_ROW)
            action = index.action(action_id)
            if action_id in changes or not is_wanted(action.started_as or action.tool):
                continue
            if not _is_believed(action):
                changes[action_id] = None
            elif any(map(view.index.retention.is_erased, filter(None, _source_of(action)))):
                changes[action_id] = _GONE
            else:
                changes[action_id] = file(self._load(view, action, keep=False))
        if isinstance(view, Transaction):  # what it sees may yet be rolled back
            view.after_commit.append(lambda: filed.take(changes, through))
            return _Standing(filed, changes)
        filed.take(changes, through)
        return _Standing(filed, {})

    def _load(self, view: View, action: ActionRow, *, keep: bool) -> Success:
        source = _source_of(action)
        if source in self._loaded:
            return self._loaded[source]
        if self._budget is not None:
            self._spend(sum(_COST_OF_A_ROW + view.payload_size(seq) for seq in source if seq))
        if (success := load(view, action, source[1])) is None:  # its archive is out of reach
            raise Unevaluable(history_reads.RESULT_GONE)
        if keep and self._budget is None:
            self._loaded[source] = success
        return success

    def _spend(self, cost: int) -> None:
        if self._budget is not None:
            self._budget -= cost
            if self._budget < 0:
                raise OverBudget


def _is_believed(action: ActionRow) -> bool:
    return action.phase == "succeeded" and action.believed_result is not None


def _in_sight(index: Index, ids: Iterable[int]) -> Iterator[ActionRow]:
    """Other threads can take an index past what a read view sees."""
    return filter(_is_believed, filter(None, map(index.find_action, ids)))


def _source_of(action: ActionRow) -> tuple[int, int]:
    return action.id, action.believed_result or 0


def load(view: View, action: ActionRow, result_seq: int) -> Success | None:
    """None if a payload is gone."""
    found = []
    for seq in filter(None, (action.id, result_seq)):
        if (payload := view.payload(seq)) is None:
            return None
        found.append(values.plain(values.load(payload)))
    return Success((action.id, result_seq), action.started_as or action.tool, *found)


def _digest(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()[:16]


def _hash(value: object) -> int:
    """A number and its text are filed together, as the rule must get to see that they differ."""
    from wal_gateway.policy.conditions.values import spelt_number

    number = spelt_number(value)
    return hash(value if number is None else number)


def _key(item: Any, field: tuple[str, ...]) -> Hashable:
    """A comparison with a field that is missing is an error, which the rule must get to see."""
    from wal_gateway.policy.conditions.values import Converter

    for name in field:
        if not isinstance(item, Mapping) or name not in item:
            return _ANY
        item = item[name]
    if not field or isinstance(item, Mapping | list):
        return _ANY
    try:
        return _hash(Converter().convert(item, None))
    except Unevaluable:
        return _ANY
