"""Whether a client may have sent a request before the one that its error describes.

A client that retries, or follows a redirect, raises only its last attempt's error. What is left
of the earlier attempts is in the response and in the traceback's frames.
"""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from wal_gateway.gateway.exception_chains import frames, is_a, member, package

_HTTPX = ("httpx", "httpx2")
TRANSPORTS = {
    *("aiohappyeyeballs", "aiohttp", "anyio", "asyncio", "contextlib", "httpcore", "httpcore2"),
    *("requests", "socket", "trio", "urllib3", "uvloop", *_HTTPX),
}
# Frameworks and tracers, which stand between a tool and its caller or its client.
_BYSTANDERS = {
    *("agents", "claude_agent_sdk", "fastmcp", "langchain", "langchain_core", "langgraph", "mcp"),
    *("langsmith", "pydantic", "pydantic_ai", "typing_extensions", "wal_gateway"),
    *("ddtrace", "logfire", "newrelic", "opentelemetry", "sentry_sdk", "wrapt"),
}
# ADK shares its top-level package with clients that retry.
_BYSTANDING_MODULES = ("google.adk.tools.function_tool", "google.adk.utils.")
# Any other installed package is assumed to retry too, unless the tool itself is in it.
_RETRYING = {
    *("aiobotocore", "anthropic", "azure", "backoff", "botocore", "elastic_transport"),
    *("elasticsearch", "github", "google", "openai", "retry", "retrying", "stamina", "stripe"),
    "tenacity",
}
# aiohttp sends any other method again when a connection drops.
_SENT_ONCE_BY_AIOHTTP = ("POST", "PATCH")
_AIOHTTP_CAN_RETRY = "retry_persistent_connection"  # true until it has used its one retry

IsHarmless = Callable[[BaseException], bool]


def may_have_sent_before(chain: list[BaseException], is_harmless: IsHarmless) -> bool:
    """`is_harmless` says of an earlier attempt's error that it sent nothing."""
    passed = [frame for link in chain for frame in frames(link)]
    vouched = {name for link in chain for name in _packages_that_count_one_attempt(link)}
    raisers = {package(type(link)) for link in chain}
    return (
        bool(((raisers & _RETRYING) | _packages_that_may_retry(passed)) - vouched)
        or any(_response_has_a_past(link, is_harmless) for link in chain)
        or any(_frame_has_a_past(frame, is_harmless) for frame in passed)
    )


def _packages_that_may_retry(passed: list[FrameType]) -> set[str]:
    known = TRANSPORTS | _BYSTANDERS | sys.stdlib_module_names
    others = [
        frame
        for frame in passed
        if package(frame) not in known
        and not str(frame.f_globals.get("__name__")).startswith(_BYSTANDING_MODULES)
    ]
    return {
        package(frame)
        for frame in others
        if package(frame) in _RETRYING
        or (_is_installed(frame) and package(frame) != package(others[0]))
    }


def _is_installed(frame: FrameType) -> bool:
    return any(part in frame.f_code.co_filename for part in ("/site-packages/", "/dist-packages/"))


def _packages_that_count_one_attempt(link: BaseException) -> Iterable[str]:
    if is_a(link, {"openai.APIError", "anthropic.APIError"}):
        if member(link, "request", "headers", "x-stainless-retry-count") == "0":
            return [package(type(link))]
    elif member(link, "response", "ResponseMetadata", "RetryAttempts") == 0:
        return ["aiobotocore", "botocore"]
    return []


def _response_has_a_past(link: BaseException, is_harmless: IsHarmless) -> bool:
    if is_a(link, {"aiohttp.ClientResponseError"}):
        method = member(link, "request_info", "method")
        return bool(member(link, "history")) or method not in _SENT_ONCE_BY_AIOHTTP
    retries = member(link, "response", "raw", "retries")
    return bool(member(link, "response", "history")) or _has_sent(retries, is_harmless)


def _frame_has_a_past(frame: FrameType, is_harmless: IsHarmless) -> bool:
    """A local variable that is missing counts as a past, in case a library renames it."""
    where = package(frame), frame.f_code.co_name
    if where in (("requests", "resolve_redirects"), ("urllib", "http_error_302")):
        return True
    if where[0] == "urllib3" and frame.f_code.co_qualname == "HTTPConnectionPool.urlopen":
        return "retries" not in frame.f_locals or _has_sent(frame.f_locals["retries"], is_harmless)
    if where == ("aiohttp", "_request"):
        method = str(frame.f_locals.get("method")).upper()
        is_first = method in _SENT_ONCE_BY_AIOHTTP or frame.f_locals.get(_AIOHTTP_CAN_RETRY)
        return bool(frame.f_locals.get("history", True)) or not is_first
    if where[0] in _HTTPX and where[1] == "_send_handling_redirects":
        return bool(frame.f_locals.get("history", True))
    return False


def _has_sent(retries: Any, is_harmless: IsHarmless) -> bool:
    """Reads urllib3's `Retry`, whose history has a status or an error for each earlier attempt."""
    history = member(retries, "history") or ()
    return any(attempt.error is None or not is_harmless(attempt.error) for attempt in history)
