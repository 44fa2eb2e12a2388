"""Commands for checkpoints, proofs and keys."""

import sys
from typing import Annotated, Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say
from wal_gateway.cli.verify import checkpoint_in, findings, unless_problem
from wal_gateway.errors import GatewayError

commands = typer.Typer()
key_commands = typer.Typer(help="Print the verifier key, or rotate keys.", no_args_is_help=True)
commands.add_typer(key_commands, name="keys")


@commands.command()
def checkpoint(
    copy_to: Annotated[
        str | None, typer.Option(metavar="PLACE", help="Also keep it in this folder or fsspec URL.")
    ] = None,
    last: Annotated[
        bool, typer.Option("--last", help="Print the last one, and sign nothing.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Sign the log as it stands, and print the checkpoint."""
    from wal_gateway.audit.checkpoints import make_checkpoint

    if last and copy_to:
        raise GatewayError("--last only prints. Leave it out to copy a checkpoint.")
    found: dict[str, Any] | None
    with findings(json), output.progress("Hashing") as report:
        if copy_to is not None:  # no service writes to a place that its caller names
            with o.open_store(log, keys) as store:
                found = make_checkpoint(store, copy_to, report)
        else:
            with o.open_desk(log, keys) as desk:
                if last:
                    found = desk.ask("last_checkpoint")
                else:
                    found = unless_problem(desk.ask("checkpoint", progress=report))
    if found is None:
        raise GatewayError("This log has no checkpoint yet. `wal-gateway checkpoint` makes one.")
    if json:
        output.print_json(found)
    elif sys.stdout.isatty():
        output.say_lines(found["note"].rstrip("\n"))
    else:
        # UTF-8 whatever the locale, as the format requires.
        typer.echo(found["note"].encode(), nl=False)


@commands.command()
def prove(
    action_id: Annotated[int | None, typer.Argument(metavar="[ID]", help="An action's id.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="A run's records instead.")] = None,
    values: Annotated[
        bool, typer.Option("--values", help="Add arguments and results, with their salts.")
    ] = False,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Prove against this checkpoint. [default: the newest]"),
    ] = None,
    earlier: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE", help="Prove that the log extends this checkpoint."),
    ] = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Write a bundle to standard output, which `verify` checks without the log."""
    new, old = (path and checkpoint_in(path).note for path in (checkpoint, earlier))
    with findings(json), o.open_desk(log, keys) as desk, output.progress("Hashing") as report:
        what = {"action_id": action_id, "run_id": run, "with_values": values}
        answer = desk.ask("prove", **what, checkpoint=new, earlier=old, progress=report)
        bundle = unless_problem(answer)
    output.print_json(bundle)
    for proved in bundle["records"]:
        if why := proved.get("withheld"):
            output.complain(f"The value of record {proved['seq']} is left out: {why}.")


@key_commands.command()
def public(
    log: o.Log = None, policies: o.Policies = None, keys: o.KeyFile = None, json: o.AsJson = False
) -> None:
    """Print the verifier key, with which anyone can check this log's checkpoints."""
    with o.open_desk(log, keys) as desk:
        found = desk.ask("verifier_key")
    if json:
        output.print_json(found)
    else:
        say(found["verifier_key"])


@key_commands.command()
def rotate(
    signing: Annotated[bool, typer.Option("--signing", help="Only the signing key.")] = False,
    payload: Annotated[bool, typer.Option("--payload", help="Only the payload key.")] = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Start new signing and payload keys. Old payloads and checkpoints stay good."""
    from wal_gateway.audit import checkpoints

    both = not (signing or payload)
    with o.open_store(log, keys) as store:
        rotated = checkpoints.rotate(store, o.operator(by), payload or both, signing or both)
    if json:
        output.print_json(rotated)
        return
    if rotated["sealing_id"]:
        say(f"New payloads are sealed with key {rotated['sealing_id']}.")
    if rotated["verifier_key"]:
        say(f"New checkpoints verify with {rotated['verifier_key']}")
        say(f"Earlier ones verify with    {rotated['retired_verifier_key']}")
    say("Back up the key file again: older copies lack the new keys.")
