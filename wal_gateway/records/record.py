"""A record's bytes, and the hash chain that links them."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import attrs
import orjson

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records import (  # noqa: F401 - they register kinds
    definition_kinds,
    delivery_kinds,
    halt_kinds,
    retention_kinds,
)
from wal_gateway.records.fields import NotAllowed, exactly, from_fields, to_fields
from wal_gateway.records.kinds import BODY_TYPES, Body

SCHEMA_VERSION = 2
NO_PREVIOUS = bytes(32)

compact_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def ascii_json(value: Any) -> bytes:
    """As `compact_json`, and several times faster where there is nothing to escape."""
    try:
        raw = orjson.dumps(value)
        if raw.isascii() and 0x7F not in raw:
            return raw
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        pass
    return compact_json(value).encode()


class MalformedRecord(GatewayError):
    """Stored bytes are not a record."""


@attrs.define
class Record:
    seq: int
    kind: str
    ts_monotonic: int
    unix_millis: int
    run_id: str | None
    action_id: int | None
    # None for a kind that a later version added. `raw` keeps all that this one does not know.
    body: Body | None
    raw: bytes
    # The log's time: see `store.clock`. It is `ts_monotonic`, except after a fast clock.
    time: int

    @property
    def wall(self) -> int:
        """The writer's wall clock, in microseconds."""
        return self.time if self.time // 1000 == self.unix_millis else self.unix_millis * 1000

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(self.raw)
        return fields

    @property
    def is_of_format_1(self) -> bool:
        return bool(self.fields["schema_version"] == 1)


def leaf_hash(raw: bytes) -> bytes:
    """RFC 6962, section 2.1."""
    return hashlib.sha256(b"\x00" + raw).digest()


def encode(
    body: Body,
    seq: int,
    prev: bytes,
    ts_monotonic: int,
    unix_millis: int,
    run_id: str | None,
    action_id: int | None,
    time: int | None = None,
) -> Record:
    fields: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "seq": seq,
        "prev": prev.hex(),
        "kind": body.kind,
        "ts_monotonic": ts_monotonic,
        "unix_millis": unix_millis,
    }
    time = ts_monotonic if time is None else time
    if time != ts_monotonic:
        fields["time"] = time
    if run_id is not None:
        fields["run_id"] = run_id
    if action_id is not None:
        fields["action_id"] = action_id
    fields.update(to_fields(body))
    raw = ascii_json(fields)
    return Record(seq, body.kind, ts_monotonic, unix_millis, run_id, action_id, body, raw, time)


def decode(raw: bytes, loads: Callable[[str], Any] = json.loads) -> Record:
    try:
        fields = loads(raw.decode("ascii"))
        if fields["schema_version"] > SCHEMA_VERSION:
            raise LogUnavailable(
                f"Record {fields.get('seq')} has schema_version {fields['schema_version']}, and "
                f"this wal-gateway reads up to {SCHEMA_VERSION}. Upgrade wal-gateway."
            )
        body_type = BODY_TYPES.get(fields["kind"])
        return Record(
            exactly(fields["seq"], int),
            exactly(fields["kind"], str),
            exactly(fields["ts_monotonic"], int),
            exactly(fields["unix_millis"], int),
            exactly(fields["run_id"], str) if "run_id" in fields else None,
            exactly(fields["action_id"], int) if "action_id" in fields else None,
            from_fields(body_type, fields) if body_type else None,
            raw,
            exactly(fields.get("time", fields["ts_monotonic"]), int),
        )
    except NotAllowed as error:
        raise MalformedRecord("a field has a value that its kind does not allow") from error
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise MalformedRecord(f"it is not a valid record ({error})") from error
