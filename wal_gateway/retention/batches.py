"""Retention works in steps that are small enough for calls not to notice."""

import gc
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.records.kinds import Body
from wal_gateway.store import Store, Transaction
from wal_gateway.store.vacuum import taking_turns

T = TypeVar("T")

# What one transaction removes at most, unless a single payload is larger.
STEP_ROWS = 250
STEP_BYTES = 2**20


def commit(store: Store, work: Callable[[Transaction], T]) -> T:
    with taking_turns():
        # A full garbage collection takes longer than a step, and calls would wait for it.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return run_sync(store.transact(work, SYNC))
        finally:
            if was_enabled:
                gc.enable()


def append(store: Store, body: Body) -> None:
    commit(store, lambda transaction: transaction.append(body))


def stretches(seqs: Iterable[int], chosen: set[int]) -> Iterator[list[int]]:
    """The [first, last] of each unbroken stretch of `seqs` that is chosen."""
    stretch: list[int] = []
    for seq in seqs:
        if seq in chosen:
            stretch = [stretch[0] if stretch else seq, seq]
        elif stretch:
            yield stretch
            stretch = []
    if stretch:
        yield stretch
