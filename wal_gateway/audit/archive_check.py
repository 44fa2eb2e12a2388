"""Checking an archive's folder by itself, with no log and no private key."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from wal_gateway.audit.chain import Chain, fields_of
from wal_gateway.audit.offline import require_checkpoints, summary
from wal_gateway.audit.problems import Problem
from wal_gateway.audit.signed_notes import Checkpoint, Verifier
from wal_gateway.errors import GatewayError
from wal_gateway.store.archive import segments

# Not the "._NAME" that macOS leaves beside each file that it copies to another kind of disk.
_PATTERN = segments.records_file("[!.]*")
_ELSEWHERE = " If the log was also archived to another place, copy those files into this folder."


def verify_folder(
    folder: Path,
    checkpoints: Sequence[Checkpoint] = (),
    verifiers: Sequence[Verifier] = (),
    progress: Callable[[int], None] = lambda records: None,
) -> dict[str, Any]:
    """Raises `Problem` for the first fault. Only the log can vouch for the payload files."""
    paths = sorted(folder.glob(_PATTERN)) or sorted(folder.glob(f"*/{_PATTERN}"))
    if not paths:
        raise GatewayError(
            f"{folder} is a folder with no archive in it. Name a file, or a log with --log."
        )
    if paths[0].parent != paths[-1].parent:
        raise GatewayError(f"{folder} has several logs' archives. Name one, as {paths[0].parent}.")
    require_checkpoints(checkpoints, verifiers)
    chain, log_id = Chain(checkpoints), None
    for path in paths:
        first, prev = chain.tree.size + 1, chain.head
        try:
            header, records = segments.unpack_records(path.read_bytes())
            for raw in records:
                chain.add(raw)
        except segments.MalformedFile as error:
            raise Problem(f"{path}, from record {first} on, is damaged: {error}.", first) from None
        except Problem as found:
            advice = _ELSEWHERE if found.seq == first and _first_of(path) > first else ""
            raise Problem(f"{found} See {path}.{advice}", found.seq, found.last_seq) from None
        if records and first == 1:
            log_id = fields_of(1, records[0]).get("log_id")
        if not records or header != segments.describe(log_id, prev, records):
            last = max(first, chain.tree.size)
            raise Problem(
                f"The records in {path} are not those that its header names.", first, last
            )
        progress(chain.tree.size)
    chain.finish()
    return {"checked": "archive", **summary(chain), "payloads_checked": False}


def _first_of(path: Path) -> int:
    """The seq that a segment's name begins with, or 0."""
    digits = path.name.partition("-")[0]
    return int(digits) if digits.isdecimal() else 0
