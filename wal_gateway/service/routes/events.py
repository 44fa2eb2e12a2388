"""The live event stream, as server-sent events."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.observe.paging import POLL_SECONDS
from wal_gateway.queries import catalog
from wal_gateway.queries.events import EventPage, list_named_events, list_observability_events
from wal_gateway.queries.serialization import to_json
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.routes import queries

MAX_STREAMS = 64
_HEARTBEAT_SECONDS = 15


async def starting_point(context: RequestContext, given: str | None) -> int:
    head = await context.read(lambda view: view.last_seq())
    if given is None:
        return head
    if not (given.isascii() and given.isdecimal() and len(given) < 19 and int(given) <= head):
        raise BadArguments(f"The stream resumes after an event's id, from 0 to {head} in this log.")
    return int(given)


async def events(context: RequestContext, after: int, show_names: bool) -> AsyncIterator[str]:
    """Each page is read from the log once the last was taken, so a slow reader costs nothing."""
    service, quiet_since = context.service, time.monotonic()
    # With an id, so that a reader that is cut off before its first event resumes from here.
    yield f"retry: 1000\nid: {after}\n\n"
    while not service.draining:
        try:
            page = await _page(context, after, show_names)
        except GatewayError as error:
            yield f"event: error\ndata: {json.dumps({'message': str(error)})}\n\n"
            return
        if page is None:
            if time.monotonic() - quiet_since > _HEARTBEAT_SECONDS:
                quiet_since = time.monotonic()
                yield ":\n\n"
            await asyncio.sleep(POLL_SECONDS)
            continue
        if missing := page.missing:
            yield f"event: missing\nid: {missing.last}\ndata: {json.dumps(to_json(missing))}\n\n"
        yield "".join(f"id: {e['event_id']}\ndata: {json.dumps(e)}\n\n" for e in page.events)
        after, quiet_since = page.next, time.monotonic()


async def _page(context: RequestContext, after: int, show_names: bool) -> EventPage | None:
    if await context.read(lambda view: view.last_seq()) <= after:
        return None
    query = catalog.find(list_named_events if show_names else list_observability_events)
    page: EventPage = await queries.answer(context, query, {"after": after})
    return page
