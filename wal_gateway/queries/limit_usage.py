"""The query of how much of each limit is spent, under the policies that the log has kept."""

import json
from decimal import Decimal

import attrs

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
    max: str
    used: str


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


def use_of(view: View, limit: Limit, bucket: str, now: int) -> LimitUse:
    since = None if limit.per_seconds is None else now - round(limit.per_seconds * 1e6)
    return LimitUse(
        id=limit.id,
        by=limit.by,
        bucket=bucket,
        per_seconds=limit.per_seconds,
        counts_calls=limit.sum is None,
        max=f"{limit.max:f}",
        used=f"{limit_totals.used(view.index, limit.id, bucket, since):f}",
    )


def _fullest(store: Store) -> list[LimitUse]:
    """Under the policies of the live gateways or, if there is none, the newest."""
    found: list[LimitUse] = []
    with open_index(store) as db, store.read() as view:
        statuses = Statuses(store, view)
        digests = {owner.policy_digest for owner in statuses.live_owners if owner.policy_digest}
        for digest in sorted(digests) or filter(None, [view.index.newest_policy()]):
            policy = stored_policy(view, digest)
            for limit in policy.contents.limits if policy else ():
                buckets = charged_buckets(db, limit.id) or [""]
                uses = [use_of(view, limit, bucket, statuses.now) for bucket in buckets]
                uses.sort(key=lambda use: Decimal(use.used), reverse=True)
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
