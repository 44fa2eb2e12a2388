"""Warnings about a `reconcile:` that could never settle anything."""

from collections.abc import Iterator

from wal_gateway.policy import Policy, Problem
from wal_gateway.policy.conditions.reconcile import compiled
from wal_gateway.policy.conditions.rewriter import argument_path, start_of
from wal_gateway.policy.globs import Globs, is_literal
from wal_gateway.policy.shapes import Entry
from wal_gateway.policy_tools.known_tools import KnownTools, warning
from wal_gateway.text import did_you_mean


def check(policy: Policy, tools: KnownTools | None) -> Iterator[Problem]:
    for entry in policy.contents.entries["tools"]:
        if "reconcile" not in entry:
            continue
        read = entry["reconcile"]["read"]
        if not any(r.verb == "allow" and r.tools.match(read.text) for r in policy.contents.rules):
            message = f"no rule allows `{read.text}`, so nothing can be reconciled with it"
            yield warning(read.position, message, "Add a rule that allows it.")
        if (parameters := (tools or {}).get(read.text)) is not None:
            for name, _ in entry["reconcile"].get("with", ()):
                if name.text not in parameters:
                    remedy = did_you_mean(name.text, parameters, "Correct it, or remove it.")
                    message = f"`{read.text}` has no argument `{name.text}`"
                    yield warning(name.position, message, remedy)
        yield from _arguments_read(policy, entry, tools or {})


def _arguments_read(policy: Policy, entry: Entry, tools: KnownTools) -> Iterator[Problem]:
    given, globs = entry["reconcile"], Globs(entry.texts("tools"))
    writes = sorted({*filter(is_literal, globs.patterns), *filter(globs.match, tools)})
    sources = [(given["applied"], True), *((each, False) for _, each in given.get("with", ()))]
    for source, is_condition in sources:
        for part in compiled(source.text, is_condition).tree.walk():
            if (path := argument_path(part)) is None or len(path) != 1:
                continue
            at, name = source.position_of(start_of(part)), path[0]
            for tool in writes:
                if name in policy.settings(tool).secret:
                    message = f"the argument `{name}` is secret, so the log does not have it"
                    yield warning(at, message, "Look the write up by another argument.")
                elif (known := tools.get(tool)) is not None and name not in known:
                    remedy = did_you_mean(name, known, "Correct it.")
                    yield warning(at, f"`{tool}` has no argument `{name}`", remedy)
