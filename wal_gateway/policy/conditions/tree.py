"""CEL syntax trees, to and from the protocol buffers of `cel.expr.ParsedExpr`.

The evaluator offers its trees only in that form. Reading these few messages here spares every
user a dependency on protobuf and on generated classes.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Literal

import attrs

Kind = Literal["constant", "name", "select", "has", "call", "method", "list", "map", "loop"]
_Fields = dict[int, list[Any]]

_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"
_LOOP_PARTS = (2, 4, 5, 6, 7)  # the range, the first value, the condition, the step, the result


@attrs.frozen
class Expr:
    """A method's first child is its receiver; a map's children are keys and values in turn."""

    kind: Kind
    # The identifier, the field, the function, or a loop's variable.
    name: str = ""
    children: tuple["Expr", ...] = ()
    # A constant's value, or the name of a loop's accumulator.
    value: Any = None
    # Where it is in the source, in characters.
    offset: int = 0
    encoded_constant: bytes = b""

    def walk(self) -> Iterator["Expr"]:
        yield self
        for child in self.children:
            yield from child.walk()


def constant(value: str | int | float | None, offset: int = 0) -> Expr:
    if isinstance(value, float):
        encoded = bytes([5 << 3 | 1]) + struct.pack("<d", value)
    elif isinstance(value, str):
        encoded = _field(6, value.encode())
    elif value is None:
        encoded = _field(1, 0)
    else:
        encoded = _field(2 if isinstance(value, bool) else 3, value % 2**64)
    return Expr("constant", value=value, offset=offset, encoded_constant=encoded)


def with_children(
    tree: Expr, bound: frozenset[str], change: Callable[[Expr, frozenset[str]], Expr]
) -> Expr:
    """`change` is given each child, and the loop variables that are in scope there."""
    inside = bound | {tree.name, tree.value} if tree.kind == "loop" else bound
    children = (change(each, inside if at > 1 else bound) for at, each in enumerate(tree.children))
    return attrs.evolve(tree, children=tuple(children))


def decode(serialised: bytes) -> Expr:
    parsed = _fields(_fields(serialised)[2][0])
    positions = map(_fields, _fields(parsed[3][0])[4])
    return _decode(parsed[2][0], {sum(entry[1]): sum(entry[2]) for entry in positions})


def encode(tree: Expr) -> bytes:
    return _field(1, _TYPE_URL) + _field(2, _field(2, _encode(tree, count(1))))


def text_constant(text: str) -> bytes:
    return _field(6, text.encode())


def _decode(data: bytes, offsets: dict[int, int]) -> Expr:
    fields = _fields(data)
    offset = offsets.get(sum(fields.pop(2, ())), 0)
    [(number, [body])] = fields.items()
    parts = _fields(body)

    def node(kind: Kind, name: list[bytes], children: list[bytes], value: Any = None) -> Expr:
        decoded = tuple(_decode(child, offsets) for child in children)
        return Expr(kind, b"".join(name).decode(), decoded, value, offset)

    match number:
        case 3:
            return Expr("constant", value=_constant(parts), offset=offset, encoded_constant=body)
        case 4:
            return node("name", parts[1], [])
        case 5:
            return node("has" if any(parts[3]) else "select", parts[2], parts[1])
        case 6:
            return node("method" if parts[1] else "call", parts[2], parts[1] + parts[3])
        case 7:
            return node("list", [], parts[1])
        case 8:
            entries = map(_fields, parts[2])
            return node("map", parts[1], [part for each in entries for part in each[3] + each[4]])
    return node("loop", parts[1], [parts[n][0] for n in _LOOP_PARTS], parts[3][0].decode())


def _constant(fields: _Fields) -> Any:
    [(number, [value])] = fields.items()
    match number:
        case 1:
            return None
        case 2:
            return bool(value)
        case 3:
            return value - (value >> 63 << 64)
        case 5:
            return struct.unpack("<d", value)[0]
        case 6:
            return value.decode()
    return value


def _encode(tree: Expr, ids: Iterator[int]) -> bytes:
    name, children = tree.name.encode(), [_encode(child, ids) for child in tree.children]
    parts: list[tuple[int, bytes | int]]
    match tree.kind:
        case "constant":
            return _field(2, next(ids)) + _field(3, tree.encoded_constant)
        case "name":
            number, parts = 4, [(1, name)]
        case "select" | "has":
            number, parts = 5, [(1, children[0]), (2, name), (3, tree.kind == "has")]
        case "call":
            number, parts = 6, [(2, name), *((3, child) for child in children)]
        case "method":
            number, parts = 6, [(1, children[0]), (2, name), *((3, each) for each in children[1:])]
        case "list":
            number, parts = 7, [(1, child) for child in children]
        case "map":
            pairs = zip(children[::2], children[1::2], strict=True)
            number = 8
            parts = [(2, _field(1, next(ids)) + _field(3, k) + _field(4, v)) for k, v in pairs]
        case "loop":
            number = 9
            parts = [(1, name), (3, tree.value.encode()), *zip(_LOOP_PARTS, children, strict=True)]
    return _field(2, next(ids)) + _field(number, b"".join(_field(*part) for part in parts))


def _fields(data: bytes) -> _Fields:
    fields: _Fields = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value: Any
        if tag & 7 == 0:
            value, at = _read_varint(data, at)
        else:
            size, at = _read_varint(data, at) if tag & 7 == 2 else (8, at)
            value, at = data[at : at + size], at + size
        fields[tag >> 3].append(value)
    return fields


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] > 127:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
