"""The query that says what in a log needs attention."""

import attrs

from wal_gateway.authority.actions import moment
from wal_gateway.queries.action_status import GROUPS, Statuses
from wal_gateway.queries.actions import ActionSummary, summary_fields
from wal_gateway.queries.catalog import query
from wal_gateway.queries.consumers import ConsumerStatus, consumer_statuses
from wal_gateway.queries.halts import Halt, halts_in
from wal_gateway.queries.links import rules_without_sender
from wal_gateway.records import definition_kinds, kinds, states
from wal_gateway.store import Store, View, clock

_JUMP_NOTED_FOR = 7 * 86400 * 10**6


@attrs.frozen
class Owner:
    """A process that has the log open, or had it open when it died."""

    id: str
    pid: int
    host: str
    alive: bool
    policy_digest: str | None
    stale_policy: bool


@attrs.frozen
class ClockJump:
    at: str
    seconds: int
    was_fast: bool
    seconds_behind: int


@attrs.frozen
class LogStatus:
    records: int
    actions: dict[str, int]
    running: list[ActionSummary]
    paused: list[ActionSummary]
    awaiting_approval: list[ActionSummary]
    unknown: list[ActionSummary]
    holding: list[ActionSummary]
    owners: list[Owner]
    clock_jump: ClockJump | None
    stale_policy: bool
    signs_of_loss: list[str]
    halts: list[Halt]
    unused_approvals: list[ActionSummary]
    consumers: list[ConsumerStatus]
    # The rules that have `links: true`, while no process sends links.
    unsent_links: list[str]
    # The tools whose MCP servers give them definitions that nobody has accepted.
    changed_tools: list[str]

    @property
    def needs_attention(self) -> bool:
        if self.unsent_links or any(consumer.needs_attention for consumer in self.consumers):
            return True
        if self.changed_tools:
            return True
        waiting = self.unknown or self.holding or self.awaiting_approval or self.unused_approvals
        return bool(waiting or self.stale_policy or self.signs_of_loss or self.halts)


@query()
def status(store: Store) -> LogStatus:
    """What needs attention: unknown outcomes, failures that hold calls, approvals, a policy."""
    signs_of_loss = store.signs_of_loss()
    with store.read() as view:
        statuses = Statuses(store, view)
        groups = {
            name: [
                ActionSummary(**summary_fields(action, status))
                for action, status in statuses.watched
                if status in members
            ]
            for name, members in (GROUPS | {"unused_approvals": ("approved",)}).items()
        }
        owners = [
            Owner(
                id=owner.id,
                pid=owner.pid,
                host=owner.host,
                alive=statuses.is_alive(owner.id),
                policy_digest=owner.policy_digest,
                stale_policy=owner.stale_seq is not None,
            )
            for owner in view.index.owners().values()
        ]
        counts = dict.fromkeys(("not_started", "started_unknown", "completed"), 0)
        for phase, count in view.index.phase_counts().items():
            counts[states.STATES[phase]] += count
        return LogStatus(
            records=view.last_seq(),
            actions=counts,
            **groups,
            owners=owners,
            clock_jump=_clock_jump(view),
            stale_policy=statuses.is_policy_stale,
            signs_of_loss=signs_of_loss,
            halts=halts_in(view),
            consumers=consumer_statuses(store, view),
            unsent_links=rules_without_sender(view, statuses),
            changed_tools=[*view.index.marks_with(definition_kinds.CHANGED)],
        )


def _clock_jump(view: View) -> ClockJump | None:
    """The last time that the clock was set, if that was lately or it has yet to be put right."""
    seq, now = view.index.mark(kinds.ClockJumped.kind), view.reading()
    if seq is None or seq <= view.index.retention.archived_through():
        return None
    record = view.record(seq)
    assert isinstance(record.body, kinds.ClockJumped)
    if now.time - record.time > _JUMP_NOTED_FOR and now.lead < clock.JUMP:
        return None
    return ClockJump(
        at=moment(record.wall).isoformat(timespec="milliseconds"),
        seconds=round(record.body.micros / 1e6),
        was_fast=record.body.fast_since is not None,
        seconds_behind=round(now.lead / 1e6),
    )
