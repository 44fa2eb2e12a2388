"""One limit, and what a call would spend of it."""

import decimal
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

import attrs

from wal_gateway.policy.buckets import Grouping
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.globs import Globs
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.model import ApprovalTerms, Charge, PolicyInput
from wal_gateway.policy.rules import MATCHED, RuleResult

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression
    from wal_gateway.policy.document import Scalar
    from wal_gateway.policy.shapes import Entry

# On either side of the point. Exact totals would otherwise grow as long as a caller liked.
MAX_DIGITS = 400

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_ONE = Decimal(1)
_WITHIN = RuleResult("unmatched", "max")


@attrs.frozen(eq=False, repr=False)
class Limit:
    id: str
    verb: Literal["ask", "deny"]
    tools: Globs
    sum: "Expression | None"
    max: "Decimal | Expression"
    per_seconds: float | None
    by: Grouping
    terms: ApprovalTerms
    # As it was written, with positions.
    entry: "Entry"

    @property
    def expressions(self) -> list[tuple["Expression", "Scalar"]]:
        """Those of `sum`, `max` and `by`, each with its place in the file."""
        entry = self.entry
        found: list[tuple[Any, Any]] = [(self.sum, entry.get("sum")), (self.max, entry["max"])]
        found += zip(self.by.parts, entry.get("by", ()), strict=False)
        return [pair for pair in found if not isinstance(pair[0], str | Decimal | None)]

    def test(self, call: PolicyInput, reads: HistoryReads) -> tuple[RuleResult, list[Charge]]:
        """A limit matches a call that would pass it."""
        part = "sum"
        charges: list[Charge] = []
        try:
            amount = self._amount(call, reads)
            part = "by"
            buckets = self.by.buckets(self.id, call, reads)
            # An approved call spends these even if the maximum turns out to be unknown.
            charges = [Charge(self.id, bucket, f"{amount:f}") for bucket in buckets]
            per = self.per_seconds
            since = None if per is None else reads.now() - round(per * 1e6)
            used = max(reads.used(self.id, bucket, since) for bucket in buckets)
            part = "max"
            most = self._maximum(call, reads)
        except Unevaluable as error:
            cause = str(error)
            if "facts" not in cause and any(each.fact_names for each, _ in self.expressions):
                cause += ", and the limit reads facts"  # which keeps the cause from the model
            return RuleResult("unevaluable", part, cause), charges
        return MATCHED if _EXACT.add(used, amount) > most else _WITHIN, charges

    def _amount(self, call: PolicyInput, reads: HistoryReads) -> Decimal:
        return _ONE if self.sum is None else _checked(self.sum.number(call, reads), "the amount")

    def _maximum(self, call: PolicyInput, reads: HistoryReads) -> Decimal:
        if isinstance(self.max, Decimal):
            return self.max
        most = _checked(self.max.number(call, reads), "the maximum")
        reads.read.setdefault("max", {})[self.id] = f"{most:f}"
        return most


def _checked(number: Decimal, what: str) -> Decimal:
    if not number.is_finite():
        raise Unevaluable(f"{what} is not a finite number")
    if number < 0:
        raise Unevaluable(f"{what} is negative")
    if number.adjusted() >= MAX_DIGITS or int(number.as_tuple().exponent) < -MAX_DIGITS:
        raise Unevaluable(f"{what} has more than {MAX_DIGITS} digits")
    return number.copy_abs()
