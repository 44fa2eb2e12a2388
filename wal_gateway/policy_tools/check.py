"""Warnings about a policy that loads, but may not do what its author means."""

import os
import re
from collections.abc import Collection, Iterator

from wal_gateway.policy import Policy, Problem
from wal_gateway.policy.conditions.expression import Expression
from wal_gateway.policy.conditions.inputs import ArgumentInput
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.globs import GlobIndex, Globs, is_literal, overlap
from wal_gateway.policy.model import GIT_CREDENTIALS, OWN_PLACES
from wal_gateway.policy.rules import Rule
from wal_gateway.policy_tools import fact_warnings, history_checks, reconcile_check
from wal_gateway.policy_tools.approvers import short_of_people
from wal_gateway.policy_tools.known_tools import KnownTools, arguments_of, compare, warning
from wal_gateway.text import did_you_mean, listed

_OVERRULED_BY = {"allow": ("ask", "deny"), "ask": ("deny",), "deny": ()}
# Each can be part of a real name, as in `auth0|7` or `cn=ann, ou=sales`, so none is an error.
_IN_NAMES = (
    (r", |\*[|,][^=]*$|\* \w+:", "is one name, not several", "Write a list: `[a, b]`."),
    (r"^!", "starts with `!`, which does not negate", "Write `when: principal != 'name'`."),
    (r"^\^|\$$|[:@]\.[*+]", "is a glob, not a regular expression", "Write `*` for any text."),
)


def check(
    policy: Policy, tools: KnownTools | None = None, lookups: Collection[str] | None = None
) -> tuple[Problem, ...]:
    """In order of position. `str()` of each shows its source line and its suggestion."""
    found = [*_never_deciding(policy), *_idle_limits(policy), *_secrets_read(policy)]
    found += [*_unset_labels(policy), *_secrets_compared(policy, tools), *_in_patterns(policy)]
    found += short_of_people(policy)
    found += [*history_checks.mere_starts(policy), *history_checks.fillable_fields(policy, tools)]
    for _, expression, source in _expressions(policy):
        found += _in_condition(expression, source)
        found += history_checks.unremembered(policy, expression, source)
        found += _in_matcher_calls(expression, source, policy.base_dir)
    found += _unread_data(policy)
    found += fact_warnings.undeclared(policy, _expressions(policy))
    found += fact_warnings.chosen_maximums(policy)
    found += fact_warnings.lookups_lacking(policy, lookups)
    found += reconcile_check.check(policy, tools)
    if tools is not None:
        found += compare(policy, tools)
        for globs, expression, source in fact_warnings.with_expressions(policy):
            found += arguments_of(expression, source, globs, tools)
    return tuple(sorted(set(found)))


def _never_deciding(policy: Policy) -> Iterator[Problem]:
    index = GlobIndex((rule.tools, rule) for rule in policy.contents.rules)
    for rule in policy.contents.rules:
        opening = f"the rule `{rule.id}` can never decide"
        if rule.when is not None and rule.when.constant() is False:
            message = f"{opening}: its condition is always false"
            yield warning(rule.entry["when"].position, message, "Correct it, or remove the rule.")
        elif stricter := _overruling(rule, index):
            yield warning(
                rule.entry.position,
                f"{opening}: its calls all match {listed(sorted(stricter))}, which is stricter",
                "Order does not matter. Narrow the stricter rule with `when` or `except`.",
            )


def _overruling(rule: Rule, index: GlobIndex[Rule]) -> set[str]:
    """Ids of stricter rules that between them match all that this one does; else empty."""
    found = set()
    for glob in rule.tools.patterns:
        tools = Globs([glob], broad=rule.verb != "allow")
        stricter = (each for each in index.find(glob) if each.verb in _OVERRULED_BY[rule.verb])
        cover = next((s for s in stricter if s.tools.cover(tools) and _implies(rule, s)), None)
        if cover is None:
            return set()
        found.add(cover.id)
    return found


def _implies(rule: Rule, stricter: Rule) -> bool:
    pairs = ((stricter.principals, rule.principals), (stricter.targets, rule.targets))
    if not all(wide is None or wide.cover(narrow or Globs(["*"])) for wide, narrow in pairs):
        return False
    if not _matchers(stricter) <= _matchers(rule):
        return False
    if stricter.when is None or stricter.when.constant():
        return True
    return rule.when is not None and rule.when.source.split() == stricter.when.source.split()


def _matchers(rule: Rule) -> set[object]:
    return {
        (names.text, frozenset((key, matcher.texts(key)) for key in matcher))
        for names, matcher in rule.entry.get("args", ())
    }


def _idle_limits(policy: Policy) -> Iterator[Problem]:
    """With no list of tools at hand, this is how a misspelt one shows."""
    contents = policy.contents
    if contents.default != "deny":
        return
    let_through = {p for rule in contents.rules if rule.verb != "deny" for p in rule.tools.patterns}
    for limit in contents.limits:
        for glob in limit.entry["tools"]:
            if not any(overlap(glob.text.casefold(), each.casefold()) for each in let_through):
                yield warning(
                    glob.position,
                    f"the limit `{limit.id}` can never decide: no rule allows `{glob.text}`",
                    did_you_mean(glob.text, let_through, "Add a rule: a limit allows nothing."),
                )


def _unset_labels(policy: Policy) -> Iterator[Problem]:
    labels = {
        label for entry in policy.contents.entries["tools"] for label in entry.texts("labels")
    }
    labels.add("untrusted")  # context that is not trusted sets it
    for _, expression, source in _expressions(policy):
        for part in expression.tree.walk():
            if part.name != "@in" or part.children[0].kind != "constant":
                continue
            label, holder = part.children
            is_labels = holder.name == "labels" and [c.name for c in holder.children] == ["run"]
            if is_labels and label.value not in labels:
                yield warning(
                    source.position_of(label.offset),
                    f"no tool puts the label `{label.value}` on a run",
                    did_you_mean(label.value, labels, "Give a tool `labels:` under `tools:`."),
                )


def _secrets_read(policy: Policy) -> Iterator[Problem]:
    """Only where the name is a secret of every tool that is listed, so that it is never there."""

    def is_secret(name: str, tools: Globs) -> bool:
        return all(is_literal(t) and name in policy.settings(t).secret for t in tools.patterns)

    read = [
        (variable.path[0], tools, source.position_of(variable.offset))
        for tools, expression, source in _expressions(policy)
        for variable in expression.variables
        if isinstance(variable, ArgumentInput) and variable.path
    ]
    for rule in policy.contents.rules:
        read += [(p[0], rule.tools, test.position) for test in rule.arguments for p in test.paths]
    for name, tools, position in read:
        if is_secret(name, tools):
            message = f"the argument `{name}` is secret, so rules never see it"
            yield warning(position, message, "Take it out of `secret:`, or do not test it.")


def _secrets_compared(policy: Policy, tools: KnownTools | None) -> Iterator[Problem]:
    for entry in policy.contents.entries["tools"]:
        globs = Globs(entry.texts("tools"))
        covered = {*filter(is_literal, globs.patterns), *filter(globs.match, tools or ())}
        secrets = set(entry.texts("secret"))
        secrets.update(name for tool in covered for name in policy.settings(tool).secret)
        for name in entry.get("compare", ()):
            if name.text in secrets:
                message = f"the argument `{name.text}` is secret, so it is never compared"
                yield warning(name.position, message, "Take it out of `compare:`.")


def _expressions(policy: Policy) -> Iterator[tuple[Globs, Expression, Scalar]]:
    for rule in policy.contents.rules:
        if rule.when is not None:
            yield rule.tools, rule.when, rule.entry["when"]
    for limit in policy.contents.limits:
        for expression, source in limit.expressions:
            yield limit.tools, expression, source
    yield from fact_warnings.with_expressions(policy)


def _in_patterns(policy: Policy) -> Iterator[Problem]:
    """Patterns that are valid, but seldom mean what their author thinks."""
    for entry in (*policy.contents.entries["rules"], *policy.contents.entries["limits"]):
        for key in ("principals", "targets", "approvers"):
            for name in entry.get(key, ()):
                for sign, complaint, remedy in _IN_NAMES:
                    if re.search(sign, name.text):
                        yield warning(name.position, f"`{name.text}` {complaint}", remedy)
        # An allow that is narrower than was meant shows itself. A deny does not.
        if "allow" not in entry:
            for _, matcher in entry.get("args", ()):
                written = matcher.texts("path")
                for path in matcher.get("path", ()):
                    yield from _in_path(path, written, policy.base_dir)


def _in_matcher_calls(expression: Expression, source: Scalar, base_dir: str) -> Iterator[Problem]:
    for call in expression.matcher_calls:
        if call.kind == "path" and call.broad is not False:
            written = tuple(text for text, _ in call.patterns)
            for text, offset in call.patterns:
                yield from _in_path(Scalar(source.position_of(offset), text), written, base_dir)


def _unread_data(policy: Policy) -> Iterator[Problem]:
    contents = policy.contents
    expressions = [expression for _, expression, _ in _expressions(policy)]
    expressions += [expression for _, expression, _ in fact_warnings.with_expressions(policy)]
    read = {name for expression in expressions for name in expression.data_names}
    for name in (name for name in contents.data_names if name.text not in read):
        suggestion = f"Write a rule that reads `data.{name.text}`, or remove it."
        yield warning(name.position, f"no rule or limit reads `{name.text}`", suggestion)


def _in_path(path: Scalar, beside: tuple[str, ...], base_dir: str) -> Iterator[Problem]:
    text = path.text
    if f"{text}/**" in beside or f"**/{text}" in beside:
        return
    if is_literal(text) and os.path.isdir(os.path.join(base_dir, os.path.expanduser(text))):
        if text.strip("/~."):  # the root or the home folder is denied by itself on purpose
            message = f"`{text}` is a folder, and this does not match what it holds"
            yield warning(path.position, message, f"Write `{text}/**`.")
    elif "/" not in text and text not in ("**", "~", ".", "..", GIT_CREDENTIALS, *OWN_PLACES):
        yield warning(
            path.position,
            f"`{text}` matches only at the top of the working directory",
            f"Write `**/{text}` for any folder, or `./{text}` if that is meant.",
        )


def _in_condition(expression: Expression, source: Scalar) -> Iterator[Problem]:
    for part in expression.tree.walk():
        if part.name not in ("_==_", "_!=_", "@in"):
            continue
        name, other = part.children
        if name.kind == "name" and name.name in ("tool", "principal", "target"):
            for each in other.children if other.kind == "list" else [other]:
                if each.kind == "constant" and isinstance(each.value, str) and "*" in each.value:
                    yield warning(
                        source.position_of(each.offset),
                        "`*` is no wildcard in a condition",
                        f"Write `{name.name}.startsWith(...)` or `{name.name}.matches(...)`.",
                    )
