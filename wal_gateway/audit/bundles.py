"""A bundle: some records, with proofs that a checkpoint covers them. Checking one needs no log."""

import base64
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import attrs
import cattrs

from wal_gateway.audit import merkle
from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.problems import Problem, bad_record
from wal_gateway.audit.signed_notes import Checkpoint, Malformed, Verifier, open_note, to_base64
from wal_gateway.errors import GatewayError
from wal_gateway.records.fields import exactly
from wal_gateway.records.record import leaf_hash

BUNDLE_VERSION = 1
MAX_BUNDLE_BYTES = 128 * 2**20
MAX_BUNDLE_RECORDS = 50_000


@attrs.frozen
class Value:
    """The record's digest is SHA-256 of `salt` and then `canonical`."""

    salt: bytes
    canonical: str


@attrs.frozen
class Proved:
    seq: int
    record: str
    proof: list[bytes]
    value: Value | None = None
    # Why a value that was asked for is not here.
    withheld: str | None = None


@attrs.frozen
class Earlier:
    checkpoint: str
    proof: list[bytes]


@attrs.frozen
class Bundle:
    # First, in this order and in the alphabet's: it tells a bundle from an export.
    bundle_version: int
    checkpoint: str
    records: list[Proved]
    earlier: Earlier | None = None


def value_digest(fields: dict[str, Any]) -> str | None:
    """The digest of the arguments or the result that belong to a record."""
    if fields.get("kind") == "tool.replayed":
        return None  # a held call may be another principal's, so a proof leaves its arguments out
    digest: str | None = fields.get("args_hash") or fields.get("result_hash")
    return digest


def parse_bundle(data: bytes) -> Bundle:
    if len(data) > MAX_BUNDLE_BYTES:
        raise GatewayError(
            f"The bundle is larger than {MAX_BUNDLE_BYTES >> 20} MiB. Ask for a bundle of each "
            "action, or for an export."
        )
    try:
        fields = json.loads(data.decode(), object_pairs_hook=_unambiguous)
        if (version := exactly(fields["bundle_version"], int)) != BUNDLE_VERSION:
            raise GatewayError(
                f"The bundle has bundle_version {version}, and this wal-gateway reads "
                f"{BUNDLE_VERSION}. Upgrade wal-gateway."
            )
        return converter.structure(fields, Bundle)
    except KeyError as error:
        raise Problem(f"The bundle is damaged: it lacks the field {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError, cattrs.errors.CattrsError) as e:
        raise Problem(f"The bundle is damaged: {str(e)[:200]}.") from None


def check_bundle(
    bundle: Bundle, verifiers: Sequence[Verifier], held: Sequence[Checkpoint]
) -> dict[str, Any]:
    """Each of the `held` checkpoints must be the bundle's own, or its earlier one."""
    checkpoint = _signed(bundle.checkpoint, verifiers)
    earlier = None
    if bundle.earlier is not None:
        earlier = _signed(bundle.earlier.checkpoint, verifiers)
        check_consistency(earlier, checkpoint, bundle.earlier.proof)
    elif not bundle.records:
        raise Problem("The bundle proves nothing: it has no record and no earlier checkpoint.")
    for each in held:
        _match(each, checkpoint, earlier)
    records = check_records(bundle.records, checkpoint)
    return {
        "checked": "bundle",
        "records": len(records),
        "values": sum(proved.value is not None for proved in bundle.records),
        "runs": sorted({str(fields["run_id"]) for fields in records if "run_id" in fields}),
        "actions": list(dict.fromkeys(f["action_id"] for f in records if "action_id" in f)),
        "origin": checkpoint.origin,
        "checkpoint_size": checkpoint.size,
        "earlier_size": earlier and earlier.size,
    }


def check_consistency(earlier: Checkpoint, later: Checkpoint, proof: Sequence[bytes]) -> None:
    if earlier.origin != later.origin:
        raise Problem(f"The checkpoints are of two logs: {earlier.origin} and {later.origin}.")
    if not merkle.is_consistent(earlier.size, earlier.root, later.size, later.root, proof):
        raise Problem(
            f"The checkpoint of {later.size} records is not shown to extend that of "
            f"{earlier.size}: the proof is wrong, or some of the earlier records were changed.",
            1,
            earlier.size,
        )


def check_records(records: Sequence[Proved], checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """Gives the fields of each record."""
    checked, previous = [], 0
    for proved in records:
        seq, raw = proved.seq, proved.record.encode()
        if not merkle.is_included(
            leaf_hash(raw), seq - 1, checkpoint.size, checkpoint.root, proved.proof
        ):
            raise bad_record(seq, "its proof does not lead from its bytes to the checkpoint")
        if seq <= previous:
            raise bad_record(seq, f"it is repeated or out of order, after record {previous}")
        fields = fields_of(seq, raw)
        if (value := proved.value) is not None:
            digest = hashlib.sha256(value.salt + value.canonical.encode()).hexdigest()
            # With a salt of any length, the value's first bytes could be hidden in it.
            if len(value.salt) != merkle.HASH_BYTES or value_digest(fields) != f"sha256:{digest}":
                raise bad_record(seq, "the value given for it does not match its digest")
        checked.append(fields)
        previous = seq
    return checked


def _signed(note: str, verifiers: Sequence[Verifier]) -> Checkpoint:
    try:
        open_note(note, verifiers)
        return Checkpoint.parse(note)
    except Malformed as error:
        raise Problem(f"A checkpoint in the bundle is damaged: {error}.") from None


def _match(held: Checkpoint, checkpoint: Checkpoint, earlier: Checkpoint | None) -> None:
    for own in (checkpoint, earlier):
        if own is not None and (own.size == held.size or own.origin != held.origin):
            return check_consistency(held, own, [])
    option = "--from" if held.size < checkpoint.size else "--checkpoint"
    raise GatewayError(
        f"The bundle is proved against a checkpoint of {checkpoint.size} records, and has no "
        f"proof that ties it to yours, of {held.size}. Ask for one made with `wal-gateway prove "
        f"{option} YOURS`, or leave out --checkpoint to rely on the signature alone."
    )


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a field that is given twice, a person might read one and this check the other."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("a field is given twice")
    return fields


def _text(value: Any, _: type) -> Any:
    exactly(value, str).encode()  # refuses lone surrogates
    return value


converter = cattrs.Converter(
    detailed_validation=False, forbid_extra_keys=True, omit_if_default=True
)
converter.register_structure_hook(int, exactly)
converter.register_structure_hook(str, _text)
converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
converter.register_unstructure_hook(bytes, to_base64)
