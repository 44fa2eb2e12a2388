"""`wal-gateway resolve`. Each action is committed by itself, so a kill loses no answer."""

import collections
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import attrs
import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError, LogUnavailable

if TYPE_CHECKING:
    from wal_gateway.authority.messages import Value
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.resolve import Resolvable


# By an action's `plan`.
_FATES = {"resolve": "resolved", "correct": "corrected", "leave": "unchanged", "refuse": "refused"}


class _Told(NamedTuple):
    """An action as it was found, and what this command made of it."""

    action: "Resolvable"
    fate: str
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        from wal_gateway.queries.serialization import to_json

        error = {} if self.error is None else {"error": self.error}
        return {**to_json(self.action), "fate": self.fate, **error}


def resolve(
    action_ids: Annotated[list[int] | None, o.argument("ID", "Actions' ids.")] = None,
    applied: Annotated[bool, o.flag("--applied", "It took effect.")] = False,
    not_applied: Annotated[
        bool, o.flag("--not-applied", "It had no effect, and may be made again.")
    ] = False,
    result: Annotated[
        str | None, o.option("JSON", "With --applied and one id: what a repeat returns.")
    ] = None,
    run: o.OfRun = None,
    principal: o.OfPrincipal = None,
    tool: o.OfTools = None,
    since: o.Since = None,
    until: o.Until = None,
    dry_run: Annotated[
        bool, o.flag("--dry-run", "List what would be resolved, and change nothing.")
    ] = False,
    by: o.By = None,
    reason: o.Reason = None,
    *,
    common: o.Common,
) -> None:
    """Say what became of unknown or failed actions, once you have checked.

    Give their ids, or select among those that wait for an operator with --tool, --since, --until,
    --run and --principal. With an id, --not-applied also corrects a success that was undone
    elsewhere.
    """
    ids = list(dict.fromkeys(action_ids or ()))
    selection = o.selection(run, principal, tool, since, until)
    if applied == not_applied:
        raise GatewayError("Say what happened: give either --applied or --not-applied.")
    if bool(ids) == any(value is not None for value in selection.values()):
        raise GatewayError(
            "Give either actions' ids, or a selection with --tool, --since, --until, --run or "
            "--principal. `wal-gateway status` lists the actions that wait for you."
        )
    answer: dict[str, Any] = {"applied": applied, "by": o.operator(by), "reason": reason}
    if result is not None:
        answer["result"] = _result(result, applied, ids)
    is_one = len(ids) == 1
    with common.open_queries() as queries:
        found = _taken(queries, ids, selection, applied)
        if dry_run:
            told = [_Told(action, _FATES[action.plan]) for action in found]
        else:
            told = []
            for action in found:
                told.append(_resolved(queries, action, answer, is_typed=bool(ids)))
                if is_one and told[0].error:
                    raise GatewayError(told[0].error)
                if not common.json:
                    _tell(told[-1], applied)
    if common.json:
        output.print_json(told[0].to_json() if is_one else [each.to_json() for each in told])
    elif not told:
        say("No action that waits for an operator matches.")
    elif dry_run:
        _tell_plans(told, applied)
    elif not is_one:
        say(f"{_totals(told)}.")
    raise typer.Exit(output.FINDING if any(each.fate == "refused" for each in told) else 0)


def _result(text: str, applied: bool, ids: list[int]) -> "Value":
    from wal_gateway.authority.messages import Value
    from wal_gateway.records import values

    if not applied:
        raise GatewayError("--result goes with --applied: an action without effect has none.")
    if len(ids) != 1:
        raise GatewayError("--result is one action's result. Give one id, or leave it out.")
    try:
        return Value(values.to_tree(o.parse_json(text, "--result")))
    except values.Unconvertible as error:
        raise GatewayError(f"The result cannot be recorded: {error}.") from None


def _taken(
    queries: "QueryClient", ids: list[int], selection: dict[str, Any], applied: bool
) -> list["Resolvable"]:
    """All are found before any is resolved, so that a retry that this frees is not taken too."""
    from wal_gateway.queries.actions import MAX_LISTED
    from wal_gateway.queries.resolve import resolvable

    found: list[Resolvable] = []
    for start in range(0, len(ids), MAX_LISTED):
        some = ids[start : start + MAX_LISTED]
        found += queries.ask(resolvable, applied=applied, action_ids=some)
    while not ids:
        after_id = found[-1].id if found else 0
        found += (page := queries.ask(resolvable, applied=applied, after_id=after_id, **selection))
        if len(page) < MAX_LISTED:
            break
    return found


def _resolved(
    queries: "QueryClient", action: "Resolvable", answer: dict[str, Any], *, is_typed: bool
) -> _Told:

    from wal_gateway.queries.resolve import resolve as resolve_action

    plan = action.plan
    if plan == "leave" and "result" not in answer:
        return _Told(action, "unchanged")
    # Not for one that succeeds while this command runs: nobody has looked at that success.
    corrects = is_typed and plan == "correct"
    try:
        answer = answer | {"corrects_success": corrects, "version": action.version}
        now = queries.ask(resolve_action, action_id=action.id, **answer)
    except LogUnavailable:
        raise
    except GatewayError as error:
        return _Told(action, "refused", str(error))
    fate = "resolved" if plan == "refuse" else _FATES[plan]
    return _Told(attrs.evolve(action, **attrs.asdict(now)), fate)


def _tell(told: _Told, applied: bool) -> None:
    sequel = "A repeat is told that it is done." if applied else "The call may be made again."
    name = f"Action {told.action.id} ({told.action.tool})"
    match told.fate:
        case "refused":
            say(str(told.error), colour="red")
        case "unchanged":
            say(f"{name} was already resolved so.")
        case "corrected":
            say(f"{name} had succeeded, and now counts as undone. {sequel}", colour="yellow")
        case _:
            say(f"{name} is resolved. {sequel}")


def _tell_plans(actions: list[_Told], applied: bool) -> None:
    output.table(
        ("ID", "TIME (UTC)", "RUN", "TOOL", "NOW", "WOULD BE", "IDEMPOTENCY KEY", "TARGET"),
        (
            (
                *(action.id, output.short_time(action.created_at)),
                *(action.run_id, action.tool),
                action.standing + (", may be running" if action.may_be_running else ""),
                *(fate, action.idempotency_key, action.target),
            )
            for action, fate, _ in actions
        ),
    )
    verdict = "--applied" if applied else "--not-applied"
    say(f"With {verdict}: {_totals(actions)}. This was a dry run, so nothing was changed.")


def _totals(actions: list[_Told]) -> str:
    fates = collections.Counter(each.fate for each in actions)
    return ", ".join(f"{count(number, 'action')} {fate}" for fate, number in fates.items())
