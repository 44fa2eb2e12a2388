"""What a decision reads of the history: noted as it is read, and given back later."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.policy import globs
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.model import History, ResultQuery
from wal_gateway.policy.result_fields import ResultFields, Success

T = TypeVar("T")

MAX_RESULTS = 1000
_NOTED_SEARCHES = 20
ATTRIBUTES_GONE = "were erased, or their archive is out of reach"
RESULT_GONE = "a result that it reads was erased, or its archive is out of reach"
NOT_REMEMBERED = (
    "a result that it reads was not remembered, as the call began before the policy said to, or "
    "its token lacks --trust-context"
)
TOO_MANY_RESULTS = (
    f"it reads more than {MAX_RESULTS:,} results (select them with an equality, as in "
    "`exists(r, r.args.id == args.id && ...)`)"
)


class NotRecorded(GatewayError):
    """A rule asks for something that the recorded decision did not read."""


class HistoryReads:
    """Asks the history each question once, and keeps the answers in `read`, as JSON."""

    __slots__ = ("_fields", "_history", "read")

    def __init__(self, history: History, fields: ResultFields) -> None:
        self._history, self._fields = history, fields
        self.read: dict[str, Any] = {}

    def now(self) -> int:
        if "now" not in self.read:
            self.read["now"] = self._history.now
        return int(self.read["now"])

    def labels(self) -> list[str]:
        if "labels" not in self.read:
            self.read["labels"] = sorted(self._history.labels())
        return list(self.read["labels"])

    def calls(self, glob: str) -> int:
        return self._count("calls", self._history.calls, glob)

    def succeeded(self, glob: str) -> int:
        return self._count("succeeded", self._history.succeeded, glob)

    def _count(self, name: str, by_tool: Callable[[], Mapping[str, int]], glob: str) -> int:
        counts: dict[str, int] = self.read.setdefault(name, {})
        if isinstance(self._history, RecordedHistory):
            counts[glob] = self._history.answer(name, glob)
        elif glob not in counts:
            wanted = globs.cached((glob,))
            counts[glob] = sum(n for tool, n in by_tool().items() if wanted.match(tool))
        return counts[glob]

    def trusts(self, value: str) -> bool:
        answers: dict[str, bool] = self.read.setdefault("trusts", {})
        if (key := _trust_key(value)) not in answers:
            answers[key] = self._history.trusts(value)
        if answers[key] or not self._fields.has_trusts:
            return answers[key]
        return self._noted(
            "trusted_fields", key, lambda: self._history.is_trusted_field(value, self._fields), bool
        )

    def results(self, query: ResultQuery) -> list[dict[str, Any]]:
        found = self._noted(
            "results",
            _query_key(query),
            lambda: self._history.results(query, self._fields),
            lambda successes: [list(each.source) for each in successes],
        )
        return [self._fields.of(each.tool).remembered(each) for each in found]

    def attributes(self) -> Mapping[str, Any]:
        return self._noted("attributes", "record", self._history.attributes, lambda a: a[0])[1]

    def _noted(self, name: str, key: str, ask: Callable[[], T], note: Callable[[T], Any]) -> T:
        """Values are noted by their records, so that erasing those leaves no copy. Text in an
        answer's place says why there was none."""
        notes = self.read.setdefault(name, {})
        try:
            answer = ask()
        except Unevaluable as error:
            notes[key] = str(error)
            raise
        notes[key] = note(answer)
        return answer

    def root_run(self) -> str:
        return str(self.read.setdefault("root_run", self._history.root_run()))

    def note_search(self, name: str, value: object, is_there: bool) -> None:
        """Only to explain the decision: the policy holds the data, so it can be searched again."""
        sought = self.read.setdefault("data", {}).setdefault(name, {})
        if len(sought) < _NOTED_SEARCHES:
            sought[_shortened(str(value))] = is_there

    def bucket(self, limit: str, value: str) -> str:
        bucket = self._history.bucket(limit, value)
        self.read.setdefault("buckets", {}).setdefault(limit, {})[_shortened(value)] = bucket
        return bucket

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        used = self._history.used(limit, bucket, since)
        self.read.setdefault("used", {}).setdefault(limit, {})[bucket] = str(used)
        return used


def _shortened(value: str) -> str:
    return value if len(value) <= 200 else f"{value[:200]}… {_trust_key(value)}"


def _trust_key(value: str) -> str:
    """A digest keeps the record small, however long the value."""
    return hashlib.sha256(value.encode()).hexdigest()[:32]


def _query_key(query: ResultQuery) -> str:
    return _trust_key(ascii(attrs.astuple(query)))


@attrs.frozen(eq=False, repr=False)
class RecordedHistory:
    """Under it, the policy that read these answers makes the same decision again."""

    _read: Mapping[str, Any]

    def answer(self, *keys: str) -> Any:
        found: Any = self._read
        for key in keys:
            if key not in found:
                raise NotRecorded(f"The recorded decision did not read this of `{keys[0]}`.")
            found = found[key]
        return found

    @property
    def now(self) -> int:
        return int(self.answer("now"))

    def labels(self) -> frozenset[str]:
        return frozenset(self.answer("labels"))

    def calls(self) -> Mapping[str, int]:
        raise NotRecorded("A decision records a count for each glob, and not for each tool.")

    succeeded = calls

    def results(self, query: ResultQuery, fields: ResultFields) -> Sequence[Success]:
        sources = self._noted("results", _query_key(query))
        return [self.answer("values", str(action_id)) for action_id, _ in sources]

    def attributes(self) -> tuple[int, Mapping[str, Any]]:
        seq = self._noted("attributes", "record")
        return seq, self.answer("values", str(seq)) if seq else {}

    def is_trusted_field(self, value: str, fields: ResultFields) -> bool:
        return bool(self._noted("trusted_fields", _trust_key(value)))

    def _noted(self, name: str, key: str) -> Any:
        if isinstance(noted := self.answer(name, key), str):
            raise Unevaluable(noted)
        return noted

    def trusts(self, value: str) -> bool:
        return bool(self.answer("trusts", _trust_key(value)))

    def root_run(self) -> str:
        return str(self.answer("root_run"))

    def bucket(self, limit: str, value: str) -> str:
        return str(self.answer("buckets", limit, _shortened(value)))

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        return Decimal(self.answer("used", limit, bucket))
