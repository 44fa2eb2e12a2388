"""From a call to its start mark: the intent, the decision, the limits and the credential."""

import contextlib
import json
import os
import uuid
from collections.abc import Sequence
from typing import Any

import attrs

from wal_gateway.authority import approvals, halts
from wal_gateway.authority.callers import AccessScope
from wal_gateway.authority.context import StepContext
from wal_gateway.authority.decision_inputs import inputs_of, recall
from wal_gateway.authority.facts import still_meant
from wal_gateway.authority.history import LogHistory, Searches
from wal_gateway.authority.matching import Prepared, Release
from wal_gateway.authority.messages import Credential, Pending, Permit, Preview, Refusal
from wal_gateway.errors import Denied, LimitExceeded
from wal_gateway.policy import Decision, Policy, PolicyInput
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.records import kinds
from wal_gateway.store import Prerequisite, Store, View
from wal_gateway.store.index.rows import ActionRow, EntryRow, RunRow

Start = Permit | Pending | Refusal | Prerequisite


def preview(
    view: View, policy: Policy, request: Preview, access: AccessScope, search: Searches
) -> list[str]:
    """What rules would say of calls that nobody is making. Nothing is spent of any limit."""
    entry, now = view.index.entry(request.entry), view.reading()
    run, effect = view.index.run(entry.run_id), policy.settings(request.tool).effect or "write"
    history = LogHistory(view.index, view, run, now.wall, now.lead, search)
    call = PolicyInput(request.tool, {}, run.principal, effect, paths=request.paths)
    _place(call, run, access.scopes(entry), request.root)
    calls = (attrs.evolve(call, args=each.args, target=each.target) for each in request.calls)
    return [policy.decide(each, history, charge=False).verdict for each in calls]


def _place(call: PolicyInput, run: RunRow, scopes: list[Sequence[str]], root: str | None) -> None:
    """Fill in where the call is made."""
    call.run_id, call.depth, call.root = run.id, len(run.ancestors), root
    call.outer_principals, call.scopes = tuple(run.outer_principals), tuple(map(tuple, scopes))


def _search_in_view(store: Store, policy: Policy, search: Searches, call: PolicyInput) -> None:
    """Make a decision that was too slow under the lock, so that `search` has its answers."""
    with store.read() as view:
        now, run = view.reading(), view.index.run(call.run_id)
        history = LogHistory(view.index, view, run, now.wall, now.lead, search)
        search.begin_in_view(view, history.runs)
        policy.decide(call, history, charge=True)
        for spec in policy.facts(call.tool):
            with contextlib.suppress(Unevaluable):
                policy.lookup_arguments(spec, call, history)


@attrs.define
class Starter:
    context: StepContext
    call: Prepared
    caller: EntryRow
    call_hash: str | None
    # For a new action: the holds that it goes past, and the action whose idempotency key it takes.
    releases: dict[int, Release] = attrs.field(factory=dict)
    inherited: ActionRow | None = None
    # What the last decision was made on.
    _inputs: bytes = attrs.field(default=b"", init=False)

    def propose(self, *, named: bool = True) -> ActionRow:
        """Make a new action of the call. One that is not `named` takes over no key or call id."""
        transaction, request = self.context.transaction, self.call.request
        run = transaction.index.run(self.caller.run_id)
        digests, inherited = self.call.digests, self.inherited
        # A person's yes is what matters most to whoever reads the record.
        release = max(self.releases.values(), key=lambda each: each.by or "", default=None)
        # Random, as a log that is restored from a backup uses its action ids again.
        idempotency_key = str(uuid.UUID(bytes=os.urandom(16), version=4))
        intent = kinds.Intent(
            request.tool,
            request.target,
            digests.args_hash,
            request.abilities.effect,
            request.parent_action or run.parent_step,
            transaction.index.context_refs(run),
            self.caller.id,
            request.request,
            idempotency_key if inherited is None else inherited.idempotency_key,
            self.call.key_hash if named else None,
            self.call_hash if named else None,
            digests.equal_hash,
            digests.compare_hash,
            digests.outline_hash,
            digests.secrets_hash,
            digests.has_arguments,
            self.call.has_hidden_input,
            self.context.is_read_only(request),
            [*self.releases] or None,
            release and release.way,
            release and release.by,
            None if inherited is None else inherited.id,
            request.version,
        )
        action_id = transaction.seq + 1
        transaction.append(intent, run.id, action_id, self.call.stored_args)
        return transaction.index.action(action_id)

    def start(self, action: ActionRow) -> Start:
        """Decide an action's next attempt under today's policy, and start it if it may."""
        context, transaction, request = self.context, self.context.transaction, self.call.request
        if halted := halts.refusal(context, action, request, self.caller.run_id):
            return halted
        is_new, is_first = action.phase == "proposed", action.state == "not_started"
        call, decision = self._decide(action, charge=is_first)
        approved = (
            decision.verdict == "ask"
            and approvals.covers(transaction, action, decision.terms)
            and not self._has_worsened(action, decision, call)
        )
        put_to = None
        if decision.verdict == "ask" and not approved:
            put_to = approvals.put_to(transaction, action, decision.terms, request.origin.consents)
        if context.enforcing and decision.verdict != "allow" and not (approved or put_to):
            return self._refuse(action, decision)
        credential = context.credential(action, request.tool)
        if is_new or (isinstance(credential, Credential) and not self._stands(action)):
            self._record(action, decision, action.approver if approved else None, put_to)
        if isinstance(credential, Refusal) and action.phase in ("allowed", "backing_off"):
            transaction.note(action, kinds.Abandoned("no_credential"))
        if not isinstance(credential, Credential):
            return credential
        started = kinds.Started(
            action.attempt + 1,
            request.owner,
            context.deadline(request.abilities.timeout),
            request.request,
            request.entry,
            None if is_new else self.call_hash,
            list(context.policy.settings(request.tool).labels) or None,
            [[c.limit, c.bucket, c.amount] for c in decision.charges] or None,
            None if request.tool == action.tool else request.tool,
            None if is_new or self.call.key_hash == action.key_hash else self.call.key_hash,
            remembered=bool(context.policy.result_fields.of(request.tool)),
        )
        context.start(action, credential, started)
        return context.permit(action, credential, action.deadline)

    def _decide(self, action: ActionRow, *, charge: bool) -> tuple[PolicyInput, Decision]:
        transaction, request = self.context.transaction, self.call.request
        run = transaction.index.run(self.caller.run_id)
        scopes = self.context.access.scopes(self.caller)
        if request.from_stored_arguments:
            scopes = [*scopes, *transaction.index.entry(action.entry).scopes]
        call = PolicyInput(request.tool, self.call.plain_args, action.principal)
        call.effect, call.target = request.abilities.effect, action.target
        call.schemas, call.paths = request.schemas, self.call.paths
        call.tool_changed = request.origin.tool_changed
        _place(call, run, scopes, request.root)
        lead, search = transaction.now - transaction.wall, self.context.searches
        history = LogHistory(transaction.index, transaction, run, transaction.wall, lead, search)
        search.begin_under_lock()
        if specs := self.context.policy.facts(request.tool):
            call.facts = self.context.facts.known(specs)
        decision = self.context.policy.decide(call, history, charge=charge)
        if decision.wants_facts and not history.is_incomplete:
            if unanswered := self._still_waiting(action, call, history, charge):
                decision = unanswered
            elif step := self.context.facts.next_step(self.context.policy, call, history):
                raise step
        if history.is_incomplete:
            store, policy = self.context.store, self.context.policy
            raise Prerequisite.blocking(lambda: _search_in_view(store, policy, search, call))
        base_dir = self.context.policy.base_dir
        self._inputs = inputs_of(call, decision, action, charge=charge, base_dir=base_dir)
        return call, decision

    def _has_worsened(self, action: ActionRow, decision: Decision, call: PolicyInput) -> bool:
        """Whether a call with facts has more against it than when a person was asked."""
        transaction, policy = self.context.transaction, self.context.policy
        if not call.facts:
            return False
        asked_by = approvals.terms_of(approvals.last_request(transaction, action))
        if {term.rule for term in decision.terms} - {term.rule for term in asked_by}:
            return True
        if (recalled := recall(transaction, transaction.record(action.decision_seq or 0))) is None:
            return True
        seen = {**call.facts, **still_meant(recalled.call.facts, policy.facts(call.tool))}
        if seen == call.facts:
            return False
        # An `ask` beats an `allow`, so the decision does not show that one has stopped matching.
        run, now = transaction.index.run(call.run_id), transaction.wall
        search = self.context.searches.without_budget()
        history = LogHistory(
            transaction.index, transaction, run, now, transaction.now - now, search
        )
        had_allow = policy.has_allow(attrs.evolve(call, facts=seen), history)
        return had_allow and not policy.has_allow(call, history)

    def _still_waiting(
        self, action: ActionRow, call: PolicyInput, history: LogHistory, charge: bool
    ) -> Decision | None:
        """A caller that waits for a person asks many times a second, which needs no lookups."""
        transaction, policy = self.context.transaction, self.context.policy
        is_polling = action.phase == "awaiting" and self.call.request.action_id == action.id
        if not (is_polling and self.context.enforcing and action.decision_seq):
            return None
        if (recalled := recall(transaction, transaction.record(action.decision_seq))) is None:
            return None
        facts = still_meant(recalled.call.facts, policy.facts(call.tool))
        decision = policy.decide(attrs.evolve(call, facts=facts), history, charge=charge)
        return decision if decision.verdict == "ask" and not decision.wants_facts else None

    def _stands(self, action: ActionRow) -> bool:
        """Whether the allow that was recorded before the secret was fetched says all there is."""
        if action.phase != "allowed":
            return False
        earlier = approvals.asked(self.context.transaction, action)
        if self.context.policy.facts(self.call.request.tool):
            # A request that was sent again has fetched them again.
            transaction = self.context.transaction
            stored = json.loads(transaction.payload(action.decision_seq or 0) or b"{}")
            if stored.get("facts") != json.loads(self._inputs).get("facts"):
                return False
        return earlier.policy_digest == self.context.policy.digest

    def _record(
        self,
        action: ActionRow,
        decision: Decision,
        approver: str | None = None,
        put_to: str | None = None,
    ) -> None:
        context, transaction, request = self.context, self.context.transaction, self.call.request
        constraints: dict[str, Any] = {}
        if decision.verdict == "ask":
            constraints = approvals.constraints(decision.terms, transaction.now)
        if request.abilities.timeout is not None:
            constraints["timeout_seconds"] = request.abilities.timeout
        if shown := context.policy.settings(request.tool).show:
            constraints["show"] = [*shown]  # so that notices need no rule files
        decided = kinds.Decided(
            decision.verdict,
            decision.rule,
            context.policy.digest,
            action.principal,
            constraints,
            transaction.keys.digest(self._inputs),
            decision.reason,
            dict(decision.errors) or None,
            context.enforcing,
            approver,
            put_to,
        )
        transaction.note(action, decided, self._inputs)

    def _refuse(self, action: ActionRow, decision: Decision) -> Pending | Refusal:
        was_waiting = action.phase == "awaiting"
        if not (was_waiting and decision.verdict == "ask"):
            self._record(action, decision)
        if action.phase == "awaiting":
            return Pending(action.id, decision.rule, decision.message, is_new=not was_waiting)
        error_type = LimitExceeded if decision.reason == "limit" else Denied
        return Refusal(error_type(decision.message, action_id=action.id, rule=decision.rule))
