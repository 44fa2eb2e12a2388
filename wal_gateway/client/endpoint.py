"""Where a log service is, and the token to show it."""

import os
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import attrs

from wal_gateway.errors import LogUnavailable
from wal_gateway.platforms import IS_WINDOWS

Token = str | Callable[[], str]

_SCHEMES = ("http:", "https:", "unix:")


@attrs.frozen
class Endpoint:
    # Replicas of one log. The first that answers is used until it fails.
    urls: tuple[str, ...]
    token: Token | None = attrs.field(repr=False)

    def __str__(self) -> str:
        return ",".join(self.urls)

    def bearer(self) -> str:
        """Asked for at each request, so that a token can be replaced before it expires."""
        token = self.token() if callable(self.token) else self.token
        token = (token or os.environ.get("WAL_GATEWAY_TOKEN", "")).strip()
        if not token:
            raise LogUnavailable(
                f"The log service at {self} needs a token. Make one with `wal-gateway token`, "
                "and give it as token= or in WAL_GATEWAY_TOKEN."
            )
        if not (token.isascii() and token.isprintable()):
            raise LogUnavailable("The token is damaged. Give the one line that was printed.")
        return token


def service_at(log: object, token: Token | None = None) -> Endpoint | None:
    """The service that `log`, or else the environment, names. None for any other kind of log."""
    log = log or os.environ.get("WAL_GATEWAY_LOG")
    is_url = isinstance(log, str) and log.strip().lower().startswith(_SCHEMES)
    return endpoint(str(log), token) if is_url else None


def endpoint(urls: str | Sequence[str], token: Token | None) -> Endpoint:
    listed = urls.split(",") if isinstance(urls, str) else urls
    return Endpoint(tuple(_checked(url.strip()) for url in listed or [""]), token)


def _checked(url: str) -> str:
    if url.lower().startswith("unix:") and url[5:].strip("/"):
        if IS_WINDOWS:
            raise LogUnavailable(
                "Python has no Unix sockets on Windows. Start the service with --listen, and give "
                "its URL as http://HOST:PORT or https://HOST:PORT."
            )
        return "unix:" + os.path.abspath(url[5:].removeprefix("//"))
    try:
        parts = urlsplit(url)
        is_plain = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and is_plain and parts.port != 0:
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    # The URL is left out, as it may hold a secret.
    raise LogUnavailable(
        "A log service's URL is http://HOST:PORT, https://HOST:PORT or unix:PATH, with no user, "
        "password or query. The token goes in token= or WAL_GATEWAY_TOKEN."
    )
