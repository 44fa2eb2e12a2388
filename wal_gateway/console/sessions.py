"""The console's sessions: for someone who followed the one-time link, or who holds a token."""

import base64
import os
import secrets
import threading
from typing import Any, Protocol

import attrs
from cryptography.fernet import Fernet, InvalidToken

from wal_gateway.queries import LocalQueries
from wal_gateway.queries.catalog import Query
from wal_gateway.service.limits import Refused
from wal_gateway.service.tokens import BadToken, Tokens
from wal_gateway.store import Store

SESSION_SECONDS = 12 * 3600


@attrs.frozen(kw_only=True)
class Viewer(LocalQueries):
    """Pages reach the log through `ask` alone, so none can show an observer too much."""

    role: str
    # Without one, there would be no way back in after signing out.
    has_token: bool

    @property
    def name(self) -> str:
        return self.guest or ""

    @property
    def is_operator(self) -> bool:
        return self.role == "operator"

    def run(self, query: Query, arguments: dict[str, Any]) -> Any:
        if not query.admits(self.role):
            self.require_operator()
        return super().run(query, arguments)

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Refused(
                403,
                "An observer sees what the event stream shows, and changes nothing. For this, "
                "sign in with an operator's token.",
            )


class Sessions(Protocol):
    """Both methods block, and raise BadToken."""

    cookie_name: str

    def begin(self, secret: str) -> str:
        """The cookie for someone who gave this code or token."""

    def viewer(self, cookie: str) -> Viewer: ...


class LinkSession:
    """One session, which lasts as long as the process."""

    def __init__(self, store: Store, name: str) -> None:
        # Browsers share cookies among a host's ports, and two consoles may be open.
        self.cookie_name = f"wal-console-{os.urandom(4).hex()}"
        self.code = secrets.token_urlsafe(24)
        self._cookie = secrets.token_urlsafe(32)
        self._used = threading.Lock()
        self._viewer = Viewer(store, name, role="operator", has_token=False)

    def begin(self, secret: str) -> str:
        if not _same(secret, self.code):
            raise BadToken("That is not this console's link. Check that all of it was copied.")
        if not self._used.acquire(blocking=False):
            raise BadToken("That link has been used, and it works only once.")
        return self._cookie

    def viewer(self, cookie: str) -> Viewer:
        if not _same(cookie, self._cookie):
            raise BadToken("")
        return self._viewer


class TokenSessions:
    """The cookie is the token, sealed: any replica can read it, and the API would refuse it."""

    def __init__(self, store: Store, tokens: Tokens) -> None:
        self.cookie_name = f"wal-console-{store.log_id[:8]}"
        self._store, self._tokens = store, tokens
        self._seal = Fernet(base64.urlsafe_b64encode(store.keys().derive("console")))

    def begin(self, secret: str) -> str:
        self._viewer_with(secret)
        return self._seal.encrypt(secret.encode()).decode()

    def viewer(self, cookie: str) -> Viewer:
        try:
            token = self._seal.decrypt(cookie.encode(), SESSION_SECONDS)
        except InvalidToken:
            raise BadToken("Your session has ended." if cookie else "") from None
        return self._viewer_with(token.decode())

    def _viewer_with(self, token: str) -> Viewer:
        grant = self._tokens.read(token)
        if grant.role not in ("observer", "approver", "operator"):
            raise BadToken(
                f"That is an {grant.role}'s token. The console takes an observer's, an "
                "approver's or an operator's."
            )
        with self._store.read() as view:
            grant.check(view)
        is_approver = grant.role == "approver"
        return Viewer(
            self._store, grant.sub, is_approver=is_approver, role=grant.role, has_token=True
        )


def _same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(), expected.encode())
