"""The loop that reads events page after page, from a log, a service or the ring of the newest."""

import time
from collections.abc import Callable, Iterator

from wal_gateway.observe.event import Json

PAGE_EVENTS = 1000
# How long a reader that has caught up waits before it looks again.
POLL_SECONDS = 0.05


def read_pages(fetch: Callable[[int, int], Json], after: int, last: int | None) -> Iterator[Json]:
    """What `fetch(after, limit)` gives up to the event `last`, or for ever if that is None."""
    while last is None or after < last:
        page = fetch(after, PAGE_EVENTS if last is None else min(PAGE_EVENTS, last - after))
        after = page["next"]
        yield page
        if last is None and after >= page["head"]:
            time.sleep(POLL_SECONDS)
