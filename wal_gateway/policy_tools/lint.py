"""Warnings for patterns that are valid, but seldom mean what their author thinks."""

import os
import re
from collections.abc import Iterator

from wal_gateway.policy import Policy, Problem
from wal_gateway.policy.conditions.expression import Expression
from wal_gateway.policy.document import Scalar
from wal_gateway.policy.globs import is_literal
from wal_gateway.policy_tools.known_tools import warning

# Each can be part of a real name, as in `auth0|7` or `cn=ann, ou=sales`, so none is an error.
_IN_NAMES = (
    (r", |\*[|,][^=]*$|\* \w+:", "is one name, not several", "Write a list: `[a, b]`."),
    (r"^!", "starts with `!`, which does not negate", "Write `when: principal != 'name'`."),
    (r"^\^|\$$|[:@]\.[*+]", "is a glob, not a regular expression", "Write `*` for any text."),
)


def in_patterns(policy: Policy) -> Iterator[Problem]:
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


def _in_path(path: Scalar, beside: tuple[str, ...], base_dir: str) -> Iterator[Problem]:
    text = path.text
    if f"{text}/**" in beside or f"**/{text}" in beside:
        return
    if is_literal(text) and os.path.isdir(os.path.join(base_dir, os.path.expanduser(text))):
        if text.strip("/~."):  # the root or the home folder is denied by itself on purpose
            message = f"`{text}` is a folder, and this does not match what it holds"
            yield warning(path.position, message, f"Write `{text}/**`.")
    elif "/" not in text and text not in ("**", "~", ".", ".."):
        yield warning(
            path.position,
            f"`{text}` matches only at the top of the working directory",
            f"Write `**/{text}` for any folder, or `./{text}` if that is meant.",
        )


def in_condition(expression: Expression, source: Scalar) -> Iterator[Problem]:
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
