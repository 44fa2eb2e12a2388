"""From the rules and limits for one tool to a decision."""

import re
from collections.abc import Sequence

import attrs

from wal_gateway.policy.facts import FactPending
from wal_gateway.policy.globs import in_scope
from wal_gateway.policy.history_reads import HistoryReads
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.model import ApprovalTerms, Charge, Decision, PolicyInput, Verdict
from wal_gateway.policy.rules import Rule, RuleResult

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_OPENINGS = {"deny": "The call to {} was denied", "ask": "The call to {} needs approval"}
_DEFAULT_TERMS = ApprovalTerms(None)

_Hit = tuple[Rule | Limit, RuleResult]


@attrs.frozen(eq=False, repr=False)
class RuleSet:
    """Each list is in order of id, so that the order of the files never shows."""

    denies: tuple[Rule, ...]
    asks: tuple[Rule, ...]
    allows: tuple[Rule, ...]
    limits: tuple[Limit, ...]
    default: Verdict

    def decide(self, call: PolicyInput, reads: HistoryReads, *, charge: bool) -> Decision:
        errors: dict[str, str] = {}
        if call.scopes and not in_scope(call.tool, call.scopes):
            message = f"{_opening('deny', call)}: it is not among the tools given to this run."
            decision = Decision("deny", None, "narrowed", message)
        else:
            decision = self._by_rules(call, reads, errors)
        for principal in call.outer_principals:
            if decision.verdict != "deny" and principal != call.principal:
                outer = self._by_rules(attrs.evolve(call, principal=principal), reads, errors)
                decision = _stricter(decision, outer)
        if charge and self.limits:
            decision = self._within_limits(decision, call, reads, errors)
        decision.errors, decision.read = errors, reads.read
        return decision

    def could_run(self, principal: str, is_changed: bool) -> bool:
        def binding(*rules: Rule) -> list[Rule]:
            return [r for r in rules if not r.principals or r.principals.match(principal)]

        if any(rule.matches_every_call(is_changed) for rule in binding(*self.denies)):
            return False
        return self.default == "ask" or bool(binding(*self.asks, *self.allows))

    def _by_rules(self, call: PolicyInput, reads: HistoryReads, errors: dict[str, str]) -> Decision:
        unreadable: list[_Hit] = []
        if self.denies and (hits := _hits(self.denies, call, reads, errors, unreadable)):
            return _refusal("deny", hits, call)
        if self.asks and (hits := _hits(self.asks, call, reads, errors, unreadable)):
            return _refusal("ask", hits + unreadable, call)
        doubts: list[_Hit] = []
        missed: list[tuple[Rule, RuleResult]] = []
        for rule in self.allows:
            outcome = rule.test(call, reads)
            if outcome.status == "matched":
                if unreadable:
                    return _refusal("ask", unreadable, call)
                return Decision("allow", rule.id, "rule")
            if outcome.cause:
                errors[rule.id] = outcome.cause
                doubts.append((rule, outcome))
            elif (outcome.part or "").startswith("args."):
                missed.append((rule, outcome))
        decision = self._by_default(call, doubts, unreadable)
        # What one of several allows lacks, another may have.
        culprit = missed[0][1].culprit() if len(missed) == 1 else None
        advice = [rule.message for rule, _ in missed if rule.message]
        decision.message = " ".join(filter(None, [decision.message, culprit, *advice[:3]]))
        return decision

    def _by_default(
        self, call: PolicyInput, doubts: list[_Hit], unreadable: list[_Hit]
    ) -> Decision:
        message = f"{_opening(self.default, call)}: no rule allows it."
        for rule, outcome in doubts[:3]:
            message += f" The rule '{rule.id}' could not be evaluated: {_for_model(outcome)}."
        for _, outcome in unreadable[:1]:
            message += f" Also, {_for_model(outcome)}.{_culprit(outcome)}"
        terms = (_DEFAULT_TERMS, *(rule.terms for rule, _ in unreadable))
        return Decision(
            self.default, None, "default", message, terms=terms if self.default == "ask" else ()
        )

    def _within_limits(
        self, decision: Decision, call: PolicyInput, reads: HistoryReads, errors: dict[str, str]
    ) -> Decision:
        """A denied call has charges too, as it starts all the same in observe mode."""
        charges: list[Charge] = []
        hits: dict[Verdict, list[_Hit]] = {}
        for limit in self.limits:
            try:
                outcome, spent = limit.test(call, reads)
            except FactPending:  # there may be room
                continue
            charges += spent
            if outcome.cause:
                errors[limit.id] = outcome.cause
            if outcome.status != "unmatched":
                hits.setdefault(limit.verb, []).append((limit, outcome))
        for verdict, passed in hits.items():
            decision = _stricter(decision, _refusal(verdict, passed, call))
        decision.charges = tuple(charges)
        return decision


def _hits(
    rules: Sequence[Rule],
    call: PolicyInput,
    reads: HistoryReads,
    errors: dict[str, str],
    unreadable: list[_Hit],
) -> list[_Hit]:
    hits: list[_Hit] = []
    for rule in rules:
        outcome = rule.test(call, reads)
        if outcome.status != "unmatched":
            (unreadable if outcome.status == "unreadable" else hits).append((rule, outcome))
            if outcome.cause:
                errors[rule.id] = outcome.cause
    return hits


def _refusal(verdict: Verdict, hits: list[_Hit], call: PolicyInput) -> Decision:
    """A rule that plainly matched explains more than one that could not be evaluated."""
    decider, outcome = next((hit for hit in hits if hit[1].status == "matched"), hits[0])
    terms = tuple(each.terms for each, _ in hits) if verdict == "ask" else ()
    decision = Decision(verdict, decider.id, "rule", _opening(verdict, call), terms=terms)
    named = f"the {'limit' if isinstance(decider, Limit) else 'rule'} '{decider.id}'"
    if outcome.status == "unevaluable" or outcome.status == "unreadable":
        decision.reason = outcome.status
        decision.message += f", as {named} could not be evaluated: {_for_model(outcome)}."
    elif isinstance(decider, Limit):
        decision.reason = "limit"
        decision.message += f": it would pass {named}."
    else:
        decision.message += f" {'by' if verdict == 'deny' else 'under'} {named}."
    decision.message += _culprit(outcome)
    # What a deny says would mislead about a line that it may well not match.
    is_misleading = outcome.status == "unreadable" and decider.verb == "deny"
    if isinstance(decider, Rule) and decider.message and not is_misleading:
        decision.message += f" {decider.message}"
    return decision


def _for_model(outcome: RuleResult) -> str | None:
    """That a fact lacks a field, or is null, is itself something that the model must not learn."""
    if re.search(r"(?<![\w.])facts\b", outcome.cause or ""):
        return "a fact that it needs is not available"
    return outcome.cause


def _culprit(outcome: RuleResult) -> str:
    return f" {found}" if (found := outcome.culprit()) else ""


def _stricter(first: Decision, second: Decision) -> Decision:
    if first.verdict == second.verdict == "ask":
        first.terms = tuple(dict.fromkeys(first.terms + second.terms))
    return second if _STRICTNESS[second.verdict] > _STRICTNESS[first.verdict] else first


def _opening(verdict: Verdict, call: PolicyInput) -> str:
    return _OPENINGS[verdict].format(call.tool)
