"""`wal-gateway approvals`, `approve` and `reject`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import as_text, say

if TYPE_CHECKING:
    from wal_gateway.queries.actions import ActionSummary

IfVersion = Annotated[
    str | None, o.option("VERSION", "Only if the request is still as `approvals` listed it.")
]
_TAKES_BACK = "takes back the approval"


def approvals(
    unused: Annotated[bool, o.flag("--unused", "List the approved calls not yet made.")] = False,
    mine: Annotated[bool, o.flag("--mine", "Only those that you may answer.")] = False,
    run: o.OfRun = None,
    principal: o.OfPrincipal = None,
    tool: o.OfTools = None,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """List the calls that wait for approval, with their arguments."""
    from wal_gateway.queries.approvals import approvals as list_waiting

    name = o.operator(by) if mine else ""
    waiting = common.ask(
        list_waiting, unused=unused, run_id=run, principal=principal, tool=tool, mine=mine, by=name
    )
    if common.json:
        output.print_json(waiting)
        return
    for request in waiting:
        say(f"Action {request.id}: {request.tool}", bold=True)
        say(f"  asked by   {request.principal}, in the run {request.run_id}")
        say(f"  arguments  {as_text(request.args)}")
        for number, origin in enumerate(request.origins):
            say(f"  {'' if number else 'origins':<10} {origin.argument}: {origin.text}")
        say(f"  rule       {request.rule or 'none matched, and the default is to ask'}")
        approvers = " and ".join(map(" or ".join, request.approvers)) or "any operator"
        say(f"  approver   {approvers}{'' if request.self_approval else ', not the requester'}")
        if request.approvals > 1:
            so_far = "".join(f", by {name}" for name in request.approved_by)
            say(f"  approvals  {len(request.approved_by)} of {request.approvals}{so_far}")
        for given in request.answered:
            reason = f": {given.reason}" if given.reason else ""
            word = "rejected" if given.answer == "rejected" else "approved"
            say(f"  {word}   by {given.by}{reason}")
        say(f"  expires    {output.short_time(request.expires_at)} UTC")
        say(f"  version    {request.version}")
        say()
    if not waiting and (mine or run or principal or tool):
        say("No request matches.")
    elif unused:
        output.advise(
            "Take one back with `wal-gateway reject ID`." if waiting else "No approval is unused."
        )
    elif waiting:
        output.advise("Answer with `wal-gateway approve ID` or `wal-gateway reject ID`.")
    else:
        say("No call is waiting for approval.")


def approve(
    action_id: o.ActionId,
    by: o.By = None,
    reason: o.Reason = None,
    if_version: IfVersion = None,
    *,
    common: o.Common,
) -> None:
    """Let a waiting or a rejected call run once. This runs nothing itself."""
    from wal_gateway.queries.approvals import approve as send

    sequel = "is approved. It runs when the agent makes the call again, or resumes it."
    answer = {"by": o.operator(by), "reason": reason, "overturn": True}
    _answer(send, action_id, if_version, answer, sequel, common)


def reject(
    action_id: o.ActionId,
    by: o.By = None,
    reason: o.Reason = None,
    message: Annotated[str | None, o.option("TEXT", "What the model is told.")] = None,
    if_version: IfVersion = None,
    *,
    common: o.Common,
) -> None:
    """Refuse a waiting call, or take back an unused approval."""
    from wal_gateway.queries.approvals import reject as send

    answer = {"by": o.operator(by), "reason": reason, "message": message}
    _answer(send, action_id, if_version, answer, "is rejected.", common)


def _answer(
    send: Callable[..., "ActionSummary"],
    action_id: int,
    version: str | None,
    answer: dict[str, Any],
    sequel: str,
    common: o.Common,
) -> None:
    """It always names a state, so that it cannot report an answer that was not recorded."""
    from wal_gateway.queries.approvals import answer_state

    with common.open_queries() as queries:
        found = queries.ask(answer_state, action_id=action_id)
        action = queries.ask(send, action_id=action_id, version=version or found.version, **answer)
    if answer.get("overturn") and action.standing in ("waiting", "rejected"):
        sequel = "has your approval, and runs only if another person approves it too."
    elif found.answered_by and (found.standing == "rejected") != (action.standing == "rejected"):
        undone = "overturns the rejection" if found.standing == "rejected" else _TAKES_BACK
        sequel += f" This {undone} by {found.answered_by}."
    common.print(action, lambda _: say(f"Action {action_id} ({action.tool}) {sequel}"))
