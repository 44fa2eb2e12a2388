"""`wal-gateway hook log` and the like: the usual commands, on the nearest guard's log."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

from wal_gateway.cli import output
from wal_gateway.cli.hook import User

_PLACES = ("log", "policies", "keys")


def on_the_guards_log(command: Callable[..., None]) -> Callable[..., None]:
    """The command with --user in place of --log, --policies and --keys."""
    parameters = inspect.signature(command).parameters
    is_about_rules = command.__name__ in ("check", "test")

    @functools.wraps(command)
    def run(user: bool, **given: Any) -> None:
        from wal_gateway.hooks.install_scope import Scope

        scope = Scope.with_log(user)
        os.environ.pop("WAL_GATEWAY_KEYS", None)  # those are another log's
        places = {"log": None if is_about_rules else str(scope.log), "keys": None}
        places["policies"] = str(scope.policy)
        output.complain(f"The guard of {scope}:")
        option = scope.option if user else ""
        token = output.spelling.set(
            lambda advice: re.sub(
                r"`wal-gateway ((?:policy )?[\w-]+)", rf"`wal-gateway hook \1{option}", advice
            )
        )
        try:
            command(**given, **{name: places[name] for name in _PLACES if name in parameters})
        finally:
            output.spelling.reset(token)

    kept = [each for each in parameters.values() if each.name not in _PLACES]
    kept.append(inspect.Parameter("user", kept[0].kind, default=False, annotation=User))
    vars(run)["__signature__"] = inspect.Signature(kept)
    run.__annotations__ = {each.name: each.annotation for each in kept}
    return run
