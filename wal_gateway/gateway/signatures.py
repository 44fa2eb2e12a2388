"""What type checkers see of a guarded function: its own signature, plus the hook decorators."""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from wal_gateway.authority.actions import Action
from wal_gateway.gateway.tools import Applied, NotApplied

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
_Finding = Applied | NotApplied
Reconcile = TypeVar("Reconcile", bound=Callable[[Action], _Finding | Awaitable[_Finding]])
Compensate = TypeVar("Compensate", bound=Callable[[Action], object])


class _Function(Protocol[P, R_co]):
    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Callable[Concatenate[Any, Rest], R], instance: object, owner: type, /
    ) -> Callable[Rest, R]: ...


class Guarded(_Function[P, R_co], Protocol[P, R_co]):
    def reconcile(self, hook: Reconcile, /) -> Reconcile: ...
    def compensate(self, hook: Compensate, /) -> Compensate: ...


class GuardedExecutor(_Function[P, R_co], Protocol[P, R_co]):
    def reconcile(self, name: str, /) -> Callable[[Reconcile], Reconcile]: ...
    def compensate(self, name: str, /) -> Callable[[Compensate], Compensate]: ...


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Guarded[P, R]: ...


class ExecutorDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> GuardedExecutor[P, R]: ...
