"""The limits on names, which are stored in the clear."""

from typing import TypeVar

from wal_gateway.authority.credentials import os_user
from wal_gateway.errors import BadArguments

T = TypeVar("T", bound=str | None)

MAX_NAME_LENGTH = 1024
MAX_TARGET_LENGTH = 16384
MAX_FORMER_NAMES = 16


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {type(name).__name__}.")
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters.")
    return str.__str__(name)  # a member of a `(str, Enum)` would format as `Class.NAME`


def valid_name(given: T, what: str) -> T:
    """For an optional name that comes from a request or a command line, and not from code."""
    try:
        if given is not None:
            checked_name(given, what)
    except ValueError as error:
        raise BadArguments(str(error)) from None
    return given


def operator_name(by: str | None) -> str:
    return os_user() if by is None else checked_name(by, "by=")
