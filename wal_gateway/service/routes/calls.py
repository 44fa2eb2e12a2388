"""The operations of a guarded call: entering a run, admission, and reports."""

import contextlib
import re
from typing import Any

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.definition_messages import ReviewedTools, ReviewTools
from wal_gateway.authority.definitions import sha256_of
from wal_gateway.client.wire import Forbidden, Outlived
from wal_gateway.errors import BadArguments
from wal_gateway.gateway.names import MAX_TARGET_LENGTH, valid_name
from wal_gateway.policy import ToolSettings
from wal_gateway.policy.globs import is_literal
from wal_gateway.queries import host_events
from wal_gateway.queries.events import EventJson
from wal_gateway.queries.log_source import StoreSource
from wal_gateway.service import enforcement, paths
from wal_gateway.service.operations import CALLERS, Operations
from wal_gateway.service.request_context import RequestContext, tree
from wal_gateway.store import View

MAX_LISTED = 10_000

OPERATIONS = Operations()


@attrs.frozen
class Renewed:
    # False before the owner's first request, and once it has been taken for lost.
    held: bool


@OPERATIONS.add(*CALLERS)
async def settings(context: RequestContext, tool: str) -> ToolSettings:
    """What the policy's `tools:` says about a tool, and the effect that the token binds it to."""
    await context.read(lambda view: None)
    return enforcement.settings_for(context, valid_name(tool, "A tool's name"))


@OPERATIONS.add(*CALLERS, begins=True)
async def enter(context: RequestContext, request: m.Enter) -> m.Entered:
    """Enter a run. Calls name the `entry` of the answer."""
    grant = context.grant
    request.owner = context.owner(request.owner, request.request)
    for given in (request.run_id, request.principal, request.user, *(request.tools or ())):
        valid_name(given, "A run's id, a principal or a tool")
    if grant.role == "agent":
        if request.principal not in (None, *grant.principals):
            raise context.out_of_reach(f"the principal {request.principal!r}")
        request.principal = grant.principals[0]
        if request.unnamed and request.parent_entry is None:
            request.run_id, request.naming = grant.run or "", "named"
    elif len(grant.principals) == 1 and is_literal(grant.principals[0]):
        request.user = grant.principals[0]
    request.attributes = enforcement.enforced_attributes(context, request)

    def check(view: View) -> None:
        principal = request.principal or request.user
        if request.parent_entry is not None:
            outer = context.entry(view, request.parent_entry)
            principal = request.principal or outer.principal
        if isinstance(request.parent_step, int):
            context.action(view, request.parent_step)
        elif request.parent_step is not None:
            context.run(view, request.parent_step)
        if view.index.find_run(request.run_id) is not None:
            context.run(view, request.run_id)
        elif request.parent_entry is None and grant.run not in (None, request.run_id):
            raise context.out_of_reach(f"the run {request.run_id!r}")
        elif principal is None or not grant.access.has_principal(principal):
            raise context.out_of_reach(f"the principal {principal!r}")

    return await context.authority(check).enter(request, context.io_mode)


@OPERATIONS.add(*CALLERS, ends=True)
async def leave(context: RequestContext, request: m.Leave) -> None:
    """Leave the run that was entered with this `request`."""
    request.owner = context.owner(request.owner, request.request)
    await context.authority().report(request, context.io_mode)


@OPERATIONS.add(*CALLERS)
async def add_context(context: RequestContext, request: m.AddContext) -> None:
    """Declare what entered the model's context. Giving its text declares it trusted."""
    valid_name(request.context_id, "A context's id")
    for name in ("sha256", "crlf_sha256"):
        if (digits := getattr(request, name)) is not None and not re.fullmatch(
            "[0-9a-f]{64}", digits
        ):
            raise BadArguments(f"{name} is 64 hexadecimal digits in lower case.")
    if len(request.source or "") > MAX_TARGET_LENGTH:
        raise BadArguments(f"source is at most {MAX_TARGET_LENGTH} characters.")
    if request.trusted_text is not None and not context.grant.trust_context:
        raise Forbidden(
            "This token may not declare context trusted. Have the orchestrator declare it, or "
            "issue the token with --trust-context."
        )
    authority = context.authority(lambda view: context.entry(view, request.entry))
    await authority.add_context(request, context.io_mode)


@OPERATIONS.add(*CALLERS, begins=True)
async def admit(
    context: RequestContext, request: m.Admit
) -> m.Permit | m.Replay | m.Wait | m.Pending | m.NeedsPaths | m.NeedsFacts | m.Refusal:
    """Ask to make a call. Only a permit, whose start is synced, comes with status 200."""
    request = enforcement.enforced_call(context, request)
    # Otherwise the decision refuses it, and so leaves a record.
    skips_decision = request.from_stored_arguments or not context.service.enforcing
    if skips_decision and not enforcement.may_call(context, request.tool):
        raise Forbidden(f"This token's tools leave out {request.tool}, so it did not run.")

    def check(view: View) -> None:
        if request.entry is not None:
            context.entry(view, request.entry, request.owner)
        if request.rerun is not None:
            context.entry(view, request.rerun[0])
        if request.parent_action is not None:
            context.action(view, request.parent_action)
        if request.from_stored_arguments:
            context.action(view, request.action_id or 0)

    resolved = paths.with_paths(context, request)
    if isinstance(resolved, m.NeedsPaths):
        await context.read(check)
        return resolved
    return await context.authority(check).admit(resolved, context.io_mode)


@OPERATIONS.add(*CALLERS)
async def preview(context: RequestContext, request: m.Preview) -> dict[str, list[str]]:
    """The rules' `verdicts` on these calls, or `needs_paths`. It permits and records nothing."""
    valid_name(request.tool, "A tool's name")
    if len(request.calls) > MAX_LISTED:
        raise BadArguments(f"A preview has at most {MAX_LISTED} calls.")
    paths.check_paths(request.paths)
    request.root = paths.root_of(context, request.root)
    policy = context.service.authority.in_force.policy
    if "~" not in request.paths and policy.reads_paths(request.tool):
        await context.read(lambda view: context.entry(view, request.entry))
        return {"needs_paths": paths.folders_of(context, request.tool, request.root)}
    authority = context.authority(lambda view: context.entry(view, request.entry))
    return {"verdicts": await authority.preview(request, context.io_mode)}


@OPERATIONS.add(*CALLERS)
async def review_tools(context: RequestContext, request: ReviewTools) -> ReviewedTools:
    """Record the definitions of a server's tools. Which have changed, and which could never run?"""
    _bound(request.tools)
    for tool in request.tools:
        valid_name(tool.name, "A tool's name")
        text = tool.definition
        if not re.fullmatch("[0-9a-f]{64}", tool.sha256) or (
            text is not None and not (text.isascii() and sha256_of(text) == tool.sha256)
        ):
            raise BadArguments("A definition is JSON in ASCII, and sha256 is its digest in hex.")
    authority = context.authority(lambda view: context.entry(view, request.entry))
    return await authority.review_tools(request, context.io_mode)


@OPERATIONS.add(*CALLERS, ends=True)
async def finish(context: RequestContext, request: m.Finish) -> None:
    """Record how a permitted attempt ended."""
    if request.duration_millis < 0:
        raise BadArguments("duration_millis cannot be negative.")
    await report_on_attempt(context, request)


@OPERATIONS.add(*CALLERS, ends=True)
async def withdraw(context: RequestContext, request: m.Withdraw) -> None:
    """Say that whatever this `request` was permitted to do, it did not do and never will."""
    request.owner = context.owner(request.owner, request.request)
    await context.authority().report(request, context.io_mode)


async def report_on_attempt(context: RequestContext, report: m.Finish | m.Verdict) -> None:
    if report.result is not None:
        tree(report.result.tree, "The result")
    if report.error is not None:
        valid_name(report.error[0], "An error's type")

    def check(view: View) -> None:
        action = context.action(view, report.action_id)
        if report.idempotency_key not in (None, action.idempotency_key):
            raise Outlived(
                f"Action {action.id} has another idempotency key, so nothing was recorded. The "
                "log may have gone back, as after a failover or a restore. Restart this client."
            )
        if not 0 < report.attempt <= action.attempt:
            raise BadArguments(f"Action {report.action_id} has had no attempt {report.attempt}.")

    await context.authority(check).report(report, context.io_mode)


@OPERATIONS.add(*CALLERS, ends=True)
async def renew(context: RequestContext, owner: str) -> Renewed:
    """Show that an owner lives. One that does not within `lease_seconds` is taken for lost."""
    service, owner = context.service, context.owner(owner)
    await context.read(lambda view: None)
    return Renewed(await service.store.renew_lease(owner, service.lease_seconds, context.io_mode))


@OPERATIONS.add(*CALLERS, ends=True)
async def close(context: RequestContext, owner: str, cut_off: bool = False) -> None:
    """End an owner."""
    await context.authority().close_owner(context.owner(owner), cut_off, context.io_mode)


@OPERATIONS.add(*CALLERS)
async def add_events(context: RequestContext, events: list[dict[str, Any]]) -> None:
    """Record host events."""
    _bound(events)

    def attribute(view: View) -> None:
        """An agent's events are its own run's, whatever they say."""
        for event in events if context.grant.role == "agent" else ():
            correlation = event["correlation"]
            claimed, correlation["session_id"] = correlation.get("session_id"), context.grant.run
            with contextlib.suppress(Forbidden):
                correlation["session_id"] = context.run(view, claimed or "-").id

    try:
        await context.read(attribute)
        store = context.service.store
        await context.io_mode.offload(lambda: host_events.append_host_events(store, events=events))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = (
            error if isinstance(error, ValueError) else "A member is missing or of another type."
        )
        raise BadArguments(f"An event is malformed. {cause}") from None


@OPERATIONS.add(*CALLERS)
async def events_of(
    context: RequestContext, ids: list[int], show_names: bool = False
) -> dict[str, list[list[EventJson]]]:
    """The events of some of the caller's own actions, from which it makes their spans."""
    _bound(ids)

    def in_reach(view: View) -> list[int]:
        found = []
        for action_id in ids:
            with contextlib.suppress(Forbidden):
                found.append(context.action(view, action_id).id)
        return found

    own, source = await context.read(in_reach), StoreSource(context.service.store)
    events = await context.io_mode.offload(lambda: source.events_of(own, show_names))
    by_id = dict(zip(own, events, strict=True))
    return {"events": [by_id.get(action_id, []) for action_id in ids]}


def _bound(listed: list[Any]) -> None:
    if len(listed) > MAX_LISTED:
        raise BadArguments(f"One request holds at most {MAX_LISTED:,}. Send them in parts.")
