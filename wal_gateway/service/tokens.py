"""Signed, expiring, revocable tokens. docs/service.md says what each role may do."""

import functools
import math
import os
import time
import zlib
from typing import Any, Literal, get_args

import attrs
import cattrs
import jwt

from wal_gateway.authority.callers import AccessScope
from wal_gateway.client.wire import Forbidden
from wal_gateway.errors import BadArguments, LogUnavailable
from wal_gateway.gateway.attributes import attributes_tree
from wal_gateway.gateway.names import valid_name
from wal_gateway.policy.globs import covers
from wal_gateway.policy.path_syntax import recorded_form
from wal_gateway.records import kinds, values
from wal_gateway.store import Store, Transaction, View

Role = Literal["agent", "orchestrator", "observer", "approver", "operator"]

MAX_SECONDS = 366 * 86400
# How long after its expiry a token may still report on what it began.
GRACE_SECONDS = 86400
# How far the clock that issued a token may be ahead of the one that checks it.
MAX_SKEW_SECONDS = 300
# It has to fit in a header.
MAX_TOKEN_LENGTH = 8000
_ALGORITHM = "HS256"


class BadToken(LogUnavailable):
    """Not a denial: with a good token the same request may well succeed."""


@attrs.frozen
class Grant:
    """What a token says. The field names are its claims."""

    role: Role
    # The name that approvals and readings are recorded under.
    sub: str
    jti: str
    exp: int
    run: str | None = None
    # An agent's one principal, or an orchestrator's globs.
    principals: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    trust_context: bool = False
    # The token that issued this one. Revoking that revokes this.
    parent: str | None = None
    # Where relative path patterns start, on the bearer's host.
    root: str | None = None
    iat: int | None = None
    # Of an agent's run.
    attributes: dict[str, Any] | None = attrs.field(default=None, hash=False)

    @property
    def access(self) -> AccessScope:
        if self.role == "agent":
            return AccessScope(self.run, self.principals[0], tools=self.tools)
        if self.role == "orchestrator":
            return AccessScope(principals=self.principals, tools=self.tools)
        return AccessScope()

    def in_grace(self) -> "Grant":
        """For a request that can only end something. A revoked token gets no grace: it may have
        been stolen, and an unknown outcome is safer than a false one."""
        return attrs.evolve(self, exp=self.exp + GRACE_SECONDS)

    def check_expiry(self) -> None:
        now = time.time()
        if now >= self.exp:
            raise BadToken("The token has expired. Get a new one with `wal-gateway token`.")
        if self.iat is not None and self.iat > now + MAX_SKEW_SECONDS:
            raise BadToken(
                "The token was issued in the future, so its issuer's clock or the service's is "
                "wrong. Correct the clock, and get a new one with `wal-gateway token`."
            )

    def check(self, view: View) -> None:
        """Raises unless the token holds as of this view of the log."""
        self.check_expiry()
        for token_id in (self.jti, self.parent):
            if token_id is not None and view.index.mark(f"revoked:{token_id}") is not None:
                raise BadToken("The token has been revoked. Ask for a new one.")


@attrs.frozen
class TokenRequest:
    role: Role = "agent"
    name: str | None = None
    run: str | None = None
    principals: list[str] = attrs.field(factory=list)
    tools: list[str] | None = None
    trust_context: bool = False
    ttl_seconds: float = 3600
    root: str | None = None
    attributes: dict[str, Any] | None = None


@attrs.frozen
class IssuedToken:
    token: str = attrs.field(repr=False)
    id: str
    role: Role
    run: str | None
    # Seconds since the Unix epoch.
    expires: int


class Tokens:
    def __init__(self, store: Store) -> None:
        self._log_id = store.log_id
        self._key = store.keys().derive("tokens")
        self.read = functools.lru_cache(maxsize=4096)(self._read)

    def _read(self, token: str) -> Grant:
        """Checks the signature alone. `Grant.check` tells whether the token still holds."""
        try:
            claims = jwt.decode(
                token,
                self._key,
                [_ALGORITHM],
                {"verify_exp": False, "verify_iat": False},
                audience=self._log_id,
            )
        except (jwt.InvalidTokenError, UnicodeError):
            raise BadToken(
                "The token was not issued for this log, or has been altered. Make one with "
                "`wal-gateway token`, with the same --log and --keys as the service."
            ) from None
        return cattrs.structure(claims, Grant)

    def issue(
        self, transaction: Transaction, request: TokenRequest, by: Grant | str
    ) -> IssuedToken:
        """`by` is an orchestrator, or the name of someone who holds the log's keys."""
        grant = _granted(request, by)
        if isinstance(by, Grant):
            grant = _within(grant, by)
        run = None if grant.run is None else transaction.index.find_run(grant.run)
        if run is not None and (run.root != run.id or run.principal != grant.principals[0]):
            raise Forbidden(
                f"The run {run.id!r} exists, as a child run or with another principal. Give the "
                "token a run of its own."
            )
        if run is not None and grant.attributes is not None:
            digest = transaction.keys.digest(values.canonical(attributes_tree(grant.attributes)))
            if run.attributes_hash not in (None, digest):
                raise Forbidden(
                    f"The run {run.id!r} has other attributes, and they cannot be changed. Give "
                    "the same ones or none, or give the token a run of its own."
                )
        claims = attrs.asdict(grant, filter=lambda _, value: value is not None)
        token = jwt.encode({**claims, "aud": self._log_id}, self._key, _ALGORITHM)
        if len(token) > MAX_TOKEN_LENGTH:
            raise BadArguments(
                "The token would not fit in a header. Use globs, or fewer attributes."
            )
        issuer = by.sub if isinstance(by, Grant) else by
        expires = grant.exp * 10**6
        transaction.append(kinds.TokenIssued(grant.jti, grant.role, grant.sub, issuer, expires))
        return IssuedToken(token, grant.jti, grant.role, grant.run, grant.exp)

    def revoke(self, transaction: Transaction, token_or_id: str, by: Grant | str) -> str:
        """An orchestrator must show the token itself, which says who issued it."""
        given = token_or_id.strip()
        grant = self.read(given) if "." in given else None
        token_id = grant.jti if grant else given.lower()
        is_id = len(token_id) == 20 and token_id == _with_check_digits(token_id[:16])
        if grant is None and not is_id:
            raise BadArguments(
                "That is neither a token of this log nor the id of one. Check it for typing "
                "mistakes; each `token.issued` record has its token's id."
            )
        issuer = grant.parent if grant else None
        if isinstance(by, Grant) and by.role == "orchestrator" and issuer != by.jti:
            raise Forbidden("An orchestrator revokes the tokens that it issued, given in full.")
        if transaction.index.mark(f"revoked:{token_id}") is None:
            name = by.sub if isinstance(by, Grant) else by
            transaction.append(kinds.TokenRevoked(token_id, name))
        return token_id


def _with_check_digits(digits: str) -> str:
    """So that revoking a mistyped id is an error, and not a false comfort."""
    return f"{digits}{zlib.crc32(digits.encode('ascii', 'replace')) & 0xFFFF:04x}"


def _granted(request: TokenRequest, by: Grant | str) -> Grant:
    role, principals = request.role, tuple(request.principals)
    makes_calls = role in ("agent", "orchestrator")
    for given in (request.name, request.run, *principals, *(request.tools or ())):
        valid_name(given, "Each name in a token")
    if role not in get_args(Role):
        raise BadArguments(f"A role is one of {', '.join(get_args(Role))}.")
    if not 0 < request.ttl_seconds <= MAX_SECONDS:
        raise BadArguments("A token lasts for more than no time, and for at most 366 days.")
    if role == "agent" and len(principals) != 1:
        raise BadArguments("An agent acts as exactly one principal. Name it with --principal.")
    if role == "orchestrator" and not principals:
        raise BadArguments("Name the orchestrator's principals, as in --principal 'support:*'.")
    if role != "agent" and request.run is not None:
        raise BadArguments("Only an agent's token is for one run. Leave --run out.")
    if not makes_calls and (request.tools is not None or request.trust_context):
        raise BadArguments(f"An {role} makes no calls. Leave --tools and --trust-context out.")
    if request.root is not None and not (makes_calls and recorded_form(request.root)):
        raise BadArguments("--root is a folder's full path, for an agent or an orchestrator.")
    if not makes_calls and (len(principals) > 1 or (principals and request.name)):
        raise BadArguments(f"An {role} has one name. Give it with --name.")
    if request.attributes and role != "agent":
        raise BadArguments("Only an agent's token has attributes. Leave --attributes out.")
    try:
        attributes_tree(request.attributes)
    except (TypeError, ValueError) as error:
        raise BadArguments(str(error)) from None
    if role == "approver" and not (principals or request.name):
        raise BadArguments("Give the approver's name, as rules' `approvers` have it, with --name.")
    # A person's principal is their name, which rules compare with `approvers`.
    name = request.name or (principals[0] if principals and role != "orchestrator" else None)
    return Grant(
        role,
        name or (by if isinstance(by, str) and role != "orchestrator" else role),
        _with_check_digits(os.urandom(8).hex()),
        math.ceil(time.time() + request.ttl_seconds),
        (request.run or f"run-{os.urandom(8).hex()}") if role == "agent" else None,
        principals if makes_calls else (),
        None if request.tools is None else tuple(request.tools),
        request.trust_context or role == "orchestrator",
        root=request.root,
        iat=int(time.time()),
        attributes=request.attributes or None,
    )


def _within(grant: Grant, issuer: Grant) -> Grant:
    if grant.role != "agent":
        raise Forbidden("An orchestrator issues agents' tokens only.")
    if not issuer.access.has_principal(grant.principals[0]):
        raise Forbidden(f"This orchestrator was not given the principal {grant.principals[0]!r}.")
    for glob in grant.tools or ():
        if issuer.tools is not None and not any(covers(own, glob) for own in issuer.tools):
            raise Forbidden(f"This orchestrator was not given the tools {glob!r}.")
    if issuer.root is not None and grant.root not in (None, issuer.root):
        raise Forbidden(f"This orchestrator's agents have the root {issuer.root!r}.")
    grant = attrs.evolve(grant, root=issuer.root or grant.root)
    tools = issuer.tools if grant.tools is None else grant.tools
    return attrs.evolve(grant, tools=tools, exp=min(grant.exp, issuer.exp), parent=issuer.jti)
