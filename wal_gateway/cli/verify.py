"""`wal-gateway verify`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.export import exported
from wal_gateway.cli.findings import checkpoint_in, findings, opened
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.audit.problems import Progress
    from wal_gateway.audit.signed_notes import Checkpoint, Verifier


def verify(
    file: Annotated[
        str | None,
        o.argument(
            "FILE",
            "An export, a bundle or an archive's folder; - for standard input. [default: the log]",
        ),
    ] = None,
    checkpoint: Annotated[
        list[str] | None, o.option("FILE", "A checkpoint that must hold. May be repeated.")
    ] = None,
    public_key: Annotated[
        list[str] | None, o.option("KEY", "A verifier key, or a file of them. May be repeated.")
    ] = None,
    *,
    common: o.Common,
) -> None:
    """Check the log, an export, a bundle or an archive, and name the first bad record."""
    from wal_gateway.audit.checkpoint_files import read_verifiers
    from wal_gateway.audit.offline import verify_file

    if file is not None and common.log is not None:
        raise GatewayError("Name a file or --log, not both.")
    if [file, *(checkpoint or ())].count("-") > 1:
        raise GatewayError("Only one file can come from standard input.")
    checkpoints = [checkpoint_in(name) for name in checkpoint or ()]
    verifiers = [verifier for given in public_key or () for verifier in read_verifiers(given)]
    advice = "Keep this copy as evidence" + (", and restore from a backup." if not file else ".")
    with (
        findings(common.json, f"Nothing was changed. {advice}"),
        output.progress("Verifying") as report,
    ):
        if file is None:
            found = _verify_log(common, checkpoints, verifiers, report)
        elif os.path.isdir(file):
            from wal_gateway.audit.archive_check import verify_folder

            found = verify_folder(Path(file), checkpoints, verifiers, lambda n: report(n, None))
        else:
            with opened(file) as (stream, name):
                found = verify_file(stream, name, checkpoints, verifiers, lambda n: report(n, None))
    if common.json:
        output.print_json({"ok": True, **found})
    elif found["checked"] == "bundle":
        _tell_of_bundle(found)
    else:
        _tell_of_records(found)


def _verify_log(
    common: o.Common,
    checkpoints: list["Checkpoint"],
    verifiers: list["Verifier"],
    report: "Progress",
) -> dict[str, Any]:
    from wal_gateway.audit.offline import verify_export
    from wal_gateway.audit.verify import verify as verify_store
    from wal_gateway.queries import LocalQueries

    with common.open_queries() as queries:
        if isinstance(queries, LocalQueries):
            return verify_store(queries.store, report, checkpoints, verifiers)
        # Checked here, since a service's word on its own log would prove nothing.
        found = verify_export(exported(queries, report), checkpoints, verifiers, lambda _: None)
    return {**found, "checked": "service"}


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
