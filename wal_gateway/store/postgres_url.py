"""The URL of a log in PostgreSQL: libpq's own, with a few parameters added."""

import re
from urllib.parse import unquote

import attrs

from wal_gateway.errors import LogUnavailable

SCHEMES = ("postgresql://", "postgres://")

# A second @, or one after a slash, would have libpq take part of a password for a host's name.
_URL = re.compile(r"\w+://(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?(?P<server>[^@?]*)(?:\?([^@]*))?")
_SHOWN_PARAMETERS = ("host", "port", "dbname", "service")
_LOG_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}")
_SECONDS = {"lease": (15.0, 0.1, 3600.0), "timeout": (5.0, 0.1, 9.0)}


@attrs.frozen(repr=False)
class Address:
    shown: str
    # For libpq. It may hold a password.
    url: str
    log: str
    lease_seconds: float
    # How long to wait for a connection or a lock. The other waits are multiples of it.
    timeout_seconds: float

    def __str__(self) -> str:
        return self.shown

    def __repr__(self) -> str:
        return f"Address({self.shown!r})"

    @property
    def schema(self) -> str:
        return f"wal_{self.log}"


def parse_address(url: str) -> Address:
    """No error quotes the URL, as it may hold a password."""
    parts = _URL.fullmatch(url.strip())
    if parts is None or not parts[0].isprintable():
        raise malformed_url()
    ours: dict[str, str] = {}
    theirs = []
    for parameter in filter(None, (parts[3] or "").split("&")):
        name, _, value = parameter.partition("=")
        if name in ours:
            raise LogUnavailable(f"The PostgreSQL URL gives {name}= twice. Keep one.")
        if name == "log" or name in _SECONDS:
            ours[name] = unquote(value)
        else:
            theirs.append(parameter)
    log = ours.get("log", "default")
    if not _LOG_NAME.fullmatch(log):
        raise LogUnavailable("log= in a PostgreSQL URL takes 1 to 48 letters, digits, - and _.")
    user = f"{parts['user']}@" if parts["user"] else ""
    shown = [each for each in theirs if each.partition("=")[0] in _SHOWN_PARAMETERS]
    login = parts.string[parts.string.index("://") : parts.end("server")]
    return Address(
        f"postgresql://{user}{parts['server']}?{'&'.join([*shown, f'log={log}'])}",
        f"postgresql{login}?{'&'.join(theirs)}",
        log,
        _seconds(ours, "lease"),
        _seconds(ours, "timeout"),
    )


def malformed_url() -> LogUnavailable:
    return LogUnavailable(
        "The PostgreSQL URL is malformed, or has a parameter that libpq does not know. Write "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?log=NAME, and percent-encode any @, /, &, "
        "% or space in a name or a password."
    )


def _seconds(parameters: dict[str, str], name: str) -> float:
    default, least, most = _SECONDS[name]
    text = parameters.get(name, str(default))
    if not (re.fullmatch(r"[0-9]*\.?[0-9]+", text) and least <= float(text) <= most):
        raise LogUnavailable(f"{name}= in a PostgreSQL URL takes {least:g} to {most:g} seconds.")
    return float(text)
