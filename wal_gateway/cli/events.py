"""`wal-gateway events` and `tail`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output, render

if TYPE_CHECKING:
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.events import EventPage


def events(
    after: Annotated[int, o.option("ID", "Only later events.", min=0)] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new events.")] = False,
    show_names: Annotated[
        bool, o.flag("--show-names", "Show tool names and rule ids as they are.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """Print the event stream, which is safe to share, as JSON Lines."""
    endings = [KeyboardInterrupt] if follow else []
    with common.open_queries() as queries, contextlib.suppress(*endings):
        for page in event_pages(queries, after, follow, names=show_names):
            _print_lines(page)


def tail(
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, metavar="N", help="Begin so many events back.")
    ] = 20,
    follow: Annotated[bool, typer.Option(help="Wait for new events.")] = True,
    show_names: Annotated[
        bool, o.flag("--show-names", "Show names and ids, and not their pseudonyms.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """Watch events as they happen, until Ctrl-C."""
    from wal_gateway.queries.events import newest_event

    ticker = render.Ticker()
    with common.open_queries() as queries, contextlib.suppress(KeyboardInterrupt):
        after = max(queries.ask(newest_event).head - lines, 0)
        for page in event_pages(queries, after, follow, names=show_names, ids=show_names):
            if common.json:
                _print_lines(page)
            else:
                _mention_missing(page)
                ticker.show(page.events)


def event_pages(
    queries: "QueryClient", after: int, follow: bool, *, names: bool = False, ids: bool = False
) -> Iterator["EventPage"]:
    """Without `follow`, as far as the log went at first."""
    from wal_gateway.observe.paging import PAGE_EVENTS, read_pages
    from wal_gateway.queries.events import list_named_events, list_observability_events

    def page_after(after: int, limit: int) -> "EventPage":
        if names:
            return queries.ask(list_named_events, after=after, limit=limit, ids=ids)
        return queries.ask(list_observability_events, after=after, limit=limit)

    page = page_after(after, PAGE_EVENTS)
    last = page.head
    if after > last:
        output.complain(f"The newest event is {last}. Is {after} an id from another log?")
    yield page
    yield from read_pages(page_after, page.next, None if follow else last, getattr)


def _print_lines(page: "EventPage") -> None:
    from wal_gateway.observe.record_to_event import line_of

    _mention_missing(page)
    sys.stdout.buffer.writelines(map(line_of, page.events))
    sys.stdout.buffer.flush()


def _mention_missing(page: "EventPage") -> None:
    if missing := page.missing:
        why = page.needs or "Retention has removed them."
        output.complain(f"Events {missing.first} to {missing.last} are missing. {why}")
