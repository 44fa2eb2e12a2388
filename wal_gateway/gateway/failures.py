"""What an exception says about a tool's effect. docs/recovery.md has the table.

Libraries' exceptions are known by the names of their classes, so that none is imported here.
"""

import errno
import functools
import re
import socket
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from wal_gateway.errors import OutcomeNotRecorded, OutcomeUnknown

ExceptionTypes = tuple[type[BaseException], ...]

_MAX_LINKS = 1000
_MAX_TEXT_LENGTH = 2**20
_NEVER_CONNECTED = re.compile(
    r"ConnectionRefusedError|ConnectError|ConnectTimeout(Error)?|NewConnectionError|PoolTimeout"
    r"|ClientConnectorError|ConnectionTimeout(Error)?|EndpointConnectionError|SMTPConnectError"
)
_LOST = re.compile(
    r".*(Timeout|TimedOut|DeadlineExceeded|Disconnect|Cancelled).*"
    r"|.*Connection(Error|Closed|Lost|Reset|Aborted|Failure).*|(Remote)?ProtocolError"
    r"|ReadError|WriteError|IncompleteRead(Error)?|ChunkedEncodingError|BadStatusLine|AutoReconnect"
    r"|ClientPayloadError|ClientOSError|SSLEOFError|SSLZeroReturnError|BrokenResourceError"
)
# These wrap whatever went wrong beneath them, a refused connection included.
_WRAPPERS = re.compile(r"(API)?ConnectionError|APITimeoutError|OperationalError")
_NETWORK_DATABASES = ("psycopg", "pymysql", "MySQLdb", "mysql", "pyodbc", "oracledb")
_LOST_ERRNOS = (errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH, errno.EHOSTUNREACH)
_PAUSES = {
    ("langgraph", "GraphInterrupt"),
    ("mcp_types", "InputRequiredResult"),
    ("pydantic_ai", "ApprovalRequired"),
    ("pydantic_ai", "CallDeferred"),
}
_DOUBTFUL_GRPC_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE", "UNKNOWN")


class Paused(Exception):
    """Stands for a framework's way of pausing a call that will be made again."""


def is_pause(raised_or_returned: object) -> bool:
    kind: type = type(raised_or_returned)
    return _is_pause_type(kind)


@functools.lru_cache(maxsize=1024)
def _is_pause_type(kind: type) -> bool:
    return issubclass(kind, Paused) or any(
        (str(base.__module__).partition(".")[0], base.__name__) in _PAUSES for base in kind.__mro__
    )


def classify(
    error: BaseException,
    *,
    unknown_on: ExceptionTypes = (),
    no_effect_on: ExceptionTypes = (),
    errors: Literal["failed", "unknown", "no_effect"] = "failed",
) -> Literal["not_applied", "unknown", "failed"]:
    chain = list(_chain(error))
    if len(chain) >= _MAX_LINKS or _hides_an_effect(chain):
        return "unknown"
    declared_unknown = errors == "unknown" or any(isinstance(link, unknown_on) for link in chain)
    if isinstance(error, no_effect_on):
        sent_nothing = any(map(_never_connected, chain))
        return "unknown" if declared_unknown and not sent_nothing else "not_applied"
    return "unknown" if declared_unknown else "failed"


def describe(error: BaseException) -> tuple[str, str]:
    """The exception's type and text."""
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    try:
        text = str(error)[:_MAX_TEXT_LENGTH]
    except Exception:  # the outcome must be recorded, whatever its `__str__` does
        text = ""
    return module + kind.__qualname__, text


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Each exception and then its causes, short of one that the tool's caller was handling."""
    seen = {id(sys.exception())} - {id(error)}
    pending = [error]
    while pending and len(seen) <= _MAX_LINKS:
        link = pending.pop()
        if id(link) not in seen:
            seen.add(id(link))
            yield link
            members = link.exceptions if isinstance(link, BaseExceptionGroup) else link.args
            causes = (link.__context__, *members, link.__cause__)
            pending += [cause for cause in causes if isinstance(cause, BaseException)]


def _hides_an_effect(chain: list[BaseException]) -> bool:
    """A failure to connect excuses its own wrappers and causes, but not an earlier request."""
    wrapped = False
    own_causes: list[type[BaseException] | str] = []
    for link in chain:
        if _never_connected(link):
            wrapped = False
            own_causes = [TimeoutError, "CancelledError"] if _is_named(link, ".*Timeout.*") else []
        elif own_causes and _is_kind(link, own_causes[0]):
            own_causes.pop(0)
        elif _is_doubtful(link):
            if not _WRAPPERS.fullmatch(type(link).__name__):
                return True
            wrapped = True
    return wrapped


def _is_kind(error: BaseException, kind: type[BaseException] | str) -> bool:
    return _is_named(error, kind) if isinstance(kind, str) else isinstance(error, kind)


def _is_named(error: BaseException, names: str | re.Pattern[str]) -> bool:
    return any(re.fullmatch(names, base.__name__) for base in type(error).__mro__)


def _never_connected(error: BaseException) -> bool:
    return isinstance(error, socket.gaierror) or _is_named(error, _NEVER_CONNECTED)


def _is_doubtful(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return False  # its members speak for it
    if not isinstance(error, Exception) or isinstance(error, OutcomeUnknown | OutcomeNotRecorded):
        return True
    if _is_named(error, _LOST) or (isinstance(error, OSError) and error.errno in _LOST_ERRNOS):
        return True
    if type(error).__name__ == "OperationalError":
        return type(error).__module__.startswith(_NETWORK_DATABASES)
    try:
        if _is_named(error, "RpcError"):
            return _member(error, "code")().name in _DOUBTFUL_GRPC_CODES
        return any(type(each) is not bool and 500 <= each < 600 for each in _statuses(error))
    except Exception:  # one that cannot even be read settles nothing
        return True


def _statuses(error: BaseException) -> Iterator[int]:
    response = _member(error, "response")
    found = [
        _member(holder, name)
        for holder in (error, response, _member(error, "resp"))
        for name in ("status_code", "http_status", "status")
    ]
    found.append(_member(_member(response, "ResponseMetadata"), "HTTPStatusCode"))
    if _is_named(error, "HTTPError|GoogleAPICallError"):
        found.append(_member(error, "code"))
    return (status for status in found if isinstance(status, int))


def _member(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
