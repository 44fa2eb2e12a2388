"""Reading a tool's JSON Schema as if its `$ref` and `allOf` were written inline."""

import itertools
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from wal_gateway.gateway.schemas import MAX_DEPTH, Schema, any_of
from wal_gateway.policy.conditions.schemas import type_of

_MAX_PARTS = 10_000
# How many `$ref` and `allOf` members make up one part.
_MAX_REFERENCES = 64
_KEYWORDS = frozenset({"type", "properties", "$ref", "allOf"})


def is_schema(schema: object) -> bool:
    return isinstance(schema, Mapping) and not (schema and _KEYWORDS.isdisjoint(schema))


def argument_types(schema: Mapping[str, Any]) -> dict[str, Schema]:
    """What the schema says of each argument's type, without its prose."""
    reader = _Reader(schema)
    return {name: reader.types(part, 0) for name, part in reader.arguments().items()}


def argument_defaults(schema: Mapping[str, Any]) -> dict[str, Any]:
    parts = _Reader(schema).arguments().items()
    return {name: part["default"] for name, part in parts if "default" in part}


def required_if_closed(schema: Mapping[str, Any]) -> list[str] | None:
    """The arguments that a call must have, or None if it may have some that are not declared."""
    if schema.get("additionalProperties") is not False or schema.get("patternProperties"):
        return None
    required = schema.get("required")
    return list(map(str, required)) if isinstance(required, list | tuple) else []


class _Reader:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._parts = itertools.count()

    def arguments(self) -> dict[str, Schema]:
        declared = self._inline(self._root).get("properties")
        members = declared.items() if isinstance(declared, Mapping) else ()
        return {name: self._inline(part) for name, part in members}

    def types(self, given: Any, depth: int) -> Schema:
        if not isinstance(given, Mapping) or depth > MAX_DEPTH:
            return {}
        if depth and next(self._parts) > _MAX_PARTS:
            return {}
        part = self._inline(given)
        choices = part.pop("anyOf", None) or part.pop("oneOf", None)
        if isinstance(choices, list) and choices:
            return any_of([self.types(_both(part, self._inline(c)), depth + 1) for c in choices])
        kept: Schema = {}
        if names := _type_names(part):
            kept["type"] = names[0] if len(names) == 1 else names
        for keyword in ("items", "additionalProperties"):
            if inner := self.types(part.get(keyword), depth + 1):
                kept[keyword] = inner
        if isinstance(members := part.get("properties"), Mapping):
            kept["properties"] = {name: self.types(m, depth + 1) for name, m in members.items()}
        return kept

    def _inline(self, given: Any) -> Schema:
        """A copy with neither keyword at its top."""
        merged: Schema = {}
        waiting, seen = [given], set[int]()
        while waiting and len(seen) <= _MAX_REFERENCES:
            part = waiting.pop()
            if isinstance(part, Mapping) and id(part) not in seen:
                seen.add(id(part))
                own = dict(part)
                reference, others = own.pop("$ref", None), own.pop("allOf", None)
                waiting += reversed(others) if isinstance(others, list) else ()
                waiting += [self._target(reference)] if isinstance(reference, str) else ()
                merged = _both(merged, own)
        return merged

    def _target(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, Mapping) else None
        return target


def _both(outer: Schema, inner: Schema) -> Schema:
    """For a value that fits both. Of two defaults, the outer one holds."""
    merged = {**inner, **outer}
    first, second = _listed(outer.get("type")), _listed(inner.get("type"))
    if first and second:
        whole = {"integer"} if {"integer", "number"} <= {*first, *second} else set()
        merged["type"] = [
            name
            for name in dict.fromkeys(first + second)
            if (name in first and name in second) or name in whole
        ]
    for keyword in ("items", "additionalProperties"):
        if keyword in outer and keyword in inner:
            merged[keyword] = {"allOf": [outer[keyword], inner[keyword]]}
    ours, theirs = outer.get("properties"), inner.get("properties")
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = {**theirs, **ours, **shared}
    return merged


def _type_names(part: Schema) -> list[str]:
    members = [part["const"]] if "const" in part else part.get("enum")
    of_members = [type_of(each) for each in members] if isinstance(members, list) else []
    names = _listed(part.get("type")) or of_members
    # A default of null is how some generators write an optional argument.
    may_be_null = (
        True in (part.get("nullable"), part.get("x-nullable"))
        or "null" in of_members
        or part.get("default", False) is None
    )
    return list(dict.fromkeys([*names, "null"] if names and may_be_null else names))


def _listed(declared: Any) -> list[str]:
    """Gemini writes types in capitals, and YAML reads an unquoted `null` as no value."""
    if not isinstance(declared, list):
        return [declared.lower()] if isinstance(declared, str) else []
    return ["null" if name is None else str(name).lower() for name in declared]
