"""The leases of this process's own owners, which a thread renews."""

import contextlib
import threading
from collections.abc import Callable

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.periodic import Periodic
from wal_gateway.store.leases import Leases
from wal_gateway.store.locks import Life

_RENEWALS_PER_LEASE = 4


class Heartbeat:
    def __init__(self, renew: Callable[[str, float], bool], seconds: float) -> None:
        self._renew = renew
        self._seconds = seconds
        self._forget_owners()
        reset_in_child(self._forget_owners)

    def _forget_owners(self) -> None:
        """A forked child that renewed these would make its dead parent look alive."""
        self._owners: set[str] = set()
        self._mutex = threading.Lock()
        self._renewer: Periodic | None = None

    def hold(self, leases: Leases, owner: str) -> None:
        leases.grant(owner, self._seconds)
        with self._mutex:
            self._owners.add(owner)
            if self._renewer is None:
                renewer = Periodic("lease", self._seconds / _RENEWALS_PER_LEASE, self._renew_all)
                renewer.start()
                self._renewer = renewer

    def release(self, owner: str) -> None:
        with self._mutex:
            self._owners.discard(owner)
            if not self._owners and self._renewer is not None:
                self._renewer.stop(timeout=0)
                self._renewer = None

    def remove(self, owner: str) -> None:
        self.release(owner)

    def probe(self, owner: str) -> Life:
        return "vanished"

    def _renew_all(self) -> None:
        for owner in self._owners.copy():
            # An owner that was given up on gets a new lease when it is announced again.
            with contextlib.suppress(LogUnavailable):
                if owner in self._owners:
                    self._renew(owner, self._seconds)
