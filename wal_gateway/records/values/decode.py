"""From a tree back to a value. Only classes that an annotation leads to are ever built."""

import contextlib
import decimal
import enum
import functools
import typing
from typing import Any

import attrs

from wal_gateway.records.values import models
from wal_gateway.records.values.tags import SCALARS, Json, Unconvertible, read_scalar, tag_of
from wal_gateway.records.values.views import plain, rewrite


def restore(tree: Json, annotation: Any = Any) -> Any:
    """As near to the value as can be had: a model whose class is not at hand becomes a dict."""
    value = rewrite(tree, _Restorer(annotation, exact=False))
    if isinstance(annotation, type) and tag_of(tree) is None and tree is not None:
        # An operator, or a reconcile hook, may have given the result as plain JSON.
        with contextlib.suppress(Exception):
            return _structure(value, annotation)
    return value


def restore_exactly(tree: Json, annotation: Any) -> Any:
    """A value that a tool can be run with, or `Unconvertible`."""
    return rewrite(tree, _Restorer(annotation, exact=True))


def _structure(value: Any, cls: Any) -> Any:
    if models.is_pydantic(cls):
        return cls.model_validate(value)
    if models.field_names(cls) is None and cls is not decimal.Decimal:
        return value
    from cattrs.preconf.json import make_converter

    converter = make_converter()
    converter.register_structure_hook(decimal.Decimal, lambda given, _: decimal.Decimal(str(given)))
    return converter.structure(value, cls)


@attrs.define(slots=False)
class _Restorer:
    annotation: Any
    exact: bool

    @functools.cached_property
    def _classes(self) -> dict[str, Any]:
        return classes_in(self.annotation)

    def __call__(self, tag: str, tree: Json) -> Any:
        if tag in SCALARS:
            return read_scalar(tag, tree["v"])
        if tag == "secret":
            return self._instead("<secret>", "only a digest of a secret is stored")
        content = rewrite(tree["v"], self)
        try:
            return self._build(tag, content, tree)
        except Exception as error:
            name = tree.get("type", tag)
            why = f"its {name} cannot be rebuilt ({type(error).__name__})"
            if "type" in tree and name not in self._classes:
                why = f"no annotation names its class {name}"
            return self._instead(plain(tree) if tag == "map" else content, why)

    def _build(self, tag: str, content: Any, tree: Json) -> Any:
        if tag == "tuple":
            return tuple(content)
        if tag == "set":
            return set(map(_hashable, content))
        if tag == "map":
            return {_hashable(key): value for key, value in content}
        cls = self._classes[tree["type"]]
        if tag == "root":
            return models.build(cls, {"root": content}, [])
        if tag == "object":
            return models.build(cls, content, tree.get("unset", []))
        return cls(content)

    def _instead(self, stand_in: Any, why: str) -> Any:
        if self.exact:
            raise Unconvertible(why)
        return stand_in


def _hashable(value: Any) -> Any:
    return frozenset(value) if isinstance(value, set) else value


def classes_in(annotation: Any) -> dict[str, Any]:
    """By name, the models and enums that an annotation can hold, with their subclasses."""
    found: dict[str, Any] = {}
    seen: dict[int, Any] = {}
    pending = [annotation]
    for hint in pending:
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        pending += [*typing.get_args(hint), typing.get_origin(hint)]
        if isinstance(hint, enum.Enum):
            pending.append(type(hint))
        elif type(hint).__name__ in ("TypeAliasType", "NewType"):
            pending.append(getattr(hint, "__value__", None) or hint.__supertype__)
        elif isinstance(hint, type):
            is_model = models.field_names(hint) is not None
            if is_model or issubclass(hint, enum.Enum) or models.is_url_type(hint):
                found.setdefault(hint.__name__, hint)
                pending += type.__subclasses__(hint)
            if is_model or hasattr(hint, "__required_keys__"):
                pending += field_hints(hint).values()
    return found


def field_hints(cls: Any) -> dict[str, Any]:
    if models.is_pydantic(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        return typing.get_type_hints(cls)
    except Exception:  # a name that exists only for type checkers
        return {}
