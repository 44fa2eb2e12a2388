"""Drafting a least-privilege policy from what a log shows."""

import re
from collections.abc import Iterator

import attrs

from wal_gateway.errors import GatewayError, PolicyError
from wal_gateway.policy import Policy, PolicyInput, RecordedHistory, Source, compile_policy
from wal_gateway.policy.language import NOT_IN_TOOL_GLOBS
from wal_gateway.policy_tools.argument_profiles import Profile, as_yaml
from wal_gateway.policy_tools.history import Progress, calls_in
from wal_gateway.store import Store

_MAX_PRINCIPALS = 12
_MAX_ARGUMENTS = 64
_HEADER = """\
# Drafted from {calls:,} recorded calls. It allows each of them, and little else.
# Read it before you use it: a call that should not have happened is allowed too, and the
# tests hold real argument values. Add `ask` rules and limits where a mistake would be costly.
version: 1
default: deny
"""


@attrs.frozen
class Draft:
    calls: int
    examples: list[int]
    policy: str


def suggest(store: Store, base_dir: str = "/", progress: Progress | None = None) -> Draft:
    """A least-privilege policy, whose tests hold the arguments of the actions in `examples`.

    A constraint stays only if the real engine finds that every recorded call meets it.
    """
    tools: dict[str, _Tool] = {}
    last_id = 0
    for action_id, call in calls_in(store, progress):
        if action_id > last_id:  # an approved call is decided twice
            tools.setdefault(call.tool, _Tool(action_id, call)).add(call)
            last_id = action_id
    if not tools:
        raise GatewayError(
            'The log has no call to learn from. Run the agent with Gateway(mode="observe") first.'
        )
    for tool in tools.values():
        tool.choose_constraints(base_dir)
    for action_id, call in calls_in(store, progress):
        if action_id <= last_id and call.tool in tools:  # the log may have grown meanwhile
            tools[call.tool].drop_constraints_failed_by(call, base_dir)
    ordered = [tools[name] for name in sorted(tools)]
    calls = sum(tool.calls for tool in ordered)
    lines = [_HEADER.format(calls=calls), "rules:"]
    lines += [line for at, tool in enumerate(ordered, 1) for line in tool.rule(at)]
    tests = [line for tool in ordered for line in tool.tests()]
    lines += ["", "tests:", *tests] if tests else []
    examples = sorted(tool.example_id for tool in ordered)
    return Draft(calls, examples, "\n".join(lines) + "\n")


@attrs.frozen
class _Constraint:
    argument: str
    condition: str | None
    matcher: str | None
    # A policy that allows a call only if it meets this constraint.
    alone: Policy


@attrs.define
class _Tool:
    example_id: int
    example: PolicyInput
    calls: int = 0
    _principals: set[str] = attrs.field(factory=set)
    _profiles: dict[str, Profile] = attrs.field(factory=dict)
    _constraints: list[_Constraint] = attrs.field(factory=list)

    def add(self, call: PolicyInput) -> None:
        self.calls += 1
        self._principals.update((call.principal, *call.outer_principals))
        for name, value in call.args.items():
            is_plain = name.isascii() and name.isidentifier()
            if is_plain and (name in self._profiles or len(self._profiles) < _MAX_ARGUMENTS):
                self._profiles.setdefault(name, Profile(name)).add(value)

    def choose_constraints(self, base_dir: str) -> None:
        for name, profile in self._profiles.items():
            condition, matcher = profile.condition(), profile.matcher()
            if profile.seen == self.calls and (condition or matcher):
                part = f"when: {condition}" if condition else f"args: {{{name}: {matcher}}}"
                text = f"rules:\n- id: it\n  allow: '*'\n  {part}\n"
                try:
                    alone = compile_policy((Source("draft", text),), base_dir=base_dir)
                except PolicyError:
                    continue  # such as a launcher, which no allow may name
                self._constraints.append(_Constraint(name, condition, matcher, alone))

    def drop_constraints_failed_by(self, call: PolicyInput, base_dir: str) -> None:
        def is_met(policy: Policy) -> bool:
            paths = policy.resolve_paths(call.tool, call.args, base_dir)
            alone = attrs.evolve(call, paths=paths, scopes=())
            return policy.decide(alone, RecordedHistory({})).verdict == "allow"

        self._constraints = [each for each in self._constraints if is_met(each.alone)]

    def rule(self, number: int) -> Iterator[str]:
        name = self.example.tool
        slug = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:100]
        yield f"  - id: {as_yaml(slug if slug == name else f'{slug}-{number}')}"
        yield f"    allow: {as_yaml(_tool_glob(name))}  # {self.calls:,} seen"
        yield f"    principals: {as_yaml(self._principal_globs())}"
        if matchers := [each for each in self._constraints if each.matcher]:
            yield "    args:"
            yield from (f"      {each.argument}: {each.matcher}" for each in matchers)
        if conditions := [each.condition for each in self._constraints if each.condition]:
            yield f"    when: {' && '.join(conditions)}"

    def tests(self) -> Iterator[str]:
        call = self.example
        if any(name != name.strip() for name in (call.tool, call.principal)):
            return  # a test cannot name it
        args = {each.argument: call.args[each.argument] for each in self._constraints}
        cases = [("as it was seen", call.principal, args, "allow")]
        if "*" not in self._principal_globs() and "stranger" not in self._principals:
            cases.append(("by a stranger", "stranger", args, "deny"))
        for each in self._constraints:
            if each.condition:
                beyond = {**args, each.argument: int(each.condition.rpartition(" ")[2]) + 1}
                cases.append((f"with a larger {each.argument}", call.principal, beyond, "deny"))
        for how, principal, given, verdict in cases:
            yield f"  - name: {as_yaml(f'{call.tool[:900]} {how}')}"
            yield f"    tool: {as_yaml(call.tool)}"
            yield f"    principal: {as_yaml(principal)}"
            if given:
                yield f"    args: {as_yaml(given)}"
            yield f"    expect: {verdict}"

    def _principal_globs(self) -> list[str]:
        """Many principals become their groups: `support:alice` becomes `support:*`."""
        if len(self._principals) <= _MAX_PRINCIPALS:
            return sorted(map(_literally, self._principals))
        parts = (principal.partition(":") for principal in self._principals)
        groups = {f"{_literally(group)}:*" if colon else "*" for group, colon, _ in parts}
        return ["*"] if "*" in groups else sorted(groups)


def _literally(name: str) -> str:
    """A glob has no escapes, so `?` stands for what it cannot hold."""
    return re.sub(r"[*{]|^ | $", "?", name)


def _tool_glob(name: str) -> str:
    """A model may have put anything in a tool's name."""
    return re.sub(f"[*{NOT_IN_TOOL_GLOBS}]", "?", name)
