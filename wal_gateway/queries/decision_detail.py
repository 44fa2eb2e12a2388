"""Why a call was decided as it was."""

from typing import Any

import attrs

from wal_gateway.authority.actions import require_action
from wal_gateway.authority.decision_inputs import policy_of, recall
from wal_gateway.errors import GatewayError
from wal_gateway.policy import Explanation, PolicyInput, recorded_history
from wal_gateway.records import kinds
from wal_gateway.store import View


def explained(call: PolicyInput, explanation: Explanation) -> dict[str, Any]:
    decision = explanation.decision
    return {
        "tool": call.tool,
        "principal": call.principal,
        "decision": decision.verdict,
        "rule": decision.rule,
        "reason": decision.reason,
        "message": decision.message,
        "facts": dict(decision.facts),
        "findings": [attrs.asdict(finding) for finding in explanation.findings],
    }


def explain_action(view: View, action_id: int) -> dict[str, Any]:
    """An action's last decision, made again from the policy text and the facts of its day."""
    action = require_action(view, action_id)
    assert action.decision_seq is not None
    record = view.record(action.decision_seq)
    assert isinstance(record.body, kinds.Decided)
    recalled = recall(view, record)
    policy = policy_of(view, record.body, recalled.base_dir) if recalled else None
    if recalled is None or policy is None:
        raise GatewayError(
            f"The payloads of action {action_id} are gone, so its decision cannot be made again. "
            f"`wal-gateway show {action_id}` has the decision and its rule."
        )
    history = recorded_history(recalled.read)
    explanation = policy.explain(recalled.call, history, charge=recalled.charge)
    return explained(recalled.call, explanation) | {
        "action_id": action_id,
        "policy_digest": policy.digest,
        "sources": {source.name: source.text for source in policy.sources},
    }
