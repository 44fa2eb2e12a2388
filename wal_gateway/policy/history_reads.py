"""What a decision reads of the history: noted as it is read, and given back later."""

import hashlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.policy import globs
from wal_gateway.policy.model import History


class NotRecorded(GatewayError):
    """A rule asks for a fact that the recorded decision did not read."""


class Facts:
    """Asks the history each question once, and keeps the answers in `read`, as JSON."""

    __slots__ = ("_history", "read")

    def __init__(self, history: History) -> None:
        self._history = history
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
        counts: dict[str, int] = self.read.setdefault("calls", {})
        if isinstance(self._history, RecordedHistory):
            counts[glob] = self._history.answer("calls", glob)
        elif glob not in counts:
            wanted = globs.cached((glob,))
            counts[glob] = sum(n for tool, n in self._history.calls().items() if wanted.match(tool))
        return counts[glob]

    def trusts(self, value: str) -> bool:
        answers: dict[str, bool] = self.read.setdefault("trusts", {})
        if (key := _trust_key(value)) not in answers:
            answers[key] = self._history.trusts(value)
        return answers[key]

    def root_run(self) -> str:
        return str(self.read.setdefault("root_run", self._history.root_run()))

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
    """A digest keeps the facts small, however long the value."""
    return hashlib.sha256(value.encode()).hexdigest()[:32]


@attrs.frozen(eq=False, repr=False)
class RecordedHistory:
    """Under it, the policy that read these facts makes the same decision again."""

    _facts: Mapping[str, Any]

    def answer(self, *keys: str) -> Any:
        found: Any = self._facts
        for key in keys:
            if key not in found:
                raise NotRecorded(f"The recorded decision did not read this `{keys[0]}` fact.")
            found = found[key]
        return found

    @property
    def now(self) -> int:
        return int(self.answer("now"))

    def labels(self) -> frozenset[str]:
        return frozenset(self.answer("labels"))

    def calls(self) -> Mapping[str, int]:
        raise NotRecorded("A decision records a count for each glob, and not for each tool.")

    def trusts(self, value: str) -> bool:
        return bool(self.answer("trusts", _trust_key(value)))

    def root_run(self) -> str:
        return str(self.answer("root_run"))

    def bucket(self, limit: str, value: str) -> str:
        return str(self.answer("buckets", limit, _shortened(value)))

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        return Decimal(self.answer("used", limit, bucket))
