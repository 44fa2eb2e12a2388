"""Warnings that come of comparing a policy with the tools that really exist."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from wal_gateway.policy import Policy, Position, Problem
from wal_gateway.policy.conditions import schemas
from wal_gateway.policy.conditions.expression import Expression
from wal_gateway.policy.conditions.inputs import ArgumentInput, ContextInput, family
from wal_gateway.policy.conditions.rewriter import ARITHMETIC, argument_path, start_of
from wal_gateway.policy.conditions.schemas import Schema
from wal_gateway.policy.conditions.tree import Expr
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.globs import Globs, is_literal
from wal_gateway.policy.rules import ArgumentTest
from wal_gateway.policy.shapes import Entry
from wal_gateway.policy.templates import fields_of
from wal_gateway.text import did_you_mean, listed

# Tool -> argument -> JSON Schema, which is empty for an argument of any type.
# A tool has None where its arguments are not known.
KnownTools = Mapping[str, Mapping[str, Schema] | None]

_MOST_NAMED = 8


def warning(position: Position, message: str, suggestion: str) -> Problem:
    return Problem(position, message, suggestion, "warning")


def compare(policy: Policy, tools: KnownTools) -> Iterator[Problem]:
    contents = policy.contents
    for rule in contents.rules:
        yield from _unknown_tools(rule.entry[rule.verb], tools, broad=rule.verb != "allow")
        covered = _Covered.by(rule.tools, tools, fails_closed=rule.verb != "allow")
        for test in rule.arguments:
            yield from covered.check_matcher(test)
        if rule.when is not None:
            yield from covered.check_expression(rule.when, rule.entry["when"])
            yield from _unknown_tools(_counted_globs(rule.when, rule.entry["when"]), tools)
    for limit in contents.limits:
        yield from _unknown_tools(limit.entry["tools"], tools, broad=True)
        for expression, source in limit.expressions:
            covered = _Covered.by(limit.tools, tools, fails_closed=True)
            yield from covered.check_expression(expression, source)
    for entry in (*contents.entries["tools"], *contents.entries["credentials"]):
        yield from _unknown_tools(entry["tools"], tools)
    for entry in contents.entries["tools"]:
        yield from _Covered.by(Globs(entry.texts("tools")), tools).check_settings(entry)


def arguments_of(
    expression: Expression, source: Scalar, globs: Globs, tools: KnownTools
) -> Iterator[Problem]:
    return _Covered.by(globs, tools).check_expression(expression, source)


def _unknown_tools(
    globs: Iterable[Scalar], tools: KnownTools, *, broad: bool = False
) -> Iterator[Problem]:
    for glob in globs:
        if glob.text not in tools and not any(map(Globs([glob.text], broad=broad).match, tools)):
            families = {f"{name.rpartition('.')[0]}.*" for name in tools if "." in name}
            choices = tools if is_literal(glob.text) else {*tools, *families}
            suggestion = did_you_mean(glob.text, choices, "Correct it, or remove it.")
            yield warning(glob.position, f"no tool matches `{glob.text}`", suggestion)


def _counted_globs(expression: Expression, source: Scalar) -> Iterator[Scalar]:
    for part in expression.tree.walk():
        names_tools = part.kind == "method" and part.name in ("calls", "succeeded", "results")
        if names_tools and part.children[1].kind == "constant":
            yield Scalar(source.position_of(part.children[1].offset), part.children[1].value)


@attrs.frozen
class _Covered:
    """The tools that one entry covers, each with the schema of all its arguments."""

    tools: Mapping[str, Schema | None]
    fails_closed: bool

    @classmethod
    def by(cls, globs: Globs, tools: KnownTools, *, fails_closed: bool = False) -> "_Covered":
        covered = {
            name: None if tools[name] is None else {"type": "object", "properties": tools[name]}
            for name in sorted(filter(globs.match, tools))
        }
        return cls(covered, fails_closed)

    def check_matcher(self, test: ArgumentTest) -> Iterator[Problem]:
        unknown = [p for path in test.paths for p in self._unknown(path, test.position)]
        yield from unknown
        if len(unknown) < len(test.paths):
            yield from self._always_failing(test.paths, test.position)

    def check_expression(self, expression: Expression, source: Scalar) -> Iterator[Problem]:
        reads = [read for read in expression.variables if isinstance(read, ArgumentInput)]
        is_guarded = any(
            read.presence if isinstance(read, ArgumentInput) else read == ContextInput("tool")
            for read in expression.variables
        )
        for read in {read.path: read for read in reversed(reads)}.values():
            position = source.position_of(read.offset)
            unknown = list(self._unknown(read.path, position))
            yield from unknown
            if not unknown and not is_guarded:
                yield from self._always_failing((read.path,), position)
        for tool, schema in self.tools.items():
            wrong = [*_mixed_arithmetic(expression.tree, schema), *_incomparable(reads, schema)]
            for offset, message, suggestion in wrong:
                yield warning(source.position_of(offset), f"for `{tool}`, {message}", suggestion)
            if wrong:
                break

    def check_settings(self, entry: Entry) -> Iterator[Problem]:
        for name in (*entry.get("secret", ()), *entry.get("show", ())):
            yield from self._unknown((name.text,), name.position)
        for name in entry.get("compare", ()):
            for problem in self._unknown((name.text,), name.position):
                message = f"{problem.message} to compare (secret and ignored ones never are)"
                yield attrs.evolve(problem, message=message)
        for template in (entry[key] for key in ("key", "target") if key in entry):
            for name in fields_of(template.text):
                yield from self._unknown((name,), template.position)

    def _unknown(self, path: tuple[str, ...], position: Position) -> Iterator[Problem]:
        gaps = [_gap(schema, path) for schema in self.tools.values()]
        found = [gap for gap in gaps if gap is not None]
        if not gaps or len(found) < len(gaps):
            return
        depth = max(depth for depth, _ in found)
        names = sorted({name for at, names in found if at == depth for name in names})
        otherwise = f"There is {listed(names[:_MOST_NAMED], 'and')}." if names else "Remove it."
        tool = next(iter(self.tools))
        who = f"`{tool}` has no" if len(gaps) == 1 else "none of these tools has the"
        message = f"{who} argument `{'.'.join(path[: depth + 1])}`"
        yield warning(position, message, did_you_mean(path[depth], names, otherwise))

    def _always_failing(
        self, paths: tuple[tuple[str, ...], ...], at: Position
    ) -> Iterator[Problem]:
        lacking = [t for t, schema in self.tools.items() if all(_gap(schema, p) for p in paths)]
        if lacking and self.fails_closed:
            names = listed(".".join(path) for path in paths)
            yield warning(
                at,
                f"this cannot be evaluated for {listed(lacking[:_MOST_NAMED])}, for want of "
                f"{names}, and so stops every such call",
                "List only the tools that have the argument.",
            )


def _gap(schema: Schema | None, path: tuple[str, ...]) -> tuple[int, set[str]] | None:
    """Which name of the path surely does not exist, and the names that do."""
    for depth, name in enumerate(path):
        if "array" in schemas.declared_types(schema):
            schema = schemas.of_item(schema, 0)
        names = schemas.field_names(schema)
        if names is None or ".".join(path[depth:]) in names:
            return None
        if name not in names:
            return depth, names
        schema = schemas.of_field(schema, name)
    return None


def _schema_at(schema: Schema | None, path: tuple[str, ...]) -> Schema | None:
    for name in path:
        schema = schemas.of_field(schema, name)
    return schema


def _mixed_arithmetic(tree: Expr, schema: Schema | None) -> Iterator[tuple[int, str, str]]:
    for part in tree.walk():
        if part.name in ARITHMETIC:
            types = {_number_type(child, schema): child for child in part.children}
            if types.keys() == {"integer", "number"}:
                whole = types["integer"]
                message = "this is an int beside a double, which cannot be evaluated in arithmetic"
                if whole.kind == "constant":
                    yield start_of(whole), message, f"Write `{whole.value}.0`."
                else:
                    yield start_of(whole), message, "Put it in `double()`."


def _number_type(tree: Expr, schema: Schema | None) -> str | None:
    if (path := argument_path(tree)) is not None:
        return schemas.number_type(_schema_at(schema, path) or {})
    if tree.kind == "constant":
        return schemas.type_of(tree.value)
    if tree.name in ARITHMETIC or tree.name in ("-_", "_%_"):
        types = {_number_type(child, schema) for child in tree.children}
        return types.pop() if len(types) == 1 else None
    if tree.name in ("int", "size", "calls", "succeeded", "depth"):
        return "integer"
    return "number" if tree.name == "double" else None


def _incomparable(
    reads: list[ArgumentInput], schema: Schema | None
) -> Iterator[tuple[int, str, str]]:
    for read in reads:
        declared = set(map(family, schemas.declared_types(_schema_at(schema, read.path))))
        if declared and read.compared_with and declared.isdisjoint(read.compared_with):
            own, compared = listed(sorted(declared)), listed(sorted(read.compared_with))
            message = f"`{read.name}` is declared {own}, and is compared with {compared}"
            yield read.offset, message, "Add or remove the quotes."
