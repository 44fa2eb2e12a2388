"""An operator's verbs: recover, resolve, rollback, approve and reject."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.cli.resolve import resolve

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway

commands = typer.Typer()

Groups = dict[str, list[dict[str, Any]]]


@commands.command()
def recover(
    app: o.App = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Class what crashes left behind. With --app, also retry, reconcile and compensate."""
    from wal_gateway.io_mode import run_sync

    with _gateway(app, log, policies, keys) as gateway, output.progress("Recovering"):
        if app is None:
            found = run_sync(gateway._recovery(with_policy=False).classify()).actions
            groups = _summaries(gateway, {str(state): ids for state, ids in found.items()})
        else:
            groups = _summaries(gateway, _ids(gateway.recover()))
    unsettled = [
        action
        for action in groups["started_unknown"]
        if action["state"] == "started_unknown"
        and action["disposition"] not in ("abandoned", "paused")
    ]
    _print_groups(groups, "Found {}:", "Nothing was cut off.", json)
    if unsettled and not json:
        hint = "Give --app MODULE:GATEWAY to use the tools' hooks, or see" if app is None else "See"
        say(f"{count(len(unsettled), 'action')} still unknown. {hint} `wal-gateway show ID`.")
    raise typer.Exit(output.FINDING if unsettled else 0)


commands.command()(resolve)


@commands.command()
def rollback(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.", show_default=False)],
    app: Annotated[str, o.APP_OPTION],
    by: o.By = None,
    reason: o.Reason = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Compensate a run's completed writes, newest first."""
    with _gateway(app, log, policies, keys) as gateway, output.progress("Rolling back"):
        report = gateway.rollback(run_id, by=o.operator(by), reason=reason)
        groups = _summaries(gateway, _ids(report))
    _print_groups(groups, "Writes {}:", "The run has no write to undo.", json)
    if groups["remaining"] and not json:
        say("Those remaining have no compensate hook, are unknown, or follow a failed undo.")
    raise typer.Exit(output.FINDING if groups["remaining"] else 0)


def _add_answer(verb: Literal["approve", "reject"], help: str, sequel: str) -> None:
    @commands.command(verb, help=help)
    def answer(
        action_id: o.ActionId,
        by: o.By = None,
        reason: o.Reason = None,
        log: o.Log = None,
        policies: o.Policies = None,
        keys: o.KeyFile = None,
        json: o.AsJson = False,
    ) -> None:
        with _gateway(None, log, policies, keys) as gateway:
            getattr(gateway, verb)(action_id, by=o.operator(by), reason=reason)
            _confirm(gateway, action_id, sequel, json)


_add_answer(
    "approve",
    "Let a waiting or a rejected call run once. This runs nothing itself.",
    "is approved. It runs when the agent makes the call again, or resumes it.",
)
_add_answer("reject", "Refuse a waiting call, or take back an unused approval.", "is rejected.")


@contextlib.contextmanager
def _gateway(
    app: str | None, log: str | None, policies: str | None, keys: str | None
) -> Iterator["Gateway"]:
    from wal_gateway.client.endpoint import service_at
    from wal_gateway.gateway.gateway import Gateway

    if app is None:
        gateway = Gateway.connect(log) if service_at(log) else Gateway(log, policies, keys)
        gateway._redirect(log, policies, keys)
        with contextlib.closing(gateway):
            yield gateway
        return
    # What the program and its hooks print must not mix with the answer.
    with (
        contextlib.redirect_stdout(sys.stderr),
        contextlib.closing(o.load_app(app, log, policies, keys)) as gateway,
    ):
        yield gateway


def _ids(report: Any) -> dict[str, list[int]]:
    import attrs

    lists = attrs.asdict(report, recurse=False, filter=lambda field, _: field.name != "new_log")
    return {name: [action.id for action in actions] for name, actions in lists.items()}


def _summaries(gateway: "Gateway", ids: Mapping[str, Sequence[int]]) -> Groups:
    import attrs

    read = gateway._recovery(with_policy=False).session.authority.action
    return {
        name: [attrs.asdict(read(each, with_values=False).summary) for each in some]
        for name, some in ids.items()
    }


def _print_groups(groups: Groups, heading: str, if_empty: str, json: bool) -> None:
    if json:
        output.print_json(groups)
    elif not any(groups.values()):
        say(if_empty)
    else:
        for name, actions in groups.items():
            if actions:
                say(heading.format(name))
                output.action_table(actions)
                say()


def _confirm(gateway: "Gateway", action_id: int, sequel: str, json: bool) -> None:
    (action,) = _summaries(gateway, {"": [action_id]})[""]
    if json:
        output.print_json(action)
    else:
        say(f"Action {action_id} ({action['tool']}) {sequel}")
