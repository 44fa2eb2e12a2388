"""The operations behind `on_answer` and the retries of `on_approval`."""

import re

from wal_gateway.authority.delivery_messages import Attempted, Owe, Take, Taken
from wal_gateway.errors import BadArguments
from wal_gateway.service.operations import CALLERS, Operations
from wal_gateway.service.request_context import RequestContext

OPERATIONS = Operations()

_MOST_DELIVERIES = 100
_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)


@OPERATIONS.add(*CALLERS, begins=True)
async def take(context: RequestContext, request: Take) -> Taken:
    """Take deliveries of the answers within the token's reach. Report each with `attempted`."""
    if request.topic not in ("answers", "retries") or not 0 <= request.most <= _MOST_DELIVERIES:
        raise BadArguments(f"topic is answers or retries, and most is 0 to {_MOST_DELIVERIES}.")
    _claim(context, request)
    return await context.authority().take(request, context.io_mode)


@OPERATIONS.add(*CALLERS)
async def owe(context: RequestContext, request: Owe) -> None:
    """Record that a request is about to be announced, so that a failure is tried again."""
    _claim(context, request)
    authority = context.authority(lambda view: context.action(view, request.action_id))
    await authority.owe(request, context.io_mode)


@OPERATIONS.add(*CALLERS, ends=True)
async def attempted(context: RequestContext, request: Attempted) -> None:
    """Say how a delivery ended. One that has an `error` is offered again later."""
    _claim(context, request)
    if request.error is not None and not _NAME.fullmatch(request.error):
        request.error = "Exception"
    if not (request.key.isascii() and len(request.key) <= 100):
        raise BadArguments("key is that of a delivery which `take` gave.")
    await context.authority().attempted(request, context.io_mode)


def _claim(context: RequestContext, request: Take | Owe | Attempted) -> None:
    """Tokens with the same reach share their consumers, and no other token can name those."""
    if not _NAME.fullmatch(request.consumer):
        raise BadArguments("A consumer's name is 1 to 100 letters, digits or any of `_.-`.")
    request.owner = context.owner(request.owner)
    request.consumer += "@" + request.owner.partition("-")[0]
