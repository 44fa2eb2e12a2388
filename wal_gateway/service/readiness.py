"""Whether the log can take a call, found by writing to it."""

import asyncio
import logging
import os
import shutil
import time
from pathlib import Path

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.io_mode import ASYNC
from wal_gateway.store import Store, Transaction

MIN_FREE_BYTES = 2**20

_WAIT_SECONDS = 2
# Asking needs no token, so it must not be able to cause a sync each time.
_PAUSE_SECONDS = 0.2
# A failed commit leaves room behind in which a small one fits. These need more than a call does.
_ROWS_AFTER_FAILURE = 128

_log = logging.getLogger("wal_gateway")


class Readiness:
    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store, self._folder = store, folder
        self._probe: asyncio.Future[None] | None = None
        self._next_at = 0.0
        self._problem: str | None = None
        self._has_failed = False

    async def is_ready(self) -> bool:
        probe = self._start()
        await asyncio.wait([probe], timeout=_WAIT_SECONDS)
        return probe.done() and self._problem is None

    def recheck(self) -> None:
        """A request has failed for want of the log, so the cause is looked for and logged now."""
        self._has_failed = True
        self._start()

    def _start(self) -> asyncio.Future[None]:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.ensure_future(self._check())
        return self._probe

    async def _check(self) -> None:
        await asyncio.sleep(self._next_at - time.monotonic())
        rows = _ROWS_AFTER_FAILURE if self._has_failed or self._problem else 1
        self._has_failed, problem = False, None
        try:
            await asyncio.to_thread(self._require_space)
            await self._store.transact(lambda transaction: _write(transaction, rows), ASYNC)
        except (GatewayError, OSError) as error:
            problem = str(error)
        if problem and problem != self._problem:
            _log.error("The service is not ready. %s", problem)
        elif self._problem and not problem:
            _log.warning("The service is ready again.")
        self._problem, self._next_at = problem, time.monotonic() + _PAUSE_SECONDS

    def _require_space(self) -> None:
        """SQLite reuses its journal, so small commits still succeed for a while on a full disk."""
        if self._folder and shutil.disk_usage(self._folder).free < MIN_FREE_BYTES:
            raise LogUnavailable(
                f"The disk of the log {self._folder} is full: it has less than "
                f"{MIN_FREE_BYTES >> 20} MiB free. Free some space."
            )


def _write(transaction: Transaction, rows: int) -> None:
    """Leases are no part of the log, and nobody sees one that ends in its own transaction."""
    owners = [os.urandom(512).hex() for _ in range(rows)]
    for owner in owners:
        transaction.leases.grant(owner, 0)
    for owner in owners:
        transaction.leases.revoke(owner)
