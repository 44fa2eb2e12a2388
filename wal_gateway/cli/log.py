"""`wal-gateway log`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say

if TYPE_CHECKING:
    from wal_gateway.queries import QueryClient

_PAGE = 5000
_MAX_CALL_CHARS = 200
# The first of these that a call has says most about it.
_TELLING = ("command", "path", "url", "query")


def log(
    run: o.OfRun = None,
    principal: o.OfPrincipal = None,
    tool: o.OfTools = None,
    target: Annotated[str | None, o.option("GLOB", "Only these targets.")] = None,
    decision: Annotated[str | None, o.option("WORD", "allow, ask, deny or not_enforced.")] = None,
    state: Annotated[
        str | None, o.option("WORD", "A state, such as completed, or a standing, such as failed.")
    ] = None,
    since: o.Since = None,
    until: o.Until = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="The newest so many; 0 for all. [default: 100; all with --json]"),
    ] = None,
    calls: Annotated[
        bool, typer.Option(help="Add each call's command, path or other arguments to the table.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """List actions, oldest first."""
    from wal_gateway.queries.action_search import ListedAction, search_actions

    newest = (100 if limit is None and not common.json else limit) or sys.maxsize
    wanted = o.selection(run, principal, tool, since, until)
    wanted |= {"target": target, "decision": decision, "state": state}
    found: list[ListedAction] = []
    before = None
    with common.open_queries() as queries, output.progress("Indexing") as report:
        while size := min(newest - len(found), _PAGE):
            page = queries.ask(
                search_actions, **wanted, before_id=before, newest=size, progress=report
            )
            if not found:
                totals = page.totals
            found += page.actions
            if (before := page.next) is None:
                break
        asked = _calls(queries, [each.id for each in found]) if calls and not common.json else None
    found.reverse()
    if common.json:
        output.print_json(found)
        return
    if not found:
        say("No action matches.")
        return
    output.action_table(found, asked)
    if totals is not None:
        decisions, standings = _counts(totals.decisions), _counts(totals.standings)
        say(f"{output.count(totals.actions, 'action')}: {standings}. Decisions: {decisions}.")
    if before is not None:
        say(f"These are the newest {newest:,}. `--limit 0` lists all.")


def _calls(queries: "QueryClient", ids: list[int]) -> dict[int, str | None] | None:
    from wal_gateway.queries import actions
    from wal_gateway.store.keyfile import MissingKeys

    try:
        shown = (queries.ask(actions.show, action_id=id) for id in ids)
        return {each.id: _in_brief(getattr(each, "args", None)) for each in shown}
    except MissingKeys as error:
        output.complain(f"Values are left out. {error}")
        return None


def _in_brief(args: object) -> str | None:
    if isinstance(args, dict):
        args = next((args[name] for name in _TELLING if name in args), args)
    if args is None:
        return None
    text = args if isinstance(args, str) else output.as_text(args)
    return text[:_MAX_CALL_CHARS] + "..." * (len(text) > _MAX_CALL_CHARS)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
