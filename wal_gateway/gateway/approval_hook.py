"""The first call of `on_approval=`, which the requesting caller makes itself."""

import contextlib
import functools
import logging

from wal_gateway.authority.actions import Action
from wal_gateway.authority.delivery_messages import Owe
from wal_gateway.authority.triggers import Trigger
from wal_gateway.errors import LogUnavailable
from wal_gateway.gateway.invoke import invoke_to_end
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Hook, form_of
from wal_gateway.io_mode import IOMode

_log = logging.getLogger("wal_gateway")


async def announce(session: Session, hook: Hook, action: Action, io_mode: IOMode) -> None:
    """Call `on_approval` for its caller. It is owed meanwhile, in case it fails or is killed."""
    retries, key = session.retries, str(Trigger("requested", action.id, 0))
    if retries is not None:
        retries.begin(key)
    error: BaseException | None = None
    try:
        if retries is not None:
            with contextlib.suppress(LogUnavailable):
                owed = Owe(session.owner, retries.subscription.name, action.id)
                await session.authority.owe(owed, io_mode)
        call, is_async = functools.partial(hook, action), form_of(hook) == "coroutine"
        (await invoke_to_end(call, is_async, io_mode)).unwrap()
    except BaseException as raised:
        error = raised
        if not isinstance(raised, Exception):
            raise
        if retries is None:  # the request stands, and `wal-gateway approvals` lists it
            _log.exception("on_approval failed for action %d.", action.id)
    finally:
        if retries is not None:
            retries.end(key, error)
