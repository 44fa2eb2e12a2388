"""What a consumer and its authority say to each other about deliveries."""

import attrs

from wal_gateway.records.delivery_kinds import Topic


@attrs.define
class Take:
    """A consumer asks for deliveries to make."""

    owner: str
    consumer: str
    topic: Topic
    most: int
    # The keys of those that this owner is making.
    busy: list[str] = attrs.field(factory=list)
    # The last answer's `read_through`.
    after: int = 0
    with_conditions: bool = False
    # Its process is ending, so nothing is to wait for a summary.
    is_last: bool = False


@attrs.define
class Delivery:
    key: str
    triggers: list[str]
    # Of its first trigger, or 0.
    action_id: int
    recipient: str | None = None


@attrs.define
class Taken:
    deliveries: list[Delivery]
    read_through: int
    # There is more to read, so ask again at once.
    is_behind: bool = False


@attrs.define
class Owe:
    """The owner is about to tell a consumer of a request that it has just made."""

    owner: str
    consumer: str
    action_id: int


@attrs.define
class Attempted:
    """How an attempt at a delivery ended. No `error` means that it succeeded."""

    owner: str
    consumer: str
    key: str
    error: str | None = None
    retry_after: float = 0
