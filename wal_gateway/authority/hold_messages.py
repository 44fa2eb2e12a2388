"""What a held call is told: which action holds it, why that matched, and the way out.

People get the commands, and a model gets only what it can do itself.
"""

import math

from wal_gateway import errors
from wal_gateway.authority.matching import Match
from wal_gateway.authority.messages import Admit
from wal_gateway.records import holds
from wal_gateway.store.index.rows import ActionRow

_WHY: dict[holds.Arguments, str] = {
    "identical": "identical arguments",
    "equal": "equal arguments",
    "same_secrets": "equal arguments",
    "reworded": "the same arguments apart from their free text",
    "changed": "the same values, before its parameters changed",
    "renamed": "equal arguments, under what may be this tool's former name",
}
_NO_WORKAROUND = "Do not work around this. Tell your user that it has to be checked."
_AGAIN = "`with wal_gateway.again():`"


def held(
    match: Match,
    request: Admit,
    *,
    is_granted: bool = False,
    rule: str | None = None,
    wait_seconds: float | None = None,
    message: str | None = None,
) -> errors.GatewayError:
    action = match.action
    why = "the same key" if match.by_key else _WHY[match.row.arguments]
    if request.from_stored_arguments and action.id == request.action_id:
        why = "these arguments"
    earlier = f"An earlier call to {action.tool} with {why} (action {action.id})"
    if action.phase == "succeeded":
        fact, to_model, to_person = _succeeded(match, request, earlier, is_granted)
    elif action.phase == "rejected":
        fact, to_model, to_person = _rejected(match, message)
    else:
        fact, to_model, to_person = _unsettled(match, earlier, wait_seconds)
    if match.row.arguments == "reworded":
        to_person += " If its text tells one call from another, give the tool compare=."
    elif match.row.arguments == "renamed":
        to_person += f" If the tool was renamed, give it formerly={action.tool!r}."
    error: errors.GatewayError = getattr(errors, match.row.error or "")(
        f"{fact} {to_person}", action_id=action.id
    )
    error.hold, error.for_model = match.hold, f"{fact} {to_model}"
    if isinstance(error, errors.Denied):
        error.rule = rule
    elif isinstance(error, errors.RecordedFailure):
        error.error_type = action.error_type
    return error


def _unsettled(match: Match, earlier: str, wait_seconds: float | None) -> tuple[str, str, str]:
    action = match.action
    doubt = "may or may not have taken effect"
    if match.row.earlier == "failed":
        doubt = f"failed with {action.error_type}, and may have taken effect first"
    fact = f"{earlier} {doubt}, so this one was not made."
    to_model = _NO_WORKAROUND
    to_person = (
        "An operator can check what happened and then run "
        f"`wal-gateway resolve {action.id} --applied` or `--not-applied`."
    )
    if wait_seconds is not None and wait_seconds > 0:
        to_model = (
            "It has not been seen to take effect, but still could. Make the same call again in "
            f"{math.ceil(wait_seconds)} seconds."
        )
        to_person = f"{to_model} {to_person}"
    if "again" in match.row.ways_out and not match.by_key:
        to_person += f" To make this call regardless, make it inside {_AGAIN}."
    return fact, to_model, to_person


def _succeeded(
    match: Match, request: Admit, earlier: str, is_granted: bool
) -> tuple[str, str, str]:
    action = match.action
    undo = (
        "If that effect has been undone, an operator can run "
        f"`wal-gateway resolve {action.id} --not-applied`."
    )
    if match.by_key or match.is_exact or request.from_stored_arguments:
        fact = f"{earlier} has already taken effect, so nothing new was done."
        return fact, "Do not report it as new. Carry on without it.", undo
    to_person = f"To make this call regardless, make it inside {_AGAIN}. {undo}"
    to_model = "If it is really needed a second time, make the same call again."
    if is_granted:
        fact = f"{earlier} has already taken effect, so this one was not made."
    else:
        fact = (
            f"{earlier} has already taken effect, and its caller may not have learnt that. It "
            "may have been this same request, so this call was not made."
        )
        to_model = "If your user has not asked for this before, make the same call again."
    if match.is_equal and not is_granted:
        to_person += (
            " Its result is given only for identical arguments, to a caller that is proved to be "
            "the same: name the run, as in gateway.run('ticket-42'), and enter it again. If "
            "these are different users, give each one's runs a principal= of their own."
        )
    return fact, to_model, to_person


def _rejected(match: Match, message: str | None) -> tuple[str, str, str]:
    action = match.action
    said = f' Their message is: "{message}".' if message else ""
    return (
        f"A person rejected this call to {action.tool} (action {action.id}).{said}",
        "Do not make it again unless your user asks you to.",
        f"An operator can overturn that with `wal-gateway approve {action.id}`. To ask anew, make "
        f"the call inside {_AGAIN}.",
    )


def key_conflict(holder: ActionRow, is_same_call: bool) -> errors.KeyConflict:
    difference = "other arguments or another principal"
    if is_same_call:
        difference = "asked for approval in another run"
    fact = (
        f"{holder.tool} did not run: its key is taken by action {holder.id}, which has "
        f"{difference}. The tool runs once for each key."
    )
    is_unstarted = holder.state == "not_started"
    freeing = f"reject {holder.id}" if is_unstarted else f"resolve {holder.id} --not-applied"
    naming = " To go on with a request in a later run, give both runs the same id."
    error = errors.KeyConflict(
        f"{fact} See `wal-gateway show {holder.id}`. If that action had no effect, "
        f"`wal-gateway {freeing}` frees the key.{naming if is_same_call else ''}",
        action_id=holder.id,
    )
    error.hold = holds.KEY
    return error.telling_model(f"{fact} Check what that action did instead of trying again.")
