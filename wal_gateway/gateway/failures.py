"""An exception's outcome, from what the tool's author declared. docs/errors.md has the table."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Literal

from wal_gateway.gateway import error_classes
from wal_gateway.gateway import exception_chains as chains

Matchers = tuple[type[BaseException] | Callable[[BaseException], bool], ...]

_log = logging.getLogger("wal_gateway")
_MAX_TEXT_LENGTH = 2**20
_PAUSES = {
    "google.NodeInterruptedError",
    "langgraph.GraphInterrupt",
    "mcp_types.InputRequiredResult",
    "pydantic_ai.ApprovalRequired",
    "pydantic_ai.CallDeferred",
}
_reported_predicates: set[object] = set()


class NoEffect(Exception):
    """The author's statement that the tool had no effect, so that it may be called again.

    Raise it, or make it the cause of another exception. A doubtful error in the same chain, such
    as a timeout that is being handled, overrules it.
    """

    _spent = False


class Paused(Exception):
    """Stands for a framework's way of pausing a call that will be made again."""


def is_pause(raised_or_returned: object) -> bool:
    kind: type = type(raised_or_returned)
    return _is_pause_type(kind)


@functools.lru_cache(maxsize=1024)
def _is_pause_type(kind: type) -> bool:
    return issubclass(kind, Paused) or not _PAUSES.isdisjoint(map(chains.name, kind.__mro__))


def classify(
    error: BaseException,
    *,
    unknown_on: Matchers = (),
    no_effect_on: Matchers = (),
    errors: Literal["failed", "unknown", "no_effect"] = "failed",
) -> Literal["not_applied", "unknown", "failed"]:
    if error_classes.is_doubtful(error):
        return "unknown"
    declared = states_no_effect(error) or matches(error, no_effect_on)
    if declared and error_classes.never_connected(error):
        return "not_applied"
    links = chains.links(error)
    if any(matches(link, unknown_on) for link in links if not isinstance(link, NoEffect)):
        return "unknown"
    return "not_applied" if declared or errors == "no_effect" else errors


def states_no_effect(error: BaseException) -> bool:
    return any(isinstance(cause, NoEffect) and not cause._spent for cause in chains.causes(error))


def spend(error: BaseException) -> None:
    """A `NoEffect` speaks for one guarded call, not for an outer tool that it escapes through."""
    for cause in chains.causes(error):
        if isinstance(cause, NoEffect):
            cause._spent = True


def matches(error: BaseException, matchers: Matchers) -> bool:
    return any(
        isinstance(error, matcher) if isinstance(matcher, type) else _asks(matcher, error)
        for matcher in matchers
    )


def _asks(predicate: Callable[[BaseException], object], error: BaseException) -> bool:
    try:
        answer = predicate(error)
        if inspect.iscoroutine(answer):  # it would be true of every error
            answer.close()
            raise TypeError("A predicate cannot be async.")
        return bool(answer)
    except Exception as fault:
        identity = getattr(predicate, "__code__", type(predicate))
        if identity not in _reported_predicates:
            _reported_predicates.add(identity)
            # No traceback: it would quote the tool's error, which may hold a secret.
            _log.error(
                "The predicate %s raised %s when given a %s, so it matched nothing. It must be a "
                "plain function that takes any exception and returns a bool.",
                getattr(predicate, "__qualname__", type(predicate).__qualname__),
                type(fault).__name__,
                type(error).__name__,
            )
        return False


def keeps_idempotency_key(error: BaseException) -> bool:
    """Whether an equal call reuses the key, in case an SDK's earlier attempt took effect."""
    return any(map(error_classes.was_turned_away, chains.links(error)))


def describe(error: BaseException) -> tuple[str, str]:
    """The exception's type and text."""
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    try:
        text = str(error)[:_MAX_TEXT_LENGTH]
    except Exception:  # the outcome must be recorded, whatever its `__str__` does
        text = ""
    return module + kind.__qualname__, text
