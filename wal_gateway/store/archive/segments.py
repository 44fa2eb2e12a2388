"""The bytes of an archive's files. docs/retention.md describes them for other readers.

A segment is a zstd file: a skippable frame with a JSON header, then the records, one a line. So
`zstd -dc` turns segments back into an export. Its payloads, which can be erased and do not
compress, are in a second file: a line of JSON, then for each a seq (8 bytes, big-endian), a
length (4 bytes) and the sealed bytes.
"""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.records.record import compact_json, leaf_hash

MAGIC = b"\x57\x2a\x4d\x18"
MAX_RECORDS = 10_000
# A segment ends with the record at which its records and payloads come to this.
TARGET_BYTES = 8 * 2**20
# What a reader will unpack, far above what a writer makes.
MAX_BYTES = 128 * 2**20

_VERSION = 1
# Records are mostly hashes in hex, in which higher levels find false matches and pack worse.
_LEVEL = 1
_BLOCK_BYTES = 2**16
_FRAME = struct.Struct("<4sI")
_ENTRY = struct.Struct(">QI")


class MalformedFile(GatewayError):
    """Its message is a clause about the file."""


@attrs.frozen
class Payloads:
    sealed: Mapping[int, bytes]
    # What was erased from the file, as [first seq, last seq].
    erased: Sequence[Sequence[int]] = ()


def records_file(name: str) -> str:
    return f"{name}.jsonl.zst"


def payloads_file(name: str, generation: int) -> str:
    return f"{name}.payloads-{generation:012}"


def describe(log_id: str | None, prev: bytes, records: Sequence[bytes]) -> dict[str, Any]:
    """A segment's header. `prev` is the leaf hash of the record before it."""
    first, last = json.loads(records[0]), json.loads(records[-1])
    return {
        **_naming("segment"),
        "log_id": log_id,
        "first": first["seq"],
        "last": last["seq"],
        "prev": prev.hex(),
        "head": leaf_hash(records[-1]).hex(),
        "first_unix_millis": first.get("unix_millis"),
        "last_unix_millis": last.get("unix_millis"),
    }


def pack_records(header: Mapping[str, Any], records: Sequence[bytes]) -> bytes:
    described = _header("segment", header)
    packer = zstd().ZstdCompressor(level=_LEVEL, write_checksum=True)
    packed: bytes = packer.compress(b"\n".join([*records, b""]))
    return _FRAME.pack(MAGIC, len(described)) + described + packed


def unpack_records(data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    try:
        magic, length = _FRAME.unpack_from(data)
        if magic != MAGIC:
            raise MalformedFile("it does not begin as a segment does")
        header = _parse_header("segment", data[_FRAME.size : _FRAME.size + length])
        text = b"".join(_blocks(data[_FRAME.size + length :]))
    except (struct.error, zstd().ZstdError):
        raise MalformedFile("it does not unpack") from None
    return header, text.split(b"\n")[:-1]


def pack_payloads(header: Mapping[str, Any], payloads: Payloads) -> bytes:
    entries = (_ENTRY.pack(seq, len(data)) + data for seq, data in sorted(payloads.sealed.items()))
    return _header("payloads", {**header, "erased": payloads.erased}) + b"".join(entries)


def unpack_payloads(data: bytes) -> Payloads:
    offset, sealed = data.find(b"\n") + 1, {}
    header = _parse_header("payloads", data[:offset])
    try:
        erased = [(int(first), int(last)) for first, last in header["erased"]]
        while offset < len(data):
            seq, length = _ENTRY.unpack_from(data, offset)
            offset += _ENTRY.size + length
            sealed[seq] = data[offset - length : offset]
    except (struct.error, KeyError, TypeError, ValueError, OverflowError):
        raise MalformedFile("it does not have the form of a payload file") from None
    return Payloads(sealed, erased)


def zstd() -> ModuleType:
    try:
        import zstandard
    except ImportError:
        raise GatewayError("Archives need zstandard. Install wal-gateway[archive].") from None
    return zstandard


def _blocks(packed: bytes) -> Iterator[bytes]:
    size = 0
    with zstd().ZstdDecompressor().stream_reader(packed, read_across_frames=True) as reader:
        while block := reader.read(_BLOCK_BYTES):
            if (size := size + len(block)) > MAX_BYTES:
                raise MalformedFile(f"it unpacks to more than {MAX_BYTES >> 20} MiB")
            yield block


def _naming(sort: str) -> dict[str, Any]:
    return {"format": f"wal-gateway {sort}", "version": _VERSION}


def _header(sort: str, fields: Mapping[str, Any]) -> bytes:
    return compact_json({**_naming(sort), **fields}).encode() + b"\n"


def _parse_header(sort: str, text: bytes) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(text)
        if header["format"] == f"wal-gateway {sort}" and header["version"] == _VERSION:
            return header
        if header["version"] > _VERSION:
            raise MalformedFile(f"it has version {header['version']}, for a later wal-gateway")
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise MalformedFile("its header is damaged")
