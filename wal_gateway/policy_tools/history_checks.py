"""Warnings about rules that read a run's history, and about the fields that they trust."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from wal_gateway.policy import Policy, Problem
from wal_gateway.policy.conditions import result_filters
from wal_gateway.policy.conditions.expression import Expression
from wal_gateway.policy.conditions.inputs import ArgumentInput
from wal_gateway.policy.conditions.rewriter import start_of
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.globs import Globs, is_literal, overlap
from wal_gateway.policy.result_fields import path_of
from wal_gateway.policy.rules import Rule
from wal_gateway.policy_tools.known_tools import KnownTools, warning
from wal_gateway.text import did_you_mean, listed

_READING = {"get", "list", "search", "find", "read", "lookup", "fetch", "query", "show", "view"}
_WRITING = {"add", "create", "update", "set", "delete", "remove", "edit", "save", "put", "write"}
_FILLERS = {"by", "of", "to", "for", "all", "new", "id", "name", "info", "detail"}
_MIRRORED = {"_>_": "_<_", "_>=_": "_<=_", "_<_": "_>_", "_<=_": "_>=_"}
_MOST_NAMED = 5


def mere_starts(policy: Policy) -> Iterator[Problem]:
    """A rule that lets more through once a tool has started does so after a failure too."""
    for rule in policy.contents.rules:
        tests = _tests_of_starts(rule.when.tree, True) if rule.when else ()
        for part, needs_start in tests:
            if needs_start == (rule.verb == "allow"):
                what = "`run.calls` counts a call" if part.kind == "method" else "a label is set"
                yield warning(
                    rule.entry["when"].position_of(start_of(part)),
                    f"{what} once the tool starts, so a call that fails lets this one through",
                    "Write `run.succeeded('TOOL')`, or test a result with `run.results`.",
                )


def _tests_of_starts(tree: Expr, holds: bool) -> Iterator[tuple[Expr, bool]]:
    """Each test of a count or a label, and whether a start brings the condition nearer to true."""
    if tree.name in ("!_", "_&&_", "_||_"):
        for child in tree.children:
            yield from _tests_of_starts(child, holds != (tree.name == "!_"))
    elif tree.name == "@in":
        label, holder = tree.children
        if _is_of_run(holder, "labels") and label.value != "untrusted":
            yield label, holds
    elif tree.name in (*_MIRRORED, "_==_", "_!=_"):
        (left, right), sign = tree.children, tree.name
        if _is_of_run(right, "calls"):
            left, right, sign = right, left, _MIRRORED.get(sign, sign)
        if not _is_of_run(left, "calls") or right.kind != "constant":
            return
        if sign in _MIRRORED:
            yield left, holds == (">" in sign)
        else:
            yield left, holds == ((sign == "_==_") == (right.value != 0))


def _is_of_run(tree: Expr, name: str) -> bool:
    return tree.name == name and [child.name for child in tree.children[:1]] == ["run"]


def unremembered(policy: Policy, expression: Expression, source: Scalar) -> Iterator[Problem]:
    for part in expression.tree.walk():
        if _remembered_for(policy, part) == []:
            glob = part.children[1]
            yield warning(
                source.position_of(glob.offset),
                f"no tool that matches `{glob.value}` has `remember`, so this is always empty",
                "Under `tools:`, give it `remember: [FIELD]`, or `remember: []` for its arguments.",
            )
        elif part.kind == "loop" and (lists := _remembered_for(policy, part.children[0])):
            paths = [path_of(text) for texts in lists for text in texts]
            names = {path[0] if path else "*" for path in paths}
            for read in part.children[3].walk():
                field = result_filters.field_of(read, part.name) or ()
                if len(field) == 1 and field[0] not in ("tool", "args", "result"):
                    message = f"an item of `run.results` has no `{field[0]}`"
                    remedy = f"Write `{part.name}.result.{field[0]}`, or `.args.` for an argument."
                    remedy = did_you_mean(field[0], ("tool", "args", "result"), remedy)
                elif field[:-1] == ("result",) and names.isdisjoint([field[1], "*"]):
                    message = f"the field `{field[1]}` is not remembered"
                    remedy = did_you_mean(field[1], names, "Add it to the tool's `remember`.")
                else:
                    continue
                yield warning(source.position_of(start_of(read)), message, remedy)


def _remembered_for(policy: Policy, tree: Expr) -> list[tuple[str, ...]] | None:
    """Each `remember` that a `run.results` could draw on. None if the tree is something else."""
    if not _is_of_run(tree, "results") or not isinstance(glob := tree.children[-1].value, str):
        return None
    return [
        entry.texts("remember")
        for entry in policy.contents.entries["tools"]
        if "remember" in entry and any(overlap(glob, each) for each in entry.texts("tools"))
    ]


def fillable_fields(policy: Policy, tools: KnownTools | None) -> Iterator[Problem]:
    """Nothing says which write fills which field, so this goes by the names of both."""
    for entry in policy.contents.entries["tools"]:
        for field in entry.get("trusts", ()):
            name = next((n for n in reversed(path_of(field.text)) if n not in ("[]", "*")), "")
            writes = {
                tool
                for rule in policy.contents.rules
                if rule.verb == "allow" and not _guards(rule, name)
                for tool in _tools_of(rule, tools)
                if _may_fill(tool, (tools or {}).get(tool), entry.texts("tools"), name)
                and _is_unguarded_write(policy, tool, name)
            }
            if writes:
                yield warning(
                    field.position,
                    f"{listed(sorted(writes)[:_MOST_NAMED], 'and')} may write unasked, and could "
                    f"put a value of the model's choosing in the trusted field `{field.text}`",
                    "Make that write an `ask`, or allow it only for values that `run.trusts`. If "
                    "the tool only reads, give it `effect: read`.",
                )


def _tools_of(rule: Rule, tools: KnownTools | None) -> list[str]:
    """With no list of tools, a glob stands for those that it may match."""
    if tools is None:
        return [*rule.tools.patterns]
    return [*filter(rule.tools.match, tools), *filter(is_literal, rule.tools.patterns)]


def _may_fill(
    tool: str, arguments: Mapping[str, Any] | None, readers: tuple[str, ...], name: str
) -> bool:
    if arguments and _singular(name) in _words_in_schemas(arguments):
        return True
    if Globs(readers).match(tool):
        return False
    is_wider = not is_literal(tool) and any(overlap(tool, reader) for reader in readers)
    return is_wider or any(_nouns(tool) & _nouns(reader) for reader in readers)


def _is_unguarded_write(policy: Policy, tool: str, name: str) -> bool:
    effect = policy.settings(tool).effect
    if effect == "read" or (effect is None and _READING & set(_words(tool))):
        return False
    for rule in policy.contents.rules:
        if rule.verb != "allow" and rule.tools.match(tool) and not rule.principals:
            is_total = not (rule.when or rule.arguments or rule.targets)
            if is_total or _guards(rule, name):
                return False
    return True


def _guards(rule: Rule, name: str) -> bool:
    """Whether the rule tests an argument of this name, or asks whether something is trusted."""
    paths = [path for test in rule.arguments for path in test.paths]
    if rule.when is not None:
        if any(_is_of_run(part, "trusts") for part in rule.when.tree.walk()):
            return True
        paths += [read.path for read in rule.when.variables if isinstance(read, ArgumentInput)]
    return any(_singular(name) in map(_singular, path) for path in paths)


def _words_in_schemas(properties: Mapping[str, Any]) -> set[str]:
    """The name of each argument and field, and the last word of that, as in `new_email`."""
    found = set()
    for name, schema in properties.items():
        found |= {_singular(name), *_words(name)[-1:]}
        for inner in (schema, schema.get("items")) if isinstance(schema, Mapping) else ():
            if isinstance(inner, Mapping):
                found |= _words_in_schemas(inner.get("properties", {}))
    return found


def _nouns(tool: str) -> set[str]:
    """What a tool acts on: `contact`, for both `crm.add_contact` and `contacts.list`."""
    parts = (set(_words(part)) - _READING - _WRITING - _FILLERS for part in tool.split(".")[::-1])
    return next(filter(None, parts), set())


def _words(name: str) -> list[str]:
    return [_singular(word) for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]


def _singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<!s)s$", "", word.casefold())
