"""`wal-gateway pseudonym`."""

from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output


def pseudonym(
    text: Annotated[str, o.argument("TEXT", "A pseudonym, or a name.")], *, common: o.Common
) -> None:
    """Look up what a pseudonym stands for, or the pseudonyms of a name."""
    from wal_gateway.queries import events

    with output.progress("Searching") as report:
        found = common.ask(events.pseudonym, text=text, progress=report)
    if common.json:
        output.print_json(found)
    elif found:
        output.table(("SORT", "PSEUDONYM", "NAME"), ((e.sort, e.pseudonym, e.name) for e in found))
    else:
        output.say("No record has that name. The log keeps no name that only a host event gave.")
    raise typer.Exit(0 if found else output.FINDING)
