"""`wal-gateway proxy`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import attrs
import typer

from wal_gateway.cli import options as o
from wal_gateway.cli.serve import Mode
from wal_gateway.client.endpoint import service_at
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway
    from wal_gateway.proxy.peers import Link


def proxy(
    name: Annotated[str, o.option("NAME", "Rules know each tool as NAME.TOOL.", "--name")],
    command: Annotated[list[str] | None, o.argument("-- COMMAND", "The server to start.")] = None,
    url: Annotated[
        str | None, o.option("URL", "A streamable HTTP server instead.", "--url")
    ] = None,
    header: Annotated[
        list[str] | None, o.option("'NAME: VALUE'", "For --url. $VAR is read from the environment.")
    ] = None,
    run: Annotated[
        str | None, o.option("ID", "Share a run's labels and limits. [default: a new run]")
    ] = None,
    principal: Annotated[
        str | None, o.option("NAME", "Whom it acts for. [default: the OS user]")
    ] = None,
    root: Annotated[str | None, o.option("DIR", "Where relative paths and patterns start.")] = None,
    recover_every: Annotated[
        str, o.option("TIME", "How often to settle unknown actions, or `never`.")
    ] = "30s",
    mode: Annotated[
        Mode | None, o.option("MODE", "`observe` records decisions and enforces none.", "--mode")
    ] = None,
    attributes: o.Attributes = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
) -> None:
    """Guard an MCP server's tools. An MCP client starts this in place of the server."""

    from wal_gateway.gateway.adapter import Adapter
    from wal_gateway.gateway.names import valid_name

    # No dot, or one server's tool could have the same full name as another's.
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise GatewayError("--name takes up to 64 letters, digits, '-' and '_', as in --name fs.")
    valid_name(run, "--run")
    valid_name(principal, "--principal")
    every = (
        None
        if recover_every == "never"
        else o.parse_seconds(recover_every, "--recover-every", 0.01)
    )
    given = o.parse_attributes(attributes)
    link, folder = _link(command, url, header), _folder(root)

    from wal_gateway.proxy.main import serve

    gateway = _gateway(log, policies, keys, mode)
    # The tools do not work where the proxy does.
    adapter = Adapter(gateway)
    adapter.reconfigure(
        attrs.evolve(adapter.setup, root=os.path.realpath(folder) if folder else "")
    )
    raise typer.Exit(
        serve(gateway, link, name, run, principal, folder, every and min(every, 86400), given)
    )


def _gateway(
    log: str | None, policies: str | None, keys: str | None, mode: Mode | None
) -> "Gateway":
    from wal_gateway.gateway.gateway import Gateway

    if (service := service_at(log)) is None:
        return Gateway(log, policies, keys, mode="observe" if mode is Mode.observe else "enforce")
    if policies or keys or mode:
        raise GatewayError(
            f"{service} is a log service, which has its own policy, keys and mode. "
            "Leave out --policies, --keys and --mode."
        )
    return Gateway.connect(service.urls)


def _folder(root: str | None) -> str | None:
    if root is None:
        return None
    folder = Path(root).expanduser().absolute()
    if not (root and folder.is_dir()):
        raise GatewayError(f"--root {root!r} is not a folder.")
    return str(folder)


def _link(command: list[str] | None, url: str | None, given_headers: list[str] | None) -> "Link":
    if bool(command) == (url is not None):
        raise GatewayError("Name one server: either `-- COMMAND...` at the end, or `--url URL`.")
    if url is not None:
        from wal_gateway.proxy import headers, http_client, http_server

        return http_server.Remote(http_client.Endpoint(url, headers.given(given_headers or ())))
    if given_headers:
        raise GatewayError("--header goes with --url. A command gets the proxy's environment.")
    from wal_gateway.proxy.stdio_server import Child

    return Child(command or ())
