"""From each `reconcile:` in the files to its setting, with what is wrong in it."""

from collections.abc import Iterator, Sequence

from wal_gateway.policy.diagnostics import Problems
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.engine import Contents
from wal_gateway.policy.model import Reconcile
from wal_gateway.policy.shapes import Entry


def settings_in(entries: Sequence[Entry], problems: Problems) -> Iterator[tuple[Entry, Reconcile]]:
    for entry in entries:
        if (given := entry.get("reconcile")) is None or not given.sound:
            continue
        inputs = sorted(
            (name.text, _checked(source, problems, is_condition=False))
            for name, source in given.get("with", ())
        )
        applied = _checked(given["applied"], problems, is_condition=True)
        yield entry, Reconcile(given["read"].text, applied, (*inputs,), given.get("settle_after"))


def check_reads(contents: Contents, problems: Problems) -> None:
    """Recovery calls the tool again and again, and during a halt, so it must change nothing."""
    for entry in contents.entries["tools"]:
        if "reconcile" not in entry:
            continue
        read = entry["reconcile"]["read"]
        settings = contents.tools.settings(read.text)
        if settings.effect != "read":
            declared = f"is declared `{settings.effect}`" if settings.effect else "may be a write"
            problems.add(
                read.position,
                f"`{read.text}` {declared}, and only a read can tell whether a write happened",
                f"If it changes nothing, put `{{tools: {read.text}, effect: read}}` under "
                "`tools:`, and give it no other effect.",
            )
        elif settings.key is not None:
            problems.add(
                read.position,
                f"`{read.text}` has a `key`, so it would give an old result again",
                "Take its key away, or name another tool.",
            )


def _checked(source: Scalar, problems: Problems, *, is_condition: bool) -> str:
    from wal_gateway.policy.conditions.compiler import BadExpression
    from wal_gateway.policy.conditions.reconcile import compiled

    try:
        compiled(source.text, is_condition)
    except BadExpression as bad:
        problems.add(source.position_of(bad.offset), bad.message, bad.suggestion)
    return source.text
