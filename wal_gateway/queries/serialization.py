"""Converts the answers of queries to JSON and back.

An answer is made of attrs classes, lists, dictionaries and scalars. `Any` stands for a value that
is JSON already. A field whose default is None is left out while it is None, and a name such as
`from_` loses its underscore. The classes in a union must differ in a required field or a `Literal`.
A class with a `to_json` method is written by that.
"""

import base64
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.preconf.json import make_converter

T = TypeVar("T")


def json_name(field: "attrs.Attribute[Any]") -> str:
    return field.name.removesuffix("_")


def _overrides(kind: type) -> dict[str, Any]:
    return {
        field.name: override(rename=json_name(field), omit_if_default=field.default is None)
        for field in attrs.fields(attrs.resolve_types(kind))
    }


_converter = make_converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})
_converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
_converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
_converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text))
# A whole number stays one, so that both sides print the same.
_converter.register_structure_hook(float, lambda number, _: number)


@_converter.register_unstructure_hook_factory(attrs.has)
def _writer(kind: type) -> Callable[[Any], Any]:
    own = getattr(kind, "to_json", None)
    return own or make_dict_unstructure_fn(kind, _converter, **_overrides(kind))


@_converter.register_structure_hook_factory(attrs.has)
def _reader(kind: type) -> Callable[[Any, Any], Any]:
    return make_dict_structure_fn(kind, _converter, **_overrides(kind))


def to_json(answer: object) -> Any:
    """An answer, or a list or dictionary that holds answers, as `json.dumps` takes it."""
    if isinstance(answer, list | tuple):
        return [to_json(each) for each in answer]
    if isinstance(answer, dict):
        return {name: to_json(each) for name, each in answer.items()}
    return _converter.unstructure(answer)


def from_json(data: Any, kind: type[T]) -> T:
    """Unknown fields are ignored, since a newer service may add some."""
    return _converter.structure(data, kind)
