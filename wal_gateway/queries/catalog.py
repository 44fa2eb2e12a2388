"""The registry of queries. The log service offers each one as `POST /v1/NAME`."""

import functools
import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Concatenate, Literal, ParamSpec, TypeVar

import attrs

from wal_gateway.store import Store

P = ParamSpec("P")
T = TypeVar("T")
QueryFunction = Callable[Concatenate[Store, P], T]
Role = Literal["observer", "approver", "operator"]


@attrs.frozen(slots=False)
class Query:
    """`function(store, **arguments)` blocks, bounds its own answer and refuses with GatewayError.

    Its docstring and its annotations are published. `serialization` says how answers become JSON.
    """

    # `by` is the name on the caller's token, and `progress` a callback that only a command has.
    # `approver` is that name again, if the token reaches only the requests that name it.
    NOT_SENT: ClassVar = ("by", "progress", "approver")

    function: Callable[..., Any]
    # Who may ask, besides operators. An observer gets nothing that the event stream does not show.
    role: Role
    # The actions whose stored values an answer shows.
    reveals: Callable[[Any], Sequence[int]] | None
    name: str

    def admits(self, role: str) -> bool:
        return role in (self.role, "operator")

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function, eval_str=True).parameters.items())[1:])

    @functools.cached_property
    def answer_type(self) -> Any:
        return typing.get_type_hints(self.function, include_extras=True)["return"]


_QUERIES: dict[Callable[..., Any], Query] = {}


def query(
    role: Role = "operator",
    *,
    name: str | None = None,
    reveals: Callable[[Any], Sequence[int]] | None = None,
) -> Callable[[QueryFunction[P, T]], QueryFunction[P, T]]:
    """Register a function as a query, which has the function's name unless it is given one."""

    def register(function: QueryFunction[P, T]) -> QueryFunction[P, T]:
        _QUERIES[function] = Query(function, role, reveals, name or function.__name__)
        return function

    return register


def find(function: Callable[..., Any]) -> Query:
    return _QUERIES[function]


@functools.cache
def everything() -> dict[str, Query]:
    """By name. This imports each module of the package, since that registers its queries."""
    package = importlib.import_module("wal_gateway.queries")
    for module in pkgutil.iter_modules(package.__path__, "wal_gateway.queries."):
        importlib.import_module(module.name)
    return {each.name: each for each in sorted(_QUERIES.values(), key=lambda each: each.name)}
