"""The queries behind the console's pages. Only `console_cases` shows stored values."""

from typing import Any

from wal_gateway.queries import provenance, run_search
from wal_gateway.queries.catalog import Query
from wal_gateway.store import Store

Answer = dict[str, Any]


def console_inbox(store: Store) -> list[Answer]:
    """The actions that wait for a person, oldest first, as no more than their events tell."""
    from wal_gateway.queries.action_status import waiting

    return waiting(store)


def console_cases(
    store: Store, *, action_ids: list[int], by: str, brief: bool = False, max_bytes: int = 200_000
) -> list[Answer]:
    """All that someone needs to judge each action. Values above `max_bytes` are left out."""
    from wal_gateway.queries.action_detail import cases

    return cases(store, action_ids, by, brief, max_bytes)


def console_standings(store: Store, *, action_ids: list[int]) -> list[str]:
    """One word for where each action stands now."""
    from wal_gateway.queries.action_status import standings

    return standings(store, action_ids)


def console_version(store: Store, *, action_id: int) -> str:
    """Text that changes when an action is decided or tried again."""
    from wal_gateway.queries import action_status

    with store.read() as view:
        return action_status.version(action_status.action_in(view, action_id))


def console_context(store: Store, *, action_id: int, limit: int = 40) -> provenance.TakenIn:
    """What an action's runs had taken in before it."""
    from wal_gateway.observe import event_pages

    event_pages.require_count("action_id", action_id, 1, 2**62)
    event_pages.require_count("limit", limit, 1, 1000)
    return provenance.taken_in(store, action_id, limit)


def console_readers(store: Store, *, seq: int, after: int = 0) -> provenance.ReaderPage:
    """A page of the runs that took in the same content as one record, with their later actions."""
    from wal_gateway.observe import event_pages

    event_pages.require_count("seq", seq, 1, 2**62)
    event_pages.require_count("after", after, 0, 2**62)
    return provenance.readers(store, seq, after)


def console_runs(
    store: Store,
    *,
    principal: str = "",
    tool: str = "",
    state: str = "",
    since: int | None = None,
    until: int | None = None,
    before: int | None = None,
) -> run_search.RunPage:
    """A page of runs, newest first. Times are microseconds; `next` is the next page's `before`."""
    return run_search.search(store, principal, tool, state, since, until, before)


def console_find(store: Store, *, text: str) -> Answer:
    """The action, the run and the content that an id or a hash may stand for."""
    with store.read() as view:
        is_number = text.isascii() and text.isdecimal() and len(text) < 19
        action = view.index.find_action(int(text)) if is_number else None
        run = view.index.find_run(text) if text.isprintable() else None
    return {
        "action_id": action and action.id,
        "run_id": run and run.id,
        "content_seq": None if action or run else provenance.find_content(store, text),
    }


def console_events(store: Store, *, action_ids: list[int]) -> list[list[Answer]]:
    """Each action's events, oldest first."""
    from wal_gateway.queries import action_status, log_source

    action_status.require_ids(action_ids)
    return log_source.StoreSource(store).events_of(action_ids, show_names=False)


def console_health(store: Store) -> Answer:
    """The newest event, and the event of the last checkpoint."""
    from wal_gateway.queries.action_status import landmarks

    return landmarks(store)


def console_limits(store: Store) -> Answer:
    """The fullest buckets of each limit, and each process that has the log open."""
    from wal_gateway.queries import limit_usage

    return {"limits": limit_usage.fullest(store), "owners": limit_usage.owners(store)}


QUERIES = {
    "console_inbox": Query(console_inbox, "observer"),
    "console_events": Query(console_events, "observer"),
    "console_health": Query(console_health, "observer"),
    "console_cases": Query(console_cases, reveals=lambda cases: [case["id"] for case in cases]),
    "console_standings": Query(console_standings),
    "console_version": Query(console_version),
    "console_context": Query(console_context),
    "console_readers": Query(console_readers),
    "console_runs": Query(console_runs),
    "console_find": Query(console_find),
    "console_limits": Query(console_limits),
}
