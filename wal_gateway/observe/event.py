"""An event as observers get it. Inside the package it travels as its JSON object."""

import itertools
import operator
from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin

import attrs

from wal_gateway.errors import GatewayError

SCHEMA_VERSION = 1

Json = dict[str, Any]


class MalformedEvent(GatewayError):
    """Something that should be an event, or a file of them, is not."""


class SlowSubscriber(GatewayError):
    """The subscriber fell too far behind. Subscribing again with `after=` loses nothing."""

    def __init__(self, message: str, *, after: int = 0) -> None:
        super().__init__(message)
        self.after = after


def _keys_only(values: Mapping[str, Any]) -> str:
    return repr(sorted(values))


@attrs.define
class Event:
    """The view of one record that is safe to share. docs/events.md describes each attribute."""

    schema_version: int
    event_id: int
    unix_millis: int
    severity: str
    component: str
    family: str
    origin: str
    correlation: dict[str, str]
    duration_millis: int | None
    retry_count: int
    result_code: str | None
    reason_code: str | None
    redaction_flags: list[str]
    fields: Json = attrs.field(repr=_keys_only)
    # Top-level keys that this version does not know.
    extensions: Json = attrs.field(factory=dict, repr=_keys_only)

    @classmethod
    def from_json(cls, event: object) -> "Event":
        """From the object that `json.loads` gives for one line of a journal."""
        try:
            return cls._of(checked(event))
        except MalformedEvent as error:
            raise MalformedEvent(f"This is not an event: {error}.") from None

    @classmethod
    def _of(cls, known_good: Json) -> "Event":
        made = cls(*_values_of(known_good))
        # Other observers share the original.
        made.correlation, made.fields = dict(made.correlation), dict(made.fields)
        made.redaction_flags = list(made.redaction_flags)
        if len(known_good) > len(_KEYS):
            made.extensions = {k: v for k, v in known_good.items() if k not in _KEYS}
        return made

    def to_json(self) -> Json:
        return {key: getattr(self, key) for key in _KEYS} | self.extensions


@attrs.frozen
class MissingEvents:
    """Retention has removed the records from `first` to `last`, both included."""

    first: int
    last: int


def _types_in(hint: Any) -> tuple[type, ...]:
    return get_args(hint) if isinstance(hint, UnionType) else (get_origin(hint) or hint,)


# The keys of an event's JSON object, each with the types that its value may have.
_KEYS = {f.name: _types_in(f.type) for f in attrs.fields(Event) if f.name != "extensions"}
_values_of = operator.itemgetter(*_KEYS)
_SHAPES = frozenset(itertools.product(*_KEYS.values()))


def checked(event: Any) -> Json:
    try:
        values = _values_of(event)
    except (KeyError, TypeError):
        values = ()
    if tuple(map(type, values)) not in _SHAPES or values[0] > SCHEMA_VERSION:
        raise MalformedEvent(_what_is_wrong(event))
    good: Json = event
    return good


def _what_is_wrong(event: object) -> str:
    if not isinstance(event, dict):
        return "it is not a JSON object"
    version = event.get("schema_version")
    if type(version) is int and version > SCHEMA_VERSION:
        return f"it has schema_version {version}, and this wal-gateway reads up to {SCHEMA_VERSION}"
    key = next(key for key, types in _KEYS.items() if type(event.get(key, ...)) not in types)
    return f"its {key} is missing or of the wrong type"
