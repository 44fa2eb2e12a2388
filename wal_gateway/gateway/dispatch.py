"""Tools that are reached through one dispatcher, `execute(name, args)`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from wal_gateway.errors import BadArguments
from wal_gateway.gateway.arguments import MappingArguments
from wal_gateway.gateway.json_schemas import is_schema, required_if_closed
from wal_gateway.gateway.names import checked_name
from wal_gateway.gateway.tools import Hooks, Options, Tool, form_of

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
            name: self._shape(name, schema) for name, schema in _by_name(schemas or {}).items()
        }
        self._hooks: dict[str, Hooks] = {}

    def hooks(self, name: str) -> Hooks:
        return self._hooks.setdefault(checked_name(name, "A tool's name"), Hooks())

    def declares(self, name: str) -> bool:
        return name in self._hooks or name in self.shapes

    def tool(self, name: str) -> Tool:
        shape = self.shapes.get(name) or self._shape(name, {})
        hooks = self._hooks.get(name) or Hooks()
        return Tool(name, self.function, shape, self._options, hooks, self.form)

    def tool_called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tool:
        name = self.signature.bind(*args, **kwargs).arguments.get(self.name_parameter)
        return self.tool(called_name(name))

    def _shape(self, name: str, schema: Mapping[str, Any]) -> MappingArguments:
        return MappingArguments.of(
            name,
            schema,
            pick=self._pick,
            has_hidden_input=self.needs_more,
            required=required_if_closed(schema),
        )

    def _pick(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.signature.bind(*args, **kwargs).arguments.get(self.args_parameter)


def called_name(name: object) -> str:
    try:
        return checked_name(name, "A tool's name")
    except (TypeError, ValueError) as error:
        raise BadArguments(f"No tool ran. {error}") from None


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
