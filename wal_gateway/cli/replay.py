"""`wal-gateway replay`."""

from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render
from wal_gateway.cli.events import event_pages
from wal_gateway.errors import GatewayError


def replay(
    path: Annotated[
        str | None,
        typer.Argument(metavar="[PATH]", help="A log, an export or a journal. [default: the log]"),
    ] = None,
    timelines: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Of the newest N actions. [default: 20; 1000 with --json]"
        ),
    ] = None,
    max_events: Annotated[int, typer.Option(min=1, metavar="N", help="Stop past it.")] = 10**8,
    max_event_bytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop at a longer line.")
    ] = 16 * 2**20,
    *,
    common: o.Common,
) -> None:
    """Rebuild state, counts and timelines from events. It runs nothing."""
    from wal_gateway.client.endpoint import service_at
    from wal_gateway.observe import replay as replaying
    from wal_gateway.queries.serialization import to_json
    from wal_gateway.store.location import key_file

    if path and common.log:
        raise GatewayError("Give PATH or --log, not both.")
    kept = timelines if timelines is not None else replaying.TIMELINES if common.json else 20
    with output.progress("Replaying") as report:
        if service_at(path or common.log):
            with o.open_queries(path or common.log, common.keys) as queries:
                pages = map(to_json, event_pages(queries, 0, follow=False))
                found = replaying.replay_pages(pages, kept, max_events, report)
        elif not path or "://" in path:
            with o.open_store(path or common.log, common.keys) as store:
                found = replaying.replay_pages(replaying.pages_of(store), kept, max_events, report)
        else:
            found = replaying.replay(
                path,
                keys=key_file(common.keys),
                timelines=kept,
                max_events=max_events,
                max_event_bytes=max_event_bytes,
                progress=report,
            )
    if common.json:
        output.print_json(found)
    else:
        render.replay(found)
