"""Which actions a `resolve` takes, and what it would do to each. Nothing here writes."""

from typing import Any, Literal

from wal_gateway.errors import BadArguments
from wal_gateway.queries import action_status, answers
from wal_gateway.queries.answers import Answer
from wal_gateway.records import states
from wal_gateway.store import Store
from wal_gateway.store.index.rows import ActionRow

# `correct` turns a success into an action without effect. `leave` is for one that is resolved so.
Plan = Literal["resolve", "correct", "leave", "refuse"]


def named(store: Store, action_ids: list[int], applied: bool) -> list[Answer]:
    action_status.require_ids(action_ids, answers.MAX_LISTED)
    with store.read() as view:
        standings = action_status.Standings(store, view)
        actions = [action_status.action_in(view, each) for each in action_ids]
        return [_planned(action, standings.of(action), applied) for action in actions]


def selected(store: Store, selectors: dict[str, Any], applied: bool, after_id: int) -> list[Answer]:
    """The first so many that wait for an operator."""
    if all(value is None for value in selectors.values()):
        raise BadArguments("Give action_ids, or select by run_id, principal, tool, since or until.")
    with store.read() as view:
        waiting = [
            (action, word)
            for action, word in action_status.watched(store, view)
            if word in action_status.TO_RESOLVE and action.id > after_id
        ]
        phases = {action.phase for action, _ in waiting}
        matching = set(view.index.action_ids(**selectors, phases=phases))
    found = [(action, word) for action, word in waiting if action.id in matching]
    return [_planned(action, word, applied) for action, word in found[: answers.MAX_LISTED]]


def _planned(action: ActionRow, standing: str, applied: bool) -> Answer:
    return answers.summary(action) | {
        "standing": standing,
        "may_be_running": action.may_be_running,
        "plan": _plan(action, standing, applied),
    }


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
