"""What type checkers see of a guarded function: its own signature, plus the hook decorators."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from wal_gateway.authority.actions import Action
from wal_gateway.gateway.tools import Applied, NotApplied

if TYPE_CHECKING:
    from wal_gateway.gateway.refusals import Refusal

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


class ReturningDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Guarded[P, Coroutine[Any, Any, R | Refusal]]: ...
    @overload
    def __call__(
        self, function: Callable[P, AsyncIterator[R]], /
    ) -> Guarded[P, AsyncGenerator[R | Refusal, Any]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Iterator[R]], /
    ) -> Guarded[P, Iterator[R | Refusal]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Guarded[P, R | Refusal]: ...


class ReturningExecutorDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> GuardedExecutor[P, Coroutine[Any, Any, R | Refusal]]: ...
    @overload
    def __call__(
        self, function: Callable[P, AsyncIterator[R]], /
    ) -> GuardedExecutor[P, AsyncGenerator[R | Refusal, Any]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Iterator[R]], /
    ) -> GuardedExecutor[P, Iterator[R | Refusal]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> GuardedExecutor[P, R | Refusal]: ...
