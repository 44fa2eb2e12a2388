"""One rule: whether it matches a call, and who may answer when it asks."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from wal_gateway.policy.diagnostics import Position, Unevaluable, Unreadable
from wal_gateway.policy.dotted_names import NO_FIELDS, values_at
from wal_gateway.policy.facts import FactPending
from wal_gateway.policy.globs import Globs, cached
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.match_values import is_view, match_value, view_of
from wal_gateway.policy.model import ApprovalTerms, MatchResult, PolicyInput, Verdict
from wal_gateway.policy.people import person
from wal_gateway.text import visible

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.expression import Expression
    from wal_gateway.policy.matchers import ArgumentMatcher
    from wal_gateway.policy.shapes import Entry

Status = Literal["matched", "unmatched", "unevaluable", "unreadable"]


@attrs.frozen(eq=False, repr=False)
class RuleResult:
    """`part` is what did not match: `principals`, `targets`, `args.NAME`, `when` or `sum`."""

    status: Status
    part: str | None = None
    cause: str | None = None
    # Tells the model which command or path of a shell line or a search counts against the call.
    # Unlike `cause`, that is never recorded, and it is worked out only for a refusal.
    culprit: Callable[[], str | None] = lambda: None


MATCHED = RuleResult("matched")
_OTHER_PRINCIPAL = RuleResult("unmatched", "principals")
_OTHER_TARGET = RuleResult("unmatched", "targets")
_NO_TARGET = RuleResult("unevaluable", "targets", "the call has no target")
_FALSE = RuleResult("unmatched", "when")


@attrs.frozen(eq=False, repr=False)
class ArgumentTest:
    """One entry of `args:`. Each of `paths` is an argument's name and the fields below it."""

    paths: tuple[tuple[str, ...], ...]
    kind: str
    matcher: "ArgumentMatcher"
    position: Position
    broad: bool = True

    @functools.cached_property
    def name(self) -> str:
        return "|".join(".".join(path) for path in self.paths)

    def values(self, args: Mapping[str, Any]) -> list[Any]:
        return values_at(args, self.paths)

    def _given(self, call: PolicyInput) -> list[Any]:
        if not call.views:
            return self.values(call.args)
        views = {path: view_of(call, path, self.kind) for path in self.paths}
        plain = values_at(call.args, (path for path, view in views.items() if view is None))
        return [*plain, *filter(None, views.values())]

    def test(self, call: PolicyInput, *, broad: bool) -> RuleResult:
        part, given = f"args.{self.name}", self._given(call)
        if not given:
            return RuleResult("unevaluable", part, f"{part} is missing or null")
        if len(given) == 1:
            return self._test_one(given[0], part, call, broad)
        # An empty `cc` beside a full `to` names nobody, and so has no say.
        nobody: tuple[Any, ...] = ([], "") if self.kind == "email" else ([],)
        given = [value for value in given if value not in nobody] or given
        outcomes = [self._test_one(value, part, call, broad) for value in given]
        order = _ANY if broad else _ALL
        return min(outcomes, key=lambda outcome: order.index(outcome.status))

    def _test_one(self, value: Any, part: str, call: PolicyInput, broad: bool) -> RuleResult:
        if value is NO_FIELDS:
            return RuleResult("unevaluable", part, f"{part} is below a value that has no fields")
        try:
            match = match_value(self.matcher, self.kind, value, call, broad=broad)
        except Unevaluable as error:
            return RuleResult("unevaluable", part, f"{part}: {str(error).rstrip('.')}")
        if match is MatchResult.YES:
            found = MATCHED
        elif match is MatchResult.NO:
            found = RuleResult("unmatched", part)
        else:
            cause = getattr(value, "cause", None)
            cause = cause or f"the command line in {part} cannot be read in full"
            found = RuleResult("unreadable", part, cause)
        if not is_view(call, value):
            return found
        culprit = functools.partial(value.culprit, self.matcher, call, broad=broad)
        return attrs.evolve(found, culprit=culprit)


_ANY: tuple[Status, ...] = ("matched", "unevaluable", "unreadable", "unmatched")
_ALL: tuple[Status, ...] = ("unmatched", "unreadable", "unevaluable", "matched")


@attrs.frozen(eq=False, repr=False)
class Rule:
    id: str
    verb: Verdict
    tools: Globs
    principals: Globs | None
    targets: Globs | None
    arguments: tuple[ArgumentTest, ...]
    when: "Expression | None"
    message: str | None
    terms: ApprovalTerms
    # As it was written, with positions.
    entry: "Entry"

    def matches_every_call(self, is_changed: bool) -> bool:
        """Of its tools and principals. `is_changed` is what `tool_changed` would be."""
        if self.targets or self.arguments:
            return False
        when = (self.entry.text("when") or "").strip()
        return self.when is None or (is_changed and when == "tool_changed")

    def test(self, call: PolicyInput, reads: HistoryReads) -> RuleResult:
        """A part that surely fails settles it, even if another cannot be evaluated."""
        if self.principals and not self.principals.match(call.principal):
            return _OTHER_PRINCIPAL
        so_far = MATCHED
        if self.targets:
            if call.target is None:
                so_far = _NO_TARGET
            elif not self.targets.match(call.target):
                return _OTHER_TARGET
        for argument in self.arguments:
            so_far = _both(so_far, argument.test(call, broad=self.verb != "allow"))
            if so_far.status == "unmatched":
                return so_far
        try:
            return so_far if self.when is None or self.when.holds(call, reads) else _FALSE
        except Unreadable as error:
            return _both(so_far, RuleResult("unreadable", "when", str(error)))
        except Unevaluable as error:
            cause = str(error)
            if self.when and self.when.fact_names and not re.search(r"^args\b|\bfacts\b", cause):
                cause += ", and the rule reads facts"  # which keeps the cause from the model
            return _both(so_far, RuleResult("unevaluable", "when", cause))
        except FactPending:  # whichever answer is best for the call
            return _FALSE if self.verb == "deny" else so_far


def _both(first: RuleResult, second: RuleResult) -> RuleResult:
    if first is MATCHED:
        return second
    return first if _ALL.index(first.status) <= _ALL.index(second.status) else second


def is_same_person(first: str, second: str) -> bool:
    return person(first) == person(second)


def may_approve(
    terms: Iterable[ApprovalTerms], approver: str, principals: Iterable[str]
) -> str | None:
    """Why `approver` may not answer a request made for `principals`, or None if they may."""
    is_requester = any(is_same_person(approver, each) for each in principals)
    for term in terms:
        if term.approvers and not cached(tuple(term.approvers)).match(approver):
            return visible(
                f"{approver} is not among the approvers of the rule '{term.rule}' "
                f"({', '.join(term.approvers)})."
            )
        if is_requester and not term.self_approval:
            return visible(
                f"{approver} made the request, and the rule '{term.rule}' wants a second person."
            )
    return None
