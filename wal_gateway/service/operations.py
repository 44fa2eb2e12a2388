"""An operation of the HTTP API: who may ask, in what shape, and what answers."""

import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.tokens import Role

Handler = Callable[[RequestContext, Any], Awaitable[Any]]
H = TypeVar("H", bound=Handler)

CALLERS: tuple[Role, ...] = ("agent", "orchestrator")
READERS: tuple[Role, ...] = ("observer", "operator")


@attrs.frozen
class Nothing:
    """The request `{}`."""


@attrs.frozen
class Operation:
    roles: tuple[Role, ...]
    handler: Handler
    request: type
    answer: Any
    summary: str
    # It begins something new, so a service that is draining sends it elsewhere.
    begins: bool = False
    # It only sees to its end what has begun, so a token that has just expired may still ask.
    ends: bool = False
    # It blocks for long, and its handler answers in JSON.
    is_query: bool = False


class Operations(dict[str, Operation]):
    def add(self, *roles: Role, begins: bool = False, ends: bool = False) -> Callable[[H], H]:
        """The handler's name, annotations and docstring become the published operation."""

        def register(handler: H) -> H:
            hints = typing.get_type_hints(handler, include_extras=True)
            summary = inspect.getdoc(handler) or ""
            self[handler.__name__] = Operation(
                roles, handler, hints["request"], hints["return"], summary, begins, ends
            )
            return handler

        return register
