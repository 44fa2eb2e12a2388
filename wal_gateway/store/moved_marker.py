"""The mark on an embedded log that has been moved, which stops it from being written again.

It is a trigger, so it costs a call nothing, binds processes that already have the log open, and
goes with any copy of the file.
"""

import re
import sqlite3

from wal_gateway.errors import LogUnavailable
from wal_gateway.store.sql import Connection

_MARK = re.compile(r"moved to ([0-9a-f]+)")


def close_to_writers(db: Connection, new_name: str) -> None:
    db.execute(
        "CREATE TRIGGER moved BEFORE INSERT ON records "
        f"BEGIN SELECT RAISE(ABORT, 'moved to {new_name.encode().hex()}'); END"
    )


def lift(db: Connection, new_name: str) -> None:
    """Take back a move that never arrived."""
    if destination(db) == new_name:
        db.execute("DROP TRIGGER moved")


def destination(db: Connection) -> str | None:
    found = db.execute("SELECT sql FROM sqlite_master WHERE name = 'moved'").fetchone()
    return _name_in(found[0]) if found else None


def explain(log_name: str, error: BaseException) -> LogUnavailable | None:
    new_name = _name_in(str(error)) if isinstance(error, sqlite3.IntegrityError) else None
    if new_name is None:
        return None
    return LogUnavailable(
        f"The log {log_name} has been moved to {new_name}, and can now only be read. Use the new "
        "place. If that has no log, the copy was cut off: run `wal-gateway copy` again."
    )


def _name_in(text: str) -> str | None:
    mark = _MARK.search(text)
    return bytes.fromhex(mark[1]).decode() if mark else None
