"""Commands for auditors: verify and export."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.audit.problems import Progress
    from wal_gateway.audit.signed_notes import Checkpoint, Verifier
    from wal_gateway.queries import QueryClient

commands = typer.Typer()


@commands.command()
def verify(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]",
            help="An export, a bundle or an archive's folder; - for standard input. "
            "[default: the log]",
        ),
    ] = None,
    checkpoint: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A checkpoint that must hold. May be repeated."),
    ] = None,
    public_key: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A verifier key, or a file of them. May be repeated."),
    ] = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Check the log, an export, a bundle or an archive, and name the first bad record."""
    from wal_gateway.audit.checkpoint_files import read_verifiers
    from wal_gateway.audit.offline import verify_file

    if file is not None and log is not None:
        raise GatewayError("Name a file or --log, not both.")
    if [file, *(checkpoint or ())].count("-") > 1:
        raise GatewayError("Only one file can come from standard input.")
    checkpoints = [checkpoint_in(name) for name in checkpoint or ()]
    verifiers = [verifier for given in public_key or () for verifier in read_verifiers(given)]
    advice = "Keep this copy as evidence" + (", and restore from a backup." if not file else ".")
    with findings(json, f"Nothing was changed. {advice}"), output.progress("Verifying") as report:
        if file is None:
            found = _verify_log(log, keys, checkpoints, verifiers, report)
        elif os.path.isdir(file):
            from wal_gateway.audit.archive_check import verify_folder

            found = verify_folder(Path(file), checkpoints, verifiers, lambda n: report(n, None))
        else:
            with _opened(file) as (stream, name):
                found = verify_file(stream, name, checkpoints, verifiers, lambda n: report(n, None))
    if json:
        output.print_json({"ok": True, **found})
    elif found["checked"] == "bundle":
        _tell_of_bundle(found)
    else:
        _tell_of_records(found)


@commands.command()
def export(
    log: o.Log = None, policies: o.Policies = None, keys: o.KeyFile = None, json: o.AsJson = False
) -> None:
    """Write the records to standard output, one a line, as stored. They hold no payload."""
    with o.open_desk(log, keys) as desk, output.progress("Exporting") as report:
        sys.stdout.buffer.writelines(_exported(desk, report))
    sys.stdout.buffer.flush()


def _verify_log(
    log: str | None,
    keys: str | None,
    checkpoints: list["Checkpoint"],
    verifiers: list["Verifier"],
    report: "Progress",
) -> dict[str, Any]:
    from wal_gateway.audit.offline import verify_export
    from wal_gateway.audit.verify import verify as verify_store
    from wal_gateway.queries import LocalQueries

    with o.open_desk(log, keys) as desk:
        if isinstance(desk, LocalQueries):
            return verify_store(desk.store, report, checkpoints, verifiers)
        # Checked here, since a service's word on its own log would prove nothing.
        found = verify_export(_exported(desk, report), checkpoints, verifiers, lambda _: None)
    return {**found, "checked": "service"}


def _exported(desk: "QueryClient", report: "Progress") -> Iterator[bytes]:
    """Lines of records, up to the log's size when the first page was read."""
    page = desk.ask("records")
    size = page["size"]
    while page["records"]:
        wanted = len(page["records"]) - max(page["next"] - size, 0)
        yield "\n".join([*page["records"][:wanted], ""]).encode("latin-1")
        report(min(page["next"], size), size)
        if page["next"] >= size:
            return
        page = desk.ask("records", after=page["next"])


def unless_problem(answer: Any) -> Any:
    """Raises the fault that a desk has answered with."""
    from wal_gateway.audit.problems import Problem

    if answer is not None and "problem" in answer:
        raise Problem(answer["problem"], answer["seq"], answer["last_seq"])
    return answer


def checkpoint_in(path: str) -> "Checkpoint":
    from wal_gateway.audit.checkpoint_files import read_checkpoint

    with _opened(path) as (stream, name):
        return read_checkpoint(stream, name)


@contextlib.contextmanager
def findings(json: bool, advice: str | None = None) -> Iterator[None]:
    """Report a fault in the evidence, and exit with 1.

    A command without `advice` writes evidence to standard output, so it complains elsewhere.
    """
    from wal_gateway.audit.problems import Problem, bad_record
    from wal_gateway.store.transaction import DamagedRecord

    try:
        try:
            yield
        except DamagedRecord as error:  # the first record is read when the log is opened
            raise bad_record(error.seq, error.why) from None
    except Problem as problem:
        if json:
            output.print_json(problem.as_json())
        elif advice is None:
            output.complain(problem.message)
        else:
            say(problem.message, colour="red")
            if problem.seq is not None:
                say(advice)
        raise typer.Exit(output.FINDING) from None


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], str]]:
    if path == "-":
        yield sys.stdin.buffer, "Standard input"
        return
    try:
        with open(path, "rb") as file:
            yield file, path
    except IsADirectoryError:
        raise GatewayError(f"{path} is a folder. Name a file, or a log with --log.") from None
    except OSError as error:
        raise GatewayError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def _tell_of_records(found: dict[str, Any]) -> None:
    records, covered = found["records"], found["covered"]
    say(f"OK: {count(records, 'record')}, head {found['head']}.", colour="green")
    if not covered:
        say(
            "Not proved: that the tail was not cut, or the chain rewritten. For that, give "
            "--checkpoint and --public-key."
        )
    else:
        say(f"A signed checkpoint covers the records 1 to {covered}.")
    if 0 < covered < records:
        say(
            f"Not proved: the {count(records - covered, 'record')} after it, which could have "
            "been rewritten, and that no later one was cut."
        )
    if found["checked"] == "log" and not found["payloads_checked"]:
        say("Payloads were not checked, as the key file is not here. Name it with --keys.")
    if found["checked"] == "service":
        say("Payloads and indexes were not checked. For that, verify the service's own --log.")


def _tell_of_bundle(found: dict[str, Any]) -> None:
    size = found["checkpoint_size"]
    say(f"OK: {found['origin']} signed a checkpoint of {count(size, 'record')}.", colour="green")
    if found["earlier_size"]:
        say(f"It extends the checkpoint of {count(found['earlier_size'], 'record')}.")
    if found["records"]:
        say(
            f"It covers the bundle's {count(found['records'], 'record')} and "
            f"{count(found['values'], 'value')}, of {count(len(found['actions']), 'action')} in: "
            f"{', '.join(found['runs'])}."
        )
        say("Not proved: that nothing was left out of the bundle. Only an export shows that.")
