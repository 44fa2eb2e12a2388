"""The parts of a condition that Python evaluates: reads of `data`, and calls of matchers."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs
from cel_expr_python import cel

from wal_gateway.policy.conditions import tree as trees
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.conditions.values import Converter
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import PolicyInput

if TYPE_CHECKING:
    from wal_gateway.policy.data.values import DataValue

NAME = "@callback"
# A Python function cannot take a value of any type, but it can take a list of them.
PARAMETERS = [cel.Type.INT, cel.Type.List(cel.Type.DYN)]


@attrs.frozen(eq=False, repr=False)
class Scope:
    """What an expression's meaning depends on, beside its text."""

    # None stands for a value that could not be loaded.
    data: Mapping[str, "DataValue | None"] = attrs.field(factory=dict)
    base_dir: str = ""
    # True if holding stops a call, False if it lets one through, and None if it does neither.
    broad: bool | None = None


class Callback(Protocol):
    def answer(self, operands: Sequence[Any], evaluation: "Evaluation") -> Any:
        """Raises Unevaluable."""


def call_of(callbacks: list[Callback], callback: Callback, operands: Sequence[Expr]) -> Expr:
    """Adds it to `callbacks`, and gives the part of a tree that calls it."""
    callbacks.append(callback)
    number = trees.constant(len(callbacks) - 1)
    return Expr("call", NAME, (number, Expr("list", children=tuple(operands))))


@attrs.define
class Evaluation:
    callbacks: Sequence[Callback]
    call: PolicyInput
    reads: HistoryReads
    converter: Converter = attrs.field(factory=Converter)
    # What a broad matcher says of a command line that cannot be read, and whether there was one.
    unreadable_matches: bool = True
    met_unreadable: bool = False
    _causes: dict[str, str] = attrs.field(factory=dict)

    def bound(self) -> Any:
        return cel.Function(NAME, PARAMETERS, False, self._answer, cel.Type.DYN)

    def cause_of(self, error: str) -> str | None:
        """Our exceptions reach us again only as text within the evaluator's errors."""
        found = re.search(r"@cause\d+", error)
        return found and self._causes.get(found[0])

    def _answer(self, number: int, operands: Sequence[Any]) -> Any:
        try:
            return self.callbacks[number].answer(operands, self)
        except Unevaluable as error:
            self._causes[mark := f"@cause{len(self._causes)}"] = str(error)
            raise ValueError(mark) from None
