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
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar

import attrs
import typer

from wal_gateway import durations
from wal_gateway.cli import output
from wal_gateway.client.endpoint import service_at
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.catalog import QueryFunction
    from wal_gateway.store import Store
    from wal_gateway.store.location import Location

P = ParamSpec("P")
T = TypeVar("T")


def option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    """Give `names` where the metavar spells the name, since typer would then use its capitals."""
    return typer.Option(*names, metavar=metavar, help=help, callback=_check_of(metavar), **more)


def flag(name: str, help: str) -> Any:
    """Named, so that typer adds no --no-NAME."""
    return typer.Option(name, help=help)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(
        metavar=metavar, help=help, show_default=False, callback=_check_of(metavar)
    )


def _check_of(metavar: str) -> Callable[[Any], Any] | None:
    is_local = metavar.partition(":")[0] in ("PATH", "FILE", "FOLDER", "DIR", "MODULE")
    return _refuse_url if is_local else None


def _refuse_url(given: Any) -> Any:
    """As a path, a URL would put its password in the name of a folder, and in what is printed."""
    for each in given if isinstance(given, list | tuple) else [given]:
        # A `Path` has already made one slash of two.
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", str(each)):
            raise typer.BadParameter("it takes no URL. Name something on this machine.")
    return given


Log = Annotated[
    str | None,
    option("LOG", "The log's folder or URL. [default: $WAL_GATEWAY_LOG, else wal]", "--log"),
]
Policies = Annotated[
    str | None,
    option("PATH", "The rule files. [default: $WAL_GATEWAY_POLICIES, else policies]", "--policies"),
]
KeyFile = Annotated[
    str | None,
    option("FILE", "The key file. [default: $WAL_GATEWAY_KEYS, else the log's]", "--keys"),
]
AsJson = Annotated[bool, flag("--json", "Print JSON, for programs.")]
ActionId = Annotated[int, argument("ID", "An action's id.")]
By = Annotated[str | None, option("NAME", "Who decides. [default: the OS user]", "--by")]
Reason = Annotated[str | None, option("TEXT", "Why, for the log.", "--reason")]
OfRun = Annotated[str | None, option("ID", "Only this run.", "--run")]
OfPrincipal = Annotated[str | None, option("NAME", "Only this principal.", "--principal")]
OfTools = Annotated[str | None, option("GLOB", "Only these tools.", "--tool")]
Since = Annotated[str | None, option("TIME", "An ISO time, or an age such as 2h.", "--since")]
Until = Annotated[str | None, option("TIME", "The same.", "--until")]
APP_OPTION = option("MODULE:GATEWAY", "The program's gateway, with its tools and hooks.", "--app")
App = Annotated[str | None, APP_OPTION]
DryRun = Annotated[bool, flag("--dry-run", "Say what would be done, and do nothing.")]
Limit = Annotated[int, option("N", "Show at most so many.", min=1)]
AGE_HELP = "An age such as 30d, or a time such as 2026-03-01."


@attrs.frozen
class Common:
    """The options that nearly every command takes."""

    log: Log = None
    policies: Policies = None
    keys: KeyFile = None
    json: AsJson = False

    def open_store(self, **how: bool) -> "Store":
        """It makes no log unless `how` says so."""
        from wal_gateway.store import Store
        from wal_gateway.store.location import key_file

        return Store(store_place(self.log), key_file(self.keys), **how)

    def open_queries(self) -> contextlib.closing["QueryClient"]:
        """A folder, a database or a service. It never makes a log."""
        from wal_gateway.queries import LocalQueries, RemoteQueries

        service = service_at(self.log)
        return contextlib.closing(
            RemoteQueries(service) if service else LocalQueries(self.open_store())
        )

    def ask(self, query: "QueryFunction[P, T]", /, *args: P.args, **arguments: P.kwargs) -> T:
        with self.open_queries() as queries:
            return queries.ask(query, *args, **arguments)

    def print(self, answer: T, in_words: Callable[[T], None]) -> None:
        (output.print_json if self.json else in_words)(answer)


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


def store_place(log: str | None) -> "Location":
    from wal_gateway.store.location import log_location

    if service := service_at(log):
        raise GatewayError(
            f"This needs the store itself, and {service} is a log service. Run it where the "
            "service runs, with the service's own --log."
        )
    return log_location(log)


@contextlib.contextmanager
def importing(option: str, spec: str, example: str) -> Iterator[None]:
    """Around the import of a user's module, which may be in the working directory."""
    sys.path.insert(0, os.getcwd())
    try:
        yield
    except Exception as error:
        raise GatewayError(
            f"{option} {spec} cannot be imported: {type(error).__name__}: {error}. Name a module "
            f"that imports from this folder, as in {option} {example}."
        ) from error


def load_app(spec: str) -> "Gateway":
    """The gateway that `module:name` names."""
    from wal_gateway.gateway import process_kind
    from wal_gateway.gateway.gateway import Gateway

    process_kind.become_command()
    module_name, _, name = spec.partition(":")
    dotted = ".".join(PurePath(module_name.removesuffix(".py")).parts)
    with importing("--app", spec, "agent:gateway"):
        module = importlib.import_module(dotted)
    gateway = getattr(module, name or "gateway", None)
    if not isinstance(gateway, Gateway):
        found = [each for each, value in vars(module).items() if isinstance(value, Gateway)]
        advice = f"Try --app {module_name}:{found[0]}." if found else "It holds no Gateway at all."
        raise GatewayError(f"{module_name} has no Gateway named {name or 'gateway'!r}. {advice}")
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


Attributes = Annotated[str | None, option("JSON", "What rules read as `run.attributes`.")]


def parse_attributes(text: str | None) -> dict[str, Any] | None:
    from wal_gateway.gateway.attributes import attributes_tree

    given: dict[str, Any] | None = None if text is None else parse_json(text, "--attributes")
    try:
        attributes_tree(given)
    except (TypeError, ValueError) as error:
        raise GatewayError(f"--attributes: {error}") from None
    return given


def parse_json(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GatewayError(
            f"{option} is not JSON: {error}. Quote it for the shell: {option} '{{\"id\": 7}}', "
            r'or in cmd "{\"id\": 7}".'
        ) from None


def operator(by: str | None) -> str:
    from wal_gateway.gateway.names import operator_name

    try:
        return operator_name(by)
    except ValueError as error:
        raise GatewayError(str(error).replace("by=", "--by")) from None
