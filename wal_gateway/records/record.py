"""A record's bytes, and the hash chain that links them."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

import attrs
import cattrs
import orjson
from cattrs.gen import make_dict_unstructure_fn
from cattrs.strategies import configure_union_passthrough

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records import host_kinds, retention_kinds  # noqa: F401 - they register kinds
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
    fields.update(_unstructurer(body.kind)(body))
    raw = ascii_json(fields)
    return Record(seq, body.kind, ts_monotonic, unix_millis, run_id, action_id, body, raw, time)


def decode(raw: bytes) -> Record:
    try:
        fields = json.loads(raw.decode("ascii"))
        if fields["schema_version"] > SCHEMA_VERSION:
            raise LogUnavailable(
                f"Record {fields.get('seq')} has schema_version {fields['schema_version']}, and "
                f"this wal-gateway reads up to {SCHEMA_VERSION}. Upgrade wal-gateway."
            )
        body_type = BODY_TYPES.get(fields["kind"])
        return Record(
            _exactly(fields["seq"], int),
            _exactly(fields["kind"], str),
            _exactly(fields["ts_monotonic"], int),
            _exactly(fields["unix_millis"], int),
            _exactly(fields["run_id"], str) if "run_id" in fields else None,
            _exactly(fields["action_id"], int) if "action_id" in fields else None,
            _converter().structure(fields, body_type) if body_type else None,
            raw,
            _exactly(fields.get("time", fields["ts_monotonic"]), int),
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise MalformedRecord(f"it is not a valid record ({error})") from error
    except cattrs.errors.CattrsError as error:
        raise MalformedRecord("a field has a value that its kind does not allow") from error


def _exactly(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {type(value).__name__}")
    return value


@functools.cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    for primitive in (str, int, bool):
        converter.register_structure_hook(primitive, _exactly)
    configure_union_passthrough(str | int | bool | None, converter)
    # Bodies hold only JSON, so writing one needs no copy of its containers.
    converter.register_unstructure_hook_func(lambda _: True, cattrs.fns.identity)
    return converter


@functools.cache
def _unstructurer(kind: str) -> Callable[[Body], dict[str, Any]]:
    return make_dict_unstructure_fn(BODY_TYPES[kind], _converter(), _cattrs_omit_if_default=True)
