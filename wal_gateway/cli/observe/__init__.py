"""Commands that watch and investigate."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.observe import render
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.queries import QueryClient

commands = typer.Typer()

_PAGE = 1000
_POLL_SECONDS = 0.2

Limit = Annotated[int, typer.Option(min=1, metavar="N", help="Show at most so many.")]


@commands.command()
def events(
    after: Annotated[int, typer.Option(min=0, metavar="ID", help="Only later events.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new events.")] = False,
    show_names: Annotated[
        bool, typer.Option("--show-names", help="Show tool names and rule ids as they are.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Print the event stream, which is safe to share, as JSON Lines."""
    query = "list_named_events" if show_names else "list_observability_events"
    endings = [KeyboardInterrupt] if follow else []
    with o.open_desk(log, keys) as desk, contextlib.suppress(*endings):
        for page in _pages(desk, query, after, follow):
            _print_lines(page)


@commands.command()
def tail(
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, metavar="N", help="Begin so many events back.")
    ] = 20,
    follow: Annotated[bool, typer.Option(help="Wait for new events.")] = True,
    show_names: Annotated[
        bool, typer.Option("--show-names", help="Show names and ids, and not their pseudonyms.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Watch events as they happen, until Ctrl-C."""
    query = "list_named_events" if show_names else "list_observability_events"
    ticker = render.Ticker()
    with o.open_desk(log, keys) as desk, contextlib.suppress(KeyboardInterrupt):
        after = max(desk.ask("newest_event")["head"] - lines, 0)
        for page in _pages(desk, query, after, follow, **({"ids": True} if show_names else {})):
            if json:
                _print_lines(page)
            else:
                _mention_missing(page)
                ticker.show(page["events"])


@commands.command()
def metrics(
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print Prometheus's text format.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Print the counts and latencies that the log proves."""
    if prometheus and json:
        raise GatewayError("Give --prometheus or --json, not both.")
    with o.open_desk(log, keys) as desk, output.progress("Indexing") as report:
        found = desk.ask("metrics", progress=report)["metrics"]
    if prometheus:
        from wal_gateway.observe.metrics import Metrics
        from wal_gateway.observe.prometheus import exposition

        sys.stdout.buffer.write(exposition(Metrics.from_json(found)))
    elif json:
        output.print_json(found)
    else:
        render.metrics(found)


@commands.command()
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
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Rebuild state, counts and timelines from events. It runs nothing."""
    from wal_gateway.client.endpoint import service_at
    from wal_gateway.observe import replay as replaying
    from wal_gateway.store.location import key_file

    if path and log:
        raise GatewayError("Give PATH or --log, not both.")
    kept = timelines if timelines is not None else replaying.TIMELINES if json else 20
    with output.progress("Replaying") as report:
        if service_at(path or log):
            with o.open_desk(path or log, keys) as desk:
                pages = _pages(desk, "list_observability_events", 0, follow=False)
                found = replaying.replay_pages(pages, kept, max_events, report)
        elif not path or "://" in path:
            with o.open_store(path or log, keys) as store:
                found = replaying.replay_pages(replaying.pages_of(store), kept, max_events, report)
        else:
            found = replaying.replay(
                path,
                keys=key_file(keys),
                timelines=kept,
                max_events=max_events,
                max_event_bytes=max_event_bytes,
                progress=report,
            )
    if json:
        output.print_json(found)
    else:
        render.replay(found)


@commands.command()
def tree(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.", show_default=False)],
    after: Annotated[int, typer.Option(min=0, metavar="SEQ", help="Only later steps.")] = 0,
    limit: Limit = 1000,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Draw a run with its child runs, actions, decisions and durations."""
    with o.open_desk(log, keys) as desk, output.progress("Indexing") as report:
        found = desk.ask("tree", run_id=run_id, after=after, limit=limit, progress=report)
    if json:
        output.print_json(found)
    else:
        render.tree(found)


@commands.command()
def trace(
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The id given to add_context.")
    ] = None,
    hash: Annotated[
        str | None, typer.Option("--hash", metavar="H", help="The content's SHA-256.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", metavar="F", help="A file that holds the content.")
    ] = None,
    action: Annotated[
        int | None, typer.Option("--action", metavar="ID", help="Trace back from this action.")
    ] = None,
    limit: Limit = 1000,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Say where content came in and what followed, or what an action had in context."""
    if [id, hash, file, action].count(None) != 3:
        raise GatewayError("Give one of --id, --hash, --file and --action.")
    from wal_gateway.observe.content_hashes import hashes_of_file

    hashes = hash if file is None else hashes_of_file(file)
    with o.open_desk(log, keys) as desk, output.progress("Indexing") as report:
        found = desk.ask("trace", id=id, hash=hashes, action=action, limit=limit, progress=report)
    if json:
        output.print_json(found)
    elif action is None:
        render.spread(found)
    else:
        render.background(found)


@commands.command()
def pseudonym(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="A pseudonym, or a name.", show_default=False)
    ],
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Look up what a pseudonym stands for, or the pseudonyms of a name."""
    with o.open_desk(log, keys) as desk, output.progress("Searching") as report:
        found = desk.ask("pseudonym", text=text, progress=report)
    if json:
        output.print_json(found)
    elif found:
        output.table(
            ("SORT", "PSEUDONYM", "NAME"), ((e["sort"], e["pseudonym"], e["name"]) for e in found)
        )
    else:
        output.say("No record has that name. The log keeps no name that only a host event gave.")
    raise typer.Exit(0 if found else output.FINDING)


def _pages(
    desk: "QueryClient", query: str, after: int, follow: bool, **arguments: Any
) -> Iterator[dict[str, Any]]:
    """Without `follow`, as far as the log went at first."""
    page = desk.ask(query, after=after, limit=_PAGE, **arguments)
    last = page["head"]
    if after > last:
        output.complain(f"The newest event is {last}. Is {after} an id from another log?")
    yield page
    while follow or page["next"] < last:
        if page["next"] >= page["head"]:
            time.sleep(_POLL_SECONDS)
        limit = _PAGE if follow else min(_PAGE, last - page["next"])
        page = desk.ask(query, after=page["next"], limit=limit, **arguments)
        yield page


def _print_lines(page: dict[str, Any]) -> None:
    from wal_gateway.observe.record_to_event import line_of

    _mention_missing(page)
    sys.stdout.buffer.writelines(map(line_of, page["events"]))
    sys.stdout.buffer.flush()


def _mention_missing(page: dict[str, Any]) -> None:
    if missing := page["missing"]:
        why = page["needs"] or "Retention has removed them."
        output.complain(f"Events {missing['first']} to {missing['last']} are missing. {why}")
