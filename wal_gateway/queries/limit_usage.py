"""The query of how much of each limit is spent, under the policies that the log has kept."""

import contextlib
import json
import sqlite3
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.policy import Policy
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.loader import compile_stored_cached
from wal_gateway.queries.action_status import Statuses
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import open_index
from wal_gateway.queries.index.lookups import charged_buckets
from wal_gateway.store import Store, View
from wal_gateway.store.index import limit_totals

_SHOWN_PER_LIMIT = 3


@attrs.frozen
class LimitUse:
    """Amounts are decimal text."""

    id: str
    by: str
    bucket: str
    per_seconds: float | None
    counts_calls: bool
    # None if it is an expression whose value is not known.
    max: str | None
    used: str
    # Whether `bucket` is a keyed digest, and then the action that last spent of it.
    is_digest: bool = attrs.field(default=False, kw_only=True)
    last_action: int | None = attrs.field(default=None, kw_only=True)

    @property
    def share(self) -> float | None:
        if self.max is None:
            return None
        return float(Decimal(self.used) / most) if (most := Decimal(self.max)) else 1.0


@attrs.frozen
class Process:
    pid: int
    host: str
    alive: bool
    policy_digest: str | None
    stale: bool
    # Why its rule files no longer load.
    problem: str | None


@attrs.frozen
class LimitsAndOwners:
    limits: list[LimitUse]
    owners: list[Process]


@query(name="console_limits")
def limits_and_owners(store: Store) -> LimitsAndOwners:
    """The fullest buckets of each limit, and each process that has the log open."""
    return LimitsAndOwners(_fullest(store), _owners(store))


def stored_policy(view: View, digest: str) -> Policy | None:
    text = view.payload(view.index.policy_seq(digest))
    return None if text is None else compile_stored_cached(text)


def use_of(view: View, limit: Limit, bucket: str, now: int, read: Mapping[str, Any]) -> LimitUse:
    """`read` is what a decision read, which has the value of a `max` that is an expression."""
    most = limit.max
    since = None if limit.per_seconds is None else now - round(limit.per_seconds * 1e6)
    return LimitUse(
        id=limit.id,
        by=str(limit.by),
        bucket=bucket,
        per_seconds=limit.per_seconds,
        counts_calls=limit.sum is None,
        max=f"{most:f}" if isinstance(most, Decimal) else read.get("max", {}).get(limit.id),
        used=f"{limit_totals.used(view.index, limit.id, bucket, since):f}",
        is_digest=limit.by.name is None,
    )


def recent_uses(db: sqlite3.Connection, view: View, limit: Limit, now: int) -> list[LimitUse]:
    """Of the buckets that were charged last. Each has the maximum that its last call found."""
    is_fixed, uses = isinstance(limit.max, Decimal), []
    for bucket, seq in charged_buckets(db, limit.id).items():
        action_id, stored = None, None
        if not (is_fixed and limit.by.name):
            with contextlib.suppress(GatewayError):  # it may be in an archive that is out of reach
                action_id = view.record(seq).action_id
                if action_id and not is_fixed:
                    stored = view.payload(view.index.action(action_id).decision_seq)
        use = use_of(view, limit, bucket, now, json.loads(stored or "{}").get("read", {}))
        uses.append(attrs.evolve(use, last_action=action_id))
    return uses


def _fullest(store: Store) -> list[LimitUse]:
    """Under the policies of the live gateways or, if there is none, the newest."""
    found: list[LimitUse] = []
    with open_index(store) as db, store.read() as view:
        statuses = Statuses(store, view)
        digests = {owner.policy_digest for owner in statuses.live_owners if owner.policy_digest}
        for digest in sorted(digests) or filter(None, [view.index.newest_policy()]):
            policy = stored_policy(view, digest)
            for limit in policy.contents.limits if policy else ():
                uses = recent_uses(db, view, limit, statuses.now)
                uses = uses or [use_of(view, limit, "", statuses.now, {})]
                uses.sort(key=lambda use: (use.share or 0, Decimal(use.used)), reverse=True)
                found += [use for use in uses[:_SHOWN_PER_LIMIT] if use not in found]
    return found


def _owners(store: Store) -> list[Process]:
    with store.read() as view:
        return [
            Process(
                pid=owner.pid,
                host=owner.host,
                alive=store.is_alive(owner.id),
                policy_digest=owner.policy_digest,
                stale=owner.stale_seq is not None,
                problem=json.loads(view.payload(owner.stale_seq) or "{}").get("text"),
            )
            for owner in view.index.owners().values()
        ]
