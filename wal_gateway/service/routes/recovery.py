"""The operations of recovery and rollback, and the reading that they need."""

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Aftermath, StoredAction, Summary
from wal_gateway.client.wire import Forbidden
from wal_gateway.gateway.names import valid_name
from wal_gateway.records import kinds, states
from wal_gateway.service import enforcement
from wal_gateway.service.operations import CALLERS, Operations
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.routes.calls import report_on_attempt

OPERATIONS = Operations()


@attrs.frozen
class Ids:
    ids: list[int]


@attrs.frozen
class Unsettled:
    actions: list[Summary]


@OPERATIONS.add(*CALLERS, "operator")
async def survey(context: RequestContext, request: m.Survey) -> m.Surveyed:
    """Record which owners are lost. Ask again, with `since`, until none is `silent`."""
    request.owner = context.owner(request.owner)
    return await context.authority().survey(request, context.io_mode)


@OPERATIONS.add(*CALLERS, "operator")
async def aftermath(context: RequestContext) -> Aftermath:
    """The cut-off entries and the actions that recovery has to report and to settle."""
    return await context.io_mode.offload(context.authority().aftermath)


@OPERATIONS.add(*CALLERS)
async def unsettled(context: RequestContext) -> Unsettled:
    """The unknown actions within the token's reach that `settle` might take further."""
    return Unsettled(await context.io_mode.offload(context.authority().unsettled))


@OPERATIONS.add(*CALLERS, begins=True)
async def settle(context: RequestContext, request: m.Settle) -> m.Permit | m.RunAgain | None:
    """Take recovery's next step on an unknown action. A permit is for one of its hooks."""
    request.owner = context.owner(request.owner, request.request)
    tool = await _current_name(context, request)
    if request.abilities is not None:
        settings = enforcement.settings_for(context, tool)
        request.abilities = enforcement.enforced_capabilities(request.abilities, settings)
    if not enforcement.may_call(context, tool):
        return None  # it is left to a token that has the tool
    return await context.authority().settle(request, context.io_mode)


@OPERATIONS.add("orchestrator", begins=True)
async def undo(context: RequestContext, request: m.Undo) -> m.Permit | m.Refusal | None:
    """Ask to compensate an action that succeeded."""
    request.owner, request.by = context.owner(request.owner, request.request), context.grant.sub
    tool = await _current_name(context, request)
    request.timeout = enforcement.enforced_capabilities(
        m.ToolCapabilities(timeout=request.timeout), enforcement.settings_for(context, tool)
    ).timeout
    if not enforcement.may_call(context, tool):
        raise Forbidden(f"This token's tools leave out {tool}. Roll back with one that has it.")
    return await context.authority().undo(request, context.io_mode)


async def _current_name(context: RequestContext, request: m.Settle | m.Undo) -> str:
    """Of the action's tool. An agent's token is held to what the policy says of that."""
    tool = (await context.read(lambda view: context.action(view, request.action_id))).tool
    claimed = None if context.grant.role == "agent" else valid_name(request.tool, "A tool's name")
    request.tool = claimed or enforcement.settings_for(context, tool).renamed_to or tool
    return request.tool


@OPERATIONS.add(*CALLERS, ends=True)
async def verdict(context: RequestContext, request: m.Verdict) -> None:
    """Record what a hook found. Say `not_applied` only if its permit was `conclusive`."""
    request.owner = context.owner(request.owner, request.request)
    await report_on_attempt(context, request)


@OPERATIONS.add(*CALLERS)
async def mark_reported(context: RequestContext, entries: list[int]) -> None:
    """Say that a recovery has finished with these entries."""
    authority = context.authority(lambda view: [context.entry(view, each) for each in entries])
    await authority.mark_reported(entries, context.io_mode)


@OPERATIONS.add(*CALLERS, "approver", "operator")
async def action(context: RequestContext, action_id: int, with_values: bool = True) -> StoredAction:
    """One action, with its arguments and, except for an approver, its result, as stored."""
    read = context.authority(lambda view: context.action(view, action_id)).action
    found = await context.io_mode.offload(lambda: read(action_id, with_values=with_values))
    if context.grant.role == "approver":
        found.result = None
    if with_values and context.grant.role not in CALLERS:
        reading = kinds.PayloadRead([action_id], context.grant.sub)
        await context.transact(lambda transaction: transaction.append(reading))
    return found


@OPERATIONS.add(*CALLERS, "operator")
async def action_ids(
    context: RequestContext,
    run_id: str | None = None,
    state: states.State | None = None,
    disposition: states.Disposition | None = None,
) -> Ids:
    """The actions within the token's reach that match, oldest first."""
    search, run_id = context.authority().action_ids, valid_name(run_id, "A run's id")
    return Ids(await context.io_mode.offload(lambda: search(run_id, state, disposition)))


@OPERATIONS.add("orchestrator")
async def standing_writes(context: RequestContext, run_id: str) -> Ids:
    """The writes of a run and its child runs that took effect, or may have; newest first."""
    authority = context.authority(lambda view: context.run(view, run_id))
    return Ids(await context.io_mode.offload(lambda: authority.standing_writes(run_id)))
