"""`matches()`. The evaluator's own compiles its pattern at each call, which can take 40 ms."""

import functools
from typing import Any

INVALID = "a regular expression is not valid"

_MAX_KEPT = 4096


def matches(text: str, pattern: str) -> bool:
    """A call may supply this pattern, so only the few that `re2` itself keeps stay compiled."""
    try:
        compiled = _compile(pattern)
    except ValueError:
        raise ValueError(INVALID) from None
    return compiled.search(text.encode()) is not None


def matches_constant(text: str, pattern: str) -> bool:
    return _constant(pattern).search(text.encode()) is not None


def problem_of(pattern: str) -> str | None:
    """Of a pattern that is written in a condition. A good one is kept for `matches_constant`."""
    try:
        _constant(pattern)
    except ValueError as error:
        return f"invalid regular expression: {error}"
    return None


def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    # RE2 would print a bad pattern, which may be an argument's value.
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        why = error.args[0]
        raise ValueError(why.decode(errors="replace") if isinstance(why, bytes) else why) from None


_constant = functools.lru_cache(maxsize=_MAX_KEPT)(_compile)
