"""Which calls share a total of a limit. Each such total is called a bucket."""

import decimal
import itertools
import json
import math
import unicodedata
from typing import TYPE_CHECKING, Any, Literal, get_args

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import PolicyInput

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression

Name = Literal["run", "principal", "target", "all"]
NAMES: tuple[Name, ...] = get_args(Name)
MAX_BUCKETS = 1000

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


@attrs.frozen(eq=False, repr=False)
class Grouping:
    """A limit's `by`. Calls share a bucket if they agree in every part."""

    parts: tuple["Name | Expression", ...]

    def __str__(self) -> str:
        texts = (part if isinstance(part, str) else part.source for part in self.parts)
        return ", ".join(" ".join(text.split()) for text in texts)

    @property
    def name(self) -> Name | None:
        """The one name that it consists of. Only then are buckets stored as they are."""
        first, *others = self.parts
        return first if isinstance(first, str) and not others else None

    def buckets(self, limit: str, call: PolicyInput, reads: HistoryReads) -> list[str]:
        if name := self.name:
            return _named(name, call, reads)
        choices = [
            _named(part, call, reads) if isinstance(part, str) else _computed(part, call, reads)
            for part in self.parts
        ]
        if math.prod(map(len, choices)) > MAX_BUCKETS:
            raise Unevaluable(f"`by` gives more than {MAX_BUCKETS:,} values")
        return [
            reads.bucket(limit, each[0] if len(each) == 1 else json.dumps(each, ensure_ascii=False))
            for each in itertools.product(*choices)
        ]


def _named(name: Name, call: PolicyInput, reads: HistoryReads) -> list[str]:
    if name == "principal":
        # A child run under another name also spends what its parents have.
        return sorted({call.principal, *call.outer_principals})
    if name == "target":
        return [call.target or ""]
    return [reads.root_run() if name == "run" else ""]


def _computed(expression: "Expression", call: PolicyInput, reads: HistoryReads) -> list[str]:
    value = expression.value(call, reads)
    values = value if isinstance(value, list | tuple) else [value]
    if not values:
        raise Unevaluable("`by` gives an empty list")
    return sorted(set(map(_folded, values)))


def _folded(value: Any) -> str:
    """One text for all the spellings that a tool may take for the same thing.

    Two things that share a total are stopped too early. One thing with two totals would be a way
    round the limit. Changing this resets the totals that logs hold.
    """
    from wal_gateway.policy.conditions.values import Converter, is_number

    if not is_number(value):
        try:
            value = Converter().convert(value, None)
        except Unevaluable as error:
            raise Unevaluable(f"`by` gives a value that {error}") from None
    if isinstance(value, bool):
        value = int(value)
    if not isinstance(value, str | int | float | decimal.Decimal):
        raise Unevaluable("`by` gives neither text, a number nor a boolean")
    written = str(decimal.Decimal(value) if isinstance(value, int) else value)
    text = unicodedata.normalize("NFKC", written).casefold().strip()
    try:
        number = decimal.Decimal({"true": "1", "false": "0"}.get(text, text))
        if not number.is_finite():
            return text
        number = number.normalize(_EXACT)
    except decimal.DecimalException:
        return text
    return "0" if not number else f"{number:f}" if abs(number.adjusted()) < 100 else str(number)
