"""An operation of the HTTP API: who may ask, in what shape, and what answers."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import attrs

from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.tokens import Role

Handler = Callable[[RequestContext, Any], Awaitable[Any]]
H = TypeVar("H", bound=Callable[..., Awaitable[Any]])

CALLERS: tuple[Role, ...] = ("agent", "orchestrator")
READERS: tuple[Role, ...] = ("observer", "operator")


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
        """The handler's name, annotations and docstring become the published operation.

        After its context it takes either the whole `request`, or the request's members by name.
        """

        def register(function: H) -> H:
            async def with_members(context: RequestContext, request: Any) -> Any:
                return await function(context, **attrs.asdict(request, recurse=False))

            name, hints = function.__name__, typing.get_type_hints(function, include_extras=True)
            _, *members = inspect.signature(function).parameters.values()
            handler: Handler = function if "request" in hints else with_members
            request = hints.get("request") or request_class(name, members)
            summary = inspect.getdoc(function) or ""
            self[name] = Operation(roles, handler, request, hints["return"], summary, begins, ends)
            return function

        return register


def request_class(operation: str, members: Iterable[inspect.Parameter]) -> type:
    fields = {
        each.name: attrs.field(
            type=each.annotation,
            default=attrs.NOTHING if each.default is each.empty else each.default,
        )
        for each in members
    }
    return attrs.make_class(operation.title().replace("_", ""), fields, kw_only=True)
