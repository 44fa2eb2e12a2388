"""The rows of the indexes. Every one of them can be rebuilt from the records."""

from typing import Any, Literal, NamedTuple

import attrs

from wal_gateway.records import kinds, states
from wal_gateway.records.digests import Digests, short

# Why admission and recovery need to find an action without knowing its id.
# `HOLDING` is a failed action that has held a call, and so waits for an operator.
UNWATCHED, OPEN, UNSETTLED, HOLDING = range(4)


class Told(NamedTuple):
    """How a call was answered from an action, as its `tool.replayed` record has it."""

    answer: kinds.RepeatAnswer
    entry: int
    # As `owner/request`.
    request: str
    call_id_hash: str | None
    prompt_hash: str | None


@attrs.define
class ActionRow:
    id: int
    run_id: str
    # The entry whose caller is to get the result.
    entry: int
    principal: str
    tool: str
    target: str | None
    effect: Literal["read", "idempotent", "write"]
    args_hash: str
    idempotency_key: str
    key_hash: str | None
    created_at: int
    # Who holds the action, or held it last, and by which request.
    owner: str
    request: str
    phase: states.Phase = "proposed"
    disposition: states.Disposition = "none"
    attempt: int = 0
    in_doubt: bool = False
    watch: int = UNWATCHED
    started_at: int | None = None
    deadline: int | None = None
    # When it last became unknown, or was settled.
    changed_at: int = 0
    # Its owner vanished without proof of death.
    may_be_running: bool = False
    crashes_in_a_row: int = 0
    quarantine: kinds.QuarantineReason | None = None
    # Its caller was not handed the outcome.
    undelivered: bool = False
    # By tree of runs: the fields of what it was last `Told`.
    told: dict[str, list[Any]] = attrs.field(factory=dict)
    reported_attempt: int = 0
    result_seq: int | None = None
    error_type: str | None = None
    decision_seq: int | None = None
    approver: str | None = None
    expires_at: int | None = None
    # What it spent, as [limit, bucket, amount], when, and whether that was given back.
    charges: list[list[str]] | None = None
    charged_at: int = 0
    refunded: bool = False
    # As in its intent.
    equal_hash: str | None = None
    compare_hash: str | None = None
    outline_hash: str | None = None
    secrets_hash: str | None = None
    has_arguments: bool = True
    hidden_input: bool = False
    read_only: bool = False
    inherits: int | None = None
    # The calls that have gone past it on purpose: each one's tree of runs, tool and `equal_hash`.
    released: list[list[str]] = attrs.field(factory=list)
    has_held: bool = False
    # It has rows in the index of holds.
    is_filed: bool = False
    keeps_key: bool = False
    deferral: kinds.Deferral | None = None
    superseded_by: int | None = None
    version: str | None = None
    # The tool's name at its last start, where a deploy has changed it since the intent.
    started_as: str | None = None
    # As in its start. If so: the record with the result that rules read, 0 if it succeeded with
    # none, and None if its reporter is not trusted.
    remembered: bool = False
    believed_result: int | None = None
    # Who approved before the `approver`, where a rule wants several people.
    endorsers: list[str] | None = None
    # The rejection whose payload is a message for the model.
    message_seq: int | None = None
    # Its `equal_hash` and `loose_hash` as bytes, for look-ups.
    fingerprint: bytes = b""
    loose_fingerprint: bytes | None = None

    def set_fingerprints(self) -> None:
        digests = self.digests
        self.fingerprint = bytes.fromhex(digests.equal_hash)
        self.loose_fingerprint = bytes.fromhex(digests.loose_hash or "") or None

    @property
    def is_read(self) -> bool:
        return self.effect == "read" or self.read_only

    @property
    def digests(self) -> Digests:
        return Digests(
            self.args_hash,
            self.equal_hash or short(self.args_hash),
            self.compare_hash,
            self.outline_hash,
            self.secrets_hash,
            self.has_arguments,
        )

    @property
    def state(self) -> states.State:
        return states.STATES[self.phase]


@attrs.define
class RunRow:
    id: str
    principal: str
    root: str
    # The enclosing runs and their principals, outermost first.
    ancestors: list[str]
    outer_principals: list[str]
    parent_step: int | str | None
    scopes: list[list[str]]
    # These two are kept on the root for its whole tree.
    labels: list[str] = attrs.field(factory=list)
    calls: dict[str, int] = attrs.field(factory=dict)
    # What the next intent's `context_refs` is made from.
    new_results: list[int] = attrs.field(factory=list)
    last_intent: int = 0
    last_context: int = 0
    naming: kinds.Naming = "named"
    # It is the only outermost run of a process that is no server.
    is_script: bool = False
    command_hash: str | None = None
    # On the root, for its whole tree: see `successes`.
    succeeded: dict[str, int] = attrs.field(factory=dict)
    last_remembered: int = 0
    # On the root: the entry that last gave the attributes, and their digest.
    attributes_seq: int = 0
    attributes_hash: str | None = None


@attrs.define
class EntryRow:
    id: int
    run_id: str
    root: str
    principal: str
    owner: str
    request: str
    parent: int | None
    scopes: list[list[str]]
    lasting: bool
    # On the wall clock, as leases are.
    entered_at: int
    state: Literal["open", "finished", "cut_off"] = "open"
    left_at: int = 0
    unreported: int = 0
    # It was cut off with too many actions to file them in the index of holds.
    unfiled: int = 0
    # Actions that were made elsewhere and started here.
    adopted: list[int] = attrs.field(factory=list)


@attrs.define
class OwnerRow:
    """An owner that has not been seen to close or die."""

    id: str
    pid: int
    host: str
    opened_at: int
    policy_digest: str | None = None
    # The record that says why the rule files do not load.
    stale_seq: int | None = None
    # The run of its own that has `is_script`.
    script_run: str | None = None


@attrs.define
class SegmentRow:
    """A stretch of the log that is in an archive."""

    # The seq of its first record.
    id: int
    last_seq: int
    # Actions that began before it and have records in it, each between commas, for LIKE.
    earlier: str
    location: str
    name: str
    # The `retention.archived` record.
    recorded_at: int
    head: str
    digest: str
    first_ts: int
    payloads: int
    payloads_digest: str
    # Of its payload file: 0, or the log's size when the file was written again.
    generation: int = 0
    # The file still holds payloads that have been erased.
    stale: bool = False
