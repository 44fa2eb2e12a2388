"""Gateways that are broken on purpose, to show that the harness can fail."""

import sqlite3

from wal_gateway.store import Transaction
from wal_gateway.store.sqlite.database import SqliteDatabase


def sound() -> None:
    pass


def commits_after_the_tool() -> None:
    """A transaction that ends in a start mark is left open, for the outcome to commit."""
    begin, commit = SqliteDatabase.begin, SqliteDatabase.commit

    def begin_unless_open(self: SqliteDatabase) -> Transaction:
        return self._transaction if self._writer and self._writer.in_transaction else begin(self)

    def commit_unless_starting(self: SqliteDatabase, transaction: Transaction) -> None:
        if transaction.record(transaction.seq).body.kind == "tool.started":
            transaction.flush()
        else:
            commit(self, transaction)

    SqliteDatabase.begin, SqliteDatabase.commit = begin_unless_open, commit_unless_starting


def skips_the_sync() -> None:
    connect = SqliteDatabase._connect

    def connect_without_syncs(self: SqliteDatabase) -> sqlite3.Connection:
        db = connect(self)
        db.execute("PRAGMA synchronous = NORMAL")
        return db

    SqliteDatabase._connect = connect_without_syncs


def trusts_the_principal() -> None:
    """All who share a principal are one caller."""
    from wal_gateway.records import holds

    holds.is_granted = lambda earlier, call, **_: earlier.principal == call.principal


def forgets_failures() -> None:
    from wal_gateway.records import holds

    holds.TABLE = tuple(row for row in holds.TABLE if row.earlier != "failed")


BUILDS = {
    "sound": sound,
    "commits-after-the-tool": commits_after_the_tool,
    "skips-the-sync": skips_the_sync,
    "trusts-the-principal": trusts_the_principal,
    "forgets-failures": forgets_failures,
}
