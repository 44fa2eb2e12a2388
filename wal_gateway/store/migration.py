"""Bringing a log from format 1 to today's, in one transaction on either store.

No record is changed, and no archive is read. A process of the earlier release reads the newest
record before each commit, and so stops writing as soon as that is of a format that it lacks.
"""

import logging
from collections.abc import Callable

from wal_gateway.errors import LogUnavailable
from wal_gateway.records import kinds, values
from wal_gateway.records.digests import Digests
from wal_gateway.store.index import rows
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import ActionRow
from wal_gateway.store.leases import Leases
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.transaction import Transaction

# How long a process waits for another one's migration.
WAIT_SECONDS = 600

# It replaces all the rows of the indexes, in today's shape.
Refill = Callable[[Transaction], None]

_log = logging.getLogger("wal_gateway")


def require_no_owner(log_name: str, index: Index, probe: Callable[[str], str]) -> None:
    leased = Leases(index.db).holders()
    for owner in index.owners().values():
        if owner.id in leased or probe(owner.id) == "alive":
            raise LogUnavailable(
                f"The log {log_name} has format 1, and process {owner.pid} on {owner.host!r} is "
                f"using it. Writing to it would migrate it to format {FORMAT_VERSION}, and that "
                "process could then make no more calls. Use the wal-gateway that it uses, or "
                "stop it, or run `wal-gateway migrate`."
            )


def migrate(log_name: str, transaction: Transaction, reshape: Callable[[], None]) -> None:
    """`reshape` gives the tables today's shape. The caller commits."""
    try:
        reshape()
        index = transaction.index = Index(transaction.db)
        transaction.append(kinds.LogMigrated(1))
        for action in (*index.watched(rows.OPEN), *index.watched(rows.UNSETTLED)):
            _digest(transaction, index.action(action.id))
        _cut_off_runs(transaction)
        transaction.flush()
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise LogUnavailable(
            f"The log {log_name} cannot be migrated, as one of its indexes is damaged ({error!r}). "
            "Nothing was changed. Run `wal-gateway reindex`."
        ) from error


def announce(log_name: str) -> None:
    _log.warning(
        "Migrated the log %s to format %d. Earlier releases of wal-gateway can no longer use it.",
        log_name,
        FORMAT_VERSION,
    )


def _cut_off_runs(transaction: Transaction) -> None:
    """No open run can go on, and its work may be tried again while its process still lives.

    The owners stay, so that only a death shows that their tools have stopped.
    """
    for owner in transaction.index.owners():
        for entry in transaction.index.open_entries(owner):
            transaction.append(kinds.RunLeft(entry.id, "owner_gone"), entry.run_id)


def _digest(transaction: Transaction, action: ActionRow) -> None:
    db, keys = transaction.db, transaction.keys
    found = db.execute("SELECT data FROM payloads WHERE seq = ?", (action.id,)).fetchall()
    if not found or transaction.index.retention.is_erased(action.id):
        return
    digests = Digests.of(values.load(keys.unseal(action.id, found[0][0])), keys)
    transaction.note(
        action,
        kinds.Digested(
            digests.equal_hash,
            digests.outline_hash,
            digests.secrets_hash,
            digests.has_arguments,
            hidden_input=digests.secrets_hash is not None,
        ),
    )
