"""One limit, and what a call would spend of it."""

import decimal
from decimal import Decimal
from typing import TYPE_CHECKING, Literal

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.globs import Globs
from wal_gateway.policy.history_reads import Facts
from wal_gateway.policy.model import ApprovalTerms, Charge, PolicyInput
from wal_gateway.policy.rules import MATCHED, RuleResult

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression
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
    max: Decimal
    per_seconds: float | None
    by: Literal["run", "principal", "target", "all"]
    terms: ApprovalTerms
    # As it was written, with positions.
    entry: "Entry"

    def test(self, call: PolicyInput, facts: Facts) -> tuple[RuleResult, list[Charge]]:
        """A limit matches a call that would pass it."""
        try:
            amount = self._amount(call, facts)
        except Unevaluable as error:
            return RuleResult("unevaluable", "sum", str(error)), []
        since = None if self.per_seconds is None else facts.now() - round(self.per_seconds * 1e6)
        buckets = self._buckets(call, facts)
        used = max(facts.used(self.id, bucket, since) for bucket in buckets)
        charges = [Charge(self.id, bucket, f"{amount:f}") for bucket in buckets]
        return MATCHED if _EXACT.add(used, amount) > self.max else _WITHIN, charges

    def _amount(self, call: PolicyInput, facts: Facts) -> Decimal:
        if self.sum is None:
            return _ONE
        amount = self.sum.number(call, facts)
        if not amount.is_finite():
            raise Unevaluable("the amount is not a finite number")
        if amount < 0:
            raise Unevaluable("the amount is negative")
        if amount.adjusted() >= MAX_DIGITS or int(amount.as_tuple().exponent) < -MAX_DIGITS:
            raise Unevaluable(f"the amount has more than {MAX_DIGITS} digits")
        return amount.copy_abs()

    def _buckets(self, call: PolicyInput, facts: Facts) -> list[str]:
        if self.by == "principal":
            # A child run under another name also spends what its parents have.
            return sorted({call.principal, *call.outer_principals})
        if self.by == "target":
            return [call.target or ""]
        return [facts.root_run() if self.by == "run" else ""]
