"""A loaded policy."""

import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from wal_gateway.policy import model
from wal_gateway.policy.decision import RuleSet
from wal_gateway.policy.fact_specs import FactSpec
from wal_gateway.policy.facts import NOT_LOOKED_UP, PENDING, Fact
from wal_gateway.policy.globs import GlobIndex
from wal_gateway.policy.history_reads import HistoryReads, NotRecorded
from wal_gateway.policy.limits import Limit
from wal_gateway.policy.model import Decision, History, PolicyInput, Source, Verdict
from wal_gateway.policy.path_syntax import is_windows
from wal_gateway.policy.rules import ArgumentTest, Rule, RuleResult, Status
from wal_gateway.policy.scans import Own, scan_of
from wal_gateway.policy.sources import digest_of
from wal_gateway.policy.tools import Claims, Tools

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.matcher_calls import MatcherCall
    from wal_gateway.policy.document import Scalar
    from wal_gateway.policy.matchers.path import PathPattern
    from wal_gateway.policy.shapes import Entry

_CACHED_TOOLS = 4096


@attrs.frozen(eq=False, repr=False)
class Contents:
    """What the files say. `entries` holds each list's entries as written, with positions."""

    default: Verdict
    rules: tuple[Rule, ...]
    limits: tuple[Limit, ...]
    tools: Tools
    credentials: Claims[model.CredentialSpec]
    entries: Mapping[str, tuple["Entry", ...]]
    # The names under `data:`. The expressions that read a value hold it.
    data_names: tuple["Scalar", ...] = ()


@attrs.frozen
class Finding:
    """How one rule or limit stands to a call. A limit matches a call that would pass it."""

    id: str
    kind: Literal["rule", "limit"]
    verb: Verdict
    # `file:line:column`
    position: str
    principal: str
    status: Status
    # What did not match: `principals`, `targets`, `args.NAME`, `when`, `sum`, `by` or `max`.
    part: str | None
    # Why it could not be evaluated or read.
    cause: str | None


@attrs.frozen
class Explanation:
    decision: Decision
    findings: tuple[Finding, ...]


@attrs.frozen(eq=False, repr=False)
class _ForTool:
    rule_set: RuleSet
    settings: model.ToolSettings
    credential: model.CredentialSpec | None
    path_tests: tuple["ArgumentTest | MatcherCall", ...]
    facts: tuple[FactSpec, ...]
    contains: model.Contains | None
    # Those of `OWN_PLACES` that its rules name.
    own: tuple[str, ...]


class Policy:
    """It never changes, and threads may share it."""

    def __init__(
        self,
        sources: tuple[Source, ...],
        base_dir: str,
        contents: Contents,
        data_files: Collection[str] = (),
        own: Own | None = None,
    ) -> None:
        self._own = own or {}
        self.sources, self.base_dir, self.contents = sources, base_dir, contents
        # By name. Unlike data files, these are small enough to show.
        self.rule_texts = {each.name: each.text for each in sources if each.name not in data_files}
        self.digest = digest_of(sources)
        self.result_fields = contents.tools.result_fields
        self._rules = GlobIndex((rule.tools, rule) for rule in contents.rules)
        self._limits = GlobIndex((limit.tools, limit) for limit in contents.limits)
        self._for_tool = functools.lru_cache(maxsize=_CACHED_TOOLS)(self._gather)

    def settings(self, tool: str) -> model.ToolSettings:
        return self._for_tool(tool).settings

    def credential(self, tool: str) -> model.CredentialSpec | None:
        return self._for_tool(tool).credential

    def facts(self, tool: str) -> tuple[FactSpec, ...]:
        return self._for_tool(tool).facts

    def lookup_arguments(
        self, spec: FactSpec, call: PolicyInput, history: History
    ) -> dict[str, Any]:
        """What the fact's `with:` gives, by keyword. Raises Unevaluable."""
        read = HistoryReads(history, self.result_fields)
        return {keyword: each.value(call, read) for keyword, each in spec.inputs.items()}

    def reads_paths(self, tool: str) -> bool:
        for_tool = self._for_tool(tool)
        return bool(for_tool.path_tests or for_tool.contains)

    def scan(self, tool: str, args: Mapping[str, Any], root: str | None) -> model.Scan | None:
        """The call's shell line or search, if `tools:` says that it has one."""
        for_tool, start = self._for_tool(tool), self.base_dir if root is None else root
        if for_tool.contains is None:
            return None
        return scan_of(for_tool.contains, for_tool.path_tests, tool, args, self._own, start)

    def own_places(self, tool: str) -> dict[str, Any]:
        """What `<log>` and `<policy>` stand for, as `PolicyInput.paths` holds it."""
        names = (name for name in self._for_tool(tool).own if name in self._own)
        return {model.QUESTION + name: {"found": self._own[name]} for name in names}

    def path_values(self, tool: str, args: Mapping[str, Any]) -> list[Any]:
        """The arguments that rules read as paths."""
        return [value for test in self._for_tool(tool).path_tests for value in test.values(args)]

    def path_folders(self, tool: str, root: str) -> list[str]:
        """The patterns' leading folders, which the tool's host has to resolve if it is another."""
        folders = (each for pattern in self._path_patterns(tool) for each in pattern.folders(root))
        return [folder for folder in folders if folder != "/"]

    def _path_patterns(self, tool: str) -> list["PathPattern"]:
        from wal_gateway.policy.matchers.path import PathPattern

        return [
            pattern
            for test in self._for_tool(tool).path_tests
            for pattern in (*test.matcher.patterns, *test.matcher.excepts)
            if isinstance(pattern, PathPattern)
        ]

    def resolve_paths(self, tool: str, args: Mapping[str, Any], cwd: str | None) -> dict[str, Any]:
        """What `PolicyInput.paths` must hold. This is the only step of a decision that does I/O."""
        given, asked = self.path_values(tool, args), self.scan(tool, args, None)
        if not (given or asked):
            return {}
        from wal_gateway.policy.matchers import resolve_paths

        paths: dict[str, Any] = resolve_paths(given, cwd) | self.own_places(tool)
        if asked:
            from wal_gateway.policy.matchers.views import scan

            paths |= scan(asked, cwd)
        if paths and is_windows(self.base_dir):
            from wal_gateway.policy.matchers.path import LOADED

            patterns = self._path_patterns(tool)
            if loaded := {text: at for each in patterns for text, at in each.loaded.items()}:
                paths[LOADED] = loaded
        return paths

    def _with_views(self, call: PolicyInput) -> PolicyInput:
        for_tool = self._for_tool(call.tool)
        if for_tool.own:
            call = attrs.evolve(call, paths={**self.own_places(call.tool), **call.paths})
        if for_tool.contains and (asked := self.scan(call.tool, call.args, call.root)):
            from wal_gateway.policy.matchers.views import views_of

            call = attrs.evolve(call, views=views_of(asked, call.paths, for_tool.contains.argument))
        return call

    def decide(self, call: PolicyInput, history: History, *, charge: bool = True) -> Decision:
        """`charge=False` is for a further attempt of an action that has paid its limits."""
        for_tool, read = self._for_tool(call.tool), HistoryReads(history, self.result_fields)
        rule_set, specs = for_tool.rule_set, for_tool.facts
        if for_tool.own or for_tool.contains:
            call = self._with_views(call)
        if not specs or all(spec.name in call.facts for spec in specs):
            return rule_set.decide(call, read, charge=charge)
        at_best = rule_set.decide(_filled(call, specs, PENDING), read, charge=charge)
        if at_best.verdict == "deny":
            return at_best
        decision = rule_set.decide(_filled(call, specs, NOT_LOOKED_UP), read, charge=charge)
        decision.wants_facts, decision.is_provisional = True, decision != at_best
        return decision

    def has_allow(self, call: PolicyInput, history: History) -> bool:
        """Whether an `allow` matches, whatever would overrule it."""
        allows, call = self._for_tool(call.tool).rule_set.allows, self._with_views(call)
        reads = HistoryReads(history, self.result_fields)
        return any(rule.test(call, reads).status == "matched" for rule in allows)

    def could_run(self, tool: str, principals: Collection[str], is_changed: bool) -> bool:
        """False only if every call is denied, whatever its arguments and its run's history."""
        rule_set = self._for_tool(tool).rule_set
        return all(rule_set.could_run(principal, is_changed) for principal in principals)

    def explain(self, call: PolicyInput, history: History, *, charge: bool = True) -> Explanation:
        rule_set, reads = (
            self._for_tool(call.tool).rule_set,
            HistoryReads(history, self.result_fields),
        )
        filled = _filled(self._with_views(call), self.facts(call.tool), NOT_LOOKED_UP)
        findings = [
            _finding(rule, attrs.evolve(filled, principal=principal), reads)
            for principal in dict.fromkeys((call.principal, *call.outer_principals))
            for rule in (*rule_set.denies, *rule_set.asks, *rule_set.allows)
        ]
        findings += [_finding(limit, filled, reads) for limit in rule_set.limits if charge]
        return Explanation(self.decide(call, history, charge=charge), tuple(findings))

    def _gather(self, tool: str) -> _ForTool:
        contents, rules = self.contents, self._rules.find(tool)
        denies, asks, allows = (
            tuple(rule for rule in rules if rule.verb == verb) for verb in ("deny", "ask", "allow")
        )
        limits = self._limits.find(tool)
        expressions = [rule.when for rule in rules if rule.when]
        expressions += [each for limit in limits for each, _ in limit.expressions]
        expressions += [e for spec in contents.tools.facts(tool) for e in spec.inputs.values()]
        tests: list[ArgumentTest | MatcherCall] = [t for rule in rules for t in rule.arguments]
        tests += [call for each in expressions for call in each.matcher_calls]
        path_tests = tuple(test for test in tests if test.kind == "path")
        patterns = {text for test in path_tests for texts in test.matcher.texts for text in texts}
        return _ForTool(
            RuleSet(denies, asks, allows, limits, contents.default),
            contents.tools.settings(tool),
            contents.credentials.of(tool),
            path_tests,
            contents.tools.facts(tool),
            contents.tools.contains.of(tool),
            tuple(name for name in model.OWN_PLACES if name in patterns),
        )


def _filled(call: PolicyInput, specs: tuple[FactSpec, ...], stand_in: Fact) -> PolicyInput:
    return attrs.evolve(call, facts={s.name: call.facts.get(s.name, stand_in) for s in specs})


def _finding(tested: Rule | Limit, call: PolicyInput, reads: HistoryReads) -> Finding:
    try:
        found = tested.test(call, reads)
    except NotRecorded:
        found = RuleResult("unevaluable", None, "it reads history that the decision did not record")
    outcome = found if isinstance(found, RuleResult) else found[0]
    return Finding(
        tested.id,
        "rule" if isinstance(tested, Rule) else "limit",
        tested.verb,
        str(tested.entry.position),
        call.principal,
        outcome.status,
        outcome.part,
        outcome.cause,
    )
