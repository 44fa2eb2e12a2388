"""`wal-gateway console`."""

import contextlib
import os
import signal
import socket
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli.output import say
from wal_gateway.client.endpoint import service_at
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.store import Store


NoBrowser = Annotated[bool, o.flag("--no-browser", "Print the console's link, and do not open it.")]


def console(
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, show_default=False, help="The port. [default: any that is free]"
        ),
    ] = 0,
    no_browser: NoBrowser = False,
    by: o.By = None,
    log: o.Log = None,
    keys: o.KeyFile = None,
) -> None:
    """Approve, resolve and investigate in a browser. It listens on loopback only."""

    if service := service_at(log):
        raise GatewayError(
            f"{service} is a log service, which serves the console itself. Open /console/ there, "
            "and sign in with a token."
        )
    require_the_extra()
    with o.Common(log, keys=keys).open_store() as store:
        store.keys()  # so that a missing key file is reported here, and not by each page
        serve(store, port=port, by=o.operator(by), opens_browser=not no_browser)


def require_the_extra() -> None:
    with o.server_extra("The console"):
        import uvicorn  # noqa: F401

        import wal_gateway.console.app  # noqa: F401


def serve(store: "Store", *, port: int, by: str, opens_browser: bool) -> None:
    """Until Ctrl-C."""
    import webbrowser

    import uvicorn

    from wal_gateway.console.app import Console

    app = Console(store, by=by)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise GatewayError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "--port, or leave it out."
        ) from None
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    # uvicorn raises the signal again once it has stopped, and callers have things to clear up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, contextlib.suppress(KeyboardInterrupt):
        link = f"http://127.0.0.1:{listener.getsockname()[1]}{app.start_path}"
        say(f"The console is open for {by}. This link works once, and Ctrl-C closes the console:")
        say(link)
        if opens_browser:  # on a thread, since a text browser does not return
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        uvicorn.Server(config).run([listener])
