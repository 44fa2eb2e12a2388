"""How each record changes the indexes.

This is the only code that changes them, and it reads nothing but records and the indexes
themselves. `verify` runs it again over the whole log and compares.
"""

from decimal import Decimal

import attrs

from wal_gateway.records import kinds, retention_kinds, states
from wal_gateway.records.record import Record
from wal_gateway.store.index import backfill, clock_jumps, holds, limit_totals, rows, successes
from wal_gateway.store.index.lookups import RETURNED_POLICY, Index
from wal_gateway.store.index.rows import ActionRow, EntryRow, OwnerRow, RunRow, Told
from wal_gateway.store.schema import ENTRIES, OWNERS, RUNS

_MAX_REMEMBERED_TREES = 64
_WATCH = {
    **dict.fromkeys(states.OPEN, rows.OPEN),
    **dict.fromkeys(states.UNSETTLED, rows.UNSETTLED),
}
_WITHOUT_EFFECT = ("abandoned", "not_applied")


def project(index: Index, record: Record) -> None:
    body = record.body
    if isinstance(body, kinds.Marking):
        name, stands = body.mark
        index.set_mark(name, record.seq if stands else None)
        if isinstance(body, retention_kinds.Erased):
            index.retention.note_erased(body)
            if not record.is_of_format_1:
                index.set_mark(successes.LAST_ERASURE, record.seq)
        elif isinstance(body, kinds.ClockJumped):
            clock_jumps.project_jump(index, record, body)
    elif isinstance(body, kinds.Intent):
        _propose(index, record, body)
    elif isinstance(body, kinds.LogCreated):
        index.link_up()
    elif isinstance(body, kinds.LogMigrated):
        backfill.derive(index, record.time)
    elif record.action_id is not None:
        if body is not None and not isinstance(body, kinds.CredentialResolved):
            _advance(index, record, index.action(record.action_id))
    elif record.run_id is not None:
        _project_run(index, record, record.run_id)
    else:
        _project_owner(index, record)


def _propose(index: Index, record: Record, intent: kinds.Intent) -> None:
    entry = index.entry(intent.entry)
    run = index.run(entry.run_id)
    index.add_action(
        ActionRow(
            record.seq,
            run.id,
            entry.id,
            run.principal,
            intent.tool,
            intent.target,
            intent.effect,
            intent.args_hash,
            intent.idempotency_key,
            intent.key_hash,
            record.time,
            entry.owner,
            intent.request,
            equal_hash=intent.equal_hash,
            compare_hash=intent.compare_hash,
            outline_hash=intent.outline_hash,
            secrets_hash=intent.secrets_hash,
            has_arguments=intent.has_arguments,
            hidden_input=intent.hidden_input,
            read_only=intent.read_only,
            inherits=intent.inherits,
            version=intent.version,
        )
    )
    index.name(intent.key_hash, record.seq)
    index.name(intent.call_hash, record.seq)
    run.new_results, run.last_intent = [], record.seq
    index.save_run(run)
    if intent.repeats and intent.release != "prompt":  # or the person has yet to say yes
        _release_all(index, intent.repeats, index.action(record.seq))


def _release_all(index: Index, action_ids: list[int], repeat: ActionRow) -> None:
    for repeated in map(index.action, action_ids):
        _release(repeated, index.entry(repeat.entry).root, repeat)
        _save(index, repeated)


def _release(action: ActionRow, root: str, repeat: ActionRow) -> None:
    call = [root, repeat.tool, repeat.digests.equal_hash]
    action.released = [*action.released, call][-_MAX_REMEMBERED_TREES:]
    action.has_held = False


def _save(index: Index, action: ActionRow) -> None:
    is_holding = action.phase == "failed" and action.has_held
    action.watch = rows.HOLDING if is_holding else _WATCH.get(action.phase, rows.UNWATCHED)
    index.save_action(action)


def _advance(index: Index, record: Record, action: ActionRow) -> None:
    before = action.phase
    step = states.step_of(record.body)
    if step and step[0] == "find_applied" and before == "failed" and record.is_of_format_1:
        step = None  # there, a finding that came after a failure changed nothing
    if step:
        progress = states.Progress(before, action.disposition, action.attempt, action.in_doubt)
        action.phase, action.disposition, action.attempt, action.in_doubt = states.advance(
            progress, *step
        )
    match record.body:
        case kinds.Decided() as decided:
            action.decision_seq = record.seq
            if action.phase == "awaiting":
                action.approver, action.expires_at = None, decided.constraints["expires"]
                action.endorsers = None
            if before == "abandoned":
                index.name(action.key_hash, action.id)
        case kinds.Started() as started:
            _start(index, record, action, started, first=before == "allowed")
        case kinds.Ended() as ended:
            _end(index, record, action, ended, before)
        case kinds.Repeated() as repeated:
            _repeat(index, record, action, repeated)
        case kinds.Endorsed() as endorsed:
            action.endorsers = [*(action.endorsers or ()), endorsed.by]
        case kinds.ApprovalDecided(at_prompt=True) as answer:
            _release_all(index, answer.repeats or [], action)
        case kinds.ApprovalDecided() as answer:
            action.message_seq = record.seq if answer.has_message else None
            if answer.answer == "rejected":
                action.endorsers = None
            action.approver, action.expires_at = answer.by, answer.expires
            action.changed_at = record.time
            if before == "rejected" and action.key_hash is not None:
                holder = index.named(action.key_hash)
                if holder is not None and holder.phase in states.VOID:
                    index.name(action.key_hash, action.id)
        case kinds.Superseded() as superseded:
            action.superseded_by = superseded.successor
        case kinds.Digested() as digested:
            for name, value in attrs.asdict(digested).items():
                setattr(action, name, value)
            action.set_fingerprints()
            index.save_columns(action, "fingerprint", "loose_fingerprint")
        case kinds.Undelivered():
            action.undelivered = True
        case kinds.Lost() as lost:
            action.crashes_in_a_row += 1
            action.undelivered = True
            # A reconcile hook only looks, so losing one puts no new request in flight.
            if before not in states.RECONCILING:
                action.changed_at = record.time
                action.may_be_running |= not lost.stopped
        case kinds.HookStarted() as hook:
            action.owner, action.request = hook.owner, hook.request
        case kinds.HookEnded() | kinds.Resolved() as verdict:
            action.crashes_in_a_row = 0
            if action.phase == "succeeded" and before != "succeeded":
                action.undelivered = True
                action.result_seq = record.seq if verdict.result_hash else None
        case kinds.Quarantined() as quarantined:
            action.quarantine = quarantined.reason
    if action.phase != before:
        _change_phase(index, record, action, before)
    if action.disposition != "quarantined":
        action.quarantine = None
    if isinstance(record.body, kinds.Superseded):
        successor = index.action(record.body.successor)
        root = index.entry(successor.entry).root
        action.undelivered = root != index.entry(action.entry).root
        _release(action, root, successor)
    _save(index, action)
    if not isinstance(record.body, kinds.Repeated):
        holds.refile(index, action)


def _change_phase(index: Index, record: Record, action: ActionRow, before: states.Phase) -> None:
    if before in states.FAILED and action.phase in states.FAILED:
        return  # asking the hook has changed nothing
    action.told, action.released, action.has_held = {}, [], False
    if before == "succeeded" or action.phase == "succeeded":
        successes.change_phase(index, record, action, before)
    if action.state == "completed":
        action.changed_at, action.may_be_running = record.time, False
    if action.phase == "succeeded" and before in states.VOID:
        index.name(action.key_hash, action.id)
    # What certainly had no effect is not spent, unless a late success shows that it had.
    if action.charges and action.phase in (*_WITHOUT_EFFECT, "succeeded"):
        without_effect = action.phase in _WITHOUT_EFFECT
        if without_effect != action.refunded:
            action.refunded = without_effect
            for limit, bucket, text in action.charges:
                amount = Decimal(text) if without_effect else Decimal(text).copy_negate()
                limit_totals.refund(index, limit, bucket, action.charged_at, amount)


def _start(
    index: Index, record: Record, action: ActionRow, started: kinds.Started, *, first: bool
) -> None:
    action.owner, action.request, action.deadline = started.owner, started.request, started.deadline
    action.undelivered = started.entry is None
    action.changed_at = record.time
    action.keeps_key = False
    action.started_as, action.remembered = started.tool, started.remembered
    if started.entry is not None and started.entry != action.entry:
        entry = index.entry(started.entry)
        if len(entry.adopted) <= holds.MAX_FILED_ACTIONS:
            entry.adopted.append(action.id)
            ENTRIES.update(index.db, entry)
        # A request made in one run and first started in another is the second one's deed.
        action.run_id, action.entry = entry.run_id if first else action.run_id, started.entry
        index.save_columns(action, "run_id", "entry")
    index.name(started.call_hash, action.id)
    index.name(started.key_hash, action.id)
    action.key_hash = started.key_hash or action.key_hash
    if action.inherits is not None and (heir_of := index.action(action.inherits)).keeps_key:
        heir_of.keeps_key = False
        holds.refile(index, heir_of)
        index.save_action(heir_of)
    root = index.run(index.entry(action.entry).root)
    _label(index, root, started.labels)
    if first:
        action.started_at = record.time
        tool = started.tool or action.tool
        root.calls[tool] = root.calls.get(tool, 0) + 1
        index.save_run(root)
        action.charges, action.refunded = started.charges, False
        action.charged_at = record.time
        for limit, bucket, amount in started.charges or ():
            limit_totals.charge(index, limit, bucket, record.time, Decimal(amount))


def _end(
    index: Index, record: Record, action: ActionRow, ended: kinds.Ended, before: states.Phase
) -> None:
    current = ended.attempt == action.attempt
    if not ended.still_running:
        action.reported_attempt = max(action.reported_attempt, ended.attempt)
    if action.phase == before:
        return
    action.crashes_in_a_row = 0
    action.error_type, action.deferral = ended.error_type, ended.deferral
    action.keeps_key = ended.keeps_key and action.phase in ("failed", "not_applied")
    action.changed_at = record.time
    if action.phase == "succeeded":
        action.result_seq = record.seq if ended.replayable else None
    if before != "running" or not current or action.state == "started_unknown":
        action.undelivered = True
    if before == "running" and current and not ended.retrying and not ended.still_running:
        # An exception's text reaches the model just as a result does.
        _add_result(index, index.run(index.entry(action.entry).run_id), record.seq)


def _repeat(index: Index, record: Record, action: ActionRow, repeated: kinds.Repeated) -> None:
    index.name(repeated.call_hash, action.id)
    if repeated.entry is not None:
        root = index.entry(repeated.entry).root
        told = Told(
            repeated.answer,
            repeated.entry,
            f"{repeated.owner}/{repeated.request}",
            repeated.call_id_hash,
            repeated.prompt_hash,
        )
        others = [pair for pair in action.told.items() if pair[0] != root]
        action.told = dict([*others, (root, [*told])][-_MAX_REMEMBERED_TREES:])
        action.has_held = True
    is_quoted = repeated.answer in ("result", "already_done") and not repeated.withheld
    if is_quoted and record.run_id is not None:
        run = index.run(record.run_id)
        _label(index, index.run(run.root), repeated.labels)
        if repeated.entry is not None:
            successes.give(index, record, action, repeated.entry)
        if action.result_seq is not None and action.result_seq not in run.new_results:
            _add_result(index, run, action.result_seq)


def _add_result(index: Index, run: RunRow, seq: int) -> None:
    run.new_results.append(seq)
    index.save_run(run)


def _label(index: Index, root: RunRow, labels: list[str] | None) -> None:
    if labels and not set(labels) <= set(root.labels):
        root.labels = sorted({*root.labels, *labels})
        index.save_run(root)


def _project_run(index: Index, record: Record, run_id: str) -> None:
    match record.body:
        case kinds.RunEntered() as entered:
            _enter(index, record, run_id, entered)
        case kinds.RunLeft() as left:
            _leave(index, index.entry(left.entry), record.time, left.ending != "finished")
        case kinds.ContextAdded() as context:
            run = index.run(run_id)
            run.last_context = record.seq
            index.save_run(run)
            index.db.execute(
                "INSERT INTO contexts VALUES (?, ?, ?)", (run_id, int(context.trusted), record.seq)
            )
            _label(index, index.run(run.root), None if context.trusted else ["untrusted"])


def _enter(index: Index, record: Record, run_id: str, entered: kinds.RunEntered) -> None:
    outer = None if entered.parent_entry is None else index.entry(entered.parent_entry)
    scopes = [*(outer.scopes if outer else ())]
    if entered.tools is not None:
        scopes.append(entered.tools)
    run = index.find_run(run_id)
    if run is None:
        run = RunRow(run_id, entered.principal, run_id, [], [], entered.parent_step, scopes)
        run.naming, run.command_hash = entered.naming, entered.command_hash
        run.is_script = outer is None and entered.script == "first" and run.naming != "named"
        if outer is not None:
            parent = index.run(outer.run_id)
            run.root, run.ancestors = parent.root, [*parent.ancestors, parent.id]
            run.outer_principals = [*parent.outer_principals, parent.principal]
        RUNS.insert(index.db, run)
    if entered.attributes_hash is not None:
        run = index.run(run_id)  # the cached row, which a new one is not
        run.attributes_seq, run.attributes_hash = record.seq, entered.attributes_hash
        index.save_run(run)
    if entered.script is not None:
        _count_script_run(index, index.owners()[entered.owner], run, entered.script == "first")
    scopes = [*run.scopes, *(scope for scope in scopes if scope not in run.scopes)]
    ENTRIES.insert(
        index.db,
        EntryRow(
            record.seq,
            run_id,
            run.root,
            run.principal,
            entered.owner,
            entered.request,
            entered.parent_entry,
            scopes,
            entered.lasting,
            record.unix_millis * 1000,
        ),
    )


def _count_script_run(index: Index, owner: OwnerRow, run: RunRow, is_first: bool) -> None:
    if not is_first and owner.script_run is not None:
        first = index.run(owner.script_run)
        first.is_script = False
        index.save_run(first)
    if owner.script_run != (script_run := run.id if is_first and run.is_script else None):
        owner.script_run = script_run
        OWNERS.update(index.db, owner)


def _leave(index: Index, entry: EntryRow, at: int, cut_off: bool) -> None:
    """A child that finished is cut off with its parent, whose restart would repeat its calls."""
    if entry.parent is not None and index.entry(entry.parent).state == "cut_off":
        cut_off = True
    pending = [entry]
    while pending:
        entry = pending.pop()
        entry.state = "cut_off" if cut_off else "finished"
        entry.left_at, entry.unreported = at, int(cut_off)
        if cut_off:
            holds.file_cut_off(index, entry)
        ENTRIES.update(index.db, entry)
        if cut_off:
            pending += [child for child in index.child_entries(entry) if child.state == "finished"]


def _project_owner(index: Index, record: Record) -> None:
    owners = index.owners()
    match record.body:
        case kinds.OwnerOpened() as opened:
            owners[opened.owner] = OwnerRow(opened.owner, opened.pid, opened.host, record.time)
            OWNERS.insert(index.db, owners[opened.owner])
        case kinds.OwnerClosed() as closed:
            del owners[closed.owner]
            index.db.execute("DELETE FROM owners WHERE id = ?", (closed.owner,))
        case kinds.PolicyLoaded() | kinds.PolicyStale() as policy:
            owner = owners[policy.owner]
            owner.policy_digest = policy.policy_digest
            owner.stale_seq = record.seq if isinstance(policy, kinds.PolicyStale) else None
            OWNERS.update(index.db, owner)
            index.db.execute(
                "INSERT INTO policies VALUES (?, ?) ON CONFLICT DO NOTHING",
                (policy.policy_digest, record.seq),
            )
            if owner.stale_seq is None and index.latest_policies(1) != [policy.policy_digest]:
                index.set_mark(RETURNED_POLICY + policy.policy_digest, record.seq)
        case retention_kinds.Archived() as archived:
            index.retention.note_archived(record.seq, archived)
            index.set_mark(retention_kinds.DRAFT, None)
        case retention_kinds.Rewritten() as rewritten:
            index.retention.note_rewritten(rewritten)
        case kinds.Reported() as reported:
            for entry in map(index.entry, reported.entries):
                entry.unreported = 0
                ENTRIES.update(index.db, entry)
