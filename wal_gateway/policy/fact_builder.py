"""From each `facts:` in the files to its specs, with what is wrong in and between them."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.engine import Contents
from wal_gateway.policy.fact_specs import DEFAULT_TIMEOUT_SECONDS, FactSpec
from wal_gateway.policy.shapes import Entry
from wal_gateway.text import did_you_mean, listed

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.compiler import Gives
    from wal_gateway.policy.conditions.expression import Expression

# Gives None once it has reported a problem.
_Compile = Callable[[Scalar, "Gives"], "Expression | None"]


def specs_in(
    entries: Sequence[Entry], compiled: _Compile
) -> dict[str, list[tuple[Entry, FactSpec]]]:
    """By name, each fact's specs, with the entries of `tools:` that give them."""
    found: dict[str, list[tuple[Entry, FactSpec]]] = {}
    for entry in entries:
        for name, fact in entry.get("facts", ()):
            if fact.sound:
                found.setdefault(name.text, []).append((entry, _spec(name.text, fact, compiled)))
    return dict(sorted(found.items()))


def sources_of(fact: Entry) -> dict[str, Scalar]:
    """The expressions under `with:`, by keyword."""
    given = fact.get("with", ())
    return {"": given} if isinstance(given, Scalar) else {k.text: v for k, v in given}


def _spec(name: str, fact: Entry, compiled: _Compile) -> FactSpec:
    given = {keyword: compiled(source, "any") for keyword, source in sources_of(fact).items()}
    inputs = {keyword: each for keyword, each in given.items() if each is not None}
    sources = tuple(sorted((keyword, each.source) for keyword, each in inputs.items()))
    timeout = fact.get("timeout", DEFAULT_TIMEOUT_SECONDS)
    return FactSpec(name, fact["lookup"].text, sources, inputs, timeout)


def check_names(contents: Contents, problems: Problems) -> None:
    """Facts that wait for each other, and those that a test gives to a tool that has none such."""
    for entry in contents.entries["tools"]:
        for glob in entry.texts("tools") if "facts" in entry else ():
            import graphlib

            needs = {spec.name: spec.needs for spec in contents.tools.facts(glob)}
            try:
                graphlib.TopologicalSorter(needs).prepare()
            except graphlib.CycleError as cycle:
                names = listed(sorted(set(cycle.args[1])), "and")
                message = f"the `with` of {names} leads back to the fact that it is for"
                problems.add(entry.keys_at["facts"], message, "Start from an argument.")
    for call in _tested_calls(contents):
        tool = call["tool"].text
        declared = [spec.name for spec in contents.tools.facts(tool)]
        for name in call.get("facts", {}).keys() - declared:
            suggestion = did_you_mean(name, declared, "Give the tool `facts:` under `tools:`.")
            problems.add(call.keys_at["facts"], f"`{tool}` has no fact `{name}`", suggestion)


def _tested_calls(contents: Contents) -> Iterator[Entry]:
    for test in contents.entries["tests"]:
        yield from (test, *test.get("after", ()))
