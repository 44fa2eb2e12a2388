"""What makes two calls' arguments identical, equal or reworded. docs/holds.md defines these."""

import collections
import decimal
import re
from collections.abc import Collection, Iterator
from typing import Any

from wal_gateway.records.values.tags import TAG, Json
from wal_gateway.records.values.views import OMIT, canonical

# Chinese and Japanese have no spaces, so their punctuation stands in.
_has_white_space = re.compile("[\\s\u3001\u3002\uff01\uff0c\uff1f]").search
# A deploy may change a class or a container without changing the call.
_TRANSPARENT_TAGS = ("object", "root", "enum", "tuple", "set", "url")


def by_name(args: Json) -> dict[str, Json]:
    """Each argument's tree. Names that needed a tagged form become text that no name can be."""
    return _members(args) if TAG in args else dict(args)


def _members(tagged_map: Json) -> dict[str, Json]:
    return {
        name if type(name) is str and name != TAG else f"\0{canonical(name).decode()}": value
        for name, value in tagged_map["v"]
    }


class Reduced:
    """Arguments without their secrets and nulls, and again without their free text."""

    def __init__(self, args: Json) -> None:
        self.secrets: list[str] = []
        self.values: dict[str, Json] = {}
        self.without_text: dict[str, Json] = {}
        # The arguments that hold free text, and those that hold any other value.
        self.with_text: set[str] = set()
        self.with_value: set[str] = set()
        # Nothing was left out or simplified, so `values` has the digest that `args` has.
        self.is_unchanged = TAG not in args
        for self._name, tree in by_name(args).items():
            value, without_text = self._reduce(tree)
            if value is not OMIT:
                self.values[self._name] = value
            if without_text is not OMIT:
                self.without_text[self._name] = without_text

    def _reduce(self, tree: Json) -> tuple[Any, Any]:
        kind = type(tree)
        if kind is str and _has_white_space(tree):
            self.with_text.add(self._name)
            return tree, OMIT
        if kind is list:
            items, bare_items = [], []
            for item in tree:
                item, bare = self._reduce(item)
                items.append(None if item is OMIT else item)
                if bare is not OMIT:
                    bare_items.append(bare)
            return items, bare_items
        tag = tree.get(TAG) if kind is dict else None
        if tree is None or tag in ("secret", "map", *_TRANSPARENT_TAGS):
            self.is_unchanged = False
            if tag == "secret":
                self.secrets.append(tree["v"])
            return (OMIT, OMIT) if tag in (None, "secret") else self._reduce(_content(tree))
        if tag == "decimal" and _is_exactly_a_float(tree["v"]):
            self.is_unchanged, tree = False, float(tree["v"])
        if kind is not dict or tag is not None:
            self.with_value.add(self._name)
            return tree, tree
        members, bare_members = {}, {}
        for name, member in tree.items():
            member, bare = self._reduce(member)
            if member is not OMIT:
                members[name] = member
            if bare is not OMIT:
                bare_members[name] = bare
        return members, bare_members


def _is_exactly_a_float(text: str) -> bool:
    number = decimal.Decimal(text)
    return (
        number.is_finite() and abs(number) < 2**53 and decimal.Decimal(repr(float(text))) == number
    )


def have_same_values(earlier: Json, later: Json, uncounted: Collection[str]) -> bool:
    """Whether all the values of one are among the other's, under whatever names.

    This is all that can be compared once a tool's parameters have changed. `uncounted` names
    arguments of `later`.
    """
    counted = [tree for name, tree in Reduced(later).values.items() if name not in uncounted]
    one = collections.Counter(_leaves(Reduced(earlier).values))
    other = collections.Counter(_leaves(counted))
    return bool(one and other) and (one <= other or other <= one)


def _leaves(tree: Json) -> Iterator[bytes]:
    pending = [tree]
    while pending:
        if type(tree := pending.pop()) is list:
            pending += tree
        elif type(tree) is dict and TAG not in tree:
            pending += tree.values()
        elif tree is not None:
            yield canonical(tree)


def _content(tagged: Json) -> Json:
    if tagged[TAG] == "map":
        return _members(tagged)
    if unset := tagged.get("unset"):
        return {name: field for name, field in by_name(tagged["v"]).items() if name not in unset}
    return tagged["v"]


def are_identical(earlier: Json, later: Json, defaulted: Collection[str]) -> bool:
    """Whether they differ only in what was added since and left at its default.

    `defaulted` names the arguments of `later` that have their default.
    """
    before, now = by_name(earlier), by_name(later)
    kept = {name: tree for name, tree in now.items() if name in before or name not in defaulted}
    return canonical(before) == canonical(_without_new_fields(before, kept))


def _without_new_fields(earlier: Json, later: Json) -> Json:
    """A model among the arguments can be renamed, or gain a field that has a default."""
    if type(earlier) is list and type(later) is list and len(earlier) == len(later):
        return list(map(_without_new_fields, earlier, later))
    if type(earlier) is not dict or type(later) is not dict:
        return later
    if earlier.get(TAG) == later.get(TAG) == "object":
        fields = {
            name: field
            for name, field in later["v"].items()
            if name in earlier["v"] or not (field is None or name in later.get("unset", ()))
        }
        later = {**later, "type": earlier["type"], "v": fields}
    return {name: _without_new_fields(earlier.get(name), tree) for name, tree in later.items()}
