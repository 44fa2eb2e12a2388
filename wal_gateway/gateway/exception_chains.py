"""Reading an exception, its causes and its traceback without importing the library it came from."""

import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from types import FrameType
from typing import Any

MAX_LINKS = 1000


def links(error: BaseException) -> list[BaseException]:
    """Each exception and then all behind it, short of one that the tool's caller was handling."""
    seen = {id(sys.exception())} - {id(error)}
    found: list[BaseException] = []
    pending = [error]
    while pending and len(found) < MAX_LINKS:
        link = pending.pop()
        if id(link) not in seen:
            seen.add(id(link))
            found.append(link)
            members = link.exceptions if isinstance(link, BaseExceptionGroup) else link.args
            behind = (link.__context__, *members, link.__cause__)
            pending += [each for each in behind if isinstance(each, BaseException)]
    return found


def causes(error: BaseException) -> Iterator[BaseException]:
    """The exception and those that it was raised `from`."""
    link: BaseException | None = error
    for _ in range(MAX_LINKS):
        if link is None:
            return
        yield link
        link = link.__cause__


def frames(error: BaseException) -> list[FrameType]:
    """From the frame that caught the exception down to the one that raised it."""
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def package(of: type | FrameType) -> str:
    module = of.__module__ if isinstance(of, type) else of.f_globals.get("__name__")
    return str(module).partition(".")[0]


def name(kind: type) -> str:
    """The top-level package and the class, since libraries move classes between their modules."""
    return f"{package(kind)}.{kind.__name__}"


def is_a(error: BaseException, names: Collection[str]) -> bool:
    return any(name(base) in names for base in type(error).__mro__)


def member(holder: Any, *path: str) -> Any:
    """An attribute or item at any depth, or None."""
    for step in path:
        holder = holder.get(step) if isinstance(holder, Mapping) else getattr(holder, step, None)
    return holder
