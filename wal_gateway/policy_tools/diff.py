"""Deciding a log's history again. No tool runs, and the log is only read."""

import functools
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import attrs

from wal_gateway.authority import halts
from wal_gateway.authority.decision_inputs import Recalled, policy_of, recall
from wal_gateway.authority.facts import still_meant
from wal_gateway.authority.history import LogHistory, SearchIndexes
from wal_gateway.errors import BadArguments
from wal_gateway.platforms import IS_WINDOWS
from wal_gateway.policy import Policy, RecordedHistory, compile_policy
from wal_gateway.policy.history_reads import ATTRIBUTES_GONE, RESULT_GONE
from wal_gateway.policy.model import Decision, PolicyInput, Source
from wal_gateway.policy.path_syntax import is_windows
from wal_gateway.policy.templates import Template
from wal_gateway.policy_tools.history import Progress, records_of
from wal_gateway.records import kinds
from wal_gateway.records.record import Record
from wal_gateway.store import Store, View
from wal_gateway.store.index.projection import project
from wal_gateway.store.rebuild import scratch_view

MAX_LISTED = 50_000

_FLUSH_RECORDS = 1000
_MAX_COMPILED = 64
_GONE = "payloads are gone"


@attrs.frozen
class Verdict:
    decision: str
    rule: str | None


@attrs.frozen
class Change:
    action_id: int | None
    run_id: str
    tool: str
    principal: str
    was: Verdict
    now: Verdict
    errors: dict[str, str]


@attrs.frozen
class Undecidable:
    action_id: int | None
    why: str


@attrs.define
class PolicyDiff:
    decisions: int = 0
    changed: int = 0
    undecided: int = 0
    # The first MAX_LISTED of each.
    changes: list[Change] = attrs.field(factory=list)
    undecidable: list[Undecidable] = attrs.field(factory=list)
    # The same verdict as before, from another rule.
    other_rule: int = 0
    # Decisions for which the log had no resolved path, so that this machine's was used.
    paths_resolved_here: int = 0

    def compare(self, record: Record, call: PolicyInput, decision: Decision) -> None:
        assert isinstance(record.body, kinds.Decided)
        self.decisions += 1
        if decision.verdict == record.body.decision:
            self.other_rule += decision.rule != record.body.policy_rule
            return
        self.changed += 1
        if self.changed <= MAX_LISTED:
            was = Verdict(record.body.decision, record.body.policy_rule)
            now, errors = Verdict(decision.verdict, decision.rule), dict(decision.errors)
            self.changes.append(
                Change(record.action_id, call.run_id, call.tool, call.principal, was, now, errors)
            )

    def give_up(self, record: Record, why: str) -> None:
        self.undecided += 1
        if self.undecided <= MAX_LISTED:
            self.undecidable.append(Undecidable(record.action_id, why))


def diff(
    store: Store,
    sources: dict[str, str] | None = None,
    base_dir: str = "/",
    progress: Progress | None = None,
) -> PolicyDiff:
    """What these rule files (name to text) would decide otherwise. Without any, a self-check."""
    found, policies = PolicyDiff(), _Policies()
    if sources is None:
        for view, record in records_of(store, progress, kinds.Decided.kind):
            _as_recorded(view, record, policies, found)
    else:
        files = tuple(Source(*each) for each in sources.items())

        @functools.lru_cache(_MAX_COMPILED)
        def policy_at(folder: str | None) -> Policy:
            return compile_policy(files, base_dir=base_dir if folder is None else folder)

        with scratch_view(store.keys) as rebuilt:
            candidate = _Candidate(policy_at(None), policy_at, policies, rebuilt, found)
            for view, record in records_of(store, progress):
                candidate.take(view, record)
    return found


@attrs.define
class _Policies:
    """The policies that were in force."""

    _compiled: dict[tuple[str, str | None], Policy | None] = attrs.field(factory=dict)

    def of(self, view: View, decided: kinds.Decided, base_dir: str | None) -> Policy | None:
        key = decided.policy_digest, base_dir
        if key not in self._compiled:
            if len(self._compiled) >= _MAX_COMPILED:
                del self._compiled[next(iter(self._compiled))]
            self._compiled[key] = policy_of(view, decided, base_dir)
        return self._compiled[key]


def _as_recorded(view: View, record: Record, policies: _Policies, found: PolicyDiff) -> None:
    assert isinstance(record.body, kinds.Decided)
    if record.body.reason == halts.REASON:  # no rule was read
        return
    recalled = recall(view, record)
    policy = policies.of(view, record.body, recalled.base_dir) if recalled else None
    if policy is None or recalled is None:
        found.give_up(record, _GONE)
        return
    decision = policy.decide(recalled.call, RecordedHistory(recalled.read), charge=recalled.charge)
    found.compare(record, recalled.call, decision)


def _is_gone(cause: str) -> bool:
    return cause.endswith((RESULT_GONE, ATTRIBUTES_GONE))


def _measures(policy: Policy | None, tool: str) -> set[tuple[str, str | None, str]]:
    """The id of each limit on the tool, with what it adds up and by whom."""
    limits = policy.contents.limits if policy else ()
    return {
        (each.id, each.sum.source if each.sum else None, str(each.by))
        for each in limits
        if each.tools.match(tool)
    }


@attrs.define
class _PartialHistory(LogHistory):
    """Notes when an answer lacks something that has been erased."""

    # By limit and bucket, when a call last started that spent an unknown amount. None stands for
    # a bucket that is unknown too.
    gaps: Mapping[tuple[str, str | None], int]
    lacks_spending: bool = False

    def used(self, limit: str, bucket: str, since: int | None) -> Decimal:
        for at in (self.gaps.get((limit, bucket)), self.gaps.get((limit, None))):
            if at is not None and (since is None or at > since):
                self.lacks_spending = True
        return super().used(limit, bucket, since)

    def lacks_context(self) -> bool:
        return any(
            self.view.payload(at) is None
            for id in self.runs
            for at in self.index.trusted_contexts(id)
        )


@attrs.define
class _Candidate:
    """Rebuilds the indexes record by record, with the candidate's labels and charges.

    So each call is judged against what really ran before it. A call that the candidate would
    have stopped spends nothing, but still counts in `run.calls` and still labels its run.
    """

    policy: Policy
    # The same rules, with relative patterns that start in another folder.
    policy_at: Callable[[str | None], Policy]
    recorded: _Policies
    rebuilt: View
    found: PolicyDiff
    # What each decided action would spend, until it starts.
    _charges: dict[int | None, list[list[str]]] = attrs.field(factory=dict)
    # The decision of each action whose payloads are gone, until it starts.
    _erased: dict[int | None, kinds.Decided] = attrs.field(factory=dict)
    _gaps: dict[tuple[str, str | None], int] = attrs.field(factory=dict)
    _indexes: SearchIndexes = attrs.field(factory=SearchIndexes)

    def take(self, view: View, record: Record) -> None:
        body, index = record.body, self.rebuilt.index
        if isinstance(body, kinds.Decided):
            self._decide(view, record, body)
        elif isinstance(body, kinds.Started | kinds.Repeated):
            tool = index.action(record.action_id or 0).tool
            if isinstance(body, kinds.Started):
                body.remembered = bool(self.policy.result_fields.of(body.tool or tool))
                if erased := self._erased.pop(record.action_id, None):
                    body.charges = self._spent_unseen(view, record, body, erased)
                else:
                    body.charges = self._charges.pop(record.action_id, None)
            body.labels = list(self.policy.settings(tool).labels)
        project(index, record)
        if record.seq % _FLUSH_RECORDS == 0:
            index.flush()

    def _spent_unseen(
        self, view: View, record: Record, started: kinds.Started, decided: kinds.Decided
    ) -> list[list[str]]:
        """The recorded charges hold for a limit that has not changed. Any other gets a gap."""
        action = self.rebuilt.index.action(record.action_id or 0)
        run = self.rebuilt.index.run(action.run_id)
        now = _measures(self.policy, action.tool)
        then = _measures(self.recorded.of(view, decided, None), action.tool)
        buckets: dict[str, Sequence[str | None]] = {
            "all": [""],
            "run": [run.root],
            "principal": [action.principal, *run.outer_principals],
            "target": [action.target or ""],
        }
        for limit, _, by in now - then if action.state == "not_started" else ():
            self._gaps.update({(limit, bucket): record.wall for bucket in buckets.get(by, [None])})
        unchanged = {limit for limit, _, _ in now & then}
        return [charge for charge in started.charges or () if charge[0] in unchanged]

    def _decide(self, view: View, record: Record, decided: kinds.Decided) -> None:
        if decided.reason == halts.REASON:
            return
        recalled = recall(view, record)
        if recalled is None:
            self.found.give_up(record, _GONE)
            if decided.decision != "deny" or not decided.enforced:
                self._erased[record.action_id] = decided
            return
        try:
            call = self._call(recalled)
        except BadArguments:
            self.found.give_up(record, "arguments do not fill the candidate's `target`")
            return
        run = self.rebuilt.index.run(call.run_id)
        now, lead = record.wall, record.time - record.wall
        search = self._indexes.searches()
        history = _PartialHistory(self.rebuilt.index, view, run, now, lead, search, self._gaps)
        decision = self.policy_at(recalled.base_dir).decide(call, history, charge=recalled.charge)
        if decision.is_provisional:
            self.found.give_up(record, "the rules need a fact that was not looked up")
        elif history.lacks_spending and decision.verdict != "deny":  # more would be denied too
            self.found.give_up(record, "a new or changed limit counts erased calls")
        elif not all(decision.read.get("trusts", {}).values()) and history.lacks_context():
            self.found.give_up(record, "trusted context is gone")
        elif any(map(_is_gone, decision.errors.values())) and decision.errors != decided.errors:
            self.found.give_up(record, "results or attributes are gone")
        else:
            self.found.compare(record, call, decision)
        goes_on = decided.decision == "allow" or decided.approved_by or not decided.enforced
        goes_on = goes_on or decided.put_to is not None
        if goes_on and (decision.verdict != "deny" or decided.decision == "deny"):
            self._charges[record.action_id] = [
                [charge.limit, charge.bucket, charge.amount] for charge in decision.charges
            ]

    def _call(self, recalled: Recalled) -> PolicyInput:
        call, policy = recalled.call, self.policy
        settings = policy.settings(call.tool)
        call.args = {name: v for name, v in call.args.items() if name not in settings.secret}
        call.effect = settings.effect or call.effect
        call.facts = still_meant(call.facts, policy.facts(call.tool))
        if settings.target is not None:
            template = Template(settings.target, option="target", tool=call.tool)
            if call.target is None or call.args.keys() >= set(template.fields):
                call.target = template.render(call.args)
        if missing := self._unrecorded_paths(call, recalled.base_dir or call.root or ""):
            self.found.paths_resolved_here += 1
            call.paths = {**missing, **call.paths}
        return call

    def _unrecorded_paths(self, call: PolicyInput, folder: str) -> dict[str, object]:
        """Those that only the candidate reads. `folder` is where the agent's patterns started."""
        given = self.policy.path_values(call.tool, call.args)
        asked = self.policy.scan(call.tool, call.args, folder or None)
        if not (given or asked):
            return {}
        from wal_gateway.policy.matchers import path, path_resolution, path_windows, views

        if is_windows(folder):
            homes = call.paths.get(path.LOADED, {}).get("~") or call.paths.get("~", {}).get(
                "resolved"
            )
            disk = None if IS_WINDOWS else path_windows.Disk(*(homes or ())[:1])
            here = path_resolution.resolve_paths(given, folder, disk)
        else:
            here = path_resolution.resolve_paths(given, self.policy.base_dir)
        if asked:
            here |= views.scan(asked, folder or self.policy.base_dir, call.paths)
        return {text: places for text, places in here.items() if text not in call.paths}
