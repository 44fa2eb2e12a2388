"""The commands, in the order in which --help lists them."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from wal_gateway.cli import (
    accept_loss,
    approvals,
    archive,
    backup,
    checkpoint,
    claim,
    console,
    copy,
    create,
    demo,
    erase,
    events,
    export,
    hold,
    init,
    keys,
    log,
    metrics,
    migrate,
    policy,
    prove,
    proxy,
    pseudonym,
    recover,
    reindex,
    replay,
    resolve,
    serve,
    show,
    status,
    token,
    trace,
    tree,
    verify,
)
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


def _add(
    *commands: Callable[..., None], name: str | None = None, help: str | None = None, **more: Any
) -> None:
    """Without a `name`, the commands stand at the top level."""
    group = typer.Typer(help=help, no_args_is_help=True)
    for command in commands:
        group.command(**more)(with_common_options(command))
    app.add_typer(group, name=name)


_add(init.init, demo.demo, status.status, log.log, show.show, approvals.approvals)
_add(recover.recover, resolve.resolve, recover.rollback, approvals.approve, approvals.reject)
_add(console.console)
_add(
    policy.check,
    policy.test,
    policy.explain,
    policy.diff,
    policy.suggest,
    policy.schema,
    name="policy",
    help="Check, test, explain and draft rule files.",
)
_add(events.events, events.tail, metrics.metrics, replay.replay)
_add(tree.tree, trace.trace, pseudonym.pseudonym)
# The server's own options are never taken for ours, with or without the `--`.
_add(proxy.proxy, context_settings={"allow_interspersed_args": False})
_add(serve.serve, token.token, token.revoke)
_add(verify.verify, export.export, checkpoint.checkpoint, prove.prove)
_add(keys.public, keys.rotate, name="keys", help="Print the verifier key, or rotate keys.")
_add(erase.erase, archive.archive, hold.hold, backup.backup, claim.claim, reindex.reindex)
_add(create.create, migrate.migrate, copy.copy, accept_loss.accept_loss)
