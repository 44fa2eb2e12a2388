"""The checks of host, origin and form size that come before any page."""

import asyncio
from collections.abc import Collection, Iterable
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import Request

from wal_gateway.errors import GatewayError
from wal_gateway.service.limits import Refused

MAX_FORM_BYTES = 256 * 1024
_FORM_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def known_hosts(given: Iterable[str]) -> frozenset[str]:
    names = set(_LOOPBACK)
    for each in given:
        name = _host_name(each.strip().rpartition("://")[2])
        if name is None or "*" in name:
            raise GatewayError(
                f"--console-host takes one name, such as gateway.example.com, not {each!r}."
            )
        names.add(name)
    return frozenset(names)


def check_host(request: Request, hosts: Collection[str]) -> None:
    """Another site's name can be made to resolve to this address, and its pages to read ours."""
    if _host_name(request.headers.get("host", "")) not in hosts:
        raise Refused(
            421,
            "The console does not answer to this host name. Reach it as localhost, or start the "
            "log service with --console-host NAME.",
        )


def check_origin(request: Request) -> None:
    """A cookie's SameSite is not enough: to it, another port or subdomain is the same site."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_ours = headers["sec-fetch-site"] == "same-origin"
    else:  # browsers leave it out on plain HTTP beyond loopback
        is_ours = headers.get("origin", "").partition("://")[2] == headers["host"]
    if not is_ours:
        raise Refused(
            403,
            "This request did not come from one of the console's own pages, so nothing was "
            "changed. Open the console and use its form.",
        )


async def read_form(request: Request) -> dict[str, str]:
    too_large = (
        f"The form is larger than {MAX_FORM_BYTES // 1024} KiB, so nothing was changed. Go back "
        "and shorten it, or use the `wal-gateway` command."
    )
    body = await read_body(request, MAX_FORM_BYTES, too_large)
    return dict(parse_qsl(body.decode(errors="replace")))


async def read_body(request: Request, max_bytes: int, too_large: str) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_FORM_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise Refused(413, too_large)
    except TimeoutError:
        raise Refused(408, "The form did not arrive in time. Send it again.") from None
    return bytes(body)


def _host_name(authority: str) -> str | None:
    try:
        name = urlsplit(f"//{authority}").hostname
        return name.rstrip(".").encode("idna").decode() if name and "@" not in authority else None
    except ValueError:
        return None
