"""The errors that a call's own side raises, where the log's answer is no refusal."""

from typing import Any

from wal_gateway import errors
from wal_gateway.authority import messages as m
from wal_gateway.store.high_water_mark import LogRewound


class TimedOut(errors.OutcomeUnknown, TimeoutError):
    """The tool outlasted its `timeout=`."""


def timed_out(request: m.Admit, action_id: int, cause: BaseException | None) -> TimedOut:
    advice = "You may try again."
    if request.abilities.effect == "write":
        advice = (
            "It may still take effect. Making the same call again is safe: it will not be run "
            "twice."
        )
    error = TimedOut(
        f"{request.tool} (action {action_id}) did not finish within its timeout. {advice}",
        action_id=action_id,
    )
    error.__cause__ = cause
    return error


def approval_required(pending: m.Pending, is_new: bool) -> errors.ApprovalRequired:
    error = errors.ApprovalRequired(
        f"{pending.message} It has not run. Once a person has approved it, with "
        f"`wal-gateway approve {pending.action_id}`, make exactly the same call again.",
        action_id=pending.action_id,
        rule=pending.rule,
    )
    error.is_new = is_new
    return error.telling_model(
        f"{pending.message} It has not run (action {pending.action_id}). Once a person has "
        "approved it, make exactly the same call again."
    )


def already_done(action_id: int, told: m.Explanation, result: Any) -> errors.AlreadyDone:
    error = errors.AlreadyDone(told.message, action_id=action_id, result=result)
    error.hold = told.hold
    return error.telling_model(told.for_model)


def still_running(tool: str, action_id: int) -> errors.OutcomeUnknown:
    return errors.OutcomeUnknown(
        f"An earlier call to {tool} (action {action_id}) is still under way, so it was not made "
        "again. Make the same call later to learn how it ended.",
        action_id=action_id,
    )


def not_recorded(
    tool: str, action_id: int, result: Any, cause: errors.LogUnavailable
) -> errors.OutcomeNotRecorded:
    is_lost = isinstance(cause, LogRewound)
    prospect = "cannot be recorded" if is_lost else "will be recorded once the log is back"
    return errors.OutcomeNotRecorded(
        f"{tool} ran and succeeded (action {action_id}), so do not call it again. Its outcome "
        f"{prospect}. {cause}",
        action_id=action_id,
        result=result,
    ).telling_model(f"{tool} ran and succeeded, so do not call it again.")
