"""The operations on tokens."""

from typing import Any, get_args

import attrs

from wal_gateway.service.operations import Nothing, Operations
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.tokens import Issued, Order, Role

OPERATIONS = Operations()


@attrs.frozen
class Revoke:
    # The token itself, or its id.
    token: str


@OPERATIONS.add(*get_args(Role))
async def whoami(visit: RequestContext, request: Nothing) -> dict[str, Any]:
    """What the token says, and how long a lease lasts."""
    await visit.read(lambda view: None)
    return attrs.asdict(visit.grant) | {"lease_seconds": visit.service.lease_seconds}


@OPERATIONS.add("orchestrator")
async def issue_token(visit: RequestContext, request: Order) -> Issued:
    """Issue an agent's token, within the orchestrator's own principals, tools and lifetime."""
    return await visit.transact(lambda t: visit.service.tokens.issue(t, request, visit.grant))


@OPERATIONS.add("orchestrator", "operator")
async def revoke_token(visit: RequestContext, request: Revoke) -> dict[str, str]:
    """Revoke a token, and all that it issued, on every replica at once."""
    tokens = visit.service.tokens
    return {"id": await visit.transact(lambda t: tokens.revoke(t, request.token, visit.grant))}
