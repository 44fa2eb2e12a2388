"""Moving an embedded log into PostgreSQL."""

import itertools
from collections.abc import Callable

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.store import Store, Transaction, View, moved_marker
from wal_gateway.store.postgres import schema
from wal_gateway.store.postgres.connection import ServerConnection
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import INDEX_TABLES

_TABLES = {"records": "seq", "payloads": "seq", **INDEX_TABLES}
_HASH_AT = "SELECT hash FROM records WHERE seq = ?"


@attrs.frozen
class Copied:
    records: int
    head: str
    # False if an earlier copy had already moved the log there.
    is_new: bool


def copy(
    source: Store,
    address: Address,
    writers: list[str],
    notice_losses: Callable[[Transaction], None],
    verify: Callable[[], object],
) -> Copied:
    """The source is closed to writers just before the copy commits, so two never take calls.

    If the copy is cut off between those two commits, running it again finishes it.
    """

    def fill(transaction: Transaction) -> Copied:
        _require_no_owner(source, transaction)
        went_to = moved_marker.destination(transaction.db)
        if went_to not in (None, address.shown):
            raise GatewayError(
                f"The log {source.name} has already been moved to {went_to}, and a second copy "
                "would not know that one's calls. Use that log."
            )
        head = transaction.db.execute(_HASH_AT, (transaction.seq,)).fetchone()
        is_new = not schema.exists(connection, address)
        if is_new:
            verify()
            schema.create_schema(connection, address, source.log_id)
            _transfer(transaction, connection)
        else:
            schema.read_version(connection, address)
            if went_to is None or connection.ask(_HASH_AT, (transaction.seq,)) != [head]:
                raise GatewayError(f"There is already a log at {address}. Choose another log=.")
        for role in writers:
            schema.grant_writer(connection, address, role)
        if went_to is None:
            moved_marker.close_to_writers(transaction.db, address.shown)
        return Copied(transaction.seq, head[0].hex(), is_new)

    with schema.administering(address, "copied to") as connection:
        # The server has nothing to do while the source is verified.
        connection.ask("SET LOCAL idle_in_transaction_session_timeout = 0")
        if not schema.exists(connection, address):
            # An earlier release may have marked the source, and been cut off.
            source.migrate(prepare=lambda db: moved_marker.lift(db, address.shown))
        # Only here can a lock file prove that its owner died, so that is recorded first.
        run_sync(source.transact(notice_losses, SYNC))
        return run_sync(source.transact(fill, SYNC))


def _require_no_owner(source: Store, view: View) -> None:
    for owner in view.index.owners().values():
        raise GatewayError(
            f"The log {source.name} is in use by process {owner.pid} on {owner.host!r}. Stop "
            "every gateway and service that uses it, then copy it."
        )


def _transfer(source: View, connection: ServerConnection) -> None:
    for table, order in _TABLES.items():
        query = f"SELECT * FROM {table} ORDER BY {order}"
        for row in source.db.execute(query):
            connection.send(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        pairs = itertools.zip_longest(source.db.execute(query), connection.execute(query))
        for sent, arrived in pairs:
            if sent != arrived:
                raise GatewayError(
                    f"The table `{table}` differs after copying, from its row "
                    f"{(sent or arrived)[0]!r}. Nothing was moved. Check the server, and try again."
                )
        connection.run(f"ANALYZE {table}")
