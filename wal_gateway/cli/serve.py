"""`wal-gateway serve`."""

import contextlib
import enum
import functools
import os
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from wal_gateway.cli import links, output
from wal_gateway.cli import options as o
from wal_gateway.cli.notify import URLS_HELP
from wal_gateway.errors import GatewayError
from wal_gateway.platforms import IS_WINDOWS

DEFAULT_ADDRESS = "127.0.0.1:8470"


class Mode(enum.StrEnum):
    enforce = enum.auto()
    observe = enum.auto()


def serve(
    listen: Annotated[
        str | None, o.option("HOST:PORT", f"Where to listen. [default: {DEFAULT_ADDRESS}]")
    ] = None,
    socket: Annotated[str | None, o.option("PATH", "Listen on a Unix socket instead.")] = None,
    tls_cert: Annotated[str | None, o.option("FILE", "The certificate chain, as PEM.")] = None,
    tls_key: Annotated[str | None, o.option("FILE", "Its private key, as PEM.")] = None,
    insecure: Annotated[bool, o.flag("--insecure", "Allow plain HTTP beyond loopback.")] = False,
    console_host: Annotated[
        list[str] | None, o.option("NAME", "A host name that the console is reached by.")
    ] = None,
    mode: Annotated[
        Mode, typer.Option(help="Enforce decisions, or only record them.")
    ] = Mode.enforce,
    providers: Annotated[
        str | None, o.option("MODULE:DICT", "Credential providers, by name.")
    ] = None,
    lookups: Annotated[
        str | None, o.option("MODULE:DICT", "The functions that look up facts, by name.")
    ] = None,
    lease: Annotated[str, o.option("TIME", "How long a silent agent counts as alive.")] = "10s",
    drain: Annotated[str, o.option("TIME", "How long SIGTERM waits for running tools.")] = "20s",
    rate: Annotated[int, o.option("N", "Requests a second for each token.", min=1)] = 5000,
    max_body: Annotated[int, o.option("MIB", "The largest request.", min=1)] = 256,
    checkpoint_every: Annotated[str, o.option("TIME", "How often to sign; 0s is never.")] = "1h",
    checkpoint_to: Annotated[
        str | None, o.option("PLACE", "Copy checkpoints to this folder or fsspec URL.")
    ] = None,
    erase_after: Annotated[str | None, o.option("AGE", "Erase payloads older than this.")] = None,
    archive_after: Annotated[
        str | None, o.option("AGE", "Archive records older than this.")
    ] = None,
    archive_to: Annotated[str | None, o.option("PLACE", "A folder or fsspec URL.")] = None,
    retention_every: Annotated[str, o.option("TIME", "How often to erase and archive.")] = "1h",
    notify: Annotated[list[str] | None, o.option("URL", URLS_HELP)] = None,
    console_url: links.ConsoleUrl = None,
    link_url: links.LinkUrl = None,
    link_mail: links.LinkMailUrl = None,
    link_listen: links.LinkListen = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
) -> None:
    """Hold the log, the keys, the policy and the credentials for agents in other processes."""
    with o.server_extra("The log service"):
        if IS_WINDOWS:
            from asyncio import run
        else:
            from uvloop import run

        from wal_gateway.console.app import Console
        from wal_gateway.service import listener
        from wal_gateway.service.app import make_app
        from wal_gateway.service.limits import RequestLimits
        from wal_gateway.service.scheduler import Job, Scheduler
        from wal_gateway.service.server import Server
        from wal_gateway.service.state import Service
    from wal_gateway.notify import public_urls
    from wal_gateway.notify.notifier import Notifier
    from wal_gateway.notify.receivers import receivers, urls_in_environment
    from wal_gateway.store.location import key_file, pinned

    if socket and IS_WINDOWS:
        raise GatewayError("Python has no Unix sockets on Windows. Use --listen, not --socket.")
    if socket and (listen or tls_cert):
        raise GatewayError("--socket goes without --listen and TLS. Leave one or the other out.")
    tls = links.tls_files(tls_cert, tls_key)
    if bool(archive_after) != bool(archive_to):
        raise GatewayError("Archiving needs both --archive-after and --archive-to.")
    lease_seconds = o.parse_seconds(lease, "--lease", 0.1)
    drain_seconds = o.parse_seconds(drain, "--drain")
    places = {"WAL_GATEWAY_LOG": log, "WAL_GATEWAY_KEYS": keys}
    environment = {name: place for name, place in places.items() if place}
    to_notify = receivers(notify or urls_in_environment())
    linking = links.Links(link_url, link_mail, link_listen)
    if console_url := public_urls.console_url(console_url):
        console_host = [*(console_host or ()), console_url]
    jobs, retention = [], []
    if seconds := o.parse_seconds(checkpoint_every, "--checkpoint-every"):
        copy_to = [f"--copy-to={checkpoint_to}"] if checkpoint_to else []
        jobs.append(Job([["checkpoint", *copy_to]], seconds, environment))
    elif checkpoint_to:
        raise GatewayError("--checkpoint-to needs a --checkpoint-every that is above 0s.")
    if erase_after:
        retention.append(["erase", *_age("--erase-after", erase_after)])
    if archive_after:
        retention.append(["archive", *_age("--archive-after", archive_after), f"--to={archive_to}"])
    if retention:
        # A PostgreSQL writer role cannot remove anything, so retention may need another URL.
        if owner_url := os.environ.get("WAL_GATEWAY_RETENTION_LOG"):
            environment = {**environment, "WAL_GATEWAY_LOG": owner_url}
        seconds = o.parse_seconds(retention_every, "--retention-every", 0.1)
        jobs.append(Job(retention, seconds, environment))
    on_port = listener.on_port(listen or DEFAULT_ADDRESS, tls=bool(tls), insecure=insecure)
    with listener.on_path(socket) if socket else on_port as (bound, url):
        service = Service(
            o.store_place(log),
            pinned(o.policies_path(policies)),
            key_file(keys),
            _functions(providers, "--providers", "secrets:PROVIDERS"),
            enforcing=mode is Mode.enforce,
            lease_seconds=lease_seconds,
            lookups=_functions(lookups, "--lookups", "shop:LOOKUPS"),
        )
        with (
            contextlib.closing(service),
            Scheduler(service, jobs),
            linking.serving(service.store, tls, insecure=insecure) as mail,
            Notifier(
                service.authority, service.owner, to_notify, personal=mail, console_url=console_url
            ),
        ):
            pages = Console(
                service.store,
                tokens=service.tokens,
                hosts=console_host or (),
                metrics=service.metrics,
            )
            app = make_app(service, RequestLimits(rate, max_body * 2**20), pages)
            announce = functools.partial(output.say, f"Listening on {url}")
            run(Server(service, app, drain_seconds, tls, announce).serve([bound]))


def _functions(spec: str | None, option: str, example: str) -> Mapping[str, Any]:
    if spec is None:
        return {}
    with o.importing(option, spec, example):
        found = pkgutil.resolve_name(spec)
    if not isinstance(found, Mapping) or not all(map(callable, found.values())):
        raise GatewayError(f"{option} names a dict of functions, as in {example}.")
    return found


def _age(option: str, age: str) -> list[str]:
    """Checked now, and not when the scheduled command first runs."""
    o.parse_seconds(age, option)
    o.refuse_minutes(age, option)
    return [f"--older-than={age}", "--by=schedule"]
