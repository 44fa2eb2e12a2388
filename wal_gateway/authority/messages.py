"""What a gateway and its authority say to each other.

A message that changes the log names its `owner` and a `request` that is unique to that owner.
Sending one twice has the effect of sending it once, because a commit can land though its reply
is lost.
"""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.policy.model import Effect, Scan
from wal_gateway.records import kinds
from wal_gateway.records.values import Json


@attrs.frozen
class Credential:
    """What a tool acts as. `secret` is None where the policy gives the tool none."""

    identity: str
    scope: tuple[str, ...] = ()
    secret: str | None = attrs.field(default=None, repr=False)


@attrs.define
class Value:
    """A converted result. The wrapper tells a result of None from no result."""

    tree: Json


@attrs.define
class Enter:
    owner: str
    request: str
    run_id: str
    # None takes the principal that the run has, else its parent's, else the OS user.
    principal: str | None = None
    parent_entry: int | None = None
    parent_step: int | str | None = None
    tools: list[str] | None = None
    lasting: bool = False
    rerun: bool = False
    # The gateway made the id up, so a token that is for one run may put its own instead.
    unnamed: bool = False
    # The OS user, when the gateway is in another process.
    user: str | None = None
    naming: kinds.Naming = "named"
    # Where it stands among the outermost runs of its process. None in a server.
    script: Literal["first", "later"] | None = None
    # A digest of a script's command line.
    command: str | None = None
    # For `run.attributes`. None keeps those that the run has.
    attributes: Json = None


@attrs.define
class Entered:
    entry: int
    run_id: str
    principal: str


@attrs.define
class AddContext:
    entry: int
    context_id: str
    # Of the content, in hex.
    sha256: str
    source: str | None = None
    # The content itself, if it is declared trusted.
    trusted_text: str | None = None
    # Of text that has only LF line ends, with CRLF in their place.
    crlf_sha256: str | None = None


@attrs.define
class Leave:
    owner: str
    request: str
    ending: Literal["finished", "exception"] = "finished"


@attrs.frozen
class ToolCapabilities:
    """What the gateway can do about an action of one tool whose outcome is unknown."""

    effect: Effect = "write"
    settle_after: float = 30
    timeout: float | None = None
    reconcile: bool = False
    compensate_unknown: bool = False
    run_again: bool = False


@attrs.frozen
class Consent:
    """A person at the keyboard wants the call made, though this action holds it."""

    action_id: int
    by: str
    # The host has yet to ask them, and runs the tool only on a yes. The action may then also be
    # this call's own request for approval.
    is_pending: bool = False


@attrs.frozen
class Origin:
    """What a framework knows of a call that its arguments do not say."""

    # A model made the call, and reads a refusal. `prompt` changes with each message of its user.
    from_model: bool = False
    prompt: str | None = None
    # Names the model's message that holds the call. It has not read its other calls' answers.
    step: str | None = None
    # The tool gets something that `args` leaves out; or it gets a framework's context.
    hidden_input: bool = False
    takes_context: bool = False
    # Its author says that it changes nothing. That counts for holds, and never for rules.
    read_only: bool = False
    consents: tuple[Consent, ...] = ()
    # A person was asked about its hold and has not said yes, so asking again releases nothing.
    awaits_person: bool = False
    # Strangers share its run, so that being in it proves nothing. Its call id still does.
    is_shared: bool = False
    # In such a run: it has a person of its own to ask, and does not wait with another's request.
    asks_alone: bool = False
    # Its server gives the tool a definition that nobody has accepted.
    tool_changed: bool = False


@attrs.frozen
class Lookup:
    """One fact to fetch."""

    id: str
    # Of the function or the tool.
    name: str
    # By keyword. A lone argument has the keyword "".
    arguments: Value
    timeout: float


@attrs.frozen
class Found:
    """What a lookup gave, or why it gave nothing."""

    value: Value | None = None
    failure: str | None = None


@attrs.frozen
class Admit:
    """A request to make one call."""

    owner: str
    request: str
    # None when recovery asks, as no caller awaits the result.
    entry: int | None
    tool: str
    args: Json

    # The tool.
    abilities: ToolCapabilities = ToolCapabilities()
    schemas: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict)
    compare: list[str] | None = None
    formerly: list[str] = attrs.field(factory=list)
    # It changes with the tool's parameters, and with which of them count.
    version: str | None = None

    # The call.
    target: str | None = None
    key: str | None = None
    call_id: str | None = None
    # The arguments that have their default, in the order of the parameters.
    defaulted: list[str] = attrs.field(factory=list)
    parent_action: int | None = None
    origin: Origin = Origin()
    # The caller means to repeat whatever holds it.
    again: bool = False
    # In a rerun: its entry, and how many equal calls it has made before this one.
    rerun: tuple[int, int] | None = None
    from_stored_arguments: bool = False

    # Where relative paths in the arguments start: "." is this process's working directory, and
    # None leaves them unevaluable.
    working_directory: str | None = "."
    # From another host: where relative patterns start. The service takes a token's word over this.
    root: str | None = None
    # From another host: the answer to `NeedsPaths`.
    paths: dict[str, dict[str, list[str]]] | None = None

    # The action that an earlier answer to this request named, or the one to run again.
    action_id: int | None = None
    # The actions whose reconcile hook this request has asked.
    reconciled: list[int] = attrs.field(factory=list)
    # The owner has made the same call before, and never heard the answer.
    unheard: bool = False
    # The answers to `NeedsFacts`, by each lookup's id. None if the caller can look nothing up.
    found: dict[str, Found] | None = None


@attrs.define
class NeedsFacts:
    """The authority has no functions for these lookups, which may be the caller's read tools."""

    lookups: list[Lookup]


@attrs.define
class NeedsPaths:
    """Rules read these arguments as paths, and only the agent's host can resolve them."""

    paths: list[str]
    scan: Scan | None = None


@attrs.define
class Previewed:
    args: dict[str, str]
    target: str | None = None


@attrs.define
class Preview:
    """Calls of one tool that are not being made."""

    entry: int
    tool: str
    calls: list[Previewed]
    # As `Admit.paths`, for all of the calls.
    paths: dict[str, dict[str, list[str]]] = attrs.field(factory=dict)
    root: str | None = None


@attrs.define
class Permit:
    """Go ahead: the start of the tool, or of one of its hooks, is synced."""

    action_id: int
    attempt: int
    idempotency_key: str
    deadline: float | None
    credential: Credential
    hook: kinds.Hook | None = None
    # Whether a `NotApplied` from the reconcile hook would settle the action.
    conclusive: bool = False
    # Until the deadline, for a caller whose clock is not the log's. A resent permit has fewer.
    seconds_left: float | None = None


@attrs.define
class Explanation:
    message: str
    for_model: str
    hold: str | None


@attrs.define
class Replay:
    """The call has taken effect. `already_done` is set if the caller may not have meant that."""

    action_id: int
    result: Value | None
    already_done: Explanation | None = None
    deferral: kinds.Deferral | None = None


@attrs.define
class Wait:
    """Someone is at work on the same action. Ask again."""

    action_id: int
    # False while it is not known whether the call repeats that action.
    is_repeat: bool = True


@attrs.define
class Pending:
    action_id: int
    rule: str | None
    message: str
    is_new: bool


@attrs.define
class Refusal:
    error: GatewayError


Admission = Permit | Replay | Wait | Pending | Refusal


@attrs.define
class Finish:
    action_id: int
    attempt: int
    outcome: kinds.Outcome
    duration_millis: int = 0
    result: Value | None = None
    # The exception's type and text.
    error: tuple[str, str] | None = None
    retrying: bool = False
    still_running: bool = False
    delivered: bool = True
    # It stopped to wait for a person, and has no outcome yet.
    paused: bool = False
    # It failed to connect, or got a 429.
    keeps_key: bool = False
    deferral: kinds.Deferral | None = None
    # The permit's. A log that has gone back gives the action's id to another, but never this.
    idempotency_key: str | None = None


@attrs.define
class Withdraw:
    """Whatever this request was permitted to do, it did not do, and never will."""

    owner: str
    request: str


@attrs.define
class Survey:
    owner: str
    # When the asker began to ask, as the first answer said.
    since: int | None = None


@attrs.define
class Surveyed:
    since: int
    # Owners that have neither renewed their leases since, nor lost them.
    silent: int


@attrs.define
class Resolve:
    action_id: int
    applied: bool
    by: str
    result: Value | None = None
    reason: str | None = None
    # Without this, an action that has succeeded meanwhile is left as it is.
    corrects_success: bool = False
    # Of the action as its giver saw it. With this, the answer is either recorded or refused.
    version: str | None = None


@attrs.define
class Answer:
    """A person's answer to a request for approval."""

    action_id: int
    given: Literal["approved", "rejected"]
    by: str
    reason: str | None = None
    # Only with this does an approval undo a rejection: its giver may not have seen that.
    overturn: bool = False
    # As for `Resolve`. Without it, an answer that someone else has given already changes nothing.
    version: str | None = None
    # What a rejection tells the model. The `reason` is only for the log.
    message: str | None = None
    # An approver, or the holder of a link, answers only for rules that name them.
    given_as: Literal["operator", "approver", "link"] = "operator"


@attrs.define
class Settle:
    """Take recovery's next step on an unknown action. No `abilities` means no such tool."""

    owner: str
    request: str
    action_id: int
    abilities: ToolCapabilities | None
    retry_was_denied: bool = False
    # The name that the action's tool has now.
    tool: str | None = None
    # From a gateway that recovers unattended: the seconds before a first try is repeated.
    first_pause: float | None = None


@attrs.define
class RunAgain:
    """Recovery's next step is another attempt."""


@attrs.define
class Undo:
    owner: str
    request: str
    action_id: int
    timeout: float | None
    by: str
    reason: str | None
    tool: str | None = None


@attrs.define
class Verdict:
    owner: str
    request: str
    action_id: int
    attempt: int
    finding: kinds.Finding
    result: Value | None = None
    error: tuple[str, str] | None = None
    # Whether a failure of the hook leaves the action to an operator.
    final: bool = True
    # As in `Finish`.
    idempotency_key: str | None = None


# What a gateway sends again, until the log has it.
Report = Finish | Withdraw | Verdict | Leave
