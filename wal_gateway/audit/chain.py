"""The checks that records pass wherever they are kept: the hash chain and the checkpoints."""

import json
import operator
from collections.abc import Iterable
from typing import Any

from wal_gateway.audit.merkle import HASH_BYTES, Frontier
from wal_gateway.audit.problems import Problem, bad_record
from wal_gateway.audit.signed_notes import Checkpoint, origin_of
from wal_gateway.errors import GatewayError
from wal_gateway.records.record import NO_PREVIOUS, SCHEMA_VERSION, leaf_hash

_parse = json.JSONDecoder().raw_decode
_envelope = operator.itemgetter("schema_version", "seq", "prev", "kind", "ts_monotonic")
_ENVELOPE_TYPES = (int, int, str, str, int)


class Chain:
    """`add` each record's bytes in order, from any number of sources, and then `finish`.

    Both raise `Problem` for the first fault. To begin after record 1, give the `tree` of the
    records before and the last one's leaf hash as `head`. The caller checks the signatures of
    `checkpoints`.
    """

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint] = (),
        tree: Frontier | None = None,
        head: bytes = NO_PREVIOUS,
    ) -> None:
        self.tree = tree or Frontier()
        self.head = head
        # How many records the checkpoints met so far vouch for.
        self.covered = 0
        self._awaited = sorted(checkpoints, key=lambda checkpoint: -checkpoint.size)
        self._time = 0
        self._origin: str | None = None
        self._too_new: GatewayError | None = None
        self._mismatch: Problem | None = None
        self._meet_checkpoints()

    @classmethod
    def after(cls, size: int, head: bytes) -> "Chain":
        """For checking links alone: its tree's root means nothing."""
        return cls(tree=Frontier(size, [NO_PREVIOUS] * size.bit_count()), head=head)

    def add(self, raw: bytes) -> None:
        seq = self.tree.size + 1
        fields = fields_of(seq, raw)
        version, own_seq, prev, _, time = _envelope(fields)
        if own_seq != seq or prev != self.head.hex():
            raise self._broken_link(seq, own_seq, prev)
        self._raise_deferred()
        if time < self._time:
            # If the next link holds too, the chain was rewritten, from any record not vouched for.
            self._mismatch = Problem(
                f"Record {seq} has a ts_monotonic below that of the record before: it or an "
                "earlier one was changed or moved.",
                self.covered + 1,
                seq,
            )
        if version > SCHEMA_VERSION:
            self._too_new = GatewayError(
                f"Record {seq} has schema_version {version}, and this wal-gateway reads up to "
                f"{SCHEMA_VERSION}. Upgrade wal-gateway."
            )
        if seq == 1:
            self._origin = origin_of(str(fields.get("log_id")))
        self.head, self._time = leaf_hash(raw), time
        self.tree.append(self.head)
        self._meet_checkpoints()

    def finish(self) -> None:
        self._raise_deferred()
        first = self.tree.size + 1
        if self._awaited:
            last = self._awaited[0].size
            raise self._foreign(self._awaited[0]) or Problem(
                f"Records {first} to {last} are missing: a checkpoint covers them, so the tail "
                "was cut, or this copy is older than the checkpoint.",
                first,
                last,
            )
        if first == 1:
            raise Problem("Record 1 is missing: there are no records at all.", 1)

    def _raise_deferred(self) -> None:
        """These wait for the next link, which tells exactly if their record was changed."""
        if error := self._mismatch or self._too_new:
            raise error

    def _meet_checkpoints(self) -> None:
        size = self.tree.size
        while self._awaited and self._awaited[-1].size == size and not self._mismatch:
            checkpoint = self._awaited.pop()
            if checkpoint.root == self.tree.root():
                self.covered = size
                continue
            first = min(self.covered + 1, size)
            self._mismatch = self._foreign(checkpoint) or Problem(
                f"Records {first} to {size} are not those that the checkpoint signed: one or "
                "more were changed, and the chain after them was rewritten.",
                first,
                size,
            )

    def _foreign(self, checkpoint: Checkpoint) -> Problem | None:
        if self._origin in (None, checkpoint.origin):
            return None
        return Problem(
            f"The checkpoint is of the log {checkpoint.origin}, and these records say that they "
            f"are of {self._origin}.",
            1,
            checkpoint.size,
        )

    def _broken_link(self, seq: int, own_seq: int, prev: str) -> Problem:
        expected = self.head.hex()
        if own_seq != seq and prev != expected:
            return Problem(
                f"Record {seq} is missing or out of order: record {own_seq} is in its place.", seq
            )
        if own_seq != seq:
            return bad_record(seq, f"it gives its seq as {own_seq}")
        # A change to the record before would have changed nearly every digit of its hash.
        if seq == 1 or sum(map(operator.eq, prev, expected)) > HASH_BYTES:
            return bad_record(seq, "its `prev` was changed")
        return Problem(
            f"Record {seq - 1} is bad: its hash is not the `prev` of record {seq}.", seq - 1, seq
        )


def fields_of(seq: int, raw: bytes) -> dict[str, Any]:
    """Only the fields that every record has are checked. Hashes vouch for the rest."""
    try:
        parsed: tuple[dict[str, Any], int] = _parse(raw.decode("ascii"))
        fields, end = parsed
        if end == len(raw) and tuple(map(type, _envelope(fields))) == _ENVELOPE_TYPES:
            return fields
    except (ValueError, RecursionError):
        raise bad_record(seq, "it is not one whole JSON object in ASCII") from None
    except (KeyError, TypeError):
        pass
    raise bad_record(seq, "it does not have the form of a record")
