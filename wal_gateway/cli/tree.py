"""`wal-gateway tree`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render


def tree(
    run_id: Annotated[str, o.argument("RUN", "A run's id.")],
    after: Annotated[int, o.option("SEQ", "Only later steps.", min=0)] = 0,
    limit: o.Limit = 1000,
    *,
    common: o.Common,
) -> None:
    """Draw a run with its child runs, actions, decisions and durations."""
    from wal_gateway.queries import run_tree

    with output.progress("Indexing") as report:
        found = common.ask(run_tree.tree, run_id=run_id, after=after, limit=limit, progress=report)
    common.print(found, render.tree)
