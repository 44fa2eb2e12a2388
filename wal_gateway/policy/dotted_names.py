"""The values that a dotted name such as `order.items` stands for in a call's arguments."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# So that text in place of a mapping does not go unseen.
NO_FIELDS = object()


def values_at(args: Mapping[str, Any], paths: Iterable[tuple[str, ...]]) -> list[Any]:
    return [value for path in paths for value in _below(args, path) if value is not None]


def _below(value: Any, path: tuple[str, ...]) -> Iterator[Any]:
    """The values at a dotted name. A list on the way stands for each of its items."""
    if not path:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _below(item, path)
    elif isinstance(value, Mapping):
        if path[0] in value:
            yield from _below(value[path[0]], path[1:])
        if len(path) > 1 and (dotted := ".".join(path)) in value:
            yield value[dotted]
    elif value is not None:
        yield NO_FIELDS
