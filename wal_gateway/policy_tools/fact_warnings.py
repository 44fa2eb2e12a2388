"""Warnings about facts that rules read and nothing supplies, and arguments in their place."""

from collections.abc import Collection, Iterable, Iterator

from wal_gateway.policy import Policy, Problem
from wal_gateway.policy.conditions.expression import Expression
from wal_gateway.policy.conditions.inputs import ArgumentInput, FactInput
from wal_gateway.policy.conditions.rewriter import path_input
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.fact_builder import sources_of
from wal_gateway.policy.globs import Globs, is_literal, overlap
from wal_gateway.policy.shapes import Entry
from wal_gateway.policy_tools.known_tools import warning
from wal_gateway.text import did_you_mean

Placed = tuple[Globs, Expression, Scalar]


def with_expressions(policy: Policy) -> Iterator[Placed]:
    for entry, _, fact in _declared(policy):
        globs = Globs(entry.texts("tools"))
        specs = (spec for glob in globs.patterns for spec in policy.facts(glob))
        compiled = {each.source: each for spec in specs for each in spec.inputs.values()}
        for source in (each for each in sources_of(fact).values() if each.text in compiled):
            yield globs, compiled[source.text], source


def undeclared(policy: Policy, expressions: Iterable[Placed]) -> Iterator[Problem]:
    for tools, expression, source in expressions:
        reads = [read for read in expression.variables if isinstance(read, FactInput)]
        # A condition that tests `tool`, or `has(facts.x)`, may read a fact of only some tools.
        is_guarded = any(read.name in ("tool", "facts") for read in expression.variables)
        offered = {glob: _names_for(policy, glob) for glob in tools.patterns}
        for name, read in {read.path[0]: read for read in reversed(reads) if read.path}.items():
            lacking = [glob for glob, names in offered.items() if name not in names]
            if lacking and (len(lacking) == len(offered) or not is_guarded):
                yield warning(
                    source.position_of(read.offset),
                    f"`{lacking[0]}` has no fact `{name}`, so this cannot be evaluated",
                    did_you_mean(name, offered[lacking[0]], "Give it `facts:` under `tools:`."),
                )


def chosen_maximums(policy: Policy) -> Iterator[Problem]:
    for limit in policy.contents.limits:
        read = path_input(limit.max.tree) if isinstance(limit.max, Expression) else None
        if isinstance(read, ArgumentInput):
            yield warning(
                limit.entry["max"].position,
                f"the model chooses `{read.name}`, so it can raise this limit",
                "Take the maximum from a fact, such as `facts.order.total`.",
            )


def lookups_lacking(policy: Policy, given: Collection[str] | None) -> Iterator[Problem]:
    """`given` are the names of the program's functions, if there is a program to look at."""
    for _, _, fact in _declared(policy):
        lookup = fact["lookup"]
        effect = policy.settings(lookup.text).effect
        if given is not None and lookup.text not in given:
            suggestion = did_you_mean(lookup.text, given, "Add it to Gateway(lookups=).")
            yield warning(lookup.position, f"no lookup is named `{lookup.text}`", suggestion)
        elif given is None and "." in lookup.text and effect in ("write", "idempotent"):
            message = f"the tool `{lookup.text}` is not a read, so the proxy will not call it"
            yield warning(lookup.position, message, "Name a tool that has `effect: read`.")


def _names_for(policy: Policy, glob: str) -> set[str]:
    if is_literal(glob):
        return {spec.name for spec in policy.facts(glob)}
    return {
        name.text
        for entry, name, _ in _declared(policy)
        if any(overlap(glob, each) for each in entry.texts("tools"))
    }


def _declared(policy: Policy) -> Iterator[tuple[Entry, Scalar, Entry]]:
    for entry in policy.contents.entries["tools"]:
        yield from ((entry, name, fact) for name, fact in entry.get("facts", ()))
