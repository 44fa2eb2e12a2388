"""`wal-gateway trace`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render
from wal_gateway.errors import GatewayError


def trace(
    id: Annotated[str | None, o.option("ID", "The id given to add_context.", "--id")] = None,
    hash: Annotated[str | None, o.option("H", "The content's SHA-256.")] = None,
    file: Annotated[
        str | None, o.option("FILE", "A file that holds the content.", "--file")
    ] = None,
    action: Annotated[int | None, o.option("ID", "Trace back from this action.")] = None,
    limit: o.Limit = 1000,
    *,
    common: o.Common,
) -> None:
    """Say where content came in and what followed, or what an action had in context."""
    if [id, hash, file, action].count(None) != 3:
        raise GatewayError("Give one of --id, --hash, --file and --action.")
    from wal_gateway.observe.content_hashes import hashes_of_file
    from wal_gateway.queries import provenance

    hashes = hash if file is None else hashes_of_file(file)
    with output.progress("Indexing") as report:
        found = common.ask(
            provenance.trace, id=id, hash=hashes, action=action, limit=limit, progress=report
        )
    if common.json:
        output.print_json(found)
    elif isinstance(found, provenance.ContentTrace):
        render.content_trace(found)
    else:
        render.action_trace(found)
