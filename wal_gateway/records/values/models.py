"""Classes with named fields: pydantic's, dataclasses, attrs' and named tuples."""

import dataclasses
from typing import Any

import attrs

_ABSENT = object()
_URLS = ("Url", "MultiHostUrl", "_BaseUrl", "_BaseMultiHostUrl", "NameEmail")


def is_pydantic(cls: type) -> bool:
    return hasattr(cls, "model_construct") and hasattr(cls, "model_fields")


def is_root_model(cls: type) -> bool:
    return bool(getattr(cls, "__pydantic_root_model__", False))


def is_secret_type(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def is_url_type(cls: type) -> bool:
    """By name, so that pydantic is never imported here."""
    return any(c.__name__ in _URLS and c.__module__.startswith("pydantic") for c in cls.__mro__)


def field_names(cls: type) -> tuple[str, ...] | None:
    """None if the class is not a model."""
    if is_pydantic(cls):
        return tuple(getattr(cls, "model_fields"))  # noqa: B009 - not known to a type checker
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if attrs.has(cls):
        return tuple(field.name for field in attrs.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def fields_of(model: Any, names: tuple[str, ...]) -> dict[str, Any]:
    found = {name: getattr(model, name, _ABSENT) for name in names}
    found.update(getattr(model, "__pydantic_extra__", None) or {})
    return {name: value for name, value in found.items() if value is not _ABSENT}


def build(cls: Any, fields: dict[str, Any], unset: list[str]) -> Any:
    """An instance with exactly these fields: validators and converters have had their turn."""
    if is_root_model(cls):
        return cls.model_construct(fields["root"])
    if is_pydantic(cls):
        return cls.model_construct(set(fields) - set(unset), **fields)
    if issubclass(cls, tuple):
        return cls(**fields)
    if dataclasses.is_dataclass(cls):
        parameters = {field.name: field.name for field in dataclasses.fields(cls) if field.init}
    else:
        parameters = {field.name: field.alias for field in attrs.fields(cls) if field.init}
    make: Any = cls
    model = make(**{parameter: fields[name] for name, parameter in parameters.items()})
    for name, value in fields.items():
        object.__setattr__(model, name, value)
    return model
