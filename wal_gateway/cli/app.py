"""The commands, in the order in which --help lists them."""

import pkgutil
from collections.abc import Callable
from typing import Annotated, Any

import typer

from wal_gateway.cli.hook_log import on_the_guards_log
from wal_gateway.cli.options import with_common_options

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


def _find(command: str) -> Callable[..., None]:
    """It is MODULE:FUNCTION, or one word if the two agree."""
    module, _, function = command.partition(":")
    found = pkgutil.resolve_name(f"wal_gateway.cli.{module}:{function or module}")
    return with_common_options(found)


def _add(
    *commands: str, name: str | None = None, help: str | None = None, **more: Any
) -> typer.Typer:
    """`name` puts them in a group."""
    group = typer.Typer(help=help, no_args_is_help=True)
    for command in commands:
        group.command(**more)(_find(command))
    app.add_typer(group, name=name)
    return group


def _add_hook() -> None:
    own = (f"hook:{each}" for each in ("install", "uninstall", "doctor", "edit"))
    group = _add(*own, name="hook", help="Guard Claude Code or Codex, and see what it did.")
    for command in (
        *("status", "log", "show", "approvals", "approvals:approve", "approvals:reject"),
        *("resolve", "halt", "console", "verify", "accept_loss"),
    ):
        group.command()(on_the_guards_log(_find(command)))
    rules = typer.Typer(help="Check, test and explain the guard's rules.", no_args_is_help=True)
    for name in ("check", "test", "explain"):
        rules.command()(on_the_guards_log(_find(f"policy:{name}")))
    group.add_typer(rules, name="policy")


_add("init", "demo", "status", "log", "show", "approvals", "recover", "resolve", "recover:rollback")
_add("approvals:approve", "approvals:reject", "halt", "console", "notify")
_add(
    *(f"policy:{each}" for each in ("check", "test", "explain", "diff", "suggest", "schema")),
    name="policy",
    help="Check, test, explain and draft rule files.",
)
_add("events", "events:tail", "metrics", "replay", "tree", "trace", "pseudonym")
_add_hook()
# The server's own options are never taken for ours, with or without the `--`.
_add("proxy", context_settings={"allow_interspersed_args": False})
_add("tool_changes")
_add("serve", "token", "token:revoke", "verify", "export", "checkpoint", "prove")
_add("keys:public", "keys:rotate", name="keys", help="Print the verifier key, or rotate keys.")
_add("erase", "archive", "hold", "backup", "claim", "reindex", "create", "migrate", "copy")
_add("accept_loss")
