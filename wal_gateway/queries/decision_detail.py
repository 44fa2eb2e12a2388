"""The query that says why a call was decided as it was."""

from typing import Any

import attrs

from wal_gateway.authority import halts
from wal_gateway.authority.actions import require_action
from wal_gateway.authority.decision_inputs import policy_of, recall
from wal_gateway.errors import GatewayError
from wal_gateway.policy import Explanation, PolicyInput, RecordedHistory
from wal_gateway.policy.engine import Finding
from wal_gateway.queries.catalog import query
from wal_gateway.queries.history_notes import history_notes
from wal_gateway.records import kinds, values
from wal_gateway.store import Store


@attrs.frozen
class LookedUp:
    name: str
    value: Any
    # Why there is no value.
    failure: str | None


@attrs.frozen
class DecisionDetail:
    tool: str
    principal: str
    decision: str
    rule: str | None
    reason: str
    message: str | None
    facts: dict[str, Any]
    findings: list[Finding]
    # These are there for a decision that a log has recorded.
    action_id: int | None = None
    policy_digest: str | None = None
    sources: dict[str, str] | None = None
    history: list[str] | None = None
    # The tool's `facts:`. The field `facts` is what the decision read of the log.
    looked_up: list[LookedUp] = attrs.field(factory=list)

    @classmethod
    def of(cls, call: PolicyInput, explanation: Explanation) -> "DecisionDetail":
        decision = explanation.decision
        return cls(
            tool=call.tool,
            principal=call.principal,
            decision=decision.verdict,
            rule=decision.rule,
            reason=decision.reason,
            message=decision.message,
            facts=dict(decision.read),
            findings=list(explanation.findings),
            looked_up=[
                LookedUp(name, values.displayable(values.to_tree(fact.value)), fact.failure)
                for name, fact in call.facts.items()
            ],
        )


@query(reveals=lambda detail: [detail.action_id])
def policy_explain(store: Store, *, action_id: int) -> DecisionDetail:
    """An action's last decision, made again from the policy and the inputs of its day."""
    with store.read() as view:
        action = require_action(view, action_id)
        assert action.decision_seq is not None
        record = view.record(action.decision_seq)
        assert isinstance(record.body, kinds.Decided)
        if record.body.reason == halts.REASON:
            message = f"Halt {record.body.constraints['halt_id']} denied it, so no rule was read."
            head = action.tool, action.principal, "deny", None, halts.REASON, message
            return DecisionDetail(*head, {}, [], action_id, record.body.policy_digest, {})
        recalled = recall(view, record)
        policy = policy_of(view, record.body, recalled.base_dir) if recalled else None
    if recalled is None or policy is None:
        raise GatewayError(
            f"The payloads of action {action_id} are gone, so its decision cannot be made again. "
            f"`wal-gateway show {action_id}` has the decision and its rule."
        )
    history = RecordedHistory(recalled.read)
    explanation = policy.explain(recalled.call, history, charge=recalled.charge)
    return attrs.evolve(
        DecisionDetail.of(recalled.call, explanation),
        action_id=action_id,
        policy_digest=policy.digest,
        sources=policy.rule_texts,
        history=history_notes(recalled.read) or None,
    )
