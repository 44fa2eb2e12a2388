"""`wal-gateway recover` and `rollback`."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import attrs
import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.client.endpoint import service_at

if TYPE_CHECKING:
    from wal_gateway.authority.actions import Summary
    from wal_gateway.gateway.gateway import Gateway


Groups = dict[str, list["Summary"]]


def recover(app: o.App = None, *, common: o.Common) -> None:
    """Class what crashes left behind. With --app, also retry, reconcile and compensate."""
    from wal_gateway.gateway.adapter import Adapter

    with open_gateway(app, common) as gateway, output.progress("Recovering"):
        if app is None:
            found = Adapter(gateway).classify().actions
            groups = _summaries(gateway, {str(state): ids for state, ids in found.items()})
        else:
            groups = _summaries(gateway, _ids(gateway.recover()))
    unsettled = [
        action
        for action in groups["started_unknown"]
        if action.state == "started_unknown" and action.disposition not in ("abandoned", "paused")
    ]
    _print_groups(groups, "Found {}:", "Nothing was cut off.", common.json)
    if unsettled and not common.json:
        hint = "Give --app MODULE:GATEWAY to use the tools' hooks, or see" if app is None else "See"
        say(f"{count(len(unsettled), 'action')} still unknown. {hint} `wal-gateway show ID`.")
    raise typer.Exit(output.FINDING if unsettled else 0)


def rollback(
    run_id: Annotated[str, o.argument("RUN", "A run's id.")],
    app: Annotated[str, o.APP_OPTION],
    by: o.By = None,
    reason: o.Reason = None,
    *,
    common: o.Common,
) -> None:
    """Compensate a run's completed writes, newest first."""
    with open_gateway(app, common) as gateway, output.progress("Rolling back"):
        report = gateway.rollback(run_id, by=o.operator(by), reason=reason)
        groups = _summaries(gateway, _ids(report))
    _print_groups(groups, "Writes {}:", "The run has no write to undo.", common.json)
    if groups["remaining"] and not common.json:
        say("Those remaining have no compensate hook, are unknown, or follow a failed undo.")
    raise typer.Exit(output.FINDING if groups["remaining"] else 0)


@contextlib.contextmanager
def open_gateway(app: str | None, common: o.Common) -> Iterator["Gateway"]:
    from wal_gateway.gateway.adapter import Adapter
    from wal_gateway.gateway.gateway import Gateway

    log, policies, keys = common.log, common.policies, common.keys
    # What the program and its hooks print must not mix with the answer.
    with contextlib.nullcontext() if app is None else contextlib.redirect_stdout(sys.stderr):
        if app is not None:
            gateway = o.load_app(app)
        else:
            gateway = Gateway.connect(log) if service_at(log) else Gateway(log, policies, keys)
        Adapter(gateway).redirect(log, policies, keys)
        with contextlib.closing(gateway):
            yield gateway


def _ids(report: Any) -> dict[str, list[int]]:

    lists = attrs.asdict(report, recurse=False, filter=lambda field, _: field.name != "new_log")
    return {name: [action.id for action in actions] for name, actions in lists.items()}


def _summaries(gateway: "Gateway", ids: Mapping[str, Sequence[int]]) -> Groups:
    from wal_gateway.gateway.adapter import Adapter

    read = Adapter(gateway).summary
    return {name: [read(each) for each in some] for name, some in ids.items()}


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
