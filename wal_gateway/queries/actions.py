"""Reading actions, and an operator's verbs."""

from typing import Literal

from wal_gateway.authority import messages as m
from wal_gateway.authority.embedded import Authority
from wal_gateway.errors import BadArguments
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries import action_status, answers, resolve_plan
from wal_gateway.queries.answers import Answer
from wal_gateway.queries.catalog import Query
from wal_gateway.records import states, values
from wal_gateway.store import Store


def status(store: Store) -> Answer:
    """What needs attention: unknown outcomes, failures that hold calls, approvals, a policy."""
    signs = {"signs_of_loss": store.signs_of_loss()}
    with store.read() as view:
        return answers.status(view, store.is_alive, action_status.watched(store, view)) | signs


def list_actions(
    store: Store,
    *,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    state: states.State | None = None,
    since: int | None = None,
    until: int | None = None,
    before_id: int | None = None,
    newest: int = 100,
) -> list[Answer]:
    """The newest actions that match, oldest first. `tool` is a glob; times are in microseconds."""
    if not 0 < newest <= answers.MAX_LISTED:
        raise BadArguments(f"newest is from 1 to {answers.MAX_LISTED:,}. Page with before_id.")
    with store.read() as view:
        return answers.actions(
            view,
            run_id=run_id,
            principal=principal,
            tool=tool,
            state=state,
            since=since,
            until=until,
            before_id=before_id,
            newest=newest,
        )


def show(store: Store, *, action_id: int, with_values: bool = True) -> Answer:
    """One action with its records and, if asked for, its arguments and result."""
    with store.read() as view:
        return answers.story(view, action_id, with_values=with_values)


def approvals(store: Store) -> list[Answer]:
    """The calls that wait for approval, with their arguments."""
    with store.read() as view:
        return answers.waiting_approvals(view, view.reading().time)


def approve(
    store: Store, *, action_id: int, by: str, reason: str | None = None, overturn: bool = False
) -> Answer:
    """Let a waiting call run once, or with `overturn` a rejected one. This runs nothing."""
    return _answer(store, action_id, "approved", by, reason, overturn)


def reject(store: Store, *, action_id: int, by: str, reason: str | None = None) -> Answer:
    """Refuse a waiting call, or take back an approval that has not been used."""
    return _answer(store, action_id, "rejected", by, reason)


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
) -> list[Answer]:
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
    if action_ids is None:
        return resolve_plan.selected(store, selectors, applied, after_id)
    if any(value is not None for value in selectors.values()):
        raise BadArguments("Give either action_ids or a selection.")
    return resolve_plan.named(store, action_ids, applied)


def resolve(
    store: Store,
    *,
    action_id: int,
    applied: bool,
    by: str,
    result: m.Value | None = None,
    reason: str | None = None,
    corrects_success: bool = False,
) -> Answer:
    """Say what became of an unknown or failed action, or that a success was undone elsewhere."""
    if result is not None:
        if not applied:
            raise BadArguments("An action without effect has no result. Leave it out.")
        try:
            values.check_tree(result.tree)
        except values.Unconvertible as error:
            raise BadArguments(f"The result cannot be recorded: {error}.") from None
    request = m.Resolve(action_id, applied, by, result, reason, corrects_success)
    run_sync(Authority(store).resolve(request, SYNC))
    return _summary(store, action_id)


def _answer(
    store: Store,
    action_id: int,
    answer: Literal["approved", "rejected"],
    by: str,
    reason: str | None,
    overturn: bool = False,
) -> Answer:
    run_sync(Authority(store).answer(action_id, answer, by, reason, SYNC, overturn=overturn))
    return _summary(store, action_id)


def _summary(store: Store, action_id: int) -> Answer:
    with store.read() as view:
        return answers.summary(view.index.action(action_id))


QUERIES = {
    "status": Query(status),
    "list_actions": Query(list_actions),
    "show": Query(show, reveals=lambda story: [story["id"]] if "args" in story else []),
    "approvals": Query(approvals, reveals=lambda waiting: [each["id"] for each in waiting]),
    "approve": Query(approve),
    "reject": Query(reject),
    "resolvable": Query(resolvable),
    "resolve": Query(resolve),
}
