"""The query that gives all that a person needs in order to judge an action."""

import itertools
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.authority import answers, halts
from wal_gateway.authority.approvals import asked, objection
from wal_gateway.authority.decision_inputs import recall
from wal_gateway.errors import GatewayError
from wal_gateway.policy import Policy, RecordedHistory
from wal_gateway.policy.diagnostics import Position
from wal_gateway.policy.engine import Finding
from wal_gateway.policy.fact_specs import FactSpec
from wal_gateway.policy.facts import NOT_LOOKED_UP, Fact
from wal_gateway.policy.model import Charge
from wal_gateway.queries import action_status, limit_usage, related_calls
from wal_gateway.queries.actions import ActionSummary, notes_of, summary_fields
from wal_gateway.queries.approvals import terms_fields
from wal_gateway.queries.catalog import query
from wal_gateway.queries.history_notes import history_notes
from wal_gateway.queries.origins import Origin, origins_of
from wal_gateway.records import kinds, states, values
from wal_gateway.records.record import Record
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

MAX_ACTIONS = 50
# Of an action that has been repeated very often, the first and the last so many are shown.
_RECORDS_AT_EACH_END = 100
_EXCERPT_LINES = 40
# How many held calls are shown in brief, and otherwise.
_FEW_HELD, _MANY_HELD = 3, 50
_BRIEF_FACT_BYTES = 4096


@attrs.frozen
class OversizedValue:
    bytes: int


@attrs.frozen
class StoredValue:
    bytes: int
    # With its tags, which `show` drops: 5 is not "5", and a secret is not the text "<secret>".
    tree: Any


@attrs.frozen
class Approval:
    approvers: list[list[str]]
    self_approval: bool
    expires_at: str | None
    approvals: int
    approved_by: list[str]
    has_expired: bool
    # Why the person who asks may not give that answer.
    cannot_approve: str | None
    cannot_reject: str | None


@attrs.frozen
class Excerpt:
    file: str
    line: int
    lines: list[str]


@attrs.frozen
class QuotedFinding(Finding):
    excerpt: Excerpt


@attrs.frozen
class LimitCharge(limit_usage.LimitUse):
    amount: str
    used_then: str
    # What the limit does, `ask` or `deny`, if the call would pass it with today's totals.
    would_pass: str | None
    # What a bucket that is a digest stands for.
    value: str | None = None


@attrs.frozen
class ShownFact:
    name: str
    lookup: str
    value: StoredValue | OversizedValue | None
    failure: str | None


@attrs.frozen
class Explained:
    facts: dict[str, Any]
    findings: list[QuotedFinding]
    limits: list[LimitCharge]
    looked_up: list[ShownFact]
    history: list[str]
    sources: dict[str, str]


@attrs.frozen
class Unexplained:
    problem: str
    # The rule or the limit that decided, whose text outlasts the action's values.
    excerpt: Excerpt | None = None


@attrs.frozen
class History:
    records: list[dict[str, Any]]
    records_left_out: int
    notes: dict[str, str]
    has_result: bool
    result: StoredValue | OversizedValue | None


@attrs.frozen
class ActionDetail(ActionSummary):
    version: str
    args: StoredValue | OversizedValue | None
    decision: kinds.Decided
    explanation: Explained | Unexplained
    request: Approval | None
    may_be_running: bool
    error_type: str | None
    history: History | None
    answered: list[answers.GivenAnswer]
    held: related_calls.HeldCalls
    rejections: list[related_calls.Rejection]
    origins: list[Origin]


@query(name="console_cases", reveals=lambda details: [detail.id for detail in details])
def action_details(
    store: Store, *, action_ids: list[int], by: str, brief: bool = False, max_bytes: int = 200_000
) -> list[ActionDetail]:
    """All that someone needs to judge each action. Values above `max_bytes` are left out."""
    action_status.require_ids(action_ids, MAX_ACTIONS)
    found = []
    with store.read() as view:
        statuses = action_status.Statuses(store, view)
        for action_id in action_ids:
            action = action_status.action_in(view, action_id)
            decided = asked(view, action)
            records, most_held = view.records_of(action.id), _FEW_HELD if brief else _MANY_HELD
            is_pending = action.phase in states.PENDING
            detail = ActionDetail(
                **summary_fields(action, statuses.of(action)),
                version=answers.version(action),
                args=_value(view, action.id, max_bytes),
                decision=decided,
                explanation=_explanation(view, action, decided, statuses.now, brief),
                request=_approval(view, action, decided, by, statuses.now),
                may_be_running=action.may_be_running,
                error_type=action.error_type,
                history=None if brief else _history(view, action, records, max_bytes),
                answered=answers.answers_in(view, records),
                held=related_calls.held_calls(view, action, records, most_held, max_bytes),
                rejections=related_calls.rejections(view, action) if is_pending else [],
                origins=origins_of(view, action),
            )
            found.append(detail)
    return found


def _value(view: View, seq: int | None, max_bytes: int) -> StoredValue | OversizedValue | None:
    payload = view.payload(seq)
    if payload is None:
        return None
    if len(payload) > max_bytes:
        return OversizedValue(len(payload))
    return StoredValue(len(payload), values.load(payload))


def _history(view: View, action: ActionRow, records: list[Record], max_bytes: int) -> History:
    half = _RECORDS_AT_EACH_END
    shown = records[:half] + records[half:][-half:]
    return History(
        records=[record.fields for record in shown],
        records_left_out=len(records) - len(shown),
        notes=notes_of(view, shown),
        has_result=action.result_seq is not None,
        result=_value(view, action.result_seq, max_bytes),
    )


def _approval(
    view: View, action: ActionRow, decided: kinds.Decided, by: str, now: int
) -> Approval | None:
    if action.phase not in (*states.PENDING, "rejected"):
        return None
    return Approval(
        **terms_fields(view, action, decided),
        has_expired=now >= (action.expires_at or 0),
        cannot_approve=objection(view, action, by, "approved"),
        cannot_reject=objection(view, action, by, "rejected"),
    )


def _explanation(
    view: View, action: ActionRow, decided: kinds.Decided, now: int, brief: bool
) -> Explained | Unexplained:
    """The last decision, made again."""
    assert action.decision_seq is not None
    if decided.reason == halts.REASON:
        return Unexplained(f"Halt {decided.constraints['halt_id']} denied it, so no rule was read.")
    try:
        recalled = recall(view, view.record(action.decision_seq))
        policy = limit_usage.stored_policy(view, decided.policy_digest)
        if recalled is None or policy is None:
            problem = "Its values have been erased, so the decision cannot be made again."
            return Unexplained(problem, _deciding_excerpt(policy, decided) if policy else None)
        history = RecordedHistory(recalled.read)
        explanation = policy.explain(recalled.call, history, charge=recalled.charge)
    except GatewayError as error:
        return Unexplained(str(error))
    limits = {limit.id: limit for limit in policy.contents.limits}
    entries = {"rule": {rule.id: rule.entry for rule in policy.contents.rules}}
    entries["limit"] = {limit.id: limit.entry for limit in limits.values()}
    values = {
        bucket: value
        for buckets in recalled.read.get("buckets", {}).values()
        for value, bucket in buckets.items()
    }

    def charged(charge: Charge) -> LimitCharge:
        limit = limits[charge.limit]
        use = limit_usage.use_of(view, limit, charge.bucket, now, recalled.read)
        total = Decimal(use.used) + Decimal(charge.amount)
        is_passed = action.phase in states.PENDING and use.max and total > Decimal(use.max)
        return LimitCharge(
            **attrs.asdict(use),
            amount=charge.amount,
            used_then=recalled.read["used"][charge.limit][charge.bucket],
            would_pass=limit.verb if is_passed else None,
            value=values.get(charge.bucket),
        )

    return Explained(
        facts=dict(explanation.decision.read),
        history=history_notes(recalled.read),
        looked_up=[
            _shown_fact(spec, recalled.call.facts.get(spec.name, NOT_LOOKED_UP), brief)
            for spec in policy.facts(recalled.call.tool)
        ],
        findings=[
            QuotedFinding(
                **attrs.asdict(finding),
                excerpt=_excerpt(policy, entries[finding.kind][finding.id].position),
            )
            for finding in explanation.findings
        ],
        limits=[charged(charge) for charge in explanation.decision.charges],
        sources={} if brief else policy.rule_texts,
    )


def _shown_fact(spec: FactSpec, fact: Fact, brief: bool) -> ShownFact:
    if fact.failure is not None:
        return ShownFact(spec.name, spec.lookup, None, fact.failure)
    size = len(values.dump(tree := fact.stored["value"]))
    is_too_long = brief and size > _BRIEF_FACT_BYTES
    value = OversizedValue(size) if is_too_long else StoredValue(size, tree)
    return ShownFact(spec.name, spec.lookup, value, None)


def _deciding_excerpt(policy: Policy, decided: kinds.Decided) -> Excerpt | None:
    written = policy.contents.limits if decided.reason == "limit" else policy.contents.rules
    entry = next((each.entry for each in written if each.id == decided.policy_rule), None)
    return None if entry is None else _excerpt(policy, entry.position)


def _excerpt(policy: Policy, position: Position) -> Excerpt:
    """An entry as it was written: its first line, and those indented below it."""
    text = next(source.text for source in policy.sources if source.name == position.file)
    first, *rest = text.replace("\r\n", "\n").split("\n")[position.line - 1 :]
    margin = _indent(first)
    # A first line without the list's dash is level with the entry's other keys.
    depth = margin + first.lstrip().startswith("-")
    # A comment at the margin, such as a line that was switched off, does not end the entry.
    rest = [line for line in rest if _indent(line) >= depth or not line.lstrip().startswith("#")]
    below: Iterable[str] = itertools.takewhile(lambda s: not s.strip() or _indent(s) >= depth, rest)
    lines = "\n".join(line[margin:] for line in (first, *below)).rstrip().split("\n")
    cut = ["…"] if len(lines) > _EXCERPT_LINES else []
    return Excerpt(position.file, position.line, lines[:_EXCERPT_LINES] + cut)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
