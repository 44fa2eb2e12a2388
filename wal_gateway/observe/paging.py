"""The loop that reads events page after page, from a log, a service or the ring of the newest."""

import time
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

Page = TypeVar("Page")

PAGE_EVENTS = 1000
# How long a reader that has caught up waits before it looks again.
POLL_SECONDS = 0.05
_FROM_JSON = itemgetter("next", "head")


def read_pages(
    fetch: Callable[[int, int], Page],
    after: int,
    last: int | None,
    next_and_head: Callable[[Any], tuple[int, int]] = _FROM_JSON,
) -> Iterator[Page]:
    """What `fetch(after, limit)` gives up to the event `last`, or for ever if that is None."""
    while last is None or after < last:
        page = fetch(after, PAGE_EVENTS if last is None else min(PAGE_EVENTS, last - after))
        after, head = next_and_head(page)
        yield page
        if last is None and after >= head:
            time.sleep(POLL_SECONDS)
