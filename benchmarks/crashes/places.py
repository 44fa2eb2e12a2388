"""Where a log is kept, and how the harness's processes reach it."""

import contextlib
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sites import Site

from wal_gateway import Gateway
from wal_gateway.queries.index.operations import archive, erase
from wal_gateway.retention.erase import Selection

from . import shop
from .ledger import Ledger

if TYPE_CHECKING:
    from postgres_server import PostgresServer

LEASE_SECONDS = 0.5
_DROPPED_REPLIES = 0.02


class Place(Site):
    """An embedded log. `alter` is run first in each process that is to be killed."""

    def __init__(
        self,
        folder: Path,
        seed: str,
        log: Path | str | None = None,
        alter: Callable[[], None] = lambda: None,
        policy: str = shop.POLICY,
    ) -> None:
        folder.mkdir()
        super().__init__(folder, log)
        if not isinstance(log, str):
            self.keys = None
        self.seed, self.alter = seed, alter
        self.ledger = Ledger(folder / "ledger")
        self.cleanup.callback(self.ledger.close)
        self.policy(policy)

    def address(self) -> dict[str, Any]:
        return {"log": self.log, "policies": self.rules, "keys": self.keys}

    def _make(self) -> Gateway:
        return Gateway(**self.address(), providers={"safe": shop.safe})

    def erase(self, seconds_old: float) -> None:
        with self.store() as store:
            erase(store, Selection(before=_ago(seconds_old)), "olga")

    def archive(self, seconds_old: float) -> None:
        """Beside an embedded log, so that it shares the fate of the log's disk."""
        beside = self.log.parent if isinstance(self.log, Path) else self.folder
        with self.store() as store:
            archive(store, str(beside / "archive"), _ago(seconds_old), "olga")

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()


class ServedPlace(Place):
    """Two replicas of the log service on PostgreSQL, some of whose replies are dropped."""

    def __init__(
        self, folder: Path, seed: str, server: "PostgresServer", policy: str = shop.POLICY
    ) -> None:
        import services  # only here, as on Windows each life imports this module afresh

        super().__init__(folder, seed, server.url(), _drop_some_replies, policy)
        services.require_service()
        services.PROVIDERS["safe"] = shop.safe
        self._orchestrators = services.issue(self, "orchestrator", principals=["*"])
        self._operators_token = services.issue(self, "operator", name="olga")
        options = ("--providers=services:PROVIDERS", "--lease", f"{LEASE_SECONDS}s")
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self)
            self.replicas = [services.Replica(self, *options).start() for _ in range(2)]
            unless_started.pop_all()

    def address(self) -> dict[str, Any]:
        return {"url": self._urls(), "token": self._orchestrators}

    def _make(self) -> Gateway:
        return Gateway.connect(**self.address())

    def _make_operator(self, name: str) -> Gateway:
        return Gateway.connect(self._urls(), self._operators_token)

    def _urls(self) -> list[str]:
        return random.sample([replica.url for replica in self.replicas], len(self.replicas))


def _ago(seconds: float) -> int:
    return int((time.time() - seconds) * 1e6)


def _drop_some_replies() -> None:
    import urllib3

    urlopen = urllib3.HTTPConnectionPool.urlopen

    def lossy(*args: object, **options: object) -> object:
        reply = urlopen(*args, **options)
        if random.random() < _DROPPED_REPLIES:
            raise ConnectionResetError("the reply was dropped")
        return reply

    urllib3.HTTPConnectionPool.urlopen = lossy
