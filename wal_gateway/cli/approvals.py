"""`wal-gateway approvals`, `approve` and `reject`."""

from typing import TYPE_CHECKING

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import as_text, say
from wal_gateway.cli.recover import open_gateway

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway


def approvals(common: o.Common) -> None:
    """List the calls that wait for approval, with their arguments."""
    from wal_gateway.queries.approvals import approvals as list_waiting

    waiting = common.ask(list_waiting)
    if common.json:
        output.print_json(waiting)
        return
    for request in waiting:
        say(f"Action {request.id}: {request.tool}", bold=True)
        say(f"  asked by   {request.principal}, in the run {request.run_id}")
        say(f"  arguments  {as_text(request.args)}")
        say(f"  rule       {request.rule or 'none matched, and the default is to ask'}")
        approvers = " and ".join(map(" or ".join, request.approvers)) or "any operator"
        say(f"  approver   {approvers}{'' if request.self_approval else ', not the requester'}")
        say(f"  expires    {output.short_time(request.expires_at)} UTC")
        say()
    if waiting:
        say("Answer with `wal-gateway approve ID` or `wal-gateway reject ID`.")
    else:
        say("No call is waiting for approval.")


def approve(
    action_id: o.ActionId, by: o.By = None, reason: o.Reason = None, *, common: o.Common
) -> None:
    """Let a waiting or a rejected call run once. This runs nothing itself."""
    with open_gateway(None, common) as gateway:
        gateway.approve(action_id, by=o.operator(by), reason=reason)
        sequel = "is approved. It runs when the agent makes the call again, or resumes it."
        _confirm(gateway, action_id, sequel, common)


def reject(
    action_id: o.ActionId, by: o.By = None, reason: o.Reason = None, *, common: o.Common
) -> None:
    """Refuse a waiting call, or take back an unused approval."""
    with open_gateway(None, common) as gateway:
        gateway.reject(action_id, by=o.operator(by), reason=reason)
        _confirm(gateway, action_id, "is rejected.", common)


def _confirm(gateway: "Gateway", action_id: int, sequel: str, common: o.Common) -> None:
    from wal_gateway.gateway.adapter import Adapter

    action = Adapter(gateway).summary(action_id)
    common.print(action, lambda _: say(f"Action {action_id} ({action.tool}) {sequel}"))
