"""`wal-gateway demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.console import NoBrowser, require_the_extra, serve
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError


def demo(
    log: Annotated[
        Path | None, o.option("FOLDER", "Keep the demo's log in this new folder.")
    ] = None,
    console: Annotated[
        bool, o.flag("--console", "Then open the console on the demo's log.")
    ] = False,
    no_browser: NoBrowser = False,
    json: o.AsJson = False,
) -> None:
    """Kill an agent in the middle of a payment, and watch it not pay twice."""
    from wal_gateway.cli.demo.script import play

    if log is not None and log.exists() and not (log.is_dir() and not any(log.iterdir())):
        raise GatewayError(f"{log} is in use. The demo needs a new folder for its log.")
    if console and json:
        raise GatewayError("--console is for people and --json for programs. Leave one out.")
    if console:
        require_the_extra()
    with tempfile.TemporaryDirectory(prefix="wal-gateway-demo-") as folder:
        place = (log or Path(folder, "wal")).absolute()
        ledgers = play(place, quiet=json)
        if console:
            _open_console(place, opens_browser=not no_browser)
    if json:
        output.print_json(ledgers)
    elif log is not None:
        say(f"Try `wal-gateway log --log {log}`, and then `show ID` or `verify`.")
    if len(ledgers["with_gateway"]) != len(set(ledgers["with_gateway"])):
        raise typer.Exit(output.FINDING)


def _open_console(log: Path, *, opens_browser: bool) -> None:
    from wal_gateway.cli.demo import inbox

    place = o.Common(str(log), keys=str(log / "keys.json"))
    with place.open_store() as store, inbox.filled(store, log):
        say("Two more agents have read a poisoned invoice. One waits for you, and one was killed.")
        serve(store, port=0, by=o.operator(None), opens_browser=opens_browser)
