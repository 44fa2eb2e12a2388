"""One call beside earlier actions: what it matches, what it is granted, and what releases it."""

import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from wal_gateway.authority.context import StepContext
from wal_gateway.authority.messages import Admit
from wal_gateway.io_mode import IOMode
from wal_gateway.policy import Policy
from wal_gateway.records import holds, kinds, values
from wal_gateway.records.digests import Digests, short
from wal_gateway.records.keys import Keys
from wal_gateway.records.record import compact_json
from wal_gateway.records.values.compare import are_identical, have_same_values
from wal_gateway.store.index.holds import Search, side_of
from wal_gateway.store.index.rows import ActionRow, Told

# Of the actions in one slot, where the newest may fail a test that an older one passes.
_MAX_CANDIDATES = 16
# After a tool's parameters have changed: how many unknown actions of each earlier version are
# decrypted and compared, and how many versions.
_MAX_COMPARED = 256
_MAX_VERSIONS = 8


def _digest(keys: Keys, *parts: str) -> str:
    return keys.digest(compact_json(parts).encode())


@attrs.define
class Prepared:
    """All that can be worked out about a call before the log's lock is taken."""

    request: Admit
    plain_args: Mapping[str, Any]
    stored_args: bytes
    digests: Digests
    # Under the tool's name, and then under each former one.
    key_hashes: list[str]
    paths: Mapping[str, Any]
    # The policy whose rules those paths were resolved for.
    _paths_policy: Policy | None = None

    @classmethod
    def of(cls, request: Admit, keys: Keys) -> "Prepared":
        key, tools = request.key, (request.tool, *request.formerly)
        return cls(
            request,
            values.plain(request.args),
            values.dump(request.args),
            Digests.of(request.args, keys, request.defaulted, request.compare),
            [] if key is None else [_digest(keys, "key", tool, key) for tool in tools],
            request.paths or {},
        )

    def lacks_paths(self, policy: Policy) -> bool:
        is_at_hand = self.request.paths is not None or self._paths_policy is policy
        return not is_at_hand and policy.reads_paths(self.request.tool)

    async def resolve_paths(self, policy: Policy, io_mode: IOMode) -> None:
        tool, start = self.request.tool, self.request.working_directory
        self.paths = await io_mode.offload(
            lambda: policy.resolve_paths(tool, self.plain_args, start and os.path.abspath(start))
        )
        self._paths_policy = policy

    @property
    def key_hash(self) -> str | None:
        return next(iter(self.key_hashes), None)

    @property
    def has_hidden_input(self) -> bool:
        origin = self.request.origin
        return origin.hidden_input or origin.takes_context or bool(self.digests.secrets_hash)


@attrs.frozen
class Match:
    action: ActionRow
    row: holds.Row
    # The call named the action, so its caller expects to get that action's result.
    is_exact: bool = False
    by_key: bool = False
    # It is a match only if the action's owner turns out to be dead.
    is_premature: bool = False

    @property
    def is_equal(self) -> bool:
        return self.row.arguments not in ("reworded", "renamed", "changed")

    @property
    def hold(self) -> str:
        return holds.KEY if self.by_key else self.row.name


class Release(NamedTuple):
    way: kinds.Release
    by: str | None = None


class Matcher:
    def __init__(self, context: StepContext, call: Prepared) -> None:
        self._context, self._call = context, call
        self._transaction = transaction = context.transaction
        self._index = index = transaction.index
        self._request = request = call.request
        self.caller = index.entry(request.entry or index.action(request.action_id or 0).entry)
        self._tools = (request.tool, *request.formerly)
        self.is_read = request.abilities.effect == "read" or context.is_read_only(request)
        self.call_hashes = []
        if (call_id := request.call_id) is not None:
            run_id, args_hash = self.caller.run_id, call.digests.args_hash
            self.call_hashes = [
                _digest(transaction.keys, "call", run_id, call_id, tool, args_hash)
                for tool in self._tools
            ]
        self.call_hash = next(iter(self.call_hashes), None)

    @functools.cached_property
    def side(self) -> holds.Side:
        request, root = self._request, self._index.run(self.caller.root)
        if request.from_stored_arguments:
            stored = side_of(self._index, self._index.action(request.action_id or 0))
            return attrs.evolve(stored, tools=self._tools, versions=())
        return holds.Side(
            self._tools,
            self._call.digests,
            request.key is not None,
            self._call.has_hidden_input,
            self.caller.principal,
            root.id,
            root.naming,
            root.is_script,
            root.command_hash,
            self._other_versions(),
            takes_context=request.origin.takes_context,
            is_shared=request.origin.is_shared,
        )

    def _other_versions(self) -> tuple[str, ...]:
        own = {holds.version_digest(tool, self._request.version) for tool in self._tools}
        known = (each for tool in self._tools for each in self._index.versions_of(tool))
        return tuple(each for each in known if each not in own)[-_MAX_VERSIONS:]

    @property
    def call_id_hash(self) -> str | None:
        return self._short_digest("call id", self._request.origin.step or self._request.call_id)

    @property
    def prompt_hash(self) -> str | None:
        return self._short_digest("prompt", self._request.origin.prompt)

    def _short_digest(self, what: str, text: str | None) -> str | None:
        return None if text is None else short(_digest(self._transaction.keys, what, text))

    # Matching

    def in_table(self, search: Search) -> Iterator[Match]:
        seen: set[tuple[int, bool]] = set()
        for row in holds.TABLE:
            if self.is_read and row.earlier not in ("waiting", "rejected"):
                continue
            # A later failure or success has taken the place of an earlier one, for good or ill.
            is_tested = row.arguments in ("identical", "renamed") or row.earlier == "unknown"
            most = _MAX_COMPARED if row.arguments == "changed" else _MAX_CANDIDATES
            found = search.matches(row, most if is_tested else 1)
            if row.name == "waiting":
                found.sort(key=lambda each: ("paused", "approved", "awaiting").index(each.phase))
            for action in found:
                mark = (action.id, row.earlier == "unsent")
                if mark not in seen and self._fits(row, action):
                    seen.add(mark)
                    yield Match(action, row)

    def _fits(self, row: holds.Row, action: ActionRow) -> bool:
        """What the slots leave to be tested."""
        if row.arguments == "identical":
            return self._may_share_key(action) and self._is_identical(action)
        if row.arguments == "renamed":
            # A key's digest depends on a name of the tool, and that name may be forgotten.
            return self._may_be_renamed(action)
        if row.arguments == "changed":
            return self._has_same_values(action)
        if row.earlier == "failed":
            return not self.is_harmless_failure(action)
        if row.arguments == "reworded":
            roots = {self.caller.root, self._index.entry(action.entry).root}
            return not any(self._index.has_other_wording(action, root) for root in roots)
        # A rerun has been given the results of the earlier equal calls, and this is one more.
        rerun = self._request.rerun
        return not (row.error == "AlreadyDone" and rerun is not None and rerun[1] > 0)

    def _has_same_values(self, action: ActionRow) -> bool:
        stored, request = self._transaction.payload(action.id), self._request
        uncounted = {*request.defaulted}
        if request.compare is not None:
            uncounted |= self._call.plain_args.keys() - request.compare
        return stored is not None and have_same_values(values.load(stored), request.args, uncounted)

    def is_harmless_failure(self, action: ActionRow) -> bool:
        """A declaration made since counts too, but format 1 knew fewer doubtful errors."""
        errors = self._context.policy.settings(self._request.tool).errors
        is_declared = errors == "no_effect" and action.equal_hash is not None
        return action.phase == "failed" and (action.is_read or self.is_read or is_declared)

    def _may_share_key(self, action: ActionRow) -> bool:
        return self._request.key is None or action.key_hash in (None, *self._call.key_hashes)

    def _may_be_renamed(self, action: ActionRow) -> bool:
        """No deploy has come between two calls of one process."""
        first = min(self._index.versions_of(self._request.tool).values(), default=None)
        return (
            action.tool not in self._tools
            and (first is None or first > action.id)
            and self._index.entry(action.entry).owner != self._request.owner
        )

    def is_equal(self, action: ActionRow) -> bool:
        return action.tool in self._tools and bool(action.digests.equal & self.side.digests.equal)

    def _is_identical(self, action: ActionRow) -> bool:
        if action.args_hash == self._call.digests.args_hash:
            return True
        # Format 1 has no digest that leaves secrets out.
        if action.equal_hash is not None and not self.is_equal(action):
            return False
        stored, request = self._transaction.payload(action.id), self._request
        return stored is not None and are_identical(
            values.load(stored), request.args, request.defaulted
        )

    def is_same_call(self, action: ActionRow) -> bool:
        return action.principal == self.caller.principal and self._is_identical(action)

    # Grants

    def may_see(self, action: ActionRow) -> bool:
        context = self._context
        return context.is_same_tool(action, self._request.tool, self._request.formerly) and (
            context.access.has_action(self._transaction, action)
        )

    def is_granted(self, match: Match, *, approval: bool = False) -> bool:
        return (
            self._is_callers(match, approval=approval)
            and self.may_see(match.action)
            and self._is_identical(match.action)
        )

    def is_caller_or_impersonal(self, match: Match) -> bool:
        earlier = side_of(self._index, match.action)
        # Two named runs are two callers, and a tool may learn which from its surroundings.
        are_named = earlier.naming == self.side.naming == "named" and earlier.root != self.side.root
        if earlier.is_impersonal and self.side.is_impersonal and not are_named:
            return True
        return self._is_callers(match, approval=False)

    def _is_callers(self, match: Match, *, approval: bool) -> bool:
        request, action = self._request, match.action
        if request.origin.is_shared and action.phase != "approved":
            approval &= action.phase == "awaiting" and not request.origin.asks_alone
        return holds.is_granted(
            side_of(self._index, action),
            self.side,
            same_key=match.by_key,
            same_call_id=request.origin.is_shared and self._has_its_call_id(match),
            approval=approval,
        )

    def _has_its_call_id(self, match: Match) -> bool:
        if not match.by_key:
            return match.is_exact
        named = (self._index.named(digest) for digest in self.call_hashes)
        return any(each is not None and each.id == match.action.id for each in named)

    def rereads(self, action: ActionRow) -> bool:
        return action.is_read and self.is_read

    def would_mislead(self, match: Match) -> bool:
        """Whether a model would take another conversation's result for that of a new effect."""
        action, request = match.action, self._request
        is_from_model = request.origin.from_model or request.call_id is not None
        if not (match.by_key and is_from_model) or action.is_read:
            return False
        entry = self._index.entry(action.entry)
        informed = {root for root, told in action.told.items() if Told(*told).answer == "result"}
        if not action.undelivered and entry.state != "cut_off":
            informed.add(entry.root)
        return bool(informed) and self.caller.root not in informed

    # Ways out

    def was_released(self, match: Match) -> bool:
        """Whether this tree of runs has gone past the action before."""
        if not self._can_be_released(match):
            return False
        released = () if self._request.origin.is_shared else match.action.released
        for root, tool, equal_hash in released:
            # Going past a guess says nothing about the very call that the action made.
            is_this_call = tool in self._tools and equal_hash in self._call.digests.equal
            if root == self.caller.root and (is_this_call or not match.is_equal):
                return True
        told = self._told(match.action)
        if told is None or match.action.phase != "succeeded" or not self._has_heard(told):
            return False
        return told.answer == "result"

    def release(self, match: Match) -> Release | None:
        if not self._can_be_released(match):
            return None
        request, ways = self._request, match.row.ways_out
        for consent in request.origin.consents if "person" in ways else ():
            if consent.action_id == match.action.id:
                return Release("prompt" if consent.is_pending else "person", consent.by)
        if request.again and "again" in ways:
            return Release("again")
        told = None if match.is_exact or request.origin.awaits_person else self._told(match.action)
        if told is None or not self._asks_anew(told):
            return None
        has_new_message = request.origin.prompt is not None and told.prompt_hash != self.prompt_hash
        if "model" in ways or ("model_after_message" in ways and has_new_message):
            return Release("model")
        return None

    def _can_be_released(self, match: Match) -> bool:
        """A key is taken whoever asks, and a call id that names a success is a replay."""
        is_replay = match.is_exact and match.action.phase == "succeeded"
        return not (match.by_key or is_replay or self._request.from_stored_arguments)

    def _told(self, action: ActionRow) -> Told | None:
        """What this tree was told of the action, unless it was cut off and may not have heard."""
        found = action.told.get(self.caller.root)
        told = None if found is None else Told(*found)
        return None if told is None or self._index.entry(told.entry).state == "cut_off" else told

    def _asks_anew(self, told: Told) -> bool:
        request = self._request
        if request.call_id is not None:
            return told.call_id_hash != self.call_id_hash
        is_same_process = self._index.entry(told.entry).owner == request.owner
        return request.origin.from_model and is_same_process and self._has_heard(told)

    def _has_heard(self, told: Told) -> bool:
        """The reply may have been lost, and this be the same request or call made again."""
        request = self._request
        return told.request != f"{request.owner}/{request.request}" and not request.unheard
