"""The kinds of record that checkpoints, keys and retention leave."""

import hashlib
from typing import Any

import attrs

from wal_gateway.records.kinds import Body, Marking

# Names of marks. That of a hold goes on with its run's id, a line break and its own name's hash.
LAST_CHECKPOINT = "checkpoint"
UNSCRUBBED = "unscrubbed"
DRAFT = "draft segment"
HOLD = "hold:"
LOSS = "loss:"


@attrs.define
class CheckpointMade(Marking):
    """`note` is the signed checkpoint of the first `size` records."""

    kind = "checkpoint.made"
    mark = LAST_CHECKPOINT, True
    size: int
    note: str
    verifier_key: str


@attrs.define
class KeyRotated(Body):
    """Only the fields of the keys that changed are set."""

    kind = "key.rotated"
    by: str
    sealing_id: int | None = None
    verifier_key: str | None = None
    retired_verifier_key: str | None = None


@attrs.define
class Held(Marking):
    """A hold on the record's run was placed, or released. The reason is the payload."""

    kind = "retention.hold"
    held_run: str
    by: str
    released: bool = False
    # A hold of format 1 has none, and goes by the name of whoever placed it.
    name: str | None = None

    @property
    def mark(self) -> tuple[str, bool]:
        own = "" if self.name is None else "\n" + hashlib.sha256(self.name.encode()).hexdigest()
        return HOLD + self.held_run + own, not self.released


@attrs.define
class Erased(Marking):
    """Every payload in `ranges`, each [first seq, last seq], is gone from the log's answers."""

    kind = "retention.erased"
    mark = UNSCRUBBED, True
    by: str
    selection: dict[str, Any]
    payloads: int
    ranges: list[list[int]]
    # The segments, by their first seq, whose payload files must now be written again.
    segments: list[int] | None = None


@attrs.define
class Scrubbed(Marking):
    """What was erased before this record is gone from the store's files and the archives too."""

    kind = "retention.scrubbed"
    mark = UNSCRUBBED, False


@attrs.define
class Archiving(Marking):
    """Logged ahead of a segment's files, so that a crash leaves none that nobody knows of."""

    kind = "retention.archiving"
    location: str
    name: str
    # The files were removed again, and the records are still in the store.
    abandoned: bool = False

    @property
    def mark(self) -> tuple[str, bool]:
        return DRAFT, not self.abandoned


@attrs.define
class Archived(Body):
    """The records `first` to `last` are in a segment, which has been read back."""

    kind = "retention.archived"
    by: str
    location: str
    name: str
    first: int
    last: int
    # The leaf hash of record `last`, and the SHA-256 of the two files.
    head: str
    digest: str
    payloads_digest: str
    payloads: int
    first_ts: int
    # Actions that began before `first` and have records here.
    earlier_actions: list[int]


@attrs.define
class Rewritten(Body):
    """A segment's payload file was replaced by one without what had been erased."""

    kind = "retention.rewritten"
    segment: int
    generation: int
    payloads_digest: str
    payloads: int


@attrs.define
class BackedUp(Body):
    kind = "retention.backup"
    by: str
    size: int
    head: str


@attrs.define
class LossAccepted(Marking):
    """Records that followed the one before this may be lost. The reason is the payload."""

    kind = "log.loss_accepted"
    by: str
    # It is higher with each acceptance.
    number: int
    signs: list[str]

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{LOSS}{self.number:010}", True


@attrs.define
class Reindexed(Body):
    kind = "retention.reindexed"
    by: str
    # The indexes that did not match the records.
    repaired: list[str]
