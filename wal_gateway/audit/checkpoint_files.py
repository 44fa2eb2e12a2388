"""Reading checkpoints and verifier keys as people save them."""

import codecs
import os
import re
from typing import IO

from wal_gateway.audit.signed_notes import MAX_NOTE_BYTES, Checkpoint, Malformed, Verifier
from wal_gateway.errors import GatewayError

_NOT_PLAIN = {
    codecs.BOM_UTF16_LE: "is UTF-16. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "is UTF-16. Save it as UTF-8",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first",
    b"\x57\x2a\x4d\x18": "is one segment of an archive. Name its folder",
    b"SQLite format 3": "is a database. Name a log's folder with --log",
}
_FENCE = re.compile(rb"^[ \t]*(```|~~~)", re.MULTILINE)


def without_bom(start: bytes, name: str) -> bytes:
    """The start of a file, which must be plain text."""
    for magic, cause in _NOT_PLAIN.items():
        if start.startswith(magic):
            raise GatewayError(f"{name} {cause}.")
    start = start.removeprefix(codecs.BOM_UTF8)
    if not start.startswith(b"{") and _FENCE.search(start):
        raise GatewayError(f"{name} has a Markdown fence. Keep only what is between its lines.")
    return start


def read_checkpoint(file: IO[bytes], name: str) -> Checkpoint:
    """This checks no signature."""
    try:
        # No line of a checkpoint is empty but the one before its signatures.
        lines = _lines(file, name)
        signed = next((i for i, line in enumerate(lines) if line.startswith("— ")), 3)
        return Checkpoint.parse("\n".join([*lines[:signed], "", *lines[signed:], ""]))
    except Malformed as error:
        raise GatewayError(
            f"{name} is not a checkpoint: {error}. Give what `wal-gateway checkpoint` printed."
        ) from None


def read_verifiers(given: str) -> list[Verifier]:
    """From a key, or the name of a file with one key a line."""
    is_file = os.path.exists(given)
    try:
        if not is_file:
            return [Verifier.parse(given.strip())]
        with open(given, "rb") as file:
            return [Verifier.parse(line) for line in _lines(file, given)]
    except Malformed as error:
        what = f"A line of {given} is not" if is_file else "--public-key is neither a file nor"
        raise GatewayError(
            f"{what} a verifier key: {error}. Give what `wal-gateway keys public` printed."
        ) from None


def _lines(file: IO[bytes], name: str) -> list[str]:
    data = file.read(MAX_NOTE_BYTES + 1)
    if len(data) > MAX_NOTE_BYTES:
        raise Malformed(f"it is longer than {MAX_NOTE_BYTES // 1024} KiB")
    try:
        lines = [line.strip().decode() for line in without_bom(data, name).splitlines()]
    except UnicodeDecodeError:
        raise Malformed("it is not UTF-8") from None
    if not any(lines):
        raise Malformed("it is empty")
    return list(filter(None, lines))
