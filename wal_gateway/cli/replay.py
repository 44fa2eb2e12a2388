"""`wal-gateway replay`."""

from typing import Annotated

import attrs

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render
from wal_gateway.cli.events import event_pages
from wal_gateway.client.endpoint import service_at
from wal_gateway.errors import GatewayError


def replay(
    path: Annotated[
        str | None, o.argument("PLACE", "A log, an export or a journal. [default: the log]")
    ] = None,
    timelines: Annotated[
        int | None, o.option("N", "Of the newest N actions. [default: 20; 1000 with --json]", min=0)
    ] = None,
    max_events: Annotated[int, o.option("N", "Stop past it.", min=1)] = 10**8,
    max_event_bytes: Annotated[int, o.option("N", "Stop at a longer line.", min=1)] = 16 * 2**20,
    *,
    common: o.Common,
) -> None:
    """Rebuild state, counts and timelines from events. It runs nothing."""
    from wal_gateway.observe import replay as replaying
    from wal_gateway.queries.serialization import to_json
    from wal_gateway.store.location import key_file

    if path and common.log:
        raise GatewayError("Give PLACE or --log, not both.")
    kept = timelines if timelines is not None else replaying.TIMELINES if common.json else 20
    source = attrs.evolve(common, log=path or common.log)
    with output.progress("Replaying") as report:
        if service_at(source.log):
            with source.open_queries() as queries:
                pages = map(to_json, event_pages(queries, 0, follow=False))
                found = replaying.replay_pages(pages, kept, max_events, report)
        elif not path or "://" in path:
            with source.open_store() as store:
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
    common.print(found, render.replay)
