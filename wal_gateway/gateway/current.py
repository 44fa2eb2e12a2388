"""What a tool can ask about its own call, and how a caller names one."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import attrs

from wal_gateway.authority.messages import Credential, Origin
from wal_gateway.errors import GatewayError


@attrs.frozen
class CurrentCall:
    """The action that a tool or a hook is running for."""

    id: int
    # Pass it to the service that you call. It is the same for every attempt of the action.
    idempotency_key: str
    attempt: int
    credential: Credential
    # When the caller stops waiting, on the clock of `time.time()`; None without a timeout.
    deadline: float | None


_OWN_CODE = Origin()
_Named = tuple[str | None, Origin]

running = ContextVar[CurrentCall | None]("wal_gateway.current_call", default=None)
# Set by an integration that had to admit a call before its framework ran the tool. Given the
# tool, its arguments' tree and the I/O mode, it hands over that call, or None.
admitted = ContextVar[Callable[..., Any] | None]("wal_gateway.admitted", default=None)
# Set by the proxy: a coroutine function that answers a `Lookup` with one of the server's tools.
look_up = ContextVar[Callable[..., Any] | None]("wal_gateway.look_up", default=None)
# A list, so that the call that takes it takes it from every copy of the context too.
_next_origin = ContextVar[list[_Named] | None]("wal_gateway.origin", default=None)
# Inside `again()`: the calls that it has let by.
repeated = ContextVar[set[bytes] | None]("wal_gateway.again", default=None)


def current_call() -> CurrentCall:
    """The guarded call, or the hook, that this code is running in."""
    call = running.get()
    if call is None:
        raise GatewayError(
            "current_call() works only inside a guarded tool or one of its hooks. In a thread "
            "that the tool starts, pass it along from the tool's own body."
        )
    return call


def call_id(id: str) -> contextlib.AbstractContextManager[None]:
    """Name the next guarded call, so that the same call under the same id is a repeat of it."""
    if not isinstance(id, str) or not id:
        raise ValueError("A call id is a string that is not empty.")
    return originating(id, _OWN_CODE)


@contextlib.contextmanager
def originating(id: str | None, origin: Origin) -> Iterator[None]:
    token = _next_origin.set([(id, origin)])
    try:
        yield
    finally:
        _next_origin.reset(token)


def take_origin() -> _Named:
    """The id and the origin of the call that is being made."""
    unused = _next_origin.get()
    return unused.pop() if unused else (None, _OWN_CODE)


def is_from_an_integration() -> bool:
    """Whether one is making the next call. It pauses or tells the model in its framework's way."""
    return any(origin.from_model for _, origin in _next_origin.get() or ())


@contextlib.contextmanager
def again() -> Iterator[None]:
    """Make the calls inside even if an earlier action holds them. They are recorded as deliberate.

    Each call is let by once, so a retry inside the block is held as usual. A business key, and an
    unknown action with equal arguments, still hold.
    """
    token = repeated.set(set())
    try:
        yield
    finally:
        repeated.reset(token)


@contextlib.contextmanager
def looking_up_with(function: Callable[..., Any] | None) -> Iterator[None]:
    token = look_up.set(function)
    try:
        yield
    finally:
        look_up.reset(token)
