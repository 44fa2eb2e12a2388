"""The operations on tokens."""

from typing import get_args

import attrs

from wal_gateway.service.operations import Operations
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.tokens import Grant, IssuedToken, Role, TokenRequest
from wal_gateway.store import View

OPERATIONS = Operations()


@attrs.frozen
class Revoked:
    id: str


@attrs.frozen(kw_only=True)
class Identity(Grant):
    lease_seconds: float
    # The log has had no call. The service and its tokens have records in it from the start.
    new_log: bool


@OPERATIONS.add(*get_args(Role))
async def whoami(context: RequestContext) -> Identity:
    """What the token says, how long a lease lasts, and whether the log is new."""
    is_new, lease = await context.read(_has_had_no_call), context.service.lease_seconds
    return Identity(**attrs.asdict(context.grant), lease_seconds=lease, new_log=is_new)


def _has_had_no_call(view: View) -> bool:
    return not (view.index.action_ids(newest=1) or view.index.retention.archived_through())


@OPERATIONS.add("orchestrator")
async def issue_token(context: RequestContext, request: TokenRequest) -> IssuedToken:
    """Issue an agent's token, within the orchestrator's own principals, tools and lifetime."""
    return await context.transact(lambda t: context.service.tokens.issue(t, request, context.grant))


@OPERATIONS.add("orchestrator", "operator")
async def revoke_token(context: RequestContext, token: str) -> Revoked:
    """Revoke a token, given in full or by id, and all that it issued, on every replica at once."""
    tokens = context.service.tokens
    return Revoked(await context.transact(lambda t: tokens.revoke(t, token, context.grant)))
