"""`tools:` and `credentials:`, merged for one tool whatever their order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import attrs

from wal_gateway.policy.diagnostics import Position
from wal_gateway.policy.fact_specs import FactSpec, linked
from wal_gateway.policy.globs import GlobIndex, covers, is_literal, overlap
from wal_gateway.policy.model import Contains, Effect, Errors, Reconcile, ToolSettings
from wal_gateway.policy.result_fields import ResultFields

T = TypeVar("T")

_STRICTEST_FIRST: tuple[Effect, ...] = ("write", "idempotent", "read")


@attrs.frozen(eq=False, repr=False)
class Claim(Generic[T]):
    """A value of which a tool can have only one. The narrowest glob's wins."""

    pattern: str
    value: T
    position: Position

    def is_narrower(self, other: "Claim[T]") -> bool:
        return covers(other.pattern, self.pattern) and not covers(self.pattern, other.pattern)


class Claims(Generic[T]):
    def __init__(self, claims: Iterable[Claim[T]]) -> None:
        self._named: dict[str, list[Claim[T]]] = {}
        self._wild: list[Claim[T]] = []
        for claim in claims:
            if is_literal(claim.pattern):
                self._named.setdefault(claim.pattern, []).append(claim)
            else:
                self._wild.append(claim)

    def of(self, tool: str) -> T | None:
        return next(iter(self.narrowest(tool)), None)

    def narrowest(self, tool: str) -> list[T]:
        claims = self._named.get(tool) or [c for c in self._wild if covers(c.pattern, tool)]
        return [c.value for c in claims if not any(other.is_narrower(c) for other in claims)]

    def conflicts(self) -> Iterator[tuple[Claim[T], Claim[T]]]:
        """Pairs that differ for some tool, where neither is the narrower."""
        for first, *others in self._named.values():
            yield from ((first, other) for other in others if other.value != first.value)
        for index, second in enumerate(self._wild):
            for first in self._wild[:index]:
                if first.value == second.value or not overlap(first.pattern, second.pattern):
                    continue
                if not first.is_narrower(second) and not second.is_narrower(first):
                    yield first, second
                    break


@attrs.frozen(eq=False, repr=False)
class Tools:
    """All that `tools:` says."""

    _entries: GlobIndex[ToolSettings]
    _keys: Claims[str]
    _targets: Claims[str]
    _compared: Claims[tuple[str, ...]]
    _errors: Claims[Errors]
    _reconciled: Claims[Reconcile] = attrs.field(kw_only=True)
    contains: Claims[Contains] = attrs.field(kw_only=True)
    # Former name -> present name.
    renamed: Mapping[str, str]
    result_fields: ResultFields
    # By the fact's name.
    _facts: Mapping[str, Claims[FactSpec]] = attrs.field(factory=dict)

    def facts(self, tool: str) -> tuple[FactSpec, ...]:
        return linked(filter(None, (claims.of(tool) for claims in self._facts.values())))

    def settings(self, tool: str) -> ToolSettings:
        entries = self._entries.find(tool)
        effects = {entry.effect for entry in entries}
        return ToolSettings(
            next((effect for effect in _STRICTEST_FIRST if effect in effects), None),
            tuple(sorted({label for entry in entries for label in entry.labels})),
            min((entry.timeout for entry in entries if entry.timeout is not None), default=None),
            self._keys.of(tool),
            self._targets.of(tool),
            tuple(sorted({name for entry in entries for name in entry.secret})),
            self._errors_of(tool, entries),
            self._compared.of(tool),
            tuple(sorted(former for former, name in self.renamed.items() if name == tool)),
            self.renamed.get(tool),
            reconcile=self._reconciled.of(tool),
            exact_integers=any(entry.exact_integers for entry in entries),
            show=tuple(sorted({name for entry in entries for name in entry.show})),
        )

    def _errors_of(self, tool: str, entries: Sequence[ToolSettings]) -> Errors:
        """`failed` declares nothing, so it makes no exception to a wider `unknown`."""
        if set(self._errors.narrowest(tool)) == {"no_effect"}:
            return "no_effect"
        return "unknown" if any(entry.errors == "unknown" for entry in entries) else "failed"
