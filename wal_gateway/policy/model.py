"""What goes into a decision and what comes out of it."""

import enum
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, Protocol

import attrs

from wal_gateway.policy.facts import Fact
from wal_gateway.policy.result_fields import ResultFields, Success

Effect = Literal["read", "idempotent", "write"]
Verdict = Literal["allow", "ask", "deny"]
Errors = Literal["failed", "unknown", "no_effect"]

MATCHERS = {
    "path": "Globs over paths, with `..` and symlinks resolved.",
    "host": "Host names; `*.shop.test` is subdomains only.",
    "command": "The leading words of shell commands.",
    "email": "Mail addresses, such as `*@shop.test`.",
    "text": "Globs over the whole string.",
}
DATA_FOLDER = "data/"
# What starts a key of `PolicyInput.paths` that is no path, since no path has a control character.
QUESTION = "\t"
# Path patterns for the files of the gateway that decides.
OWN_PLACES = ("<log>", "<policy>")
# The path pattern for a file of Git's settings that holds a password or a token.
GIT_CREDENTIALS = "<git-credentials>"
# What rules can name below an argument that `tools:` declares a shell line.
LINE_FIELDS = {"paths": "path", "reads": "path", "writes": "path", "hosts": "host", "code": "text"}


class MatchResult(enum.Enum):
    """How an argument stands to a matcher."""

    YES = "yes"
    NO = "no"
    # A command line that could run anything, though the pattern's words are not in it.
    UNREADABLE = "unreadable"

    @staticmethod
    def of(matches: bool) -> "MatchResult":
        return MatchResult.YES if matches else MatchResult.NO


@attrs.frozen
class Source:
    """One rule file or data file. `name` is its path below the policy folder."""

    name: str
    text: str


@attrs.frozen
class Reconcile:
    """How a read tool tells whether a write happened. The expressions are CEL."""

    read: str
    applied: str
    # Each of the read tool's arguments, with the expression that gives it.
    inputs: tuple[tuple[str, str], ...] = ()
    settle_after: float | None = None


@attrs.frozen
class ToolSettings:
    """What the policy's `tools:` says about one tool. None means that it says nothing."""

    effect: Effect | None = None
    labels: tuple[str, ...] = ()
    timeout: float | None = None
    key: str | None = None
    target: str | None = None
    secret: tuple[str, ...] = ()
    errors: Errors = "failed"
    # The only arguments that count when a call is compared with an earlier one.
    compare: tuple[str, ...] | None = None
    # The names that the tool had before.
    formerly: tuple[str, ...] = ()
    # The tool that lists this name under `formerly:`.
    renamed_to: str | None = None
    # The arguments whose values a notice may have.
    show: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    reconcile: Reconcile | None = attrs.field(default=None, kw_only=True)
    # Its server reads integers of any length without rounding them.
    exact_integers: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Contains:
    """The `shell` or the `search` of a tool: an argument that names more files than it shows."""

    argument: str
    is_line: bool
    # The argument with a search's globs.
    glob: str | None = None
    skips_ignored: bool = False


@attrs.frozen
class Scan:
    """A call's shell line, or the folders that it searches, for the agent's host to look into."""

    line: str | None = None
    cwd: str = ""
    is_posix: bool = True
    folders: list[str] = attrs.field(factory=list)
    glob: str = ""
    skips_ignored: bool = False
    # The patterns and the exceptions of each matcher that a search must not reach.
    sought: list[list[list[str]]] = attrs.field(factory=list)
    base_dir: str = ""
    # Of those patterns as they were written. A policy that seeks others needs another search.
    digest: str = ""


@attrs.frozen
class CredentialSpec:
    """Where a tool's credential comes from. `source` is None for an identity without a secret."""

    id: str
    identity: str
    scope: tuple[str, ...] = ()
    source: Literal["env", "file", "provider", "vault"] | None = None
    # The variable, the file's path, the provider's name, or Vault's `mount/path#field`.
    location: str = ""


@attrs.define
class PolicyInput:
    """A tool call as rules see it."""

    tool: str
    # Plain values, as `records.values.plain` gives them. Secret and ignored ones are absent.
    args: Mapping[str, Any]
    principal: str
    effect: Effect = "write"
    target: str | None = None
    # A JSON Schema for each argument whose annotation or schema declares a type.
    schemas: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict)
    # What `Policy.resolve_paths` found on the agent's host; JSON, so that it can be recorded.
    paths: Mapping[str, Any] = attrs.field(factory=dict)
    run_id: str = ""
    depth: int = 0
    # Principals of the enclosing runs. A child run may do only what each of them may.
    outer_principals: tuple[str, ...] = ()
    # One list of tool globs for each `tools=` in force. The tool must match every list.
    scopes: tuple[tuple[str, ...], ...] = ()
    # For a tool on another host: where relative patterns start there, or "" if nobody knows. A
    # pattern's `~` and links are then looked up in `paths`.
    root: str | None = None
    # What has been looked up of the tool's `facts:`.
    facts: Mapping[str, Fact] = attrs.field(factory=dict)
    # Its server gives the tool a definition that nobody has accepted.
    tool_changed: bool = attrs.field(default=False, kw_only=True)
    # What a shell line or a search holds, by the kind of matcher and then the dotted name. The
    # policy works it out from `paths`.
    views: Mapping[tuple[str, ...], Any] = attrs.field(factory=dict)


@attrs.frozen
class ResultQuery:
    """The successes that a condition needs. An answer may hold others of the same tools too."""

    glob: str
    # Only items whose `field` equals `value`, or is missing, can matter. Empty if any can.
    field: tuple[str, ...] = ()
    value: str | float | None = None
    # Of equal items, one is enough.
    distinct: bool = False


class History(Protocol):
    """What the log knows at the moment of a decision. Only what a rule needs is asked for."""

    @property
    def now(self) -> int:
        """Microseconds since the Unix epoch."""

    def labels(self) -> frozenset[str]:
        """The labels on the call's tree of runs."""

    def calls(self) -> Mapping[str, int]:
        """How many actions of each tool have started in the call's tree of runs."""

    def succeeded(self) -> Mapping[str, int]:
        """How many successes of each tool stand in the call's tree of runs."""

    def results(self, query: ResultQuery, fields: ResultFields) -> Sequence[Success]:
        """The tree's remembered successes, oldest first. This and the next two may raise
        Unevaluable."""

    def attributes(self) -> tuple[int, Mapping[str, Any]]:
        """The record that has the tree's attributes, or 0, and what they are."""

    def is_trusted_field(self, value: str, fields: ResultFields) -> bool:
        """Whether it is all of a trusted field of a success in the call's tree of runs."""

    def trusts(self, value: str) -> bool:
        """Whether it occurs whole in the trusted context of the call's run or one around it."""

    def root_run(self) -> str:
        """The id of the outermost run, which `by: run` counts by."""

    def bucket(self, limit: str, value: str) -> str:
        """The name under which a limit's total for a value is stored. It hides the value."""

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        """The sum charged to one bucket of a limit after `since` (microseconds), or ever."""


@attrs.frozen
class Charge:
    """What starting a call spends. `amount` is an exact decimal number."""

    limit: str
    bucket: str
    amount: str


@attrs.frozen
class ApprovalTerms:
    """Who may answer for one `ask`. No `approvers` means any operator."""

    rule: str | None
    approvers: tuple[str, ...] = ()
    self_approval: bool = True
    expires_seconds: float = 86400
    # How many different people must approve.
    approvals: int = 1
    links: bool = False


@attrs.define
class Decision:
    verdict: Verdict
    # The deciding rule or limit; None where `default` or a child run's `tools=` decided.
    rule: str | None
    reason: Literal["rule", "default", "unevaluable", "unreadable", "limit", "narrowed"]
    # What the model is told about a deny or an ask. Of the arguments, it holds only the command or
    # the path that counts against a shell line or a search.
    message: str = ""
    # Rule or limit id -> why it could not be evaluated. It holds no argument values.
    errors: Mapping[str, str] = attrs.field(factory=dict)
    # One for each matching ask. An approver must satisfy them all.
    terms: tuple[ApprovalTerms, ...] = ()
    # What the call spends if it starts, whatever the verdict.
    charges: tuple[Charge, ...] = ()
    # What the decision read of the log and the clock, as JSON.
    read: Mapping[str, Any] = attrs.field(factory=dict)
    # The call lacks some of its tool's facts, and is not one that is denied whatever they are.
    wants_facts: bool = False
    # Those facts could change the decision, which took them as unevaluable.
    is_provisional: bool = False
