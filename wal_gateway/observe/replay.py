"""Replay: reading a log, an export or a journal as data. It imports nothing that can run a tool."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from wal_gateway.errors import GatewayError
from wal_gateway.observe import event_pages, pseudonyms
from wal_gateway.observe.event import Json, MalformedEvent, checked
from wal_gateway.observe.journal import CURRENT, Lines, bad_line, segments
from wal_gateway.observe.record_to_event import Translator
from wal_gateway.observe.replay_state import Rebuilt
from wal_gateway.store import Store
from wal_gateway.store.keyfile import MissingKeys
from wal_gateway.store.sqlite.folder import DATABASE

MAX_EVENTS = 100_000_000
# A record can be far longer than its event.
MAX_LINE_BYTES = 16 * 2**20
TIMELINES = 1000

Progress = Callable[[int, int | None], None]


def replay(
    path: str | os.PathLike[str],
    *,
    keys: str | os.PathLike[str] | None = None,
    timelines: int = TIMELINES,
    max_events: int = MAX_EVENTS,
    max_event_bytes: int = MAX_LINE_BYTES,
    progress: Progress | None = None,
) -> Json:
    """`path` is a log's folder, a journal's folder, one of its files, or an export."""
    path = Path(path).expanduser()
    if path.name == DATABASE or (path / DATABASE).exists():
        folder = path.parent if path.name == DATABASE else path
        with Store(folder, Path(keys) if keys else None) as store:
            return replay_pages(pages_of(store), timelines, max_events, progress)
    rebuilt = Rebuilt(timelines, max_events)
    event_pages.require_count("max_event_bytes", max_event_bytes, 1, 2**31)
    translator, torn = Translator(pseudonyms.numbered()), 0
    for file in _files(path):
        lines = Lines(file, max_event_bytes)
        try:
            _read(lines, translator, rebuilt, progress)
        except OSError as error:
            # A live journal renames and removes its files. The window shows what that cost.
            if file == path or not isinstance(error, FileNotFoundError):
                raise GatewayError(f"{file} cannot be read: {error.strerror}.") from None
        # A segment is synced before it gets its number, so a crash cannot have torn one.
        if lines.torn_bytes and file not in (path, path / CURRENT):
            raise bad_line(file, lines.torn_line, "it is cut short, in a finished segment")
        torn += lines.torn_bytes
    return rebuilt.to_json() | {"torn_bytes": torn, "needs": []}


def pages_of(store: Store) -> Iterable[Json]:
    """A log can be replayed without its keys."""
    try:
        names = pseudonyms.keyed(store.keys())
    except MissingKeys:
        names = pseudonyms.numbered()
    return event_pages.pages(store, Translator(names))


def replay_pages(
    pages: Iterable[Json],
    timelines: int = TIMELINES,
    max_events: int = MAX_EVENTS,
    progress: Progress | None = None,
) -> Json:
    rebuilt, needs = Rebuilt(timelines, max_events), []
    for page in pages:
        if page.get("needs"):
            needs.append(page["needs"])
        for event in page["events"]:
            try:
                rebuilt.add(event)
            except MalformedEvent as error:
                raise MalformedEvent(f"The log, record {event['event_id']}: {error}.") from None
        if progress is not None:
            progress(page["next"], page["head"])
    return rebuilt.to_json() | {"torn_bytes": 0, "needs": needs}


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    finished = list(segments(path).values())
    if not finished and not (path / CURRENT).exists():
        raise GatewayError(
            f"{path} holds neither a log ({DATABASE}) nor a journal ({CURRENT}). Name the folder "
            "of one of those, or the file that `wal-gateway export` wrote."
        )
    return [*finished, path / CURRENT]


def _read(
    lines: Lines, translator: Translator, rebuilt: Rebuilt, progress: Progress | None
) -> None:
    for number, value in lines:
        try:
            is_record = type(value) is dict and "seq" in value and "event_id" not in value
            rebuilt.add(translator.event(value) if is_record else checked(value))
        except (MalformedEvent, ValueError) as error:
            raise bad_line(lines.path, number, error) from None
        except (KeyError, TypeError, AttributeError, OverflowError):
            raise bad_line(lines.path, number, "a field is missing or of the wrong type") from None
        if progress is not None and not number % 10_000:
            progress(rebuilt.events, None)
