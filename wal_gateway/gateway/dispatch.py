"""Tools that are reached through one dispatcher, `execute(name, args)`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import attrs

from wal_gateway.errors import BadArguments
from wal_gateway.gateway.arguments import convert_arguments
from wal_gateway.gateway.json_schemas import argument_defaults, argument_types, is_schema
from wal_gateway.gateway.names import checked_name
from wal_gateway.gateway.tools import Hooks, Options, Tool, form_of
from wal_gateway.records import values

Schemas = Mapping[str, Mapping[str, Any]] | Iterable[Mapping[str, Any]]


class Dispatcher:
    def __init__(self, function: Callable[..., Any], schemas: Schemas | None, options: Options):
        self.function, self._options = function, options
        self.form = form_of(function)
        self.signature = inspect.signature(function)
        names = list(self.signature.parameters)
        own = names[1:] if names[:1] in (["self"], ["cls"]) else names
        if len(own) < 2:
            raise TypeError("An executor takes a tool's name and its arguments: (name, args).")
        self.name_parameter, self.args_parameter = own[:2]
        self.needs_more = len(names) > 2
        self.takes_any_tool = schemas is None
        self.shapes = {
            name: Named.of(name, schema, self) for name, schema in _by_name(schemas or {}).items()
        }
        self._hooks: dict[str, Hooks] = {}

    def hooks(self, name: str) -> Hooks:
        return self._hooks.setdefault(checked_name(name, "A tool's name"), Hooks())

    def declares(self, name: str) -> bool:
        return name in self._hooks or name in self.shapes

    def tool(self, name: str) -> Tool:
        shape = self.shapes.get(name) or Named(name, {}, {}, self)
        hooks = self._hooks.get(name) or Hooks()
        return Tool(name, self.function, shape, self._options, hooks, self.form)

    def tool_called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tool:
        name = self.signature.bind(*args, **kwargs).arguments.get(self.name_parameter)
        return self.tool(called_name(name))


def called_name(name: object) -> str:
    try:
        return checked_name(name, "A tool's name")
    except (TypeError, ValueError) as error:
        raise BadArguments(f"No tool ran. {error}") from None


@attrs.frozen
class Named:
    """The shape of a tool whose arguments are one mapping, as a model gives them."""

    name: str
    schemas: Mapping[str, Mapping[str, Any]]
    defaults: Mapping[str, Any]
    dispatcher: Dispatcher | None = None
    result_type: Any = Any
    # The classes that recorded arguments may be rebuilt from.
    all_hints: Any = Any

    @property
    def recorded_names(self) -> list[str]:
        return sorted(self.schemas)

    @property
    def has_hidden_input(self) -> bool:
        return self.dispatcher is not None and self.dispatcher.needs_more

    @classmethod
    def of(cls, name: str, schema: Mapping[str, Any], dispatcher: Dispatcher | None = None) -> Self:
        return cls(name, argument_types(schema), argument_defaults(schema), dispatcher)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """With the schema's defaults, as rules should see them."""
        if self.dispatcher is None:
            (given,) = args
        else:
            arguments = self.dispatcher.signature.bind(*args, **kwargs).arguments
            given = arguments.get(self.dispatcher.args_parameter)
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise BadArguments(
                f"{self.name} did not run: its arguments must be a mapping of names to values, "
                f"not {type(given).__name__}. If they arrive as JSON text, parse them first."
            )
        return {**given, **{name: v for name, v in self.defaults.items() if name not in given}}

    def convert(self, bound: dict[str, Any], more_secret: Sequence[str] = ()) -> values.Json:
        return convert_arguments(self.name, bound, more_secret)

    def rebuild(self, tree: values.Json) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.dispatcher is None or self.dispatcher.needs_more:
            raise values.Unconvertible("its executor takes more than a name and arguments")
        return (self.name, values.restore_exactly(tree, Any)), {}


def _by_name(schemas: Schemas) -> dict[str, Mapping[str, Any]]:
    """Takes JSON Schemas by name, or the tool lists of OpenAI, Anthropic and MCP."""
    if isinstance(schemas, Mapping):
        found = dict(schemas)
    else:
        found = {}
        for listed in schemas:
            tool = listed.get("function", listed)
            keys = (key for key in ("parameters", "input_schema", "inputSchema") if key in tool)
            found[tool["name"]] = tool.get(next(keys, None)) or {}
    for name, schema in found.items():
        if not is_schema(schema):
            raise TypeError(
                f"schemas= has no JSON Schema for {name!r}. Give one such as "
                '{"type": "object", "properties": {"amount": {"type": "number"}}}.'
            )
    return found
