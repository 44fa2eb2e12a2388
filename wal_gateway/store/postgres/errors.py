"""What can go wrong with the server, and what to do about it."""

import contextlib
from collections.abc import Iterator

from wal_gateway.errors import LogUnavailable

# Our own code, for what the server only warns of.
NOT_REPLICATED = "not replicated"

_REMEDIES = {
    "55P03": "Another process holds the log's lock. Let it finish if it is migrating the log, "
    "resume or end it if it is stopped, and check that its commit is not waiting for a "
    "synchronous standby",
    "57014": "Check the server's load and its locks",
    "42501": "Connect as the owner, or have the owner run `wal-gateway migrate --writer ROLE`",
    "25006": "Connect to the primary server",
    "25P03": "This process held the log's lock for too long. Check whether it was stopped",
    "53100": "Free some disk space on the server",
    "42P01": "Check that the log's schema has not been dropped",
    "23505": "Run `wal-gateway verify`",
    NOT_REPLICATED: "Check the standbys that synchronous_standby_names lists",
    "XX001": "Restore the log from a backup",
    "XX002": "Reindex the log's schema",
}


class ServerFailure(Exception):
    """`code` is the SQLSTATE, if the server itself gave the error."""

    def __init__(self, cause: str, code: str | None = None) -> None:
        super().__init__(" ".join(cause.split()).rstrip(".?"))
        self.code = code


class ServerTimeout(ServerFailure):
    """The server did not answer in time."""


def explain(place: str, error: BaseException, verb: str) -> LogUnavailable | None:
    if not isinstance(error, ServerFailure):
        return None
    remedy = "Check the server, the network, and the URL's user, password and database"
    if error.code is not None:
        remedy = _REMEDIES.get(error.code, "Check the server and its log")
    return LogUnavailable(f"The log {place} cannot be {verb}: {error}. {remedy}, then try again.")


@contextlib.contextmanager
def explained(place: str, verb: str) -> Iterator[None]:
    try:
        yield
    except ServerFailure as error:
        raise explain(place, error, verb) or error from None
