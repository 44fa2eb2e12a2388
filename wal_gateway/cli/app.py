"""The commands, in the order in which --help lists them."""

from typing import Annotated

import typer

from wal_gateway.cli import (
    checkpoint,
    console,
    init,
    migrate,
    observe,
    policy,
    proxy,
    recover,
    retention,
    serve,
    status,
    verify,
)

app = typer.Typer(
    help="A write-ahead policy gateway for AI agents' tool calls.\n\n"
    "Commands exit with 0 if all is well, 1 on a finding, and 2 if they could not run.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks show local variables, and so would show arguments and keys.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"wal-gateway {version('wal-gateway')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


app.add_typer(init.commands)
app.add_typer(status.commands)
app.add_typer(recover.commands)
app.add_typer(console.commands)
app.add_typer(policy.commands, name="policy")
app.add_typer(observe.commands)
app.add_typer(proxy.commands)
app.add_typer(serve.commands)
app.add_typer(verify.commands)
app.add_typer(checkpoint.commands)
app.add_typer(retention.commands)
app.add_typer(migrate.commands)
