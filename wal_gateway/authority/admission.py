"""Admission: whether a call repeats an earlier action, and what follows if it does.

A business key, a call id and a rerun name an action outright. All else is `records.holds.TABLE`.
"""

import functools
from collections.abc import Iterator

import attrs

from wal_gateway.authority import approvals, hold_messages, owners, recovery
from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import require_action, stored_value
from wal_gateway.authority.context import StepContext
from wal_gateway.authority.decisions import Starter
from wal_gateway.authority.matching import Match, Matcher, Prepared
from wal_gateway.errors import GatewayError
from wal_gateway.policy import in_scope
from wal_gateway.records import holds, kinds, states
from wal_gateway.store import Prerequisite
from wal_gateway.store.index.holds import Search
from wal_gateway.store.index.rows import ActionRow

Answer = m.Admission | Prerequisite

_LOGGED_AS: dict[str | None, kinds.RepeatAnswer] = {
    "OutcomeUnknown": "unknown",
    "RecordedFailure": "failure",
    "AlreadyDone": "already_done",
    "Denied": "rejected",
}
# The row that says what to do about an action that a key or a call id has named.
_ROW_OF_PHASE: dict[states.Phase, str] = {
    **dict.fromkeys((*states.PENDING, "paused"), "waiting"),
    **dict.fromkeys(states.FAILED, "failed"),
    "rejected": "rejected",
    "succeeded": "succeeded",
}


def admit(call: Prepared, context: StepContext) -> Answer:
    """Answer the call from the earlier action that it repeats, or else decide and start it."""
    if call.lacks_paths(context.policy):  # the rule files have been reloaded meanwhile
        return Prerequisite(functools.partial(call.resolve_paths, context.policy))
    request, matcher = call.request, Matcher(context, call)
    starter = Starter(context, call, matcher.caller, matcher.call_hash)
    repeats = _Repeats(context, call, matcher, starter)
    if request.from_stored_arguments:
        return repeats.admit_stored()
    scopes = context.access.scopes(matcher.caller)
    # Not even a recorded result may reach a run that may not call the tool.
    may_call = not (scopes and context.enforcing) or in_scope(request.tool, scopes)
    for match in repeats.matches() if may_call else ():
        if answer := repeats.answer(match):
            return answer
    return starter.start(starter.propose(named=may_call))


class _Repeats:
    def __init__(
        self, context: StepContext, call: Prepared, matcher: Matcher, starter: Starter
    ) -> None:
        self._context, self._call, self._request = context, call, call.request
        self._transaction, self._index = context.transaction, context.transaction.index
        self._matcher, self._starter, self._caller = matcher, starter, matcher.caller

    def matches(self) -> Iterator[Match]:
        """In the order in which they count. Each is sought only if those before let the call by."""
        matcher, request = self._matcher, self._request
        holders = [holder for key in self._call.key_hashes if (holder := self._named(key))]
        for holder in holders:
            if not self._is_void(holder):
                yield self._outright(holder, by_key=True)
                return
        for digest in matcher.call_hashes:
            action = self._named(digest)
            if action is not None and (action.phase == "rejected" or not self._is_void(action)):
                yield self._outright(action)
        if request.action_id is not None:
            awaited = self._current(request.action_id)
            is_live = awaited.phase == "rejected" or not self._is_void(awaited)
            is_callers = awaited.principal == self._caller.principal
            if is_live and is_callers and matcher.is_equal(awaited):
                yield attrs.evolve(self._outright(awaited), is_exact=request.rerun is not None)
        # After a deploy, an action that has yet to be filed may be indexed by other digests.
        is_restart = self._context.owners.may_be_restart(self._transaction, request.owner)
        if is_restart or self._index.has_seen(matcher.side.sought):
            yield from self._matches_by_arguments()
        for holder in holders:
            if holder.keeps_key and holder.principal == self._caller.principal:
                yield from [Match(holder, holds.ROWS["unsent"])] if matcher.is_equal(holder) else ()

    def _matches_by_arguments(self) -> Iterator[Match]:
        matcher, request, now = self._matcher, self._request, self._transaction.now
        self._context.owners.notice_losses(self._transaction, request.owner)
        held = self._index.held_by(request.owner, request.request)
        yield from map(self._outright, filter(self._is_own, held))
        search = Search(self._index, matcher.side, now)
        if not matcher.is_read:
            if twin := owners.twin_of_the_silent(self._transaction, search, self._caller):
                yield Match(twin, holds.ROWS["unknown"], is_premature=True)
            if request.rerun is not None and not self._call.key_hashes:
                rerun, skip = self._index.entry(request.rerun[0]), request.rerun[1]
                if made := self._index.earlier_call(matcher.side, rerun, now - holds.HOUR, skip):
                    yield self._outright(made)
        yield from matcher.in_table(search)

    @staticmethod
    def _outright(action: ActionRow, *, by_key: bool = False) -> Match:
        row = holds.ROWS[_ROW_OF_PHASE.get(action.phase, "unknown")]
        return Match(action, row, is_exact=True, by_key=by_key)

    def _is_void(self, action: ActionRow) -> bool:
        if action.is_read and action.phase == "succeeded":
            # With no result to give, reading again is best.
            return self._transaction.payload(action.result_seq) is None
        return action.phase in states.VOID or self._matcher.is_harmless_failure(action)

    def _named(self, digest: str | None) -> ActionRow | None:
        action = None if digest is None else self._index.named(digest)
        return None if action is None else self._current(action.id)

    def _current(self, action_id: int) -> ActionRow:
        """The action, once the log has caught up with its owner's death or the passing of time."""
        action = require_action(self._transaction, action_id)
        if action.phase in states.OWNED:
            self._context.owners.notice_losses(self._transaction, self._request.owner)
        approvals.let_lapse(self._transaction, action)
        return action

    def _is_own(self, action: ActionRow) -> bool:
        return recovery.is_held_by(action, self._request)

    def admit_stored(self) -> Answer:
        """`resume`, or recovery's new attempt."""
        action, matcher = self._current(self._request.action_id or 0), self._matcher
        if action.args_hash != self._call.digests.args_hash or not matcher.may_see(action):
            return m.Refusal(GatewayError(f"Action {action.id} was another call than this one."))
        if self._request.entry is None and action.phase != "unknown" and not self._is_own(action):
            return m.Wait(action.id)
        if action.phase in ("abandoned", "approved"):
            for match in self._made_since(action):
                if answer := self.answer(match):
                    return answer
            return self._starter.start(action)
        if action.phase in states.VOID and action.phase != "rejected":
            return m.Refusal(
                GatewayError(
                    f"Action {action.id} is {action.state} ({action.disposition}), and only an "
                    "approved or abandoned one can be resumed. Make the call again instead.",
                    action_id=action.id,
                )
            )
        match = self._outright(action, by_key=True)
        return self.answer(match) or self._refuse(match)

    def _made_since(self, action: ActionRow) -> Iterator[Match]:
        """The agent may have made the call again since, as it was free to."""
        holder = self._named(action.key_hash)
        if holder is not None and holder is not action and holder.phase not in states.VOID:
            yield attrs.evolve(self._outright(holder, by_key=True), is_exact=False)
        if action.is_read:
            return
        self._context.owners.notice_losses(self._transaction, self._request.owner)
        side = self._matcher.side
        if action.phase == "abandoned" and (twin := self._index.later_twin(side, action)):
            yield attrs.evolve(self._outright(twin), is_exact=False)
        search = Search(self._index, side, self._transaction.now)
        yield from (Match(each, row) for row in holds.TABLE[:1] for each in search.matches(row, 1))

    def answer(self, match: Match) -> Answer | None:
        """None if the earlier action lets the call by."""
        action, row, matcher = match.action, match.row, self._matcher
        if self._is_own(action):
            return self._go_on(action)
        if match.is_premature:
            return m.Wait(action.id, is_repeat=False)
        if match.by_key and not matcher.is_same_call(action):
            return self._reconcile(match) or self._conflict(action)
        if row.name == "unsent":
            # The other side may answer that key with its first sender's result.
            if action.key_hash in self._call.key_hashes or matcher.is_caller_or_impersonal(match):
                self._starter.inherited = self._starter.inherited or action
            return None
        if row.name == "waiting":
            return self._join(match)
        if matcher.was_released(match):
            return None
        if release := matcher.release(match):
            self._starter.releases[action.id] = release
            return None
        if action.phase in states.OWNED:
            is_awaited = match.is_equal and action.principal == self._caller.principal
            return m.Wait(action.id) if is_awaited else self._refuse(match)
        if row.error == "AlreadyDone":
            return self._replay(match)
        if row.name in ("unknown", "failed") and self._bears_repeat(match):
            if action.phase == "unknown" and matcher.is_granted(match):
                return self._starter.start(action)
            if not self._request.from_stored_arguments:
                self._starter.inherited = self._starter.inherited or action
                return None
        return self._reconcile(match) or self._refuse(match)

    def _bears_repeat(self, match: Match) -> bool:
        """Whether the call may run under the earlier action's idempotency key.

        The other side then gives it that action's result, so it must not be a stranger's.
        """
        action, matcher = match.action, self._matcher
        return (
            action.phase in ("unknown", "failed")
            and action.crashes_in_a_row < recovery.MAX_CRASHES
            and (recovery.bears_repeats(action, self._request.abilities) or matcher.rereads(action))
            and matcher.may_see(action)
            and matcher.is_caller_or_impersonal(match)
        )

    def _join(self, match: Match) -> Answer | None:
        action = match.action
        if not self._matcher.is_granted(match, approval=True):
            return self._conflict(action) if match.by_key else None
        answer = self._starter.start(action)
        if isinstance(answer, m.Pending) and self._is_new_name(action):
            self._log(match, "same_request", is_granted=True)
        return answer

    def _go_on(self, action: ActionRow) -> Answer:
        """This very request holds the action: it has its secret now, or its reply was lost."""
        if action.phase in ("allowed", "backing_off"):
            return self._starter.start(action)
        if action.phase in states.RECONCILING:
            return self._start_hook(action)
        credential = self._context.credential(action, self._request.tool)
        if isinstance(credential, m.Credential):
            return self._context.permit(action, credential, action.deadline)
        return credential

    def _replay(self, match: Match) -> m.Replay:
        action, matcher = match.action, self._matcher
        is_granted = matcher.is_granted(match)
        result = stored_value(self._transaction, action.result_seq if is_granted else None)
        # The other side would only send an idempotent tool's result again.
        is_meant = match.is_exact or recovery.bears_repeats(action, self._request.abilities)
        if result is not None and is_meant and not matcher.would_mislead(match):
            self._log(match, "result", is_granted=True)
            return m.Replay(action.id, result, deferral=action.deferral)
        self._log(match, "already_done", is_granted=is_granted)
        error = hold_messages.held(match, self._request, is_granted=is_granted)
        return m.Replay(action.id, result, m.Explanation(str(error), error.for_model, error.hold))

    def _reconcile(self, match: Match) -> Answer | None:
        action, request = match.action, self._request
        can_ask = (
            request.abilities.reconcile
            and action.id not in request.reconciled
            and action.phase in ("unknown", "failed")
            and action.crashes_in_a_row < recovery.MAX_CRASHES
            and not recovery.needs_operator(action)
            and self._matcher.may_see(action)
        )
        if not can_ask:
            return None
        answer = self._start_hook(action)
        if isinstance(answer, m.Refusal):
            refusal = self._refuse(match)
            refusal.error.__cause__ = answer.error
            return refusal
        return answer

    def _start_hook(self, action: ActionRow) -> Answer:
        request = self._request
        return recovery.start_hook(self._context, action, "reconcile", request, request.abilities)

    def _refuse(self, match: Match) -> m.Refusal:
        action, request = match.action, self._request
        self._log(match, _LOGGED_AS[match.row.error], is_granted=False)
        rule = wait = message = None
        if action.phase == "rejected":
            rule = approvals.asked(self._transaction, action).policy_rule
            if self._matcher.may_see(action):
                message = approvals.rejection_message(self._transaction, action)
        elif action.id in request.reconciled and not recovery.needs_operator(action):
            quiet_from = recovery.quiet_from(action, request.abilities)
            wait = quiet_from and (quiet_from - self._transaction.now) / 1e6
        error = hold_messages.held(match, request, rule=rule, wait_seconds=wait, message=message)
        return m.Refusal(error)

    def _conflict(self, holder: ActionRow) -> m.Refusal:
        match = self._outright(holder, by_key=True)
        self._log(match, "key_conflict", is_granted=False)
        return m.Refusal(hold_messages.key_conflict(holder, self._matcher.is_same_call(holder)))

    def _is_new_name(self, action: ActionRow) -> bool:
        """In a shared run, an id is proof, so it names only the action that it began."""
        call_hash = None if self._request.origin.is_shared else self._matcher.call_hash
        return call_hash is not None and self._index.named(call_hash) is not action

    def _log(self, match: Match, answer: kinds.RepeatAnswer, *, is_granted: bool) -> None:
        action, matcher = match.action, self._matcher
        labels = self._context.policy.settings(self._request.tool).labels
        is_quoted = is_granted and answer in ("result", "already_done")
        # A call id that came to name a success would turn a hold into a replay of it.
        names_it = is_granted and answer != "already_done" and self._is_new_name(action)
        args_hash = self._call.digests.args_hash
        differs = answer not in ("result", "same_request") and args_hash != action.args_hash
        repeated = kinds.Repeated(
            answer,
            self._request.owner,
            self._request.request,
            matcher.call_hash if names_it else None,
            list(labels) if labels and is_quoted else None,
            match.hold,
            None if answer == "same_request" else self._caller.id,
            matcher.call_id_hash,
            matcher.prompt_hash,
            withheld=answer == "already_done" and not is_granted,
            args_hash=args_hash if differs else None,
        )
        payload = self._call.stored_args if differs else None
        self._transaction.append(repeated, self._caller.run_id, action.id, payload)
