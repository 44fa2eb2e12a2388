"""`wal-gateway hook log` and the like: the usual commands, on the nearest guard's log."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Annotated, Any

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.hook import User
from wal_gateway.errors import GatewayError

_PLACES = ("log", "policies", "keys")
Project = Annotated[
    str | None,
    o.option("NAME", "The guard that a refusal names. [default: this folder's]", "--project"),
]


def on_the_guards_log(command: Callable[..., None]) -> Callable[..., None]:
    """The command with --user and --project in place of --log, --policies and --keys."""
    parameters = inspect.signature(command).parameters
    is_about_rules = command.__name__ in ("check", "test")

    @functools.wraps(command)
    def run(user: bool, project: str | None, **given: Any) -> None:
        from wal_gateway.hooks.install_scope import Scope

        if user and project:
            raise GatewayError("Give --user or --project, not both.")
        scope = Scope.with_log(user) if project is None else Scope.named(project)
        os.environ.pop("WAL_GATEWAY_KEYS", None)  # those are another log's
        places = {"log": None if is_about_rules else str(scope.log), "keys": None}
        places["policies"] = str(scope.policy)
        output.complain(f"The guard of {scope}:")
        option = " --user" if user else f" --project {project}" if project else ""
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
    # A host's calls have no targets, so only their arguments tell them apart.
    kept = [each.replace(default=True) if each.name == "calls" else each for each in kept]
    kept.append(inspect.Parameter("user", kept[0].kind, default=False, annotation=User))
    kept.append(inspect.Parameter("project", kept[0].kind, default=None, annotation=Project))
    vars(run)["__signature__"] = inspect.Signature(kept)
    run.__annotations__ = {each.name: each.annotation for each in kept}
    return run
