"""The operations of recovery and rollback, and the reading that they need."""

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Aftermath, StoredAction
from wal_gateway.client.wire import Forbidden
from wal_gateway.records import kinds, states
from wal_gateway.service import enforcement
from wal_gateway.service.operations import CALLERS, Nothing, Operations
from wal_gateway.service.request_context import RequestContext, name
from wal_gateway.service.routes.calls import report_on_attempt

OPERATIONS = Operations()


@attrs.frozen
class AboutAction:
    action_id: int
    with_values: bool = True


@attrs.frozen
class AboutRun:
    run_id: str


@attrs.frozen
class Search:
    run_id: str | None = None
    state: states.State | None = None
    disposition: states.Disposition | None = None


@attrs.frozen
class Ids:
    ids: list[int]


@attrs.frozen
class Entries:
    entries: list[int]


@OPERATIONS.add(*CALLERS, "operator")
async def survey(visit: RequestContext, request: m.Survey) -> m.Surveyed:
    """Record which owners are lost. Ask again, with `since`, until none is `silent`."""
    request.owner = visit.owner(request.owner)
    return await visit.authority().survey(request, visit.io_mode)


@OPERATIONS.add(*CALLERS, "operator")
async def aftermath(visit: RequestContext, request: Nothing) -> Aftermath:
    """The cut-off entries and the actions that recovery has to report and to settle."""
    return await visit.io_mode.offload(visit.authority().aftermath)


@OPERATIONS.add(*CALLERS, begins=True)
async def settle(visit: RequestContext, request: m.Settle) -> m.Permit | m.RunAgain | None:
    """Take recovery's next step on an unknown action. A permit is for one of its hooks."""
    request.owner = visit.owner(request.owner, request.request)
    tool = await _current_name(visit, request)
    if request.abilities is not None:
        settings = enforcement.settings_for(visit, tool)
        request.abilities = enforcement.enforced_capabilities(request.abilities, settings)
    if not enforcement.may_call(visit, tool):
        return None  # it is left to a token that has the tool
    return await visit.authority().settle(request, visit.io_mode)


@OPERATIONS.add("orchestrator", begins=True)
async def undo(visit: RequestContext, request: m.Undo) -> m.Permit | m.Refusal | None:
    """Ask to compensate an action that succeeded."""
    request.owner, request.by = visit.owner(request.owner, request.request), visit.grant.sub
    tool = await _current_name(visit, request)
    request.timeout = enforcement.enforced_capabilities(
        m.ToolCapabilities(timeout=request.timeout), enforcement.settings_for(visit, tool)
    ).timeout
    if not enforcement.may_call(visit, tool):
        raise Forbidden(f"This token's tools leave out {tool}. Roll back with one that has it.")
    return await visit.authority().undo(request, visit.io_mode)


async def _current_name(visit: RequestContext, request: m.Settle | m.Undo) -> str:
    """Of the action's tool. An agent's token is held to what the policy says of that."""
    tool = (await visit.read(lambda view: visit.action(view, request.action_id))).tool
    claimed = None if visit.grant.role == "agent" else name(request.tool, "A tool's name")
    request.tool = claimed or enforcement.settings_for(visit, tool).renamed_to or tool
    return request.tool


@OPERATIONS.add(*CALLERS, ends=True)
async def verdict(visit: RequestContext, request: m.Verdict) -> None:
    """Record what a hook found. Say `not_applied` only if its permit was `conclusive`."""
    request.owner = visit.owner(request.owner, request.request)
    await report_on_attempt(visit, request)


@OPERATIONS.add(*CALLERS)
async def mark_reported(visit: RequestContext, request: Entries) -> None:
    """Say that a recovery has finished with these entries."""
    authority = visit.authority(lambda view: [visit.entry(view, each) for each in request.entries])
    await authority.mark_reported(request.entries, visit.io_mode)


@OPERATIONS.add(*CALLERS, "operator")
async def action(visit: RequestContext, request: AboutAction) -> StoredAction:
    """One action, with its arguments and result in their stored form."""
    read = visit.authority(lambda view: visit.action(view, request.action_id)).action
    found = await visit.io_mode.offload(
        lambda: read(request.action_id, with_values=request.with_values)
    )
    if request.with_values and visit.grant.role == "operator":
        reading = kinds.PayloadRead([request.action_id], visit.grant.sub)
        await visit.transact(lambda transaction: transaction.append(reading))
    return found


@OPERATIONS.add(*CALLERS, "operator")
async def action_ids(visit: RequestContext, request: Search) -> Ids:
    """The actions within the token's reach that match, oldest first."""
    search, run_id = visit.authority().action_ids, name(request.run_id, "A run's id")
    return Ids(
        await visit.io_mode.offload(lambda: search(run_id, request.state, request.disposition))
    )


@OPERATIONS.add("orchestrator")
async def standing_writes(visit: RequestContext, request: AboutRun) -> Ids:
    """The writes of a run and its child runs that took effect, or may have; newest first."""
    authority = visit.authority(lambda view: visit.run(view, request.run_id))
    return Ids(await visit.io_mode.offload(lambda: authority.standing_writes(request.run_id)))
