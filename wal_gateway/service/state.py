"""The log, policy, tokens and telemetry of one running service."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from wal_gateway.authority.credentials import Provider
from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.lookups import Functions
from wal_gateway.authority.policy_reload import PolicyWatcher
from wal_gateway.gateway.metrics import current_metrics
from wal_gateway.gateway.telemetry import Observers, Telemetry
from wal_gateway.observe.feed import Counters
from wal_gateway.queries.log_source import StoreSource
from wal_gateway.service.readiness import Readiness
from wal_gateway.service.tokens import Tokens
from wal_gateway.store import Store, missing_log
from wal_gateway.store.location import Location


class Service:
    def __init__(
        self,
        log: Location,
        policies: Path,
        keys: Path | None,
        providers: Mapping[str, Provider],
        *,
        enforcing: bool,
        lease_seconds: float,
        lookups: Functions | None = None,
    ) -> None:
        # First, so that a service without a policy leaves no log behind.
        watcher = PolicyWatcher(policies, base_dir="", log=(log, keys))
        self.store = Store(log, keys, create=True, takes_over=True)
        if self.store.is_new():
            missing_log.announce(self.store.name)
        self.owner = f"service-{os.urandom(8).hex()}"
        self.authority = Authority(self.store, providers, enforcing, lookups)
        self.authority.adopt(watcher, self.owner)
        self.authority.open_as(self.owner)
        self.tokens = Tokens(self.store)
        self.readiness = Readiness(self.store, log if isinstance(log, Path) else None)
        self.lease_seconds = lease_seconds
        self.enforcing = enforcing
        self.draining = False
        self._observers = Observers(
            StoreSource(self.store), None, Counters(), self.store.commit_stats
        )
        self.metrics = functools.partial(current_metrics, Telemetry(lambda _: self._observers))

    def close(self) -> None:
        try:
            self.authority.close()
        finally:
            self._observers.close()
