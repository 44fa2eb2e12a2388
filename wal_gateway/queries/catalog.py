"""The named queries. The log service offers each one as `POST /v1/NAME`."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import attrs


@attrs.frozen(slots=False)
class Query:
    """`function(store, **arguments)` blocks and answers in JSON. Its docstring is published.

    The service checks arguments against the annotations, which must be JSON types. A function
    refuses with GatewayError, and bounds its own answer.
    """

    # `by` is the name on the caller's token, and `progress` a callback that only a command has.
    NOT_SENT: ClassVar = ("by", "progress")

    function: Callable[..., Any]
    # The least role that may ask. An observer gets nothing that the event stream does not show.
    role: Literal["observer", "operator"] = "operator"
    # The actions whose stored values an answer shows.
    reveals: Callable[[Any], Sequence[int]] | None = None

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function, eval_str=True).parameters.items())[1:])


def find(name: str) -> Query:
    return next(queries[name] for queries in _sections() if name in queries)


def everything() -> dict[str, Query]:
    return {name: query for queries in _sections() for name, query in queries.items()}


def _sections() -> Iterator[Mapping[str, Query]]:
    """The `QUERIES` of each module here, imported only as far as a search has to go."""
    package = importlib.import_module("wal_gateway.queries")
    for module in pkgutil.iter_modules(package.__path__, "wal_gateway.queries."):
        yield getattr(importlib.import_module(module.name), "QUERIES", {})
