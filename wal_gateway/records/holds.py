"""The table of holds and grants: which earlier action stops or answers which call.

docs/holds.md mirrors it. Two rules lie behind it. A guess may hold a call, but never grant
one; and only a statement clears doubt.

An action is filed under a *slot* for each row, digest and scope that applies to it, and a call
looks up the slots that it could match. So admission costs the same however many actions there are.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import Literal

import attrs

from wal_gateway.records.digests import Digests
from wal_gateway.records.kinds import Naming
from wal_gateway.records.record import ascii_json

HOUR = 3600 * 10**6
FOR_GOOD = 2**62

Standing = Literal[
    "unknown",  # or it runs on after its caller gave up
    "waiting",  # for approval, to be run on its approval, or for its framework to go on
    "rejected",
    "failed",
    "unseen",  # it succeeded, but its caller may not know
    "late",  # the same, and it was unknown before
    "unsent",  # it failed to connect, or was told to slow down
]
Arguments = Literal["identical", "equal", "same_secrets", "reworded", "renamed", "changed"]
Scope = Literal["tree", "successor", "anonymous", "principal", "principal_if_cut_off", "anyone"]
# `own_run` is for good in the action's own named tree of runs, and an hour anywhere else.
Lasts = Literal["until_settled", "own_run", "hour", "until_expiry"]
Way = Literal["hook", "resolve", "approve", "again", "person", "model", "model_after_message"]

SAME_CALLER: tuple[Scope, ...] = ("tree", "successor")
ANY_RUN: tuple[Scope, ...] = ("tree", "principal")


@attrs.frozen(eq=False)
class Row:
    name: str
    earlier: Standing
    arguments: Arguments
    scopes: tuple[Scope, ...]
    lasts: Lasts
    # The error that the call gets. None where it goes on with something of the earlier action's.
    error: Literal["OutcomeUnknown", "RecordedFailure", "AlreadyDone", "Denied"] | None
    ways_out: tuple[Way, ...]


_SETTLING: tuple[Way, ...] = ("hook", "resolve", "person")
_AFTER_SUCCESS: tuple[Way, ...] = ("resolve", "again", "person", "model")

# The first row that holds a call answers it.
# fmt: off
TABLE = (
    Row("unknown", "unknown", "equal", (*ANY_RUN, "anyone"), "until_settled",
        "OutcomeUnknown", _SETTLING),
    Row("unknown_renamed", "unknown", "renamed", (*ANY_RUN, "anyone"), "until_settled",
        "OutcomeUnknown", ("resolve", "person")),
    Row("failed", "failed", "same_secrets", (*SAME_CALLER, "principal_if_cut_off"), "own_run",
        "RecordedFailure", (*_SETTLING, "again")),
    Row("succeeded", "unseen", "equal", ANY_RUN, "own_run",
        "AlreadyDone", _AFTER_SUCCESS),
    Row("succeeded_late", "late", "equal", ("anyone",), "hour",
        "AlreadyDone", _AFTER_SUCCESS),
    Row("succeeded_renamed", "late", "renamed", (*ANY_RUN, "anyone"), "own_run",
        "OutcomeUnknown", _AFTER_SUCCESS),
    # After those: an approval says that a call may be made, not that it has yet to be made.
    Row("waiting", "waiting", "identical", ("tree", "anonymous"), "until_expiry",
        None, ()),
    # Any earlier, it would hide that the call has been made since, and invite an approval.
    Row("rejected", "rejected", "identical", SAME_CALLER, "until_expiry",
        "Denied", ("approve", "again", "person", "model_after_message")),
    Row("unknown_reworded", "unknown", "reworded", SAME_CALLER, "own_run",
        "OutcomeUnknown", (*_SETTLING, "again")),
    Row("unknown_changed", "unknown", "changed", (*ANY_RUN, "anyone"), "until_settled",
        "OutcomeUnknown", (*_SETTLING, "again")),
    Row("succeeded_reworded", "unseen", "reworded", SAME_CALLER, "hour",
        "OutcomeUnknown", _AFTER_SUCCESS),
    Row("unsent", "unsent", "equal", SAME_CALLER, "hour",
        None, ()),
)
# fmt: on
ROWS = {row.name: row for row in TABLE}
# What an error's `hold` is when a business key stopped the call, and no row did.
KEY = "key"


@attrs.frozen
class Side:
    """An action or a call, as far as the table looks at it."""

    # A call also answers to its tool's former names.
    tools: tuple[str, ...]
    digests: Digests
    is_keyed: bool
    has_hidden_input: bool
    principal: str
    root: str
    naming: Naming
    # Its tree is the only outermost run of a process that is no server.
    is_script: bool
    command_hash: str | None
    # An action has its tool's version, and a call has the other versions that the log has seen.
    versions: tuple[str, ...]
    is_cut_off: bool = False
    takes_context: bool = False
    # Strangers are in its run too, as a server's clients are where there are no sessions.
    is_shared: bool = False

    @property
    def sought(self) -> list[str]:
        """Every digest under which a call could find an action."""
        return sorted({*self.digests.equal, *self.digests.reworded, *self.versions})

    @property
    def is_impersonal(self) -> bool:
        """Whether the arguments alone say what the call does, whoever makes it."""
        return self.digests.has_arguments and not self.has_hidden_input


def is_granted(
    earlier: Side, call: Side, *, same_key: bool, same_call_id: bool, approval: bool
) -> bool:
    """Whether a call with identical arguments is proved to be the earlier action's caller."""
    if earlier.principal != call.principal:
        return False
    is_same_tree = earlier.root == call.root and not call.is_shared
    # Users often share a principal, and the context tells the tool which of them it serves.
    # The earlier call may have had one that this call lacks, as when only its client signed in.
    is_personal = call.takes_context or (earlier.has_hidden_input and not call.has_hidden_input)
    if is_same_tree or same_call_id or (same_key and not is_personal):
        return True
    if earlier.is_script and call.is_script:
        # The command line may be what tells a hidden input whom to act for.
        is_same_command = earlier.command_hash in (None, call.command_hash)
        if is_same_command or not (earlier.has_hidden_input or call.has_hidden_input):
            return True
    are_anonymous = "named" not in (earlier.naming, call.naming)
    return approval and are_anonymous and earlier.is_impersonal and call.is_impersonal


@functools.lru_cache(maxsize=1024)
def version_digest(tool: str, version: str | None) -> str:
    """Its first half is the same for every version of a tool."""
    return "".join(hashlib.sha256(each.encode()).hexdigest()[:16] for each in (tool, version or ""))


def a_person_may_release(hold: str | None) -> bool:
    """Given the `hold` of an error."""
    return hold in ROWS and "person" in ROWS[hold].ways_out


def filings(
    row: Row, action: Side, since: int, expires: int | None
) -> Iterator[tuple[bytes, str, int]]:
    """Each slot that an action is filed under for one row, with its digest and when it lapses."""
    for scope in row.scopes:
        until = since + HOUR
        if row.lasts == "until_expiry":
            until = expires or FOR_GOOD
        elif row.lasts == "until_settled" or (
            row.lasts == "own_run" and scope == "tree" and action.naming == "named"
        ):
            until = FOR_GOOD
        for slot, digest in _slots(row, action, _filed_in(scope, action), [action.is_keyed]):
            yield slot, digest, until


def probes(row: Row, call: Side) -> Iterator[tuple[bytes, str]]:
    """The slots in which a call finds the actions that one row matches it with, nearest first."""
    # Equal keys are matched before this table is, and different keys never match.
    keyed = [False] if call.is_keyed else [False, True]
    for scope in row.scopes:
        yield from _slots(row, call, _sought_in(scope, call), keyed)


_Key = tuple[str | bool, ...]


def _filed_in(scope: Scope, action: Side) -> list[_Key]:
    if scope == "successor" and not action.is_cut_off:
        return [("implicit", action.principal)] if action.naming == "implicit" else []
    if scope == "principal_if_cut_off" and not action.is_cut_off:
        return []
    if scope in ("principal", "principal_if_cut_off"):
        return [("principal", action.principal, action.naming == "named")]
    return _sought_in(scope, action)


def _sought_in(scope: Scope, call: Side) -> list[_Key]:
    principal, is_named = call.principal, call.naming == "named"
    match scope:
        case "tree":
            shared: list[_Key] = [("tree", call.root)] if call.is_impersonal else []
            return [("tree", call.root, principal), *shared]
        case "successor":
            implicit: list[_Key] = [("implicit", principal)] if call.naming == "implicit" else []
            return [] if is_named else [("successor", principal), *implicit]
        case "anonymous":
            script: list[_Key] = [("script", principal)] if call.is_script else []
            anonymous: list[_Key] = [("anonymous", principal)] if call.is_impersonal else []
            return [] if is_named else [*script, *anonymous]
        case "anyone":
            return [("anyone",)] if call.is_impersonal else []
    # Only the framework's context says what such a call is about, and that is its own tree's.
    is_personal = is_named and call.takes_context and not call.digests.has_arguments
    return [("principal", principal, named) for named in (False, True)[: 1 if is_personal else 2]]


def _slots(
    row: Row, side: Side, keys: list[_Key], keyed: list[bool]
) -> Iterator[tuple[bytes, str]]:
    digests = side.digests.reworded if row.arguments == "reworded" else side.digests.equal
    if row.arguments == "changed":
        digests = {*side.versions}
    secrets = side.digests.secrets_hash if row.arguments == "same_secrets" else None
    tools = side.tools
    if row.arguments == "renamed":
        tools = ("",) if side.digests.has_arguments else ()
    if row.arguments in ("identical", "renamed"):
        keyed = [False]  # these rows do not go by whether there is a key
    for key in keys:
        for tool in tools:
            for is_keyed in keyed:
                start = ascii_json([row.name, tool, is_keyed, secrets, *key])
                for digest in sorted(digests):
                    yield hashlib.sha256(start + digest.encode()).digest()[:16], digest
