"""The records of consumers, which tell people and programs of what happens in the log."""

from typing import Literal

import attrs

from wal_gateway.records.kinds import Marking

CURSOR, DELIVERY, TOLD = "cursor:", "delivery:", "told:"

# What a consumer follows. `retries` follows nothing: its deliveries are handed to it.
Topic = Literal["notices", "requests", "answers", "retries"]


@attrs.define
class Cursor(Marking):
    """A consumer has made deliveries of all that concerns it, up to the record `through`."""

    kind = "consumer.advanced"
    consumer: str
    topic: Topic
    through: int
    # The reach of the token that it uses.
    root: str | None = None
    principal: str | None = None
    principals: list[str] | None = None
    # When it made its latest deliveries, for telling a flood.
    recent: list[int] | None = None
    # The owners that mail links and serve them. Links that were sent work only while one lives.
    senders: list[str] | None = None

    @property
    def mark(self) -> tuple[str, bool]:
        return CURSOR + self.consumer, True


@attrs.define
class Forgotten(Marking):
    kind = "consumer.forgotten"
    consumer: str
    by: str

    @property
    def mark(self) -> tuple[str, bool]:
        return CURSOR + self.consumer, False


@attrs.define
class Owed(Marking):
    """A delivery that has yet to succeed. An owner is making it, or it waits for `retry_at`."""

    kind = "delivery.owed"
    consumer: str
    key: str
    # What it tells of, each as `triggers.Trigger` writes it. Several make a summary.
    triggers: list[str]
    since: int
    owner: str | None = None
    recipient: str | None = None
    failures: int = 0
    # A status code or the name of an exception's type, and never a receiver's own text.
    error: str | None = None
    retry_at: int = 0

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{DELIVERY}{self.consumer}:{self.key}", True


@attrs.define
class Delivered(Marking):
    kind = "delivery.ended"
    consumer: str
    key: str

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{DELIVERY}{self.consumer}:{self.key}", False


@attrs.define
class Told(Marking):
    """A consumer has taken up a condition that lasts, and will not take it up again."""

    kind = "consumer.told"
    consumer: str
    trigger: str

    @property
    def mark(self) -> tuple[str, bool]:
        return f"{TOLD}{self.consumer}:{self.trigger}", True
