"""The kinds of record and their own fields. docs/records.md is the reference.

A field with a default is left out of the stored bytes while it has that value. Times are
microseconds of the log's time.
"""

from typing import Any, ClassVar, Literal

import attrs

Outcome = Literal["succeeded", "failed", "not_applied", "unknown"]
Hook = Literal["reconcile", "compensate"]
Finding = Literal["applied", "not_applied", "too_early", "compensated", "hook_failed"]
QuarantineReason = Literal[
    "no_hook", "tool_gone", "hook_failed", "crashes", "denied", "may_be_running", "undo_unknown",
    "retries",
]  # fmt: skip
Naming = Literal["named", "anonymous", "implicit"]
# What a function that is not one itself handed back, for its caller to await or to iterate.
Deferral = Literal["coroutine", "generator", "async_generator"]
Release = Literal["again", "person", "model", "prompt"]
RepeatAnswer = Literal[
    "result", "failure", "already_done", "same_request", "rejected", "unknown", "key_conflict"
]

BODY_TYPES: dict[str, type["Body"]] = {}


class Body:
    """The part of a record that depends on its kind."""

    kind: ClassVar[str]
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        # attrs would compile both for every kind in every process, unless a class has its own.
        for name in ("__eq__", "__repr__"):
            setattr(cls, name, getattr(Body, name))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _values(other) == _values(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{_values(self)})"

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        BODY_TYPES[cls.kind] = cls


def _values(body: Any) -> dict[str, Any]:
    return attrs.asdict(body, recurse=False)


class Marking(Body):
    """A record that sets or lifts a named mark, which the `marks` index can then look up."""

    __slots__ = ()

    @property
    def mark(self) -> tuple[str, bool]:
        raise NotImplementedError


@attrs.define
class LogCreated(Body):
    kind = "log.created"
    log_id: str
    key_check: str


@attrs.define
class LogMigrated(Body):
    """The records before this one are of an earlier format."""

    kind = "log.migrated"
    from_version: int


@attrs.define
class ClockJumped(Marking):
    """The wall clock was set, by this many microseconds."""

    kind = "clock.jumped"
    mark = kind, True
    micros: int
    # If it has come back from being fast: the first record that it dated wrongly.
    fast_since: int | None = None


@attrs.define
class OwnerOpened(Body):
    kind = "owner.opened"
    owner: str
    pid: int
    host: str


@attrs.define
class OwnerClosed(Body):
    kind = "owner.closed"
    owner: str
    # `vanished`: its lock file is gone, which does not prove that it has stopped.
    ending: Literal["closed", "died", "vanished"]


@attrs.define
class PolicyLoaded(Body):
    kind = "policy.loaded"
    owner: str
    policy_digest: str


@attrs.define
class PolicyStale(Body):
    """The rule files no longer load, and the policy with this digest stays in force."""

    kind = "policy.stale"
    owner: str
    policy_digest: str


@attrs.define
class RunEntered(Body):
    """One stay of one owner in a run. Other records name it as their `entry`, by its seq."""

    kind = "run.entered"
    owner: str
    request: str
    principal: str
    parent_step: int | str | None
    parent_entry: int | None = None
    tools: list[str] | None = None
    # It ends normally when its gateway closes, where any other would be cut off.
    lasting: bool = False
    rerun: bool = False
    # Who chose the run's id: the program, or we or a framework.
    naming: Naming = "named"
    # Among the outermost runs of a process that is no server.
    script: Literal["first", "later"] | None = None
    # Of a script's command line.
    command_hash: str | None = None
    # Of the run's attributes, which are the payload.
    attributes_hash: str | None = None


@attrs.define
class RunLeft(Body):
    kind = "run.left"
    entry: int
    ending: Literal["finished", "exception", "owner_gone"]


@attrs.define
class ContextAdded(Body):
    kind = "context.added"
    context_id: str
    content_hash: str
    source: str | None
    trusted: bool
    # As `content_hash`, for the same text with CRLF line ends, which reading a file drops.
    crlf_hash: str | None = None


@attrs.define
class Intent(Body):
    kind = "tool.intent"
    tool: str
    target: str | None
    args_hash: str
    effect: Literal["read", "idempotent", "write"]
    parent_step: int | str | None
    context_refs: list[int]
    entry: int
    request: str
    idempotency_key: str
    key_hash: str | None = None
    call_hash: str | None = None
    # See `digests.Digests`. Format 1 has none of the fields from here on.
    equal_hash: str | None = None
    compare_hash: str | None = None
    outline_hash: str | None = None
    secrets_hash: str | None = None
    has_arguments: bool = True
    hidden_input: bool = False
    # Its author says that it changes nothing. That counts for holds, and never for rules.
    read_only: bool = False
    # The actions that it repeats on purpose, how their holds were released, and by which person.
    repeats: list[int] | None = None
    release: Release | None = None
    released_by: str | None = None
    # The action whose idempotency key it carries.
    inherits: int | None = None
    # It changes with the tool's parameters, and with which of them count.
    version: str | None = None


@attrs.define
class Digested(Body):
    """What the intent lacks, of an action of format 1 that was open when its log was migrated."""

    kind = "tool.digested"
    equal_hash: str
    outline_hash: str | None = None
    secrets_hash: str | None = None
    has_arguments: bool = True
    hidden_input: bool = False


@attrs.define
class Decided(Body):
    kind = "policy.decision"
    decision: Literal["allow", "ask", "deny"]
    policy_rule: str | None
    policy_digest: str
    principal: str
    constraints: dict[str, Any]
    facts_hash: str | None
    reason: str
    errors: dict[str, str] | None = None
    enforced: bool = True
    approved_by: str | None = None
    # The person whom the agent's host asks before it runs the tool. No hook comes between their
    # answer and the tool, so the start is recorded first.
    put_to: str | None = None


@attrs.define
class ApprovalDecided(Body):
    kind = "approval.decided"
    answer: Literal["approved", "rejected"]
    by: str
    expires: int | None = None
    # The payload is what a rejection tells the model.
    has_message: bool = False
    by_link: bool = False
    # It was given at the host's prompt, after the start was recorded, so it moves nothing.
    at_prompt: bool = False
    # The actions whose holds a yes at that prompt releases.
    repeats: list[int] | None = None


@attrs.define
class Endorsed(Body):
    """One person's approval of a request that still needs another's."""

    kind = "approval.endorsed"
    by: str
    by_link: bool = False


@attrs.define
class CredentialResolved(Body):
    kind = "credential.resolved"
    credential: str
    scope: list[str]


@attrs.define
class Started(Body):
    kind = "tool.started"
    attempt: int
    owner: str
    deadline: int | None
    request: str
    # Where the caller is; None when recovery made the attempt and no caller awaits it.
    entry: int | None = None
    call_hash: str | None = None
    labels: list[str] | None = None
    # Each is [limit id, bucket, amount]. The bucket of an expression is a keyed digest.
    charges: list[list[str]] | None = None
    # The tool's name and the call's key, where a deploy has changed them since the intent.
    tool: str | None = None
    key_hash: str | None = None
    # The policy has `remember` or `trusts` for the tool, so its success is indexed for rules.
    remembered: bool = False


@attrs.define
class Ended(Body):
    kind = "tool.outcome"
    attempt: int
    outcome: Outcome
    duration_millis: int
    result_hash: str | None = None
    error_type: str | None = None
    replayable: bool = True
    retrying: bool = False
    still_running: bool = False
    # As `context.added` would have it for this result, so that `trace` can follow the result.
    content_hash: str | None = None
    # A failure to connect or a 429, after which an equal call gets the same idempotency key.
    keeps_key: bool = False
    deferral: Deferral | None = None
    # A token that may not declare context trusted reported this success, so rules do not read it.
    untrusted: bool = False


@attrs.define
class Paused(Body):
    """The tool stopped to wait for a person. Its framework will run it again from the top."""

    kind = "tool.paused"
    attempt: int


@attrs.define
class Undelivered(Body):
    """The caller was interrupted before it was handed the recorded result."""

    kind = "tool.undelivered"


@attrs.define
class Repeated(Body):
    """A call matched this action and was answered from the log. `run_id` is the caller's run."""

    kind = "tool.replayed"
    answer: RepeatAnswer
    owner: str
    request: str
    call_hash: str | None = None
    labels: list[str] | None = None
    # The row of the table of holds that matched, or `key`.
    hold: str | None = None
    # Where the caller is, under which call id, and after which message from its user.
    entry: int | None = None
    call_id_hash: str | None = None
    prompt_hash: str | None = None
    # The caller was not proved to be the action's own, and so was not given its result.
    withheld: bool = False
    # Of a held call whose arguments differ from the action's. They are the payload.
    args_hash: str | None = None


@attrs.define
class Abandoned(Body):
    kind = "tool.abandoned"
    reason: Literal["withdrawn", "no_credential", "expired", "read"]


@attrs.define
class Lost(Body):
    """The action's owner went away while it held the action."""

    kind = "recovery.lost"
    attempt: int
    stopped: bool


@attrs.define
class HookStarted(Body):
    kind = "recovery.started"
    attempt: int
    hook: Hook
    owner: str
    request: str
    by: str | None = None


@attrs.define
class HookEnded(Body):
    kind = "recovery.verdict"
    attempt: int
    verdict: Finding
    result_hash: str | None = None
    error_type: str | None = None
    content_hash: str | None = None
    # As in `tool.outcome`.
    untrusted: bool = False


@attrs.define
class Deferred(Body):
    kind = "recovery.settling"


@attrs.define
class Quarantined(Body):
    kind = "recovery.quarantined"
    reason: QuarantineReason


@attrs.define
class Resolved(Body):
    kind = "recovery.resolved"
    attempt: int
    verdict: Literal["applied", "not_applied"]
    by: str
    result_hash: str | None = None


@attrs.define
class Superseded(Body):
    """A later action that carried this one's idempotency key has succeeded."""

    kind = "recovery.superseded"
    attempt: int
    successor: int


@attrs.define
class Remark(Body):
    """An operator's reason for the record before it. The text is the payload."""

    kind = "operator.remark"
    by: str


@attrs.define
class Reported(Body):
    """A recovery has finished, and its report listed these cut-off entries."""

    kind = "recovery.reported"
    entries: list[int]


@attrs.define
class TokenIssued(Body):
    kind = "token.issued"
    token_id: str
    role: str
    name: str
    by: str
    expires: int


@attrs.define
class TokenRevoked(Marking):
    kind = "token.revoked"
    token_id: str
    by: str

    @property
    def mark(self) -> tuple[str, bool]:
        return f"revoked:{self.token_id}", True


@attrs.define
class PayloadRead(Body):
    """An operator was shown the values of these actions, by the service or the console."""

    kind = "payload.read"
    actions: list[int]
    by: str


@attrs.define
class HostEvent(Body):
    """A host's event, control command or diagnostic capture: codes, numbers and pseudonyms."""

    kind = "host.event"
    family: str
    severity: str
    correlation: dict[str, str]
    fields: dict[str, Any]
    result_code: str | None = None
    reason_code: str | None = None
    duration_millis: int | None = None
    retry_count: int = 0
    # Of a diagnostic capture's content.
    digest: str | None = None
