"""Queries that say which actions an operator can resolve, and that resolve one."""

from typing import Any, Literal

import attrs

from wal_gateway.authority import answers
from wal_gateway.authority import messages as m
from wal_gateway.authority.embedded import Authority
from wal_gateway.errors import BadArguments
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries import action_status
from wal_gateway.queries.actions import MAX_LISTED, ActionSummary, summary, summary_fields
from wal_gateway.queries.catalog import query
from wal_gateway.records import states, values
from wal_gateway.store import Store
from wal_gateway.store.index.rows import ActionRow

# `correct` turns a success into an action without effect. `leave` is for one that is resolved so.
Plan = Literal["resolve", "correct", "leave", "refuse"]


@attrs.frozen
class Resolvable(ActionSummary):
    may_be_running: bool
    plan: Plan
    version: str


@query()
def resolvable(
    store: Store,
    *,
    applied: bool,
    action_ids: list[int] | None = None,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    since: int | None = None,
    until: int | None = None,
    after_id: int = 0,
) -> list[Resolvable]:
    """The actions with these ids, or those that match and wait for an operator, oldest first.

    Each has the `plan` that `resolve` would follow. A selection gives 10,000 after `after_id`.
    """
    selectors = {
        "run_id": run_id,
        "principal": principal,
        "tool": tool,
        "since": since,
        "until": until,
    }
    is_selection = any(value is not None for value in selectors.values())
    if is_selection == (action_ids is not None):
        raise BadArguments(
            "Give either action_ids, or a selection by run_id, principal, tool, since or until."
        )
    found = (
        _selected(store, selectors, after_id) if action_ids is None else _named(store, action_ids)
    )
    return [
        Resolvable(
            **summary_fields(action, standing),
            may_be_running=action.may_be_running,
            plan=_plan(action, standing, applied),
            version=answers.version(action),
        )
        for action, standing in found[:MAX_LISTED]
    ]


@query()
def resolve(
    store: Store,
    *,
    action_id: int,
    applied: bool,
    by: str,
    result: m.Value | None = None,
    reason: str | None = None,
    corrects_success: bool = False,
    version: str | None = None,
) -> ActionSummary:
    """Say what became of an unknown or failed action, or that a success was undone elsewhere.

    With the `version` that `resolvable` gave, it is refused if the action has changed since.
    """
    if result is not None:
        if not applied:
            raise BadArguments("An action without effect has no result. Leave it out.")
        try:
            values.check_tree(result.tree)
        except values.Unconvertible as error:
            raise BadArguments(f"The result cannot be recorded: {error}.") from None
    request = m.Resolve(action_id, applied, by, result, reason, corrects_success, version)
    run_sync(Authority(store).resolve(request, SYNC))
    return summary(store, action_id)


def _named(store: Store, action_ids: list[int]) -> list[tuple[ActionRow, str]]:
    action_status.require_ids(action_ids, MAX_LISTED)
    with store.read() as view:
        statuses = action_status.Statuses(store, view)
        actions = [action_status.action_in(view, each) for each in action_ids]
        return [(action, statuses.of(action)) for action in actions]


def _selected(
    store: Store, selectors: dict[str, Any], after_id: int
) -> list[tuple[ActionRow, str]]:
    with store.read() as view:
        waiting = [
            (action, standing)
            for action, standing in action_status.Statuses(store, view).watched
            if standing in action_status.TO_RESOLVE and action.id > after_id
        ]
        phases = {action.phase for action, _ in waiting}
        matching = set(view.index.action_ids(**selectors, phases=phases))
    return [(action, standing) for action, standing in waiting if action.id in matching]


def _plan(action: ActionRow, standing: str, applied: bool) -> Plan:
    if action.disposition == "resolved" and standing in (
        ("succeeded",) if applied else ("not_applied", "compensated")
    ):
        return "leave"
    if action.phase == "succeeded":
        return "refuse" if applied else "correct"
    # The standing knows of a dead owner, whom the phase still shows at work.
    is_settleable = standing in (*action_status.TO_RESOLVE, "failed")
    can_be = is_settleable or states.can_take(action.phase, "resolve_applied")
    return "resolve" if can_be else "refuse"
