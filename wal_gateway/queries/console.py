"""The queries behind the console's pages."""

from typing import Any

from wal_gateway.queries import counters, provenance, run_search, run_tree
from wal_gateway.queries.catalog import Query
from wal_gateway.store import Store

Answer = dict[str, Any]


def console_inbox(store: Store) -> list[Answer]:
    """The actions that wait for a person, oldest first, as no more than their events tell."""
    from wal_gateway.queries.action_status import waiting

    return waiting(store)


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


def console_health(store: Store) -> Answer:
    """The newest event, and the event of the last checkpoint."""
    from wal_gateway.queries.action_status import landmarks

    return landmarks(store)


QUERIES = {
    "activity": Query(counters.activity, "observer"),
    "trace": Query(provenance.trace),
    "tree": Query(run_tree.tree),
    "console_inbox": Query(console_inbox, "observer"),
    "console_health": Query(console_health, "observer"),
    "console_standings": Query(console_standings),
    "console_version": Query(console_version),
    "console_context": Query(console_context),
    "console_readers": Query(console_readers),
    "console_runs": Query(console_runs),
    "console_find": Query(console_find),
}
