"""`wal-gateway tree`."""

from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render


def tree(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.", show_default=False)],
    after: Annotated[int, typer.Option(min=0, metavar="SEQ", help="Only later steps.")] = 0,
    limit: o.Limit = 1000,
    *,
    common: o.Common,
) -> None:
    """Draw a run with its child runs, actions, decisions and durations."""
    from wal_gateway.queries import run_tree

    with common.open_queries() as queries, output.progress("Indexing") as report:
        found = queries.ask(run_tree.tree, run_id=run_id, after=after, limit=limit, progress=report)
    if common.json:
        output.print_json(found)
    else:
        render.tree(found)
