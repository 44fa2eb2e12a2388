"""An action's records, in words."""

from collections.abc import Mapping
from typing import Any

Fields = Mapping[str, Any]

QUARANTINE_REASONS = {
    "no_hook": "the tool has no hook that could settle it",
    "tool_gone": "the program has no such tool any more",
    "hook_failed": "its hook failed",
    "crashes": "it was cut off three times in a row",
    "denied": "today's policy denies another attempt",
    "may_be_running": "its process may still be running",
    "retries": "recovery ran it again five times, and never learned how it ended",
    "undo_unknown": "its compensation started and did not finish",
}
# Why a call was held, by the row of `records.holds.TABLE` that matched it.
HOLD_REASONS = {
    "key": "it had the same key",
    "unknown": "its arguments were equal, and this outcome was unknown",
    "unknown_renamed": "it gave a newer tool equal arguments, and this outcome was unknown",
    "unknown_reworded": "only its free text differed, and this outcome was unknown",
    "unknown_changed": "it gave a changed tool the same values, and this outcome was unknown",
    "rejected": "its arguments were identical, and this was rejected",
    "failed": "its arguments were equal, and this may have acted before it failed",
    "succeeded": "its arguments were equal, and this had succeeded unseen by its caller",
    "succeeded_late": "its arguments were equal, and this had turned out to have succeeded",
    "succeeded_renamed": "it gave a newer tool equal arguments, and this had succeeded",
    "succeeded_reworded": "only its free text differed, and this had succeeded unseen",
}
_HANDED_ON = ("result", "same_request")
_RELEASES = {
    "again": "the program said so with again()",
    "person": "a person said yes",
    "model": "the model was told, and asked again",
}
_SENTENCES = {
    "approval.decided": "{answer} by {by}",
    "approval.endorsed": "approved by {by}, and another person must too",
    "credential.resolved": "as {credential}",
    "tool.started": "attempt {attempt}",
    "tool.digested": "its log was migrated while it was open",
    "tool.paused": "attempt {attempt} stopped to wait for a person",
    "tool.undelivered": "its caller was interrupted before it got the result",
    "tool.halted": "halt {halt_id} kept it from starting",
    "tool.abandoned": "{reason}",
    "recovery.lost": "its process went away",
    "recovery.started": "{hook} hook",
    "recovery.verdict": "{verdict}",
    "recovery.settling": "waiting until no request can still land",
    "recovery.resolved": "{verdict}, says {by}",
    "recovery.superseded": "action {successor} succeeded under its idempotency key",
    "operator.remark": "{by} gave a reason",
}


def narrate(record: Fields, notes: Mapping[str, str]) -> str:
    kind = record["kind"]
    if kind == "policy.decision":
        words = _decision(record)
    elif kind == "tool.intent":
        words = _intent(record)
    elif kind == "tool.replayed":
        words = _repeat(record)
    elif kind == "tool.started" and record.get("tool"):
        words = f"attempt {record['attempt']}, under the name {record['tool']}"
    elif kind == "tool.outcome":
        words = f"{record['outcome']} after {record['duration_millis']:,} ms"
    elif kind == "recovery.quarantined":
        words = QUARANTINE_REASONS[record["reason"]]
    else:
        words = _SENTENCES.get(kind, "").format_map(record)
    return ": ".join(filter(None, [words, record.get("error_type"), notes.get(str(record["seq"]))]))


def is_hold(record: Fields) -> bool:
    """Whether the record is of a call that its action stopped."""
    is_refused = record["kind"] == "tool.replayed" and record["answer"] not in _HANDED_ON
    return is_refused and record.get("hold") in HOLD_REASONS


def deliberate(intent: Fields) -> str | None:
    """Which actions it repeats on purpose, and on whose word."""
    if not (repeats := intent.get("repeats")):
        return None
    word = _RELEASES.get(intent.get("release") or "", "its caller said so")
    if intent.get("released_by"):
        did = "was asked at the host's prompt" if intent["release"] == "prompt" else "said yes"
        word = f"{intent['released_by']} {did}"
    return f"action{'s' * (len(repeats) > 1)} {', '.join(map(str, repeats))}, as {word}"


def _intent(record: Fields) -> str:
    words = f"{record['effect']} call asked for"
    if repeats := deliberate(record):
        words += f"; it repeats {repeats}"
    if record.get("inherits"):
        words += f"; it carries the idempotency key of action {record['inherits']}"
    return words


def _repeat(record: Fields) -> str:
    if is_hold(record):
        words = f"held a call in the run {record['run_id']}: {HOLD_REASONS[record['hold']]}"
        return f"{words}; the result was not shown to it" if record.get("withheld") else words
    return f"a repeat in the run {record['run_id']} was answered from the log: {record['answer']}"


def _decision(record: Fields) -> str:
    rule, reason = record["policy_rule"], record["reason"]
    source = f"the {'limit' if reason == 'limit' else 'rule'} {rule}"
    if rule is None:
        source = "the run's tools=" if reason == "narrowed" else "default"
    if reason == "halted":
        source = f"halt {record['constraints']['halt_id']}"
    words = f"{record['decision']}, by {source}"
    if record.get("approved_by"):
        words += f"; approved by {record['approved_by']}"
    if record.get("put_to"):
        words += f"; put to {record['put_to']} at the host's prompt"
    if not record.get("enforced", True):
        words += " (observed, not enforced)"
    for failed, why in record.get("errors", {}).items():
        words += f"; {failed} could not be evaluated: {why}"
    return words
