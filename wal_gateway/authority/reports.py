"""Recording what became of a permit. Each report may arrive late, or twice."""

import hashlib
import json
from collections.abc import Callable

from wal_gateway.authority import runs
from wal_gateway.authority.messages import Finish, Leave, Report, Verdict, Withdraw
from wal_gateway.records import kinds, states, values
from wal_gateway.records.keys import Keys
from wal_gateway.records.values.tags import TAG
from wal_gateway.store import Transaction
from wal_gateway.store.high_water_mark import LogRewound
from wal_gateway.store.index import rows


def recorder(report: Report, keys: Keys, is_trusted: bool) -> Callable[[Transaction], None]:
    """The job that records a report. Large results are hashed here, outside the log's lock."""
    if isinstance(report, Withdraw):
        return lambda transaction: _withdraw(transaction, report)
    if isinstance(report, Leave):
        return lambda transaction: runs.leave(transaction, report)
    if isinstance(report, Finish) and report.paused:
        return lambda transaction: _pause(transaction, report)
    result_hash = content_hash = payload = None
    if report.result is not None:
        tree = report.result.tree
        canonical, payload = values.canonical(tree), values.dump(tree)
        result_hash, content_hash = keys.digest(canonical), _digest_content(keys, tree, canonical)
    elif report.error is not None:
        payload = json.dumps({"text": report.error[1]}).encode()
    error_type = report.error[0] if report.error else None
    if isinstance(report, Verdict):
        verdict = kinds.HookEnded(
            report.attempt, report.finding, result_hash, error_type, content_hash
        )
        verdict.untrusted = report.finding == "applied" and not is_trusted
        return lambda transaction: _conclude(transaction, report, verdict, payload)
    ended = kinds.Ended(
        report.attempt,
        report.outcome,
        report.duration_millis,
        result_hash,
        error_type,
        report.outcome != "succeeded"
        or (report.result is not None and not values.holds_secret(report.result.tree)),
        report.retrying,
        report.still_running,
        content_hash,
        report.keeps_key,
        report.deferral,
        untrusted=report.outcome == "succeeded" and not is_trusted,
    )
    return lambda transaction: _finish(transaction, report, ended, payload)


def _digest_content(keys: Keys, tree: values.Json, canonical: bytes) -> str | None:
    """Text and bytes are hashed as a file holding them would be."""
    if tree is None:
        return None
    is_tagged_text = isinstance(tree, dict) and tree.get(TAG) in ("bytes", "str")
    content = values.plain(tree) if is_tagged_text else tree
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogatepass")
    return keys.digest(
        hashlib.sha256(content if isinstance(content, bytes) else canonical).digest()
    )


def _own_action(transaction: Transaction, report: Finish | Verdict) -> rows.ActionRow:
    action = transaction.index.find_action(report.action_id)
    if (
        action is None
        or report.idempotency_key not in (None, action.idempotency_key)
        or report.attempt > action.attempt
    ):
        raise LogRewound(
            f"The log's action {report.action_id} is not the one that this report is about, so "
            "nothing was recorded. The log may have gone back, as after a failover or a restore."
        )
    return action


def _finish(
    transaction: Transaction, report: Finish, ended: kinds.Ended, payload: bytes | None
) -> None:
    action = _own_action(transaction, report)
    if report.still_running:
        is_news = action.phase == "running" and action.attempt == report.attempt
    else:
        is_news = action.reported_attempt != report.attempt
    if is_news:
        transaction.note(action, ended, payload)
    if not report.delivered and action.phase == "succeeded" and not action.undelivered:
        transaction.note(action, kinds.Undelivered())
    earlier = action
    while action.phase == "succeeded" and earlier.inherits is not None:
        earlier = transaction.index.action(earlier.inherits)
        if action.effect != "write" and states.can_take(earlier.phase, "supersede"):
            transaction.note(earlier, kinds.Superseded(earlier.attempt, action.id))


def _pause(transaction: Transaction, report: Finish) -> None:
    action = _own_action(transaction, report)
    if action.phase in ("running", "overdue") and action.attempt == report.attempt:
        transaction.note(action, kinds.Paused(report.attempt))


def _withdraw(transaction: Transaction, report: Withdraw) -> None:
    for action in transaction.index.watched(rows.OPEN, report.owner):
        if action.request != report.request or action.phase not in states.OWNED - {"overdue"}:
            continue
        if action.phase == "running" and action.attempt > 1:
            # An earlier attempt did run, so the action cannot go back to `not_started`.
            transaction.note(action, kinds.Ended(action.attempt, "not_applied", 0))
        else:
            transaction.note(action, kinds.Abandoned("withdrawn"))


def _conclude(
    transaction: Transaction, report: Verdict, verdict: kinds.HookEnded, payload: bytes | None
) -> None:
    action = _own_action(transaction, report)
    holds_it = (action.owner, action.request) == (report.owner, report.request)
    # An answer to a claim that has since been lost is stale, unless it is one that stays true.
    stays_true = (report.finding, action.phase) in (
        ("applied", "unknown"),
        ("applied", "reconciling"),
        ("applied", "failed"),
        ("applied", "rechecking"),
        ("compensated", "undo_unknown"),
    )
    if not (stays_true or (holds_it and action.phase in states.IN_A_HOOK)):
        return
    transaction.note(action, verdict, payload)
    if action.phase not in states.UNSETTLED:
        return
    if report.finding == "hook_failed" and report.final:
        transaction.note(action, kinds.Quarantined("hook_failed"))
    elif report.finding == "too_early" and action.may_be_running and action.deadline is None:
        transaction.note(action, kinds.Quarantined("may_be_running"))
