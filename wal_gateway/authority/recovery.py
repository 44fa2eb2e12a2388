"""What recovery, rollback and operators do about an action. See docs/recovery.md."""

from typing import Literal

from wal_gateway.authority import answers, approvals, halts
from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Summary, remark, require_action
from wal_gateway.authority.back_off import MAX_TRIES, Tries
from wal_gateway.authority.callers import AccessScope
from wal_gateway.authority.context import StepContext
from wal_gateway.authority.owners import Owners, count_silent
from wal_gateway.errors import GatewayError
from wal_gateway.records import kinds, states, values
from wal_gateway.store import Prerequisite, Transaction, View
from wal_gateway.store.index import rows
from wal_gateway.store.index.rows import ActionRow

_Move = kinds.Hook | kinds.QuarantineReason | Literal["abandon", "run_again", "wait"]

MAX_CRASHES = 3
# These say only that nothing could settle the action then. A hook that can is still asked.
_PROVISIONAL_QUARANTINES = (None, "no_hook", "tool_gone", "may_be_running")
# They wait for it to be lifted. An attempt that was denied may have been denied by the halt.
_STOPPED_BY_A_HALT = ("run_again", "compensate", "denied")


def survey(
    transaction: Transaction, owners: Owners, request: m.Survey, access: AccessScope
) -> m.Surveyed:
    """Bring the log up to date with deaths and with time. No tool or hook is needed for this."""
    owners.notice_losses(transaction, request.owner)
    for action in transaction.index.watched(rows.OPEN):
        approvals.let_lapse(transaction, action)
    since = request.since or transaction.leases.clock()
    return m.Surveyed(since, count_silent(transaction, since, request.owner, access))


def is_held_by(action: ActionRow, request: m.Admit | m.Settle | m.Undo) -> bool:
    holder = action.owner, action.request
    return action.phase in states.OWNED and holder == (request.owner, request.request)


def needs_operator(action: ActionRow) -> bool:
    return action.quarantine not in _PROVISIONAL_QUARANTINES


def bears_repeats(action: ActionRow, capabilities: m.ToolCapabilities) -> bool:
    """Both then and now: an attempt made as a plain write may have carried no idempotency key."""
    return "write" not in (action.effect, capabilities.effect)


def settle(context: StepContext, request: m.Settle) -> m.Permit | m.RunAgain | Prerequisite | None:
    transaction, capabilities = context.transaction, request.abilities
    action = transaction.index.action(request.action_id)
    move: _Move
    if is_held_by(action, request):  # its first reply was lost
        move = "reconcile" if action.phase == "reconciling" else "compensate"
    elif action.phase in states.UNSETTLED and not needs_operator(action):
        move = _next_move(action, request, transaction.now)
        if move in _STOPPED_BY_A_HALT and halts.covering(
            transaction, action, request.tool, action.run_id
        ):
            can_ask = capabilities and capabilities.reconcile and action.phase == "unknown"
            move = "reconcile" if can_ask else "wait"
        if (paced := _paced(transaction, action, request, move)) is None:
            return None
        move = paced
    else:
        return None
    if move == "run_again":
        return m.RunAgain()
    if move == "reconcile" or move == "compensate":
        assert capabilities is not None
        answer = start_hook(context, action, move, request, capabilities)
        if not isinstance(answer, m.Refusal):
            return answer
        if request.first_pause is not None and action.quarantine is not None:
            return None
        move = "no_hook"  # for want of its credential, which the next recovery may have
    if move == "abandon":
        transaction.note(action, kinds.Abandoned("read"))
    elif move == "wait":
        if action.disposition != "settling":
            transaction.note(action, kinds.Deferred())
    elif action.quarantine != move:
        transaction.note(action, kinds.Quarantined(move))
    return None


def _next_move(action: ActionRow, request: m.Settle, now: int) -> _Move:
    capabilities = request.abilities
    if action.is_read and action.phase == "unknown":
        return "abandon"
    if action.crashes_in_a_row >= MAX_CRASHES:
        return "crashes"
    if capabilities is None:
        return "tool_gone"
    if action.phase == "undo_unknown":
        return "compensate" if capabilities.compensate_unknown else "undo_unknown"
    may_run = capabilities.run_again and not request.retry_was_denied
    if may_run and bears_repeats(action, capabilities):
        return "run_again"
    if capabilities.reconcile:
        return "reconcile"
    if not capabilities.compensate_unknown:
        return "denied" if request.retry_was_denied else "no_hook"
    quiet = quiet_from(action, capabilities)
    if quiet is None:
        return "may_be_running"
    return "compensate" if now >= quiet else "wait"


def _paced(
    transaction: Transaction, action: ActionRow, request: m.Settle, move: _Move
) -> _Move | None:
    """What unattended recovery does in place of a move. None is nothing, for now."""
    capabilities = request.abilities
    if request.first_pause is None:
        return move
    if capabilities is None or move not in ("run_again", "reconcile", "compensate"):
        # Workers with different tools would take turns to give their own reason.
        return None if action.quarantine and move in _PROVISIONAL_QUARANTINES else move
    tries = Tries.of(transaction, action)
    if move == "run_again" and tries.attempts >= MAX_TRIES:
        move = "reconcile" if capabilities.reconcile else "retries"
    if move != "run_again" and tries.failures >= MAX_TRIES:
        return "hook_failed"
    if action.quarantine == "may_be_running" and tries.last_finding == "too_early":
        return None  # an operator has been told, and would be told again after each answer
    due = tries.next_at(request.first_pause, quiet_from(action, capabilities))
    return move if move == "retries" or transaction.now >= due else None


def unsettled(view: View, access: AccessScope) -> list[Summary]:
    """The actions that a further step of recovery might settle."""
    return [
        Summary.of(action)
        for action in view.index.watched(rows.UNSETTLED)
        if not needs_operator(action) and access.has_action(view, action)
    ]


def quiet_from(action: ActionRow, capabilities: m.ToolCapabilities) -> int | None:
    """When no request of the action can land any more, or None if nothing bounds that."""
    since = action.changed_at
    if action.may_be_running:
        if action.deadline is None:
            return None
        since = max(since, action.deadline)
    return since + int(capabilities.settle_after * 1e6)


def start_hook(
    context: StepContext,
    action: ActionRow,
    hook: kinds.Hook,
    request: m.Admit | m.Settle | m.Undo,
    capabilities: m.ToolCapabilities,
) -> m.Permit | m.Refusal | Prerequisite:
    credential = context.credential(action, request.tool)
    if not isinstance(credential, m.Credential):
        return credential
    if action.phase not in states.OWNED:
        by = request.by if isinstance(request, m.Undo) else None
        mark = kinds.HookStarted(action.attempt, hook, request.owner, request.request, by)
        context.start(action, credential, mark)
    granted = context.permit(action, credential, context.deadline(capabilities.timeout))
    quiet = quiet_from(action, capabilities)
    granted.hook = hook
    granted.conclusive = quiet is not None and context.transaction.now >= quiet
    return granted


def undo(context: StepContext, request: m.Undo) -> m.Permit | m.Refusal | Prerequisite | None:
    action = context.transaction.index.action(request.action_id)
    is_repeat = is_held_by(action, request)
    if action.phase != "succeeded" and not is_repeat:
        return None
    capabilities = m.ToolCapabilities(timeout=request.timeout)
    answer = start_hook(context, action, "compensate", request, capabilities)
    if isinstance(answer, m.Permit) and not is_repeat:
        remark(context.transaction, action, request.by, request.reason)
    return answer


def resolve(transaction: Transaction, request: m.Resolve) -> GatewayError | None:
    action_id, result, by = request.action_id, request.result, request.by
    action = require_action(transaction, action_id)
    result_hash = None if result is None else transaction.keys.digest(values.canonical(result.tree))
    verdict: Literal["applied", "not_applied"] = "applied" if request.applied else "not_applied"
    resolved = kinds.Resolved(action.attempt, verdict, by, result_hash)
    if request.version not in (None, answers.version(action)):
        standing = answers.standing_answer(transaction, action)
        is_recorded = any(record.body == resolved for record in transaction.records_of(action_id))
        if is_recorded and answers.is_resent(standing, verdict, by, request.reason):
            return None
        why = answers.what_changed(action, standing)
        return GatewayError(f"Action {action_id} cannot be resolved: {why}", action_id=action_id)
    is_correction = request.corrects_success and not request.applied and action.phase == "succeeded"
    if not (is_correction or states.can_take(action.phase, "resolve_applied")):
        if any(record.body == resolved for record in transaction.records_of(action_id)):
            return None  # its first reply was lost
        why = f"it is {action.state}, and only an unknown or failed action can be"
        if action.disposition == "resolved":
            why = f"{answers.standing_answer(transaction, action)} already"
        elif action.phase in states.OWNED:
            why = "a live process is at work on it. Wait for that process, or end it"
        return GatewayError(f"Action {action_id} cannot be resolved: {why}.", action_id=action_id)
    transaction.note(action, resolved, None if result is None else values.dump(result.tree))
    remark(transaction, action, by, request.reason)
    return None
