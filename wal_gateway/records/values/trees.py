"""From a Python value to its tree, by runtime type. What has no exact form is refused."""

import enum
import hashlib
import math
from collections.abc import Mapping
from typing import Any

from wal_gateway.records.values import models
from wal_gateway.records.values.tags import SCALARS, TAG, Json, Unconvertible
from wal_gateway.records.values.views import canonical

MAX_DEPTH = 128
MAX_SIZE = 64 * 2**20
_EXACT_BELOW = 2**53
# What a value costs beside its text. 16 MiB of `0,` are 8 Mi values, and must fit.
_VALUE_COST = 4
# Shared parts from this size are converted once, or `x = [x, x]` would take exponential time.
_SHARED_FROM = 256
_CHUNK = 2**20
_CONTROLS = bytes(set(range(32)) - set(b"\b\t\n\f\r"))


def to_tree(value: object) -> Json:
    return Converter().tree(value)


def secret_tree(value: object) -> Json:
    if models.is_secret_type(type(value)):
        return to_tree(value)
    return {TAG: "secret", "v": hashlib.sha256(canonical(to_tree(value))).hexdigest()}


class Converter:
    """All that one converter is given counts against one limit of size."""

    def __init__(self) -> None:
        self._room = MAX_SIZE
        self._open: set[int] = set()
        self._shared: dict[tuple[int, int], tuple[object, Json, int]] = {}

    def tree(self, value: object) -> Json:
        try:
            return self._convert(value)
        except RecursionError:
            raise Unconvertible("it nests deeper than this thread's stack allows") from None

    def _convert(self, value: Any) -> Json:
        kind = type(value)
        self._room -= len(value) + _VALUE_COST if kind is str else _VALUE_COST
        if kind is str and self._room >= 0 and not (value.isascii() and value.isprintable()):
            self._room -= _bytes_beyond_length(value)
        if self._room < 0:
            raise _too_large()
        if kind is str:
            return value if value.isascii() or _is_unicode(value) else self._scalar("str", value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if abs(value) < _EXACT_BELOW else self._scalar("int", value)
        if kind is float:
            exact = abs(value) < _EXACT_BELOW and (value or math.copysign(1, value) > 0)
            return value if exact else self._scalar("float", value)
        return self._nested(value)

    def _scalar(self, tag: str, value: Any) -> Json:
        return {TAG: tag, "v": self._convert(SCALARS[tag].write(value))}

    def _nested(self, value: Any) -> Json:
        identity, depth, room = id(value), len(self._open), self._room
        if self._shared and (shared := self._shared.get((identity, depth))):
            self._room -= shared[2]
            if self._room < 0:
                raise _too_large()
            return shared[1]
        if identity in self._open:
            raise Unconvertible("it holds itself")
        if depth > MAX_DEPTH:
            raise Unconvertible(f"it nests more than {MAX_DEPTH} levels deep")
        self._open.add(identity)
        if type(value) is list:
            tree = list(map(self._convert, value))
        else:
            tree = self._mapping(value) if type(value) is dict else self._other(value)
        self._open.remove(identity)
        if room - self._room >= _SHARED_FROM:
            self._shared[identity, depth] = (value, tree, room - self._room)
        return tree

    def _mapping(self, mapping: Mapping[Any, Any]) -> Json:
        convert = self._convert
        tree: dict[str, Json] = {}
        pairs: list[list[Json]] | None = None
        for key, value in mapping.items():
            key = convert(key)
            if pairs is None and (type(key) is not str or key == TAG):
                pairs = [list(pair) for pair in tree.items()]
            if pairs is None:
                tree[key] = convert(value)
            else:
                pairs.append([key, convert(value)])
        return tree if pairs is None else {TAG: "map", "v": pairs}

    def _other(self, value: Any) -> Json:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return {TAG: "enum", "type": kind.__name__, "v": self._convert(value.value)}
        if models.is_secret_type(kind):
            return secret_tree(value.get_secret_value())
        if (names := models.field_names(kind)) is not None:
            return self._model(value, names)
        for base, exact in _EXACT_COPIES:
            if isinstance(value, base):
                return self._convert(exact(value))
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, tuple):
            return {TAG: "tuple", "v": list(map(self._convert, value))}
        if isinstance(value, set | frozenset):
            return {TAG: "set", "v": sorted(map(self._convert, value), key=canonical)}
        for tag, scalar in SCALARS.items():
            if isinstance(value, scalar.types):
                return self._scalar(tag, value)
        if models.is_url_type(kind):
            return {TAG: "url", "type": kind.__name__, "v": self._convert(str(value))}
        if hasattr(kind, "__next__") or hasattr(kind, "__anext__"):
            raise Unconvertible(
                f"it holds an iterator ({kind.__name__}), which reading would use up"
            )
        raise Unconvertible(f"it holds a {kind.__name__}, which has no exact JSON form")

    def _model(self, model: Any, names: tuple[str, ...]) -> Json:
        kind, fields = type(model), models.fields_of(model, names)
        if models.is_root_model(kind):
            return {TAG: "root", "type": kind.__name__, "v": self._convert(fields["root"])}
        tree = {TAG: "object", "type": kind.__name__, "v": self._mapping(fields)}
        # A tool that sends only the fields that were set must do the same when it is resumed.
        if models.is_pydantic(kind) and (unset := set(names) - model.model_fields_set):
            tree["unset"] = sorted(unset)
        return tree


# A subclass is read through its base's own methods, whatever it overrides.
_EXACT_COPIES: tuple[tuple[type, Any], ...] = (
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (list, list.copy),
)


def _bytes_beyond_length(text: str) -> int:
    """As JSON in UTF-8, where a control character takes six. It never copies all of a long text."""
    extra = 0
    for start in range(0, len(text), _CHUNK):
        chunk = text[start : start + _CHUNK]
        data = chunk.encode("utf-8", "surrogatepass")
        extra += len(data) - len(chunk) + 5 * (len(data) - len(data.translate(None, _CONTROLS)))
    return extra


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _too_large() -> Unconvertible:
    return Unconvertible(f"it takes the call past the limit of {MAX_SIZE // 2**20} MiB")
