"""Commands that keep a log affordable, and safe to keep."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.cli.verify import findings
from wal_gateway.errors import GatewayError

commands = typer.Typer()

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
_AGE_HELP = "An age such as 30d, or a time such as 2026-03-01."
_ADVICE = "Run `wal-gateway verify`. Keep this copy as evidence, and restore from a backup."


@commands.command()
def erase(
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help=_AGE_HELP)] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Of this run, and the runs inside it.")
    ] = None,
    principal: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Of this one's runs, and those inside them."),
    ] = None,
    dry_run: DryRun = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Remove arguments, results and other payloads for good. The records stay."""
    from wal_gateway.retention import erase

    selection = erase.Selection(
        _before(older_than), _one(run, "--run"), _one(principal, "--principal")
    )
    with findings(json, _ADVICE), o.open_store(log, keys) as store, output.progress("Erasing") as p:
        done = erase.erase(store, selection, o.operator(by), dry_run=dry_run, progress=p)
    if json:
        output.print_json(done)
        return
    archived = f", {done['archived']:,} of them in archives" if done["archived"] else ""
    say(f"{'Would erase' if dry_run else 'Erased'} {count(done['payloads'], 'payload')}{archived}.")
    if held := done["kept"]["held"]:
        say(f"Kept: {count(held, 'payload')} of runs that are held.", colour="yellow")
    if unsettled := done["kept"]["unsettled"]:
        ids = ", ".join(map(str, done["unsettled_actions"]))
        say(f"Kept: {count(unsettled, 'payload')} of unsettled actions ({ids}).", colour="yellow")


@commands.command()
def archive(
    older_than: Annotated[str, typer.Option(metavar="AGE", help=_AGE_HELP)],
    to: Annotated[str, typer.Option(metavar="PLACE", help="A folder or an fsspec URL.")],
    dry_run: DryRun = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Move the oldest records into compressed files, and free their space."""
    from wal_gateway.retention import archive

    before = _before(older_than) or 0
    with (
        findings(json, _ADVICE),
        o.open_store(log, keys) as store,
        output.progress("Archiving") as report,
    ):
        done = archive.archive(store, to, before, o.operator(by), dry_run=dry_run, progress=report)
    if json:
        output.print_json(done)
        return
    if made := done["segments"]:
        size = sum(each["bytes"] + each["payload_bytes"] for each in made)
        say(
            f"{'Would archive' if dry_run else 'Archived'} the records {made[0]['first']} to "
            f"{made[-1]['last']} in {done['location']}: {count(len(made), 'segment')}, "
            f"{count(size, 'byte')}."
        )
    else:
        say("Nothing new to archive.")
    if done["removed"]:
        removed = count(done["removed"], "record")
        say(f"{'Would remove' if dry_run else 'Removed'} {removed} from the store.")
    for reason, whose in (("held", "runs that are held"), ("unsettled", "unsettled actions")):
        if kept := done["kept"][reason]:
            say(f"Kept in the store too: {count(kept, 'record')} of {whose}.")


@commands.command()
def hold(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id. [default: list the holds]")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="End the hold.")] = False,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Which of the run's holds. [default: yours]"),
    ] = None,
    reason: o.Reason = None,
    dry_run: DryRun = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Exempt a run, and the runs inside it, from erase and archive."""
    if run is None and (release or reason is not None or name is not None):
        raise GatewayError("Name the run, as in `wal-gateway hold ticket-42`.")
    with o.open_desk(log, keys) as desk:
        if run is None:
            done = desk.ask("list_holds")
        else:
            change = {"name": name, "release": release, "reason": reason, "dry_run": dry_run}
            with _pointing_to_status(run):
                done = desk.ask("hold", run_id=run, by=o.operator(by), **change)
    if json:
        output.print_json(done)
    elif run is not None:
        whose = f"named {done['name']}"
        if not done["changed"]:
            say(f"The run {run} {'has no' if release else 'already has a'} hold {whose}.")
            if reason:
                say("This reason was not recorded.", colour="yellow")
        elif release:
            say(f"{'Would release' if dry_run else 'Released'} the hold {whose} on the run {run}.")
        else:
            say(f"{'Would hold' if dry_run else 'Holding'} the run {run}.")
        if others := ", ".join(done["other_holds"]):
            say(f"These holds on it stand: {others}. --name releases another's.")
        for outer in done["held_through"]:
            say(f"It is inside the run {outer}, whose hold covers it.")
    elif done:
        output.table(
            ("RUN", "NAME", "SINCE (UTC)", "BY", "REASON"),
            (
                (it["run_id"], it["name"], output.short_time(it["since"]), it["by"], it["reason"])
                for it in done
            ),
        )
    else:
        say("No run is held.")


@commands.command()
def backup(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    without_keys: Annotated[
        bool, typer.Option("--without-keys", help="Leave the key file out.")
    ] = False,
    dry_run: DryRun = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Copy an embedded log while it is in use. The copy is a log."""
    from wal_gateway.retention import backup

    if not folder or "://" in folder:
        raise GatewayError("A backup goes into a local folder. Name one, and upload it afterwards.")
    place, name = Path(folder).expanduser(), o.operator(by)
    with findings(json, _ADVICE), o.open_store(log, keys) as store:
        done = backup.backup(store, place, name, with_keys=not without_keys, dry_run=dry_run)
    if json:
        output.print_json(done)
        return
    say(
        f"{'Would copy' if dry_run else 'Copied'} the log, up to record {done['records']}, to "
        f"{done['folder']}."
    )
    if done["keys"]:
        say("The key file goes with it, so whoever can read the backup can read its payloads.")
    else:
        say("The key file is left out. Back that up too: the log takes no calls without it.")
    if done["archived_through"]:
        say(f"The records 1 to {done['archived_through']} are in archives, which are not copied.")


@commands.command()
def claim(
    place: Annotated[
        str | None,
        typer.Argument(metavar="[PLACE]", help="An archive that the log has no record of yet."),
    ] = None,
    dry_run: DryRun = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Let a restored or moved log change its archives, in place of the original."""
    from wal_gateway.retention import claim

    with o.open_store(log, keys) as store:
        done = claim.claim(store, place, dry_run=dry_run)
    if json:
        output.print_json(done)
        return
    for folder in done["claimed"]:
        say(f"{'Would claim' if dry_run else 'Claimed'} the archive {folder}.")
    if not done["claimed"]:
        say("No archive of this log was found. If it has moved, set WAL_GATEWAY_ARCHIVE.")


@commands.command()
def reindex(
    dry_run: DryRun = False,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Rebuild every index from the records."""
    from wal_gateway.retention import reindex

    with (
        findings(json, _ADVICE),
        o.open_store(log, keys) as store,
        output.progress("Reindexing") as report,
    ):
        done = reindex.reindex(store, o.operator(by), dry_run=dry_run, progress=report)
    if json:
        output.print_json(done)
    elif done["repaired"]:
        say(
            f"{'Would repair' if dry_run else 'Repaired'}, from "
            f"{count(done['records'], 'record')}: {', '.join(done['repaired'])}."
        )
    else:
        say(f"Every index matches the {count(done['records'], 'record')}.")


@contextlib.contextmanager
def _pointing_to_status(run: str) -> Iterator[None]:
    """A refusal says that an action holds a call, so people try `hold` with that action's id."""
    try:
        yield
    except GatewayError as error:
        if not (re.fullmatch(r"#?[0-9]+", run) and "has no run" in str(error)):
            raise
        raise GatewayError(
            f"This log has no run {run!r}, and `hold` only exempts a run from retention. If a call "
            f"was held, `wal-gateway status` lists what holds it, and `wal-gateway show "
            f"{run.lstrip('#')}` says what to do."
        ) from None


def refuse_minutes(age: str | None, option: str) -> None:
    """Whoever writes 6m for how long to keep something means months, and would lose them all."""
    if age and re.match(r"\s*[\d.]+\s*m(?![a-z])", age, re.IGNORECASE):
        raise GatewayError(
            f"{option} {age} could mean minutes or months. Give days, as in 180d, or seconds, as "
            "in 900s."
        )


def _one(given: list[str] | None, option: str) -> str | None:
    """A parser would keep only the last, and the others would pass for erased."""
    if given and len(given) > 1:
        raise GatewayError(f"erase takes one {option}. Run it once for each.")
    return given[0] if given else None


def _before(older_than: str | None) -> int | None:
    refuse_minutes(older_than, "--older-than")
    before = o.parse_time(older_than, "--older-than")
    # A slip in the year would otherwise take everything.
    if before is not None and before > o.now_microseconds():
        raise GatewayError(f"--older-than {older_than} is in the future. For everything, give 0s.")
    return before
