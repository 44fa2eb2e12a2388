"""All that a person needs in order to judge one action."""

import itertools
from collections.abc import Iterable

import attrs

from wal_gateway.authority import approvals
from wal_gateway.authority.decision_inputs import recall
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.policy import ApprovalTerms, Policy, may_approve, recorded_history
from wal_gateway.policy.diagnostics import Position
from wal_gateway.queries import action_status, answers, limit_usage
from wal_gateway.queries.decision_detail import explained
from wal_gateway.records import kinds, states, values
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

MAX_CASES = 50
# Of an action that has been repeated very often, the first and the last so many are shown.
_RECORDS_AT_EACH_END = 100
_EXCERPT_LINES = 40


def cases(store: Store, action_ids: list[int], by: str, brief: bool, max_bytes: int) -> list[Json]:
    action_status.require_ids(action_ids, MAX_CASES)
    found = []
    with store.read() as view:
        standings = action_status.Standings(store, view)
        for action_id in action_ids:
            action = action_status.action_in(view, action_id)
            decided = approvals.asked(view, action)
            case = answers.summary(action) | {
                "standing": standings.of(action),
                "version": action_status.version(action),
                "args": _value(view, action.id, max_bytes),
                "decision": attrs.asdict(decided),
                "explanation": _explanation(view, action, decided, standings.now, brief),
                "request": _request(view, action, decided, by, standings.now),
                "may_be_running": action.may_be_running,
                "error_type": action.error_type,
            }
            found.append(case if brief else case | _history(view, action, max_bytes))
    return found


def _value(view: View, seq: int | None, max_bytes: int) -> Json | None:
    """With its tags, which `show` drops: 5 is not "5", and a secret is not the text "<secret>"."""
    payload = view.payload(seq)
    if payload is None:
        return None
    size = {"bytes": len(payload)}
    return size if len(payload) > max_bytes else size | {"tree": values.load(payload)}


def _history(view: View, action: ActionRow, max_bytes: int) -> Json:
    story = answers.story(view, action.id, with_values=True)
    records, half = story["records"], _RECORDS_AT_EACH_END
    return {
        "records": records[:half] + records[half:][-half:],
        "records_left_out": max(len(records) - 2 * half, 0),
        "notes": story["notes"],
        "has_result": action.result_seq is not None,
        "result": _value(view, action.result_seq, max_bytes),
    }


def _request(
    view: View, action: ActionRow, decided: kinds.Decided, by: str, now: int
) -> Json | None:
    if action.phase not in (*states.PENDING, "rejected"):
        return None
    terms = [ApprovalTerms(**term) for term in decided.constraints["approvals"]]
    requesters = (*view.index.run(action.run_id).outer_principals, action.principal)
    return {
        "approvers": [list(term.approvers) for term in terms if term.approvers],
        "self_approval": all(term.self_approval for term in terms),
        "expires_at": answers.expiry(view, action),
        "has_expired": now >= (action.expires_at or 0),
        "cannot_approve": may_approve(terms, by, requesters),
        "cannot_reject": may_approve(terms, by, ()),
    }


def _explanation(
    view: View, action: ActionRow, decided: kinds.Decided, now: int, brief: bool
) -> Json:
    """The last decision, made again. If that cannot be done, only `problem` is there."""
    assert action.decision_seq is not None
    try:
        recalled = recall(view, view.record(action.decision_seq))
        policy = limit_usage.stored_policy(view, decided.policy_digest)
        if recalled is None or policy is None:
            return {"problem": "Its values have been erased, so it cannot be made again."}
        history = recorded_history(recalled.read)
        explanation = policy.explain(recalled.call, history, charge=recalled.charge)
    except GatewayError as error:
        return {"problem": str(error)}
    told = explained(recalled.call, explanation)
    rules = {rule.id: rule.entry.position for rule in policy.contents.rules}
    limits = {limit.id: limit for limit in policy.contents.limits}
    for finding in told["findings"]:
        name = finding["id"]
        position = rules[name] if finding["kind"] == "rule" else limits[name].entry.position
        finding["excerpt"] = _excerpt(policy, position)
    uses = [
        limit_usage.use_of(view, limits[charge.limit], charge.bucket, now)
        | {"amount": charge.amount, "used_then": recalled.read["used"][charge.limit][charge.bucket]}
        for charge in explanation.decision.charges
    ]
    sources = {} if brief else {source.name: source.text for source in policy.sources}
    return told | {"limits": uses, "sources": sources}


def _excerpt(policy: Policy, position: Position) -> Json:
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
    return {"file": position.file, "line": position.line, "lines": lines[:_EXCERPT_LINES] + cut}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
