"""`data.NAME` in a condition. Only the part that is asked for is handed to CEL."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal

import attrs

from wal_gateway.policy.conditions import schemas
from wal_gateway.policy.conditions import tree as trees
from wal_gateway.policy.conditions.callbacks import Callback, Evaluation, Scope, call_of
from wal_gateway.policy.conditions.compiler import AlreadyReported, BadExpression
from wal_gateway.policy.conditions.inputs import family
from wal_gateway.policy.conditions.rewriter import compared_types, start_of
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.conditions.values import Converter
from wal_gateway.policy.data.values import DataValue, is_searchable
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.text import did_you_mean

# CEL's own limit on loops. A larger value could only be copied in vain at every call.
MAX_WHOLE = 10_000

Question = Literal["value", "size", "has"]


@attrs.frozen(eq=False, repr=False)
class DataRead:
    """Its operands are the keys that lead on from `start`, and then, for `has`, what is sought."""

    name: str
    data: DataValue
    start: Any
    question: Question
    # The JSON types of the constants that it is tested for equality with.
    compared_with: frozenset[str]

    def answer(self, operands: Sequence[Any], evaluation: Evaluation) -> Any:
        name, part = self.name, self.start
        try:
            for key in operands[: -1 if self.question == "has" else None]:
                name, part = f"{self.name}[…]", _member(self.data, part, key)
            if self.question == "has":
                is_there = self.data.find(part, operands[-1]) is not None
                evaluation.reads.note_search(name, operands[-1], is_there)
                return is_there
            if self.question == "size" and isinstance(part, str | list | dict):
                return len(part)
            if self.question == "size":
                raise Unevaluable(f"is {schemas.noun(part)}, which has no size")
            return self._converted(part, evaluation.converter)
        except Unevaluable as error:
            raise Unevaluable(f"{name} {error}") from None

    def _converted(self, part: Any, converter: Converter) -> Any:
        if isinstance(part, list | dict) and len(part) >= MAX_WHOLE:
            raise Unevaluable(f"has {MAX_WHOLE:,} items or more")
        if self.compared_with and family(schemas.type_of(part)) not in {
            *self.compared_with,
            "null",
        }:
            wanted = " or a ".join(sorted(self.compared_with))
            raise Unevaluable(f"is {schemas.noun(part)}, and is compared with a {wanted}")
        return converter.convert(part, None)


def _member(data: DataValue, part: Any, key: Any) -> Any:
    if isinstance(part, list):
        if type(key) is int and 0 <= key < len(part):
            return part[key]
    elif (found := data.find(part, key)) is not None:
        return part[found]
    raise Unevaluable("has no such key or field")


def steps_of(tree: Expr, bound: frozenset[str]) -> list[Expr] | None:
    """The keys `"a"`, `x` and `"b"` of `data.a[x].b`. None for what is no read of `data`."""
    if tree.kind == "name":
        return [] if tree.name.lstrip(".") == "data" and tree.name not in bound else None
    if tree.kind == "select":
        step = trees.constant(tree.name, tree.offset + 1)
    elif tree.name == "_[_]":
        step = tree.children[1]
    else:
        return None
    before = steps_of(tree.children[0], bound)
    return None if before is None else [*before, step]


@attrs.define
class DataBinder:
    scope: Scope
    callbacks: list[Callback]
    # Those that were read.
    names: set[str] = attrs.field(factory=set)

    def bind(self, tree: Expr, bound: frozenset[str], parent: Expr | None = None) -> Expr:
        question: Question = "value"
        holder, sought = tree, []
        if tree.name == "@in":
            question, holder, sought = "has", tree.children[1], [tree.children[0]]
        elif tree.kind == "has":
            question, holder, sought = "has", tree.children[0], [trees.constant(tree.name)]
        elif tree.kind in ("call", "method") and tree.name == "size":
            question, holder = "size", tree.children[0]
        if (steps := steps_of(holder, bound)) is None:
            return trees.with_children(tree, bound, lambda c, inside: self.bind(c, inside, tree))
        name, data, part, rest = self.fixed_part(holder, steps)
        if not rest and (constant := _checked(name, part, question, start_of(holder))):
            return constant
        compared = compared_types(parent, tree) if parent else frozenset[str]()
        operands = [self.bind(each, bound) for each in (*rest, *sought)]
        return call_of(self.callbacks, DataRead(name, data, part, question, compared), operands)

    def fixed_part(self, tree: Expr, steps: list[Expr]) -> tuple[str, DataValue, Any, list[Expr]]:
        """Follows the constant keys: their name, the value, its part, and the keys that remain."""
        if not steps or not isinstance(steps[0].value, str) or steps[0].kind != "constant":
            raise BadExpression(start_of(tree), "`data` needs a name", "Write `data.NAME`.")
        first, *rest = steps
        if first.value not in self.scope.data:
            remedy = did_you_mean(first.value, self.scope.data, "Declare it under `data:`.")
            raise BadExpression(first.offset, f"`data` has no `{first.value}`", remedy)
        if (data := self.scope.data[first.value]) is None:
            raise AlreadyReported
        self.names.add(first.value)
        name, part = f"data.{first.value}", data.value
        while rest and rest[0].kind == "constant":
            step = rest.pop(0)
            try:
                part = _member(data, part, step.value)
            except Unevaluable:
                keys = part if isinstance(part, dict) and len(part) < 1000 else ()
                remedy = did_you_mean(str(step.value), keys, "Correct it.")
                raise BadExpression(
                    step.offset, f"`{name}` has no `{step.value}`", remedy
                ) from None
            name += f".{step.value}"
        return name, data, part, rest


def _checked(name: str, part: Any, question: Question, offset: int) -> Expr | None:
    """Refuses what no call could evaluate. A single value becomes a constant."""
    if question == "has" and not is_searchable(part):
        remedy = "Write a list, or `{file: NAME}` for a file."
        found = f"is {schemas.noun(part)}"
        if isinstance(part, list):
            found, remedy = "holds lists or mappings", "Choose a field with `column:` or `key:`."
        raise BadExpression(offset, f"`{name}` {found}, so nothing is found in it", remedy)
    if question == "value" and not isinstance(part, list | dict):
        with contextlib.suppress(Unevaluable):
            return trees.constant(Converter().convert(part, None), offset)
    elif question == "value" and len(part) >= MAX_WHOLE:
        raise BadExpression(
            offset,
            f"`{name}` has {MAX_WHOLE:,} items or more, which is too many to use whole",
            f"Write `x in {name}`, `{name}[x]` or `size({name})`.",
        )
    return None
