"""A gateway's tools by name, which is how recovery finds their hooks."""

from collections.abc import Mapping
from typing import Any

from wal_gateway.gateway.arguments import Parameters
from wal_gateway.gateway.dispatch import Dispatcher
from wal_gateway.gateway.read_tools import ReadTools
from wal_gateway.gateway.tools import Tool


class Registry:
    def __init__(self) -> None:
        self.tools: dict[str, dict[str, Tool]] = {}
        self.dispatchers: list[Dispatcher] = []
        self.reads = ReadTools()
        self._renamed: dict[str, str] = {}

    def add(self, tool: Tool, *, named_by_user: bool) -> None:
        """Defining a function again replaces it. Two may share a name only on purpose."""
        kind = type(tool.function).__name__
        origin = ".".join(getattr(tool.function, p, kind) for p in ("__module__", "__qualname__"))
        for former in tool.options.formerly:
            if former == tool.name or self._renamed.setdefault(former, tool.name) != tool.name:
                raise ValueError(
                    f"formerly= of {tool.name} names {former!r}, which is its own name or another "
                    "tool's former one. Each old name can have one successor."
                )
        twins = self.tools.setdefault(tool.name, {})
        others = [other for other in twins if other != origin]
        if others and not named_by_user:
            raise ValueError(
                f"{origin} and {others[0]} would both be the tool {tool.name!r}, and share its "
                'rules, keys and hooks. Give each a name: @gateway.tool("area.name").'
            )
        twins.pop(origin, None)
        twins[origin] = tool

    def find(self, name: str) -> Tool | None:
        """By its name, or else by a former one."""
        if twins := self.tools.get(name) or self.tools.get(self._renamed.get(name, "")):
            return max(reversed(twins.values()), key=lambda tool: len(tool.hooks))
        for dispatcher in reversed(self.dispatchers):
            if dispatcher.declares(name):
                return dispatcher.tool(name)
        takers = [dispatcher for dispatcher in self.dispatchers if dispatcher.takes_any_tool]
        return takers[0].tool(name) if len(takers) == 1 else None

    def known_tools(self) -> dict[str, Mapping[str, Mapping[str, Any]] | None]:
        """Each tool's arguments with their schemas; None for one that takes any."""
        known: dict[str, Mapping[str, Mapping[str, Any]] | None] = {}
        for dispatcher in self.dispatchers:
            known.update({name: shape.schemas for name, shape in dispatcher.shapes.items()})
        for name, twins in self.tools.items():
            shape = next(reversed(twins.values())).shape
            assert isinstance(shape, Parameters)
            arguments = {each: shape.schemas.get(each, {}) for each in shape.recorded_names}
            known[name] = None if shape.takes_any_keyword else arguments
        return known
