"""Checking JSON against the annotations of a record body's fields.

Every process reads records as it starts, and importing cattrs for that would take far longer.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs

T = TypeVar("T")
Check = Callable[[Any], object]


class NotAllowed(ValueError):
    """A value has the right type, and is not one of those that its field lists."""


def exactly(value: Any, expected: type) -> Any:
    """`isinstance` would take `true` for a number."""
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {type(value).__name__}")
    return value


def from_fields(cls: Callable[..., T], fields: Mapping[str, Any]) -> T:
    """Fields that `cls` does not know are left out."""
    known = {}
    # By the class's own names: a call matches those to its parameters much faster than copies.
    for name, by_type in _checks_of(cls).items():
        if name in fields:
            value = known[name] = fields[name]
            if (check := by_type.get(type(value), _wrong_type)) is not None:
                check(value)
    return cls(**known)


def to_fields(body: Any) -> dict[str, Any]:
    """Fields that have their default are left out."""
    return {
        field.name: value
        for field in body.__attrs_attrs__
        if (value := getattr(body, field.name)) != field.default
    }


@functools.cache
def _checks_of(cls: Any) -> dict[str, dict[type, Check | None]]:
    return {field.name: _checks(field.type) for field in attrs.fields(cls)}


def _checks(annotation: Any) -> dict[type, Check | None]:
    """Each type that a value may have, with any further check that it must then pass."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return {annotation: None}
    if origin is Literal:
        return {str: functools.partial(_one_of, arguments)}
    if origin in (list, dict):
        if arguments[-1] is Any:
            return {origin: None}
        return {origin: functools.partial(_check_members, _checks(arguments[-1]))}
    return {kind: check for each in arguments for kind, check in _checks(each).items()}


def _check_members(by_type: dict[type, Check | None], container: Any) -> None:
    for member in container.values() if isinstance(container, dict) else container:
        if (check := by_type.get(type(member), _wrong_type)) is not None:
            check(member)


def _one_of(choices: tuple[str, ...], value: str) -> None:
    if value not in choices:
        raise NotAllowed(value)


def _wrong_type(value: Any) -> None:
    raise TypeError(f"a field cannot be of type {type(value).__name__}")
