"""Commands for the log service: serve, token and revoke."""

import contextlib
import enum
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output, retention
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.service.scheduler import Job

commands = typer.Typer()

DEFAULT_ADDRESS = "127.0.0.1:8470"


class Role(enum.StrEnum):
    agent = enum.auto()
    orchestrator = enum.auto()
    observer = enum.auto()
    operator = enum.auto()


class Mode(enum.StrEnum):
    enforce = enum.auto()
    observe = enum.auto()


def _option(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **more)


@commands.command()
def serve(
    listen: Annotated[
        str | None, _option("HOST:PORT", f"Where to listen. [default: {DEFAULT_ADDRESS}]")
    ] = None,
    socket: Annotated[str | None, _option("PATH", "Listen on a Unix socket instead.")] = None,
    tls_cert: Annotated[str | None, _option("FILE", "The certificate chain, as PEM.")] = None,
    tls_key: Annotated[str | None, _option("FILE", "Its private key, as PEM.")] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow plain HTTP beyond loopback.")
    ] = False,
    console_host: Annotated[
        list[str] | None, _option("NAME", "A host name that the console is reached by.")
    ] = None,
    mode: Annotated[
        Mode, typer.Option(help="Enforce decisions, or only record them.")
    ] = Mode.enforce,
    providers: Annotated[
        str | None, _option("MODULE:DICT", "Credential providers, by name.")
    ] = None,
    lease: Annotated[str, _option("TIME", "How long a silent agent counts as alive.")] = "10s",
    drain: Annotated[str, _option("TIME", "How long SIGTERM waits for running tools.")] = "20s",
    rate: Annotated[int, _option("N", "Requests a second for each token.", min=1)] = 5000,
    max_body: Annotated[int, _option("MIB", "The largest request.", min=1)] = 256,
    checkpoint_every: Annotated[str, _option("TIME", "How often to sign; 0s is never.")] = "1h",
    checkpoint_to: Annotated[
        str | None, _option("PLACE", "Copy checkpoints to this folder or fsspec URL.")
    ] = None,
    erase_after: Annotated[str | None, _option("AGE", "Erase payloads older than this.")] = None,
    archive_after: Annotated[str | None, _option("AGE", "Archive records older than this.")] = None,
    archive_to: Annotated[str | None, _option("PLACE", "A folder or fsspec URL.")] = None,
    retention_every: Annotated[str, _option("TIME", "How often to erase and archive.")] = "1h",
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
) -> None:
    """Hold the log, the keys, the policy and the credentials for agents in other processes."""
    with _needing_the_extra():
        import uvloop

        from wal_gateway.service import listener
        from wal_gateway.service.app import make_app
        from wal_gateway.service.limits import Bounds
        from wal_gateway.service.scheduler import Scheduler
        from wal_gateway.service.server import Server
        from wal_gateway.service.state import Service
    from wal_gateway.store.location import key_file, pinned

    if socket and (listen or tls_cert):
        raise GatewayError("--socket goes without --listen and TLS. Leave one or the other out.")
    if bool(tls_cert) != bool(tls_key):
        raise GatewayError("TLS needs both --tls-cert and --tls-key.")
    if bool(archive_after) != bool(archive_to):
        raise GatewayError("Archiving needs both --archive-after and --archive-to.")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    lease_seconds, drain_seconds = _seconds(lease, "--lease", 0.1), _seconds(drain, "--drain")
    places = {"WAL_GATEWAY_LOG": log, "WAL_GATEWAY_KEYS": keys}
    environment = {name: place for name, place in places.items() if place}
    chores = [
        *_checkpoints(checkpoint_every, checkpoint_to, environment),
        *_retention(retention_every, erase_after, archive_after, archive_to, environment),
    ]
    on_port = listener.on_port(listen or DEFAULT_ADDRESS, tls=bool(tls), insecure=insecure)
    with listener.on_path(socket) if socket else on_port as (bound, url):
        service = Service(
            o.store_place(log),
            pinned(o.policies_path(policies)),
            key_file(keys),
            _providers(providers),
            enforcing=mode is Mode.enforce,
            lease_seconds=lease_seconds,
        )
        with contextlib.closing(service), Scheduler(service, chores):
            app = make_app(service, Bounds(rate, max_body * 2**20), console_host or ())

            def announce() -> None:
                output.say(f"Listening on {url}")

            uvloop.run(Server(service, app, drain_seconds, tls, announce).serve([bound]))


@commands.command()
def token(
    role: Annotated[Role, typer.Option(help="What its bearer may do.", show_default=False)],
    run: Annotated[str | None, _option("ID", "An agent's run. [default: a new one]")] = None,
    principal: Annotated[
        list[str] | None,
        _option("NAME", "An agent's principal, or, repeated, an orchestrator's globs."),
    ] = None,
    tools: Annotated[list[str] | None, _option("GLOB", "Only these tools. Repeatable.")] = None,
    root: Annotated[
        str | None, _option("DIR", "Where relative path patterns start, on its bearer's host.")
    ] = None,
    ttl: Annotated[str, _option("TIME", "How long it lasts.")] = "1h",
    name: Annotated[
        str | None, _option("NAME", "Whom approvals are recorded under. [default: the OS user]")
    ] = None,
    trust_context: Annotated[
        bool, typer.Option("--trust-context", help="Let an agent declare context trusted.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Print a token for the log service. Through a service, that takes an orchestrator."""
    import attrs

    from wal_gateway.client.endpoint import service_at

    if role is Role.agent and not principal:
        principal = [o.operator(None)]
    order: dict[str, Any] = {
        "role": role.value,
        "name": name,
        "run": run,
        "principals": principal or [],
        "tools": tools,
        "trust_context": trust_context,
        "root": root and os.path.abspath(os.path.expanduser(root)),
        "ttl_seconds": _seconds(ttl, "--ttl"),
    }
    if service_at(log):
        with o.open_desk(log, keys) as desk:
            issued = desk.ask("issue_token", **order)
    else:
        with _needing_the_extra():
            from wal_gateway.service.tokens import Order

        issued = attrs.asdict(_with_tokens("issue", Order(**order), log, keys))
    if json:
        output.print_json(issued)
        return
    typer.echo(issued["token"])
    if sys.stderr.isatty():
        in_run = f", for the run {issued['run']}" if issued["run"] else ""
        output.complain(f"`wal-gateway revoke {issued['id']}` revokes this token{in_run}.")


@commands.command()
def revoke(
    token: Annotated[
        str, typer.Argument(metavar="TOKEN", help="A token's id, the token, or - to read it.")
    ],
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Revoke a token, and all that it issued."""
    from wal_gateway.client.endpoint import service_at

    given = sys.stdin.readline() if token == "-" else token
    if service_at(log):
        with o.open_desk(log, keys) as desk:
            token_id = desk.ask("revoke_token", token=given)["id"]
    else:
        token_id = _with_tokens("revoke", given, log, keys)
    if json:
        output.print_json({"id": token_id})
    else:
        output.say(f"The token {token_id} is revoked.")


def _with_tokens(verb: str, subject: object, log: str | None, keys: str | None) -> Any:
    with _needing_the_extra():
        from wal_gateway.service.tokens import Tokens
    from wal_gateway.io_mode import SYNC, run_sync
    from wal_gateway.store import Store, missing_log
    from wal_gateway.store.location import key_file

    # A deployment may want its tokens before it first starts the service.
    with Store(o.store_place(log), key_file(keys), create=verb == "issue") as store:
        if verb == "issue" and store.is_new():
            missing_log.announce(store.place)
        act = getattr(Tokens(store), verb)
        return run_sync(store.transact(lambda t: act(t, subject, o.operator(None)), SYNC))


@contextlib.contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise GatewayError(
            f"The log service needs {error.name}. Install wal-gateway with its `server` extra, "
            'as in: pip install ".[server]"'
        ) from None


def _seconds(text: str, option: str, least: float = 0) -> float:
    seconds = o.parse_duration(text)
    if seconds is None or not least <= seconds <= 1e9:
        floor = f", of at least {least:g}s" if least else ""
        raise GatewayError(f"{option} takes a time such as 30s, 1h30m or 7d{floor}, not {text!r}.")
    return seconds


def _providers(spec: str | None) -> Mapping[str, Any]:
    if spec is None:
        return {}
    sys.path.insert(0, os.getcwd())
    try:
        found = pkgutil.resolve_name(spec)
    except Exception as error:
        raise GatewayError(
            f"--providers {spec} cannot be imported: {type(error).__name__}: {error}."
        ) from error
    if not isinstance(found, Mapping) or not all(map(callable, found.values())):
        raise GatewayError("--providers names a dict of functions, as in secrets:PROVIDERS.")
    return found


def _checkpoints(every: str, copy_to: str | None, environment: dict[str, str]) -> list["Job"]:
    from wal_gateway.service.scheduler import Job

    seconds = _seconds(every, "--checkpoint-every")
    if copy_to and not seconds:
        raise GatewayError("--checkpoint-to needs a --checkpoint-every that is above 0s.")
    command = ["checkpoint", *([f"--copy-to={copy_to}"] if copy_to else [])]
    return [Job([command], seconds, environment)] if seconds else []


def _retention(
    every: str,
    erase_after: str | None,
    archive_after: str | None,
    archive_to: str | None,
    environment: dict[str, str],
) -> list["Job"]:
    from wal_gateway.service.scheduler import Job

    steps = []
    if erase_after:
        _seconds(erase_after, "--erase-after")
        retention.refuse_minutes(erase_after, "--erase-after")
        steps.append(["erase", f"--older-than={erase_after}", "--by=schedule"])
    if archive_after:
        _seconds(archive_after, "--archive-after")
        retention.refuse_minutes(archive_after, "--archive-after")
        steps.append(
            ["archive", f"--older-than={archive_after}", f"--to={archive_to}", "--by=schedule"]
        )
    # A PostgreSQL writer role cannot remove anything, so retention may need another URL.
    if owner_url := os.environ.get("WAL_GATEWAY_RETENTION_LOG"):
        environment = {**environment, "WAL_GATEWAY_LOG": owner_url}
    return [Job(steps, _seconds(every, "--retention-every", 0.1), environment)] if steps else []
