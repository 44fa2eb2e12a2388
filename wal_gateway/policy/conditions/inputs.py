"""What a condition reads of a call. Each input becomes a variable of its own."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import attrs

from wal_gateway.policy.conditions import schemas
from wal_gateway.policy.conditions.schemas import Schema
from wal_gateway.policy.conditions.values import Converter
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.facts import PENDING, Fact, FactPending
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import PolicyInput

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

CONTEXT: dict[str, Callable[[PolicyInput, HistoryReads], Any]] = {
    "tool": lambda call, _: call.tool,
    "tool_changed": lambda call, _: call.tool_changed,
    "target": lambda call, _: call.target,
    "effect": lambda call, _: call.effect,
    "principal": lambda call, _: call.principal,
    "now": lambda _, reads: (_EPOCH + datetime.timedelta(microseconds=reads.now())).isoformat(),
    "run.id": lambda call, _: call.run_id,
    "run.depth": lambda call, _: call.depth,
    "run.labels": lambda _, reads: reads.labels(),
    "run.attributes": lambda _, reads: reads.attributes(),
}


@attrs.frozen
class ContextInput:
    name: str

    def read(self, call: PolicyInput, reads: HistoryReads, converter: Converter) -> Any:
        return converter.convert(CONTEXT[self.name](call, reads), None)


@attrs.frozen
class PathInput:
    """A member of the mapping `root`, or a field of one. With no `path`, the whole mapping."""

    root: ClassVar[str]
    path: tuple[str, ...]
    # Whether only its presence is asked.
    presence: bool = False
    # The JSON types of the constants that it is tested for equality with.
    compared_with: frozenset[str] = frozenset()
    offset: int = attrs.field(default=0, eq=False)

    @property
    def name(self) -> str:
        return ".".join((self.root, *self.path[: -1 if self.presence else None]))

    def read(self, call: PolicyInput, reads: HistoryReads, converter: Converter) -> Any:
        if self.presence:
            holder, _ = self._find(call, self.path[:-1])
            if not isinstance(holder, Mapping):
                raise Unevaluable(f"is {schemas.noun(holder)}, which has no fields")
            return self.path[-1] in holder
        value, schema = self._find(call, self.path)
        converted = converter.convert(value, schema)
        if self.compared_with and value is not None:
            self._check_comparable(value, schema)
        return converted

    def exactly(self, call: PolicyInput) -> Any:
        """The value as it was given, if it is of the declared type."""
        value, schema = self._find(call, self.path)
        if schema:
            schemas.narrowed(schema, value)
        return value

    def _check_comparable(self, value: Any, schema: Schema | None) -> None:
        """CEL finds "1" unequal to 1 without a word, and a deny would miss."""
        if family(schemas.type_of(value)) in self.compared_with:
            return
        if self.compared_with.isdisjoint(map(family, schemas.declared_types(schema))):
            wanted = " or a ".join(sorted(self.compared_with))
            raise Unevaluable(f"is {schemas.noun(value)}, and is compared with a {wanted}")

    def _find(self, call: PolicyInput, path: tuple[str, ...]) -> tuple[Any, Schema | None]:
        raise NotImplementedError


@attrs.frozen
class ArgumentInput(PathInput):
    root = "args"

    def _find(self, call: PolicyInput, path: tuple[str, ...]) -> tuple[Any, Schema | None]:
        return _find(call, path)


@attrs.frozen
class FactInput(PathInput):
    root = "facts"

    def _find(self, call: PolicyInput, path: tuple[str, ...]) -> tuple[Any, Schema | None]:
        if not path:
            # `has(facts.x)` is no way to take a failed lookup for an answer.
            names = [name for name in call.facts if self.path[:1] in ((), (name,))]
            return {name: self._value(name, call.facts[name]) for name in names}, None
        if path[0] not in call.facts:
            raise Unevaluable("is not among the `facts:` of this tool")
        value = self._value(path[0], call.facts[path[0]])
        for name in path[1:]:
            if not isinstance(value, Mapping) or name not in value:
                raise Unevaluable("is missing")
            value = value[name]
        return value, None

    def _value(self, name: str, fact: Fact) -> Any:
        if fact is PENDING:
            raise FactPending
        if fact.failure is None:
            return fact.value
        is_whole = self.name == f"facts.{name}"
        raise Unevaluable(fact.failure if is_whole else f"is unknown: {name} {fact.failure}")


PATH_INPUTS: tuple[type[PathInput], ...] = (ArgumentInput, FactInput)
Input = ContextInput | PathInput


def family(json_type: str) -> str:
    return "number" if json_type == "integer" else json_type


def _find(call: PolicyInput, path: tuple[str, ...]) -> tuple[Any, Schema | None]:
    if not path:
        return call.args, {"properties": call.schemas}
    if path[0] not in call.args:
        raise Unevaluable("is missing")
    value = call.args[path[0]]
    schema: Any = call.schemas.get(path[0])
    if not hasattr(schema, "get"):  # `true` is a JSON Schema too
        schema = None
    for name in path[1:]:
        if not isinstance(value, Mapping) or name not in value:
            raise Unevaluable("is missing")
        value, schema = value[name], schemas.of_field(schema, name)
    return value, schema
