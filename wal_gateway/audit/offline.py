"""Checking an export or a bundle, with no log, no policy and no private key."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from wal_gateway.audit.chain import Chain
from wal_gateway.audit.checkpoint_files import without_bom
from wal_gateway.audit.problems import Problem, bad_record
from wal_gateway.audit.reformatted_json import was_reformatted
from wal_gateway.audit.signed_notes import Checkpoint, Verifier, open_note
from wal_gateway.errors import GatewayError

MAX_LINE_BYTES = 16 * 2**20

_BLOCK_BYTES = 2**18
_BUNDLE = re.compile(rb'\s*\{\s*"bundle_version"')
_REFORMATTED = re.compile(
    rb'\s*(\[\s*\{|\{\r?\n\s*"|\{"schema_version": \d+, "'
    rb'|\{"(?!schema_version")\w+":.*"schema_version":)'
)


def require_signed(checkpoints: Sequence[Checkpoint], verifiers: Sequence[Verifier]) -> None:
    if checkpoints and not verifiers:
        raise _needs_key("A checkpoint")
    for checkpoint in checkpoints:
        open_note(checkpoint.note, verifiers)


def require_checkpoints(checkpoints: Sequence[Checkpoint], verifiers: Sequence[Verifier]) -> None:
    """For a log or an export, where a key that checked nothing would give false comfort."""
    if verifiers and not checkpoints:
        raise GatewayError("--public-key checks a checkpoint. Name one with --checkpoint.")
    require_signed(checkpoints, verifiers)


def verify_file(
    file: IO[bytes],
    name: str,
    checkpoints: Sequence[Checkpoint] = (),
    verifiers: Sequence[Verifier] = (),
    progress: Callable[[int], None] = lambda records: None,
) -> dict[str, Any]:
    """Raises `Problem` for the first fault. The file is read once, so it may be a pipe."""
    start = without_bom(file.read(_BLOCK_BYTES), name)
    if len(start) < _BLOCK_BYTES // 2 and not start.strip():
        empty = f"{name} is empty. The command that was to write it may have failed: run it again."
        raise Problem(f"Record 1 is missing: {empty}", 1) if checkpoints else GatewayError(empty)
    if _BUNDLE.match(start):
        from wal_gateway.audit.bundles import MAX_BUNDLE_BYTES, check_bundle, parse_bundle

        if not verifiers:
            raise _needs_key("A bundle")
        require_signed(checkpoints, verifiers)
        bundle = parse_bundle(start + file.read(MAX_BUNDLE_BYTES + 1 - len(start)))
        return check_bundle(bundle, verifiers, checkpoints)
    if _REFORMATTED.match(start):
        raise GatewayError(
            f"{name} is JSON that was reformatted, or is neither an export nor a bundle. Hashes "
            "cover a record's exact bytes, so give the file as wal-gateway wrote it."
        )
    rest = iter(functools.partial(file.read, _BLOCK_BYTES), b"")
    return verify_export(itertools.chain([start], rest), checkpoints, verifiers, progress)


def verify_export(
    blocks: Iterable[bytes],
    checkpoints: Sequence[Checkpoint],
    verifiers: Sequence[Verifier],
    progress: Callable[[int], None],
) -> dict[str, Any]:
    require_checkpoints(checkpoints, verifiers)
    chain = Chain(checkpoints)
    _feed_lines(chain, blocks, progress)
    chain.finish()
    return {"checked": "export", **summary(chain), "payloads_checked": False}


def _feed_lines(chain: Chain, blocks: Iterable[bytes], progress: Callable[[int], None]) -> None:
    lines, before = _lines(chain, blocks, progress), b""
    for raw in lines:
        try:
            chain.add(raw)
        except Problem:
            seq = chain.tree.size
            if was_reformatted(before, raw):
                raise _reformatted(seq) from None
            if not raw.isascii() and was_reformatted(raw, next(lines, b"")):
                raise _reformatted(seq + 1) from None
            raise
        before = raw


def _reformatted(seq: int) -> GatewayError:
    return GatewayError(
        f"The export was reformatted, as by `jq`: record {seq} has the right values in other "
        "bytes, and the records after it were not checked. Hashes cover a record's exact bytes, "
        "so give the file as wal-gateway wrote it."
    )


def _lines(
    chain: Chain, blocks: Iterable[bytes], progress: Callable[[int], None]
) -> Iterator[bytes]:
    """The records of a stream that has one a line, cut into blocks anywhere."""
    pending = bytearray()
    for block in itertools.chain(blocks, [b"\n"]):
        first, *others = block.replace(b"\r", b"\n").split(b"\n")
        pending += first
        if len(pending) > MAX_LINE_BYTES:
            seq = chain.tree.size + 1
            raise bad_record(seq, f"its line is longer than {MAX_LINE_BYTES >> 20} MiB")
        if others:
            yield from filter(None, map(bytes.strip, [bytes(pending), *others[:-1]]))
            pending = bytearray(others[-1])
            progress(chain.tree.size)


def summary(chain: Chain) -> dict[str, Any]:
    """`head` is the last record's leaf hash, and `covered` how many a checkpoint vouches for."""
    return {"records": chain.tree.size, "head": chain.head.hex(), "covered": chain.covered}


def _needs_key(what: str) -> GatewayError:
    return GatewayError(
        f"{what} proves nothing until its signature is checked. Give the log's verifier key "
        "with --public-key."
    )
