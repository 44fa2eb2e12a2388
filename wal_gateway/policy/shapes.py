"""The shapes that values in a rule file take. Each reads a node and states its own JSON Schema."""

import contextlib
import datetime
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Protocol

import attrs

from wal_gateway import durations
from wal_gateway.policy.diagnostics import Position, Problems, look_alike
from wal_gateway.policy.document import Items, Node, Pairs, Refused, Scalar
from wal_gateway.text import closest, did_you_mean, listed

Schema = dict[str, Any]

_INTEGER = re.compile(r"[-+]?[0-9]{1,1000}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_CURLY_QUOTED = re.compile(r"[\xab\u2018-\u201f]")
_LONGEST_SECONDS = 3650 * 86400


class BadScalar(ValueError):
    """Its arguments are what is wrong with a scalar, and the remedy."""


class Shape(Protocol):
    def read(self, node: Node, name: str, problems: Problems) -> Any:
        """The value of the key `name`, or None once a problem has been reported."""

    def schema(self) -> Schema: ...


@attrs.frozen(eq=False, repr=False)
class Value:
    """A scalar. `convert` raises BadScalar."""

    what: str
    json: Schema
    convert: Callable[[Scalar], Any]

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        if not isinstance(node, Scalar) or node.is_null:
            return _mismatch(node, name, self.what, problems)
        try:
            return self.convert(node)
        except BadScalar as wrong:
            problems.add(node.position, *wrong.args)
            return None

    def schema(self) -> Schema:
        return self.json


@attrs.frozen(eq=False, repr=False)
class ListOf:
    """A list. Where `or_one`, it is never empty, and a single item may stand without brackets."""

    item: Shape
    or_one: bool = False
    may_be_empty: bool = True

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        if self.or_one and not isinstance(node, Items):
            node = Items(node.position, [node])
        if not isinstance(node, Items):
            return _mismatch(node, name, "a list, each entry starting with `- `", problems)
        if not node.items and not self.may_be_empty:
            message = f"`{name}` is an empty list, which nothing matches"
            problems.add(node.position, message, "Add an item, or remove the key.")
        values = (self.item.read(item, name, problems) for item in node.items)
        return tuple(value for value in values if value is not None)

    def schema(self) -> Schema:
        item = self.item.schema()
        array = {"type": "array", "items": item, "minItems": int(not self.may_be_empty)}
        return {"anyOf": [item, array]} if self.or_one else array


@attrs.frozen(eq=False, repr=False)
class Key:
    shape: Shape
    description: str
    required: bool = False


class Entry(dict[str, Any]):
    """What a mapping held. `sound` is false if anything in it was wrong."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.keys_at: dict[str, Position] = {}
        self.sound = True

    def text(self, key: str) -> str | None:
        return self[key].text if key in self else None

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(scalar.text for scalar in self.get(key, ()))


@attrs.frozen(eq=False, repr=False)
class Struct:
    """A mapping with fixed keys, which has exactly one of the keys in `one_of`."""

    what: str
    keys: Mapping[str, Key]
    one_of: tuple[str, ...] = ()
    # Words that people bring from elsewhere -> our key.
    synonyms: Mapping[str, str] = attrs.field(factory=dict)

    def read(self, node: Node, name: str, problems: Problems) -> Entry | None:
        if not isinstance(node, Pairs):
            wanted = f"{self.what}, with keys such as {listed(list(self.keys)[:3], 'and')}"
            _mismatch(node, name, wanted, problems)
            return None
        entry, known, meant = Entry(node.position), len(problems), set()
        for key, value in node.pairs:
            if key.text not in self.keys:
                meant.add(self._unknown(key, problems))
                continue
            entry.keys_at[key.text] = key.position
            read = self.keys[key.text].shape.read(value, key.text, problems)
            if read is not None:
                entry[key.text] = read
        self._check_presence(entry, meant, problems)
        entry.sound = len(problems) == known and len(entry) == len(node.pairs)
        return entry

    def _unknown(self, key: Scalar, problems: Problems) -> str | None:
        meant = self.synonyms.get(key.text.casefold()) or closest(key.text, self.keys)
        suggestion = did_you_mean(meant or key.text, self.keys)
        problems.add(key.position, f"`{key.text}` is not a key of {self.what}", suggestion)
        return meant

    def _check_presence(self, entry: Entry, meant: set[str | None], problems: Problems) -> None:
        for name, key in self.keys.items():
            if key.required and name not in entry.keys_at and name not in meant:
                suggestion = f"Add `{name}:`. {key.description}"
                problems.add(entry.position, f"{self.what} needs `{name}`", suggestion)
        chosen = [name for name in entry.keys_at if name in self.one_of]
        if self.one_of and not chosen and meant.isdisjoint(self.one_of):
            problems.add(entry.position, f"{self.what} needs {listed(self.one_of)}", "Add one.")
        for extra in chosen[1:]:
            message = f"{self.what} cannot have both `{chosen[0]}` and `{extra}`"
            problems.add(entry.keys_at[extra], message, "Keep one of them.")

    def schema(self) -> Schema:
        schema = {
            "type": "object",
            "properties": {
                name: {"description": key.description, **key.shape.schema()}
                for name, key in self.keys.items()
            },
            "required": [name for name, key in self.keys.items() if key.required],
            "additionalProperties": False,
        }
        if self.one_of:
            schema["oneOf"] = [{"required": [name]} for name in self.one_of]
        return schema


@attrs.frozen(eq=False, repr=False)
class MapOf:
    """A mapping whose keys the author chooses."""

    what: str
    key: Value
    value: Shape

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        if not isinstance(node, Pairs) or not node.pairs:
            return _mismatch(node, name, self.what, problems)
        pairs = [
            (self.key.read(key, name, problems), self.value.read(value, key.text, problems))
            for key, value in node.pairs
        ]
        return [pair for pair in pairs if None not in pair]

    def schema(self) -> Schema:
        return {
            "type": "object",
            "minProperties": 1,
            "propertyNames": self.key.schema(),
            "additionalProperties": self.value.schema(),
        }


@attrs.frozen(eq=False, repr=False)
class ValueOrMap:
    """A mapping, or a single value that stands without a key."""

    map: MapOf

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        shape = self.map if isinstance(node, Pairs) else self.map.value
        return shape.read(node, name, problems)

    def schema(self) -> Schema:
        return {"anyOf": [self.map.value.schema(), self.map.schema()]}


class Data:
    """A mapping of any values, typed as JSON would type them."""

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        if not isinstance(node, Pairs):
            return _mismatch(node, name, "a mapping, such as `{amount: 250}`", problems)
        return value_of(node)

    def schema(self) -> Schema:
        return {"type": "object"}


class AnyData:
    """Any value, typed as JSON would type it. It is read into a tuple of one, as it may be null."""

    def read(self, node: Node, name: str, problems: Problems) -> Any:
        return (value_of(node),)

    def schema(self) -> Schema:
        return {}


def text(
    what: str,
    pattern: str = r"\S",
    remedy: str = "",
    longest: int = 1024,
    *,
    is_name: bool = False,
    is_pattern: bool = False,
) -> Value:
    """Text in which `pattern` is found. It is read as a Scalar, which keeps its position."""

    def convert(node: Scalar) -> Scalar:
        if not node.text.strip():
            raise BadScalar(f"{what} cannot be empty", "Fill it in, or remove it.")
        if len(node.text) > longest:
            raise BadScalar(f"{what} is longer than {longest:,} characters", "Shorten it.")
        if re.search("[\0\ud800-\udfff]", node.text):
            raise BadScalar(f"{what} holds a NUL or half of a surrogate pair", "Remove the escape.")
        if is_name and not node.text.isprintable():
            raise BadScalar(f"`{node.text}` holds an invisible character", "Type it again.")
        if (is_name or is_pattern) and node.style is None and _CURLY_QUOTED.match(node.text):
            raise BadScalar(
                f"`{node.text}` has curly quotes, which YAML takes as part of the text",
                "Type straight quotes instead, or around them if they are meant.",
            )
        if not re.search(pattern.replace("$", r"\Z"), node.text):
            odd = look_alike(node.text)
            raise BadScalar(f"`{node.text}` is not {what}", f"Retype {odd}." if odd else remedy)
        return node

    # An editor takes an unquoted 404 or true for a number or a boolean. Here they are text.
    json = {"type": ["string", "number", "boolean"], "pattern": pattern, "maxLength": longest}
    return Value(what, json, convert)


def choice(*choices: Any, remedy: str | None = None) -> Value:
    written = {str(each).lower(): each for each in choices}

    def convert(node: Scalar) -> Any:
        if node.text.lower() not in written:
            odd = look_alike(node.text)
            advice = f"Retype {odd}." if odd else did_you_mean(node.text, written, remedy)
            raise BadScalar(f"`{node.text}` is not {listed(written)}", advice)
        return written[node.text.lower()]

    return Value(listed(written), {"enum": list(choices)}, convert)


def _seconds(node: Scalar) -> float:
    if (seconds := durations.seconds_in(node.text)) is None:
        raise BadScalar(f"`{node.text}` is not a duration", durations.REMEDY)
    if not 0.001 <= seconds <= _LONGEST_SECONDS:
        raise BadScalar(f"the duration `{node.text}` is out of range", "Use 1ms to 3650d.")
    return round(seconds, 3)


def _amount(node: Scalar) -> Decimal:
    if not re.fullmatch(r"[0-9][0-9_]{0,60}(\.[0-9]{1,60})?([eE][-+]?[0-9]{1,2})?", node.text):
        remedy = "Write digits with no sign, unit or comma, such as `1500` or `99.95`."
        raise BadScalar(f"`{node.text}` is not a number of 0 or more", remedy)
    return Decimal(node.text.replace("_", ""))


def _moment(node: Scalar) -> datetime.datetime:
    with contextlib.suppress(ValueError):
        if (moment := datetime.datetime.fromisoformat(node.text)).tzinfo is not None:
            return moment
    raise BadScalar(
        f"`{node.text}` is not a time with a zone", "Write it like `2030-01-31T09:00:00Z`."
    )


def or_expression(plain: Value, expression: Value, sign: str) -> Value:
    """Text in which the pattern `sign` is found is an expression. Any other must be `plain`."""

    def convert(node: Scalar) -> Any:
        return (expression if re.search(sign, node.text) else plain).convert(node)

    json = {"anyOf": [plain.json, {**expression.json, "type": "string", "pattern": sign}]}
    return Value(f"{plain.what}, or {expression.what}", json, convert)


MOMENT = Value("a time", {"type": "string", "format": "date-time"}, _moment)
DURATION = Value("a duration", {"type": "string", "pattern": durations.PATTERN}, _seconds)
AMOUNT = Value("a number", {"type": "number", "minimum": 0}, _amount)


def value_of(node: Node) -> Any:
    if isinstance(node, Pairs):
        return {key.text: value_of(value) for key, value in node.pairs}
    if isinstance(node, Items):
        return [value_of(item) for item in node.items]
    if isinstance(node, Refused) or node.is_null:
        return None
    if node.style is not None:
        return node.text
    if node.text.lower() in ("true", "false"):
        return node.text.lower() == "true"
    if _INTEGER.fullmatch(node.text):
        return int(node.text)
    if _NOT_FINITE.fullmatch(node.text):
        return float(node.text.replace(".", ""))
    return float(node.text) if _FLOAT.fullmatch(node.text) else node.text


def _mismatch(node: Node, name: str, wanted: str, problems: Problems) -> None:
    if isinstance(node, Refused):
        return
    suggestion = f"Write {wanted}."
    if isinstance(node, Scalar):
        found = "has no value" if node.is_null else "cannot be text"
    else:
        found = "cannot be a list" if isinstance(node, Items) else "cannot be this mapping"
        if node.position.text[node.position.column - 1 :].startswith(("{", "[")):
            suggestion += " Text that starts with a bracket needs quotes."
    problems.add(node.position, f"{f'`{name}`' if name else 'the file'} {found}", suggestion)
