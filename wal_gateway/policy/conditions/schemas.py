"""What a JSON Schema declares about a value's type. Every other keyword is ignored."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from wal_gateway.policy.diagnostics import Unevaluable

Schema = Mapping[str, Any]

_MAX_NESTING = 16
_NOUNS = {
    "null": "null",
    "boolean": "a boolean",
    "integer": "an integer",
    "number": "a number",
    "string": "a string",
    "array": "a list",
    "object": "a mapping",
}
_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    **dict.fromkeys((float, Decimal), "number"),
    **dict.fromkeys((str, bytes, datetime.date, datetime.time, datetime.timedelta), "string"),
    **dict.fromkeys((list, tuple), "array"),
    Mapping: "object",
}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value)) or next(
        (name for kind, name in _TYPES.items() if isinstance(value, kind)), "object"
    )


def noun(value: Any) -> str:
    return _NOUNS[type_of(value)]


def declared_types(schema: Any) -> set[str]:
    """Empty if any type will do."""
    types = [_own_types(branch) for branch in _branches(schema)]
    return set().union(*types) if all(types) else set()


def narrowed(schema: Schema, value: Any) -> Schema | None:
    """The part of the schema that a value falls under. Its members are not looked at."""
    actual = type_of(value)
    if schema.get("type") == actual:
        return schema
    fitting = [branch for branch in _branches(schema) if _fits(_own_types(branch), value, actual)]
    if not fitting:
        wanted = " or ".join(_NOUNS[name] for name in sorted(declared_types(schema)))
        raise Unevaluable(f"is {_NOUNS[actual]}, where the tool declares {wanted}")
    return fitting[0] if len(fitting) == 1 else {"anyOf": fitting}


def number_type(schema: Schema) -> str | None:
    """`integer` or `number`, if the schema declares just one of them."""
    if (own := schema.get("type")) in ("integer", "number"):
        return str(own)
    types = declared_types(schema) & {"integer", "number"}
    return types.pop() if len(types) == 1 else None


def of_field(schema: Schema | None, name: Any) -> Schema | None:
    def member(branch: Schema) -> Any:
        properties = branch.get("properties")
        if isinstance(properties, Mapping) and name in properties:
            return properties[name]
        return None if "patternProperties" in branch else branch.get("additionalProperties")

    return _any_of([member(each) for each in _of_type(schema, "object")]) if schema else None


def of_item(schema: Schema | None, index: int) -> Schema | None:
    def member(branch: Schema) -> Any:
        first = branch.get("prefixItems")
        is_listed = isinstance(first, list) and index < len(first)
        return branch["prefixItems"][index] if is_listed else branch.get("items")

    return _any_of([member(each) for each in _of_type(schema, "array")]) if schema else None


def field_names(schema: Schema | None) -> set[str] | None:
    """None if the value may have any fields."""
    names: set[str] = set()
    for branch in _of_type(schema, "object"):
        if not isinstance(branch.get("properties"), Mapping) or branch.get("additionalProperties"):
            return None
        names.update(branch["properties"])
    return names


def _of_type(schema: Any, name: str) -> list[Schema]:
    return [each for each in _branches(schema) if name in (_own_types(each) or {name})]


def _any_of(members: list[Any]) -> Schema | None:
    if not members or not all(isinstance(each, Mapping) and each for each in members):
        return None
    return members[0] if len(members) == 1 else {"anyOf": members}


def _branches(schema: Any, depth: int = 0) -> list[Schema]:
    if not isinstance(schema, Mapping) or depth > _MAX_NESTING:
        return [{}]
    options = schema.get("anyOf") or schema.get("oneOf")
    if "type" in schema or not isinstance(options, list):
        return [schema]
    return [branch for option in options for branch in _branches(option, depth + 1)]


def _own_types(schema: Schema) -> set[str]:
    declared = schema.get("type")
    if declared is None:
        members = [schema["const"]] if "const" in schema else schema.get("enum")
        return set(map(type_of, members)) if isinstance(members, list) else set()
    names = set(map(str, declared if isinstance(declared, list) else [declared]))
    if not names <= _NOUNS.keys():
        return set()
    return names | {"null"} if schema.get("nullable") is True else names


def _fits(types: set[str], value: Any, actual: str) -> bool:
    if not types or actual in types:
        return True
    if actual == "number" and "integer" in types:
        number = Decimal(value)
        return number.is_finite() and number == number.to_integral_value()
    return actual == "integer" and "number" in types
