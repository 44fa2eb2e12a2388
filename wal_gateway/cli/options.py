"""The options that commands share, and what they open."""

import contextlib
import datetime
import functools
import importlib
import inspect
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import attrs
import typer

from wal_gateway import durations
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway
    from wal_gateway.queries import QueryClient
    from wal_gateway.store import Store
    from wal_gateway.store.location import Location

Log = Annotated[
    str | None,
    typer.Option(
        "--log",
        metavar="LOG",
        help="The log's folder or URL. [default: $WAL_GATEWAY_LOG, else wal]",
    ),
]
Policies = Annotated[
    str | None,
    typer.Option(
        "--policies",
        metavar="PATH",
        help="The rule files. [default: $WAL_GATEWAY_POLICIES, else policies]",
    ),
]
KeyFile = Annotated[
    str | None,
    typer.Option(
        "--keys", metavar="FILE", help="The key file. [default: $WAL_GATEWAY_KEYS, else the log's]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
ActionId = Annotated[int, typer.Argument(metavar="ID", help="An action's id.", show_default=False)]
By = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who decides. [default: the OS user]")
]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the log.")]
OfRun = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only this run.")]
OfPrincipal = Annotated[
    str | None, typer.Option("--principal", metavar="NAME", help="Only this principal.")
]
OfTools = Annotated[str | None, typer.Option("--tool", metavar="GLOB", help="Only these tools.")]
Since = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="An ISO time, or an age such as 2h.")
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="The same.")]
APP_OPTION = typer.Option(
    "--app", metavar="MODULE:GATEWAY", help="The program's gateway, with its tools and hooks."
)
App = Annotated[str | None, APP_OPTION]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="Show at most so many.")]
AGE_HELP = "An age such as 30d, or a time such as 2026-03-01."


@attrs.frozen
class Common:
    """The options that nearly every command takes."""

    log: Log = None
    policies: Policies = None
    keys: KeyFile = None
    json: AsJson = False

    def open_store(self) -> "Store":
        return open_store(self.log, self.keys)

    def open_queries(self) -> contextlib.closing["QueryClient"]:
        return open_queries(self.log, self.keys)


def with_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `Common` in place of a parameter `common`, with --json last."""
    parameters = list(inspect.signature(command).parameters.values())
    names = [each.name for each in parameters]
    if "common" not in names:
        return command
    shared, at = inspect.signature(Common).parameters, names.index("common")
    *places, as_json = shared.values()
    shown = [*parameters[:at], *places, *parameters[at + 1 :], as_json]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        common = Common(**{name: given.pop(name) for name in shared})
        command(**given, common=common)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])
    vars(run)["__signature__"] = signature
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def option(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **more)


@contextlib.contextmanager
def server_extra(needed_by: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise GatewayError(
            f"{needed_by} needs {error.name}. Install wal-gateway with its `server` extra, "
            'as in: pip install ".[server]"'
        ) from None


def policies_path(given: str | None) -> Path:
    return Path(given or os.environ.get("WAL_GATEWAY_POLICIES") or "policies").expanduser()


def open_store(log: str | None, keys: str | None) -> "Store":
    """Never makes a log."""
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file

    return Store(store_place(log), key_file(keys))


def store_place(log: str | None) -> "Location":
    from wal_gateway.client.endpoint import service_at
    from wal_gateway.store.location import log_location

    if service := service_at(log):
        raise GatewayError(
            f"This needs the store itself, and {service} is a log service. Run it where the "
            "service runs, with the service's own --log."
        )
    return log_location(log)


def open_queries(log: str | None, keys: str | None) -> contextlib.closing["QueryClient"]:
    """A folder, a database or a service. Never makes a log."""
    from wal_gateway.client.endpoint import service_at
    from wal_gateway.queries import LocalQueries, RemoteQueries

    service = service_at(log)
    queries: QueryClient = (
        RemoteQueries(service) if service else LocalQueries(open_store(log, keys))
    )
    return contextlib.closing(queries)


def load_app(spec: str, log: str | None, policies: str | None, keys: str | None) -> "Gateway":
    """The gateway that `module:name` names, with any place that the options give instead."""
    from wal_gateway.gateway.adapter import Adapter
    from wal_gateway.gateway.gateway import Gateway

    module_name, _, name = spec.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name.removesuffix(".py").replace("/", "."))
    except Exception as error:
        raise GatewayError(
            f"--app {spec} cannot be imported: {type(error).__name__}: {error}. Name a module "
            "that imports from this folder, as in --app agent:gateway."
        ) from error
    gateway = getattr(module, name or "gateway", None)
    if not isinstance(gateway, Gateway):
        found = [each for each, value in vars(module).items() if isinstance(value, Gateway)]
        advice = f"Try --app {module_name}:{found[0]}." if found else "It holds no Gateway at all."
        raise GatewayError(f"{module_name} has no Gateway named {name or 'gateway'!r}. {advice}")
    Adapter(gateway).redirect(log, policies, keys)
    return gateway


def now_microseconds() -> int:
    return int(time.time() * 1e6)


def parse_time(text: str | None, option: str) -> int | None:
    """Microseconds since the epoch, from an ISO time (UTC unless it says) or an age."""
    if text is None:
        return None
    if (age := durations.seconds_in(text)) is not None:
        return max(now_microseconds() - int(age * 1e6), 0)
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise GatewayError(
            f"{option} takes a time such as 2026-03-01 or 2026-03-01T14:30Z, or an age such as "
            f"90s, 1h30m or 7d, not {text!r}."
        ) from None
    return int(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() * 1e6)


def parse_seconds(text: str, option: str, least: float = 0) -> float:
    seconds = durations.seconds_in(text)
    if seconds is None or not least <= seconds <= 1e9:
        floor = f", of at least {least:g}s" if least else ""
        raise GatewayError(f"{option} takes a time such as 30s, 1h30m or 7d{floor}, not {text!r}.")
    return seconds


def refuse_minutes(age: str | None, option: str) -> None:
    """Whoever writes 6m for how long to keep something means months, and would lose them all."""
    if age and re.match(r"\s*[\d.]+\s*m(?![a-z])", age, re.IGNORECASE):
        raise GatewayError(
            f"{option} {age} could mean minutes or months. Give days, as in 180d, or seconds, as "
            "in 900s."
        )


def parse_cutoff(older_than: str | None) -> int | None:
    refuse_minutes(older_than, "--older-than")
    before = parse_time(older_than, "--older-than")
    # A slip in the year would otherwise take everything.
    if before is not None and before > now_microseconds():
        raise GatewayError(f"--older-than {older_than} is in the future. For everything, give 0s.")
    return before


def selection(
    run: str | None, principal: str | None, tool: str | None, since: str | None, until: str | None
) -> dict[str, Any]:
    """As queries take it."""
    return {
        "run_id": run,
        "principal": principal,
        "tool": tool,
        "since": parse_time(since, "--since"),
        "until": parse_time(until, "--until"),
    }


def parse_json(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GatewayError(
            f"{option} is not JSON: {error}. Quote it for the shell: {option} '{{\"id\": 7}}'."
        ) from None


def operator(by: str | None) -> str:
    from wal_gateway.gateway.gateway import operator_name

    try:
        return operator_name(by)
    except ValueError as error:
        raise GatewayError(str(error).replace("by=", "--by")) from None
