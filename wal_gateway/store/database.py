"""What a store needs of its database. All else is the same for SQLite and PostgreSQL."""

import abc
import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from wal_gateway.errors import LogUnavailable
from wal_gateway.records import kinds
from wal_gateway.records.keys import Keys
from wal_gateway.store.high_water_mark import HighWaterMark
from wal_gateway.store.keyfile import read_keys, require_key_file
from wal_gateway.store.leases import Leases
from wal_gateway.store.locks import Life
from wal_gateway.store.migration import Refill
from wal_gateway.store.sql import Connection
from wal_gateway.store.transaction import Transaction, View


class Presence(Protocol):
    """How the owners in this process show that they are alive."""

    def hold(self, leases: Leases, owner: str) -> None:
        """Start, in the transaction that announces the owner."""

    def release(self, owner: str) -> None: ...

    def remove(self, owner: str) -> None:
        """Clear up after an owner whose end has been committed."""

    def probe(self, owner: str) -> Life:
        """What is known of an owner that holds no lease."""


class Database(abc.ABC):
    # Where the log is, without a password.
    name: str
    identity: kinds.LogCreated
    presence: Presence
    high_water_mark: HighWaterMark
    cache_folder: Path
    # What SQL calls the schema that has the log's tables.
    namespace: str
    opened_version: int
    # Whoever calls `begin`, `commit` or `rollback` holds it.
    write_mutex: threading.Lock
    _key_file: Path | None
    _keys: Keys | None = None

    def key_file(self) -> Path:
        return require_key_file(self.name, self._key_file)

    def keys(self) -> Keys:
        if self._keys is None:
            keys = read_keys(self.key_file(), self.identity.log_id)
            if keys.check != self.identity.key_check:
                raise LogUnavailable(
                    f"The key file {self.key_file()} is the wrong one: it does not belong to the "
                    f"log {self.name}. Name the log's own with keys= or WAL_GATEWAY_KEYS. If the "
                    "log is empty and was made with another key file by mistake, remove it."
                )
            self._keys = keys
        return self._keys

    def signs_of_loss(self) -> list[str]:
        """Why a commit would be refused until a loss is accepted."""
        return self.high_water_mark.signs(self.read)

    @abc.abstractmethod
    def instance(self) -> list[object]:
        """It differs in a copy, even one that has the same path or URL on another machine."""

    def moved_to(self) -> str | None:
        """Where the log is now, if it has been moved."""
        return None

    @abc.abstractmethod
    def read(self) -> contextlib.AbstractContextManager[View]:
        """A thread that is already reading gets the same state again."""

    @abc.abstractmethod
    def version(self, db: Connection) -> int:
        """The format of the log, as a reader's connection sees it."""

    @abc.abstractmethod
    def migrate(self, check: Callable[[Connection], None], refill: Refill | None) -> bool:
        """False if it was done already. `check` may refuse, under the log's lock."""

    @abc.abstractmethod
    def begin(self) -> Transaction:
        """Take the lock on the log's head, and check it against the high-water mark."""

    @abc.abstractmethod
    def commit(self, transaction: Transaction) -> None: ...

    @abc.abstractmethod
    def rollback(self) -> None:
        """Safe at any point after `begin` was called, even if that failed."""

    @abc.abstractmethod
    def renew_lease(self, owner: str, seconds: float) -> bool:
        """Waits for no sync: a renewal that is lost only makes its owner look gone sooner."""

    @abc.abstractmethod
    def explain(self, error: BaseException, verb: str = "written") -> LogUnavailable | None:
        """The error for users, if `error` is the storage's failure."""

    def file_problems(self) -> list[str]:
        """A server's files are out of reach, and it reports a bad page when one is read."""
        return []

    @abc.abstractmethod
    def close(self) -> None: ...
