"""The rows of the records and payloads tables as they are stored, for audit and retention."""

from collections.abc import Iterable, Iterator, Sequence

from wal_gateway.store.sql import Connection

# Bytes are read as bytes even if someone's edit has turned them into text.
BODY = "CAST(body AS BLOB)"


class Tables:
    """Every range includes both of its ends, and every answer is in the order of seqs."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def records(self) -> Iterator[tuple[int, int | None, bytes, bytes]]:
        """Every row, as (seq, action id, leaf hash, bytes)."""
        query = f"SELECT seq, action_id, hash, {BODY} FROM records ORDER BY seq"
        return iter(self._db.execute(query))

    def records_outside_actions(self) -> Iterator[tuple[int, bytes, bytes]]:
        """As (seq, leaf hash, bytes)."""
        query = f"SELECT seq, hash, {BODY} FROM records WHERE action_id IS NULL ORDER BY seq"
        return iter(self._db.execute(query))

    def payloads(self) -> Iterator[tuple[int, bytes]]:
        return iter(self._db.execute("SELECT seq, data FROM payloads ORDER BY seq"))

    def payload_sizes(self, first: int, last: int) -> dict[int, int]:
        query = "SELECT seq, length(data) FROM payloads WHERE seq BETWEEN ? AND ?"
        return dict(self._db.execute(query, (first, last)).fetchall())

    def records_with_payloads(
        self, first: int, last: int, most_rows: int, most_bytes: int
    ) -> list[tuple[int, bytes]]:
        """As (seq, bytes). They end with the one at which the payloads come to `most_bytes`."""
        found = self._db.execute(
            f"SELECT seq, length(data), (SELECT {BODY} FROM records WHERE records.seq = "
            "payloads.seq) FROM payloads WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT ?",
            (first, last, most_rows),
        ).fetchall()
        last = last_within([row[:2] for row in found], most_bytes)
        return [(seq, raw or b"") for seq, _, raw in found if seq <= last]

    def records_and_payloads(
        self, first: int, last: int, most_rows: int, most_bytes: int
    ) -> list[tuple[int, bytes, bytes, bytes | None]]:
        """As (seq, leaf hash, bytes, sealed payload), until they come to `most_bytes`."""
        query = (
            "SELECT seq, {}, (SELECT {} FROM payloads WHERE payloads.seq = records.seq) "
            f"FROM records WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT {most_rows}"
        )
        sizes = self._db.execute(query.format("length(body)", "length(data)"), (first, last))
        last = last_within([(seq, a + (b or 0)) for seq, a, b in sizes.fetchall()], most_bytes)
        return self._db.execute(query.format(f"hash, {BODY}", "data"), (first, last)).fetchall()

    def remove_records(self, ranges: Iterable[Sequence[int]]) -> None:
        self._db.executemany("DELETE FROM records WHERE seq BETWEEN ? AND ?", ranges)


def last_within(sizes: Iterable[tuple[int, int]], most_bytes: int) -> int:
    """Given (seq, bytes) in order, the seq at which they come to `most_bytes`, or the last."""
    seq = 0
    for seq, size in sizes:
        if (most_bytes := most_bytes - size) <= 0:
            return seq
    return seq
