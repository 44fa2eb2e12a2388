"""The types that annotations declare, as the small JSON Schemas that rules check against."""

import collections.abc
import decimal
import inspect
import pathlib
import types
import typing
import uuid
from typing import Any

from wal_gateway.records.values import models
from wal_gateway.records.values.decode import field_hints

Schema = dict[str, Any]

# Schemas are recorded with each decision, so what lies deeper is left untyped.
MAX_DEPTH = 5
_TYPE_NAMES: dict[Any, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    decimal.Decimal: "number",
    str: "string",
    pathlib.PurePath: "string",
    uuid.UUID: "string",
}
_ARRAYS = (list, tuple, collections.abc.Set)


def resolved_hints(function: Any) -> dict[str, Any]:
    """One at a time, so that a name which exists only for type checkers spoils only its own."""
    signature = inspect.signature(function)
    written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    written["return"] = signature.return_annotation
    home = inspect.unwrap(getattr(function, "func", function))
    namespace = getattr(home if inspect.isroutine(home) else type(home).__call__, "__globals__", {})
    hints = {}
    for name, annotation in written.items():
        if annotation is not inspect.Signature.empty:
            holder = types.SimpleNamespace(__annotations__={name: annotation})
            try:
                hints.update(typing.get_type_hints(holder, namespace))
            except Exception:
                continue
    return hints


def schema_of(hint: Any, depth: int = 0) -> Schema:
    """Empty where the annotation says nothing that a rule could rely on."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if depth > MAX_DEPTH:
        return {}
    if type(hint).__name__ in ("TypeAliasType", "NewType"):
        return schema_of(getattr(hint, "__value__", None) or hint.__supertype__, depth + 1)
    if origin is typing.Annotated:
        return schema_of(arguments[0], depth)
    if origin in (typing.Union, types.UnionType):
        return any_of([schema_of(choice, depth) for choice in arguments])
    if origin is typing.Literal:
        return any_of([schema_of(type(choice), depth) for choice in arguments])
    cls = origin or hint
    return _class_schema(cls, arguments, depth) if isinstance(cls, type) else {}


def _class_schema(cls: Any, arguments: tuple[Any, ...], depth: int) -> Schema:
    if hasattr(cls, "__members__"):
        kinds = {type(member.value) for member in cls}
        return any_of([schema_of(kind, depth) for kind in sorted(kinds, key=str)])
    if models.is_root_model(cls):
        return schema_of(field_hints(cls)["root"], depth + 1)
    if models.field_names(cls) is not None or hasattr(cls, "__required_keys__"):
        fields = {name: schema_of(hint, depth + 1) for name, hint in field_hints(cls).items()}
        return {"type": "object", "properties": fields}
    for base, name in _TYPE_NAMES.items():
        if issubclass(cls, base):
            return {"type": name}
    if issubclass(cls, collections.abc.Mapping):
        members = schema_of(arguments[1], depth + 1) if len(arguments) == 2 else {}
        return {"type": "object", **({"additionalProperties": members} if members else {})}
    if issubclass(cls, _ARRAYS) or cls is collections.abc.Sequence:
        items = any_of([schema_of(each, depth + 1) for each in arguments if each is not ...])
        return {"type": "array", **({"items": items} if items else {})}
    return {}


def any_of(choices: list[Schema]) -> Schema:
    distinct = [choice for at, choice in enumerate(choices) if choice not in choices[:at]]
    if not distinct or not all(distinct):
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
