"""The tools of frameworks and servers that the gateway may call itself, to reconcile a write."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Sync or async, and not guarded. It takes the tool's arguments, and gives its result or raises.
Read = Callable[[dict[str, Any]], Any]
# Finds a read by its tool's name.
Finder = Callable[[str], Read | None]

_MAX_REMEMBERED = 1000

# The other tools of the agent whose call is being opened.
beside_the_call = ContextVar[Finder | None]("wal_gateway.read_tools", default=None)


class ReadTools:
    """One user's tool may not see what another's did, and would report that nothing happened.

    So a tool serves only its own run, unless it is known to be the same for everyone.
    """

    def __init__(self) -> None:
        self._by_run: dict[str, Finder] = {}
        self._shared: dict[str, Finder] = {}
        # By the principal that a server is connected for. None stands for every principal.
        self.servers: dict[str | None, Finder] = {}

    def lend(self, run_id: str, finder: Finder) -> None:
        _remember(self._by_run, run_id, finder)

    def share(self, name: str, function: object, finder: Finder) -> None:
        """Only a module's own function is shared: any other may hold one user's account."""
        is_plain = inspect.isfunction(function) and not function.__closure__
        if is_plain and "<locals>" not in getattr(function, "__qualname__", ""):
            _remember(self._shared, name, finder)

    def find(self, name: str, run_id: str, principal: str) -> Read | None:
        finders = (
            self._by_run.get(run_id),
            self._shared.get(name),
            self.servers.get(principal),
            self.servers.get(None),
        )
        return next(filter(None, (finder(name) for finder in finders if finder)), None)


def _remember(finders: dict[str, Finder], key: str, finder: Finder) -> None:
    finders.pop(key, None)
    finders[key] = finder
    if len(finders) > _MAX_REMEMBERED:
        finders.pop([*finders][0], None)  # noqa: RUF015 - a copy, as other threads may be adding
