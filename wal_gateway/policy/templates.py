"""`target=` and `key=`: text made from a call's arguments."""

import decimal
import enum
import inspect
import re
import string
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from wal_gateway.errors import BadArguments
from wal_gateway.records import values
from wal_gateway.records.values.tags import SCALARS
from wal_gateway.text import did_you_mean

_FIELD = re.compile(r"([^.\[\]]+)((?:\.[^\W_]\w*|\[[^\]]+\])*)")
_STEP = re.compile(r"\.(\w+)|\[([^\]]+)\]")
_PRINTABLE_TYPES = (str, int, float, *(kind for each in SCALARS.values() for kind in each.types))


class Template:
    """A format string, or a function that is given the arguments that it names."""

    def __init__(self, spec: str | Callable[..., object], *, option: str, tool: str) -> None:
        self._spec, self._option, self._tool = spec, option, tool
        self._takes_all = False
        if callable(spec):
            parameters = inspect.signature(spec).parameters.values()
            self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
            self.fields = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
        elif isinstance(spec, str) and spec:
            try:
                self._parts = _parse(spec)
            except ValueError as error:
                raise ValueError(
                    f"{option}= of {tool} is not a valid template: {error}. Name a parameter, "
                    "as in {order_id} or {order.id}."
                ) from None
            self.fields = fields_of(spec)
        else:
            raise TypeError(f"{option}= is a format string or a function.")

    def check(self, names: Collection[str], secret: Collection[str]) -> None:
        for field in self.fields:
            if field not in names:
                raise ValueError(
                    f"{self._option}= uses {field!r}, and {self._tool} has no such parameter. "
                    + did_you_mean(field, names, "Correct it, or remove it.")
                )
            if field in secret and self._option == "target":
                raise ValueError(
                    f"target= would store the secret parameter {field!r} in the clear."
                )

    def render(self, bound: Mapping[str, Any]) -> str | None:
        """None if a function says that this call has no key, or no target."""
        try:
            if not callable(self._spec):
                return "".join(self._render_part(bound, *part) for part in self._parts)
            wanted = bound if self._takes_all else {name: bound[name] for name in self.fields}
            made = self._spec(**wanted)
            return None if made is None else self._text(made)
        except Exception as error:
            # Another's message could quote a value.
            cause = error if isinstance(error, values.Unconvertible) else type(error).__name__
            raise BadArguments(
                f"{self._tool} did not run: its {self._option} cannot be made from these "
                f"arguments ({cause}). It needs {', '.join(self.fields) or 'them all'}."
            ) from None

    def _render_part(
        self, value: Any, literal: str, path: list[str], style: str, conversion: str | None
    ) -> str:
        if not path:
            return literal
        for step in path:
            if isinstance(value, Sequence) and step.isdecimal():
                value = value[int(step)]
            else:
                value = value[step] if isinstance(value, Mapping) else getattr(value, step)
        if self._option == "key" and value is None and len(self.fields) == 1:
            raise values.Unconvertible(f"{path[0]} is None, which would be one key for all calls")
        if style or conversion:
            return literal + format(string.Formatter().convert_field(value, conversion), style)
        return literal + self._text(value)

    def _text(self, value: Any) -> str:
        """Equal values give equal text in every process: 20.0 as 20, and a set in order."""
        if type(value) is str:
            return value
        if isinstance(value, enum.Enum):
            return self._text(value.value)
        if isinstance(value, float | decimal.Decimal):
            number = decimal.Decimal(str(value))
            if number.is_finite() and abs(number.adjusted()) < 100:
                digits = format(number, "f")
                return digits.rstrip("0").rstrip(".") if "." in digits else digits
        if value is None or isinstance(value, _PRINTABLE_TYPES):
            return str(value)
        tree = values.to_tree(value)
        if self._option == "key":
            return values.canonical(tree).decode()
        shown = values.displayable(tree)
        return shown if isinstance(shown, str) else values.dump(shown).decode()


def fields_of(template: str) -> list[str]:
    """The arguments that a format string names. Raises ValueError."""
    return [path[0] for _, path, _, _ in _parse(template) if path]


def _parse(template: str) -> list[tuple[str, list[str], str, str | None]]:
    parts = []
    for literal, field, style, conversion in string.Formatter().parse(template):
        path = []
        if field is not None:
            found = _FIELD.fullmatch(field)
            if found is None or found[1].isdecimal():
                raise ValueError(f"`{{{field}}}` does not name an argument")
            path = [found[1], *(dotted or keyed for dotted, keyed in _STEP.findall(found[2]))]
        parts.append((literal, path, style or "", conversion))
    return parts
