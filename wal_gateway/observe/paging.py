"""The loop that reads events page after page, from a log, a service or the ring of the newest."""

import time
from collections.abc import Callable, Iterator
from operator import getitem
from typing import Any, TypeVar

Page = TypeVar("Page")

PAGE_EVENTS = 1000
# How long a reader that has caught up waits before it looks again.
POLL_SECONDS = 0.05


def read_pages(
    fetch: Callable[[int, int], Page],
    after: int,
    last: int | None,
    member: Callable[[Any, str], Any] = getitem,
) -> Iterator[Page]:
    """What `fetch(after, limit)` gives up to the event `last`, or for ever if that is None."""
    while last is None or after < last:
        page = fetch(after, PAGE_EVENTS if last is None else min(PAGE_EVENTS, last - after))
        after = member(page, "next")
        yield page
        if last is None and after >= member(page, "head"):
            time.sleep(POLL_SECONDS)
