"""The query of how much of each limit is spent, under the policies that the log has kept."""

import contextlib
import json
import sqlite3
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe.event_pages import require_count
from wal_gateway.policy import Policy
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.loader import compile_stored
from wal_gateway.queries.action_status import Statuses
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import lookups, open_index
from wal_gateway.store import Store, View
from wal_gateway.store.index import limit_totals

MAX_BUCKETS = 3000
# Where `max` is an expression, a small spender may be the fullest, and each costs a decryption.
_MAX_WEIGHED = 1000
_MAX_COMPILED = 8

# By log and digest.
_compiled: dict[tuple[bytes, str], Policy] = {}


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
class LimitBuckets:
    id: str
    # The fullest first.
    fullest: list[LimitUse]
    # How many have been charged, since the start of the hour in which the limit's window begins.
    total: int
    # How many of the smallest spenders were not compared, as `max` is an expression.
    unweighed: int


@attrs.frozen
class LimitsAndOwners:
    limits: list[LimitBuckets]
    owners: list[Process]


@query(name="console_limits")
def limits_and_owners(store: Store, *, buckets: int = 3) -> LimitsAndOwners:
    """The fullest buckets of each limit, and each process that has the log open."""
    require_count("buckets", buckets, 1, MAX_BUCKETS)
    found: list[LimitBuckets] = []
    with open_index(store) as db, store.read() as view:
        statuses = Statuses(store, view)
        for digest in policies_in_use(db, statuses):
            policy = stored_policy(view, digest)
            for limit in policy.contents.limits if policy else ():
                if (each := fullest(db, view, limit, statuses.now, buckets)) not in found:
                    found.append(each)
    found.sort(key=lambda each: _fullness(each.fullest[0]), reverse=True)
    return LimitsAndOwners(found, _owners(store))


def policies_in_use(db: sqlite3.Connection, statuses: Statuses) -> list[str]:
    """The digests of the live gateways' policies or, if there is none, of the one last used."""
    digests = {owner.policy_digest for owner in statuses.live_owners if owner.policy_digest}
    return sorted(digests) or lookups.last_policies(db)


def stored_policy(view: View, digest: str) -> Policy | None:
    """For reading its rules and limits. Deciding again compiles afresh, as the links in path
    patterns may have changed."""
    seq = view.index.policy_seq(digest)
    if seq is None or not view.payload_size(seq):
        return None
    # With its data files, a policy is too large to decrypt for every card of a page.
    key = view.derived_key("stored policies"), digest
    policy = _compiled.get(key)
    if policy is None and (text := view.payload(seq)):
        if len(_compiled) >= _MAX_COMPILED:
            _compiled.clear()
        policy = _compiled[key] = compile_stored(text)
    return policy


def use_of(view: View, limit: Limit, bucket: str, now: int, read: Mapping[str, Any]) -> LimitUse:
    """`read` is what a decision read, which has the value of a `max` that is an expression."""
    most = limit.max
    return LimitUse(
        id=limit.id,
        by=str(limit.by),
        bucket=bucket,
        per_seconds=limit.per_seconds,
        counts_calls=limit.sum is None,
        max=f"{most:f}" if isinstance(most, Decimal) else read.get("max", {}).get(limit.id),
        used=f"{limit_totals.used(view.index, limit.id, bucket, _window_start(limit, now)):f}",
        is_digest=limit.by.name is None,
    )


def fullest(db: sqlite3.Connection, view: View, limit: Limit, now: int, count: int) -> LimitBuckets:
    """Buckets are weighed in the order of what they may have used, until no other could count."""
    spenders = lookups.spenders(db, limit.id, _window_start(limit, now))
    is_fixed = isinstance(limit.max, Decimal)
    weighed = spenders if is_fixed else spenders[: max(count, _MAX_WEIGHED)]
    uses: list[LimitUse] = []
    for bucket, at_most in weighed:
        if is_fixed and len(uses) == count and at_most <= float(uses[-1].used):
            break
        uses.append(_last_use(db, view, limit, bucket, now))
        if len(uses) >= count:
            uses = sorted(uses, key=_fullness, reverse=True)[:count]
    uses = sorted(uses, key=_fullness, reverse=True) or [use_of(view, limit, "", now, {})]
    return LimitBuckets(limit.id, uses, len(spenders), len(spenders) - len(weighed))


def _fullness(use: LimitUse) -> tuple[float, Decimal]:
    return use.share or 0, Decimal(use.used)


def _window_start(limit: Limit, now: int) -> int | None:
    return None if limit.per_seconds is None else now - round(limit.per_seconds * 1e6)


def _last_use(db: sqlite3.Connection, view: View, limit: Limit, bucket: str, now: int) -> LimitUse:
    """With the maximum that the bucket's last call found."""
    is_fixed, action_id, stored = isinstance(limit.max, Decimal), None, None
    if not (is_fixed and limit.by.name):
        with contextlib.suppress(GatewayError):  # it may be in an archive that is out of reach
            action_id = view.record(lookups.last_charge(db, limit.id, bucket)).action_id
            if action_id and not is_fixed:
                stored = view.payload(view.index.action(action_id).decision_seq)
    use = use_of(view, limit, bucket, now, json.loads(stored or "{}").get("read", {}))
    return attrs.evolve(use, last_action=action_id)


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
