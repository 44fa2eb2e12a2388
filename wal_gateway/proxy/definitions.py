"""What the log and the policy say of the server's tools: which have changed, and which to hide."""

import json
import logging
import threading
from collections.abc import Iterable

import attrs

from wal_gateway.authority.definition_messages import ListedTool, ReviewTools
from wal_gateway.authority.definitions import sha256_of
from wal_gateway.gateway.adapter import Adapter
from wal_gateway.gateway.names import checked_name
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.proxy.jsonrpc import Json

# What a model or a person reads of a tool, or a client acts on.
_PARTS = ("title", "description", "inputSchema", "outputSchema", "annotations")
_BATCH = 500

_log = logging.getLogger("wal_gateway")


def definition_of(tool: Json) -> str:
    parts = {part: tool[part] for part in _PARTS if tool.get(part) is not None}
    return json.dumps(parts, sort_keys=True, separators=(",", ":"))


class Definitions:
    """Tools have the server's own names here. `entry` is one of the proxy's run."""

    def __init__(self, guard: Adapter, entry: int, server: str) -> None:
        self._guard, self._entry, self._prefix = guard, entry, f"{server}."
        # As each tool was last listed for the client, and as the client was last shown it.
        self._listed: dict[str, ListedTool] = {}
        self._shown: dict[str, ListedTool] = {}
        self._hidden: set[str] = set()
        # An acceptance is never taken back, so a call of such a tool need not ask again.
        self._accepted: dict[str, ListedTool] = {}
        self._warned: set[str] = set()
        self._listing = threading.Lock()

    def to_show(self, tools: list[tuple[str, str]]) -> set[str]:
        """Record these names and definitions, and give the names that the client is to get."""
        listed = [self._tool(*tool) for tool in tools if self._can_be_called(tool[0])]
        names = {tool.name for tool in listed}
        with self._listing:
            hidden = self._review(listed)[1]
            self._listed |= {tool.name: tool for tool in listed}
            self._shown |= {tool.name: tool for tool in listed if tool.name not in hidden}
            self._hidden = (self._hidden - names) | hidden
        return {name.removeprefix(self._prefix) for name in names - hidden}

    def is_changed(self, name: str, definition: str | None) -> bool:
        """A server cannot show the client one definition and the proxy another: both count."""
        if not self._can_be_called(name):
            return False
        now = None if definition is None else self._tool(name, definition)
        tools = [*dict.fromkeys(filter(None, (now, self._shown.get(self._prefix + name))))]
        if all(self._accepted.get(tool.name) == tool for tool in tools):
            return False
        return bool(self._review(tools)[0])

    def has_list_changed(self) -> bool:
        """Whether other tools would be hidden now. It says so once, and records nothing."""
        with self._listing:
            listed = [attrs.evolve(tool, definition=None) for tool in self._listed.values()]
            before, self._hidden = self._hidden, self._ask(listed)[1]
            return self._hidden != before

    def _review(self, tools: list[ListedTool]) -> tuple[set[str], set[str]]:
        changed, hidden = self._ask(tools)
        for tool in tools:
            if tool.name not in changed:
                self._warned.discard(tool.name)
                self._accepted[tool.name] = tool
                continue
            self._accepted.pop(tool.name, None)
            if tool.name not in self._warned:
                self._warned.add(tool.name)
                _log.warning(
                    "The server has changed %s. `wal-gateway tool-changes` shows how.", tool.name
                )
        return changed, hidden

    def _ask(self, tools: list[ListedTool]) -> tuple[set[str], set[str]]:
        changed, hidden = set[str](), set[str]()
        for batch in _batches(tools):
            answer = run_sync(self._guard.review_tools(ReviewTools(self._entry, batch), SYNC))
            changed.update(answer.changed)
            hidden.update(answer.hidden)
        return changed, hidden

    def _tool(self, name: str, definition: str) -> ListedTool:
        return ListedTool(self._prefix + name, sha256_of(definition), definition)

    def _can_be_called(self, name: str) -> bool:
        try:
            return bool(name and checked_name(self._prefix + name, "A tool's name"))
        except ValueError:
            return False


def _batches(tools: list[ListedTool]) -> Iterable[list[ListedTool]]:
    return (tools[start : start + _BATCH] for start in range(0, len(tools), _BATCH))
