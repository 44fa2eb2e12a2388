"""Signed notes and checkpoints, as c2sp.org/signed-note and c2sp.org/tlog-checkpoint have them."""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Self

import attrs
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError

MAX_NOTE_BYTES = 256 * 1024

_ED25519 = b"\x01"
_KEY_ID_BYTES = 4
_BASE64 = "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_VERIFIER_KEY = re.compile(r"([^\s+]+)\+([0-9a-fA-F]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE_LINE = re.compile(rf"— ([^\s+]+) (?=.{{8}})({_BASE64})")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,19})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")


class Malformed(GatewayError):
    """Text is not the note, checkpoint or key that it was given as."""


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


@attrs.frozen
class Verifier:
    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        # The text is never repeated, in case it is a private key.
        found = None if _FORBIDDEN.search(text) else _VERIFIER_KEY.fullmatch(text)
        if not found:
            raise Malformed("it is not of the form NAME+ID+KEY")
        typed = base64.b64decode(found[3])
        if not typed.startswith(_ED25519):
            raise Malformed("it is not an Ed25519 key")
        verifier = cls(found[1], typed[1:])
        if verifier.key_id != bytes.fromhex(found[2]):
            raise Malformed("its id does not fit its name and key, so it was copied wrongly")
        return verifier

    @property
    def key_id(self) -> bytes:
        named = self.name.encode() + b"\n" + _ED25519 + self.public_key
        return hashlib.sha256(named).digest()[:_KEY_ID_BYTES]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{to_base64(_ED25519 + self.public_key)}"


class Signer:
    def __init__(self, name: str, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.verifier = Verifier(name, self._key.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        signature = self.verifier.key_id + self._key.sign(text.encode())
        return f"{text}\n— {self.verifier.name} {to_base64(signature)}\n"


def open_note(note: str, verifiers: Sequence[Verifier]) -> str:
    """The note's text, if one of these keys signed it. Others' signatures are ignored."""
    text, signatures = _split(note)
    known = [
        (verifier, signature[_KEY_ID_BYTES:])
        for name, signature in signatures
        for verifier in verifiers
        if (name, signature[:_KEY_ID_BYTES]) == (verifier.name, verifier.key_id)
    ]
    if not known:
        name, signature = signatures[0]
        raise Problem(
            "The checkpoint is not signed by the key that was given, but claims the key "
            f"{name[:200]}+{signature[:_KEY_ID_BYTES].hex()}. If keys were rotated, give the "
            "verifier key of its time."
        )
    try:
        for verifier, signature in known:
            Ed25519PublicKey.from_public_bytes(verifier.public_key).verify(signature, text.encode())
    except InvalidSignature:
        raise Problem(
            "The checkpoint's signature is wrong: it was changed after it was signed."
        ) from None
    return text


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    if len(note) > MAX_NOTE_BYTES:
        raise Malformed(f"it is longer than {MAX_NOTE_BYTES // 1024} KiB")
    if _FORBIDDEN.search(note):
        raise Malformed("it holds a control character")
    text, gap, tail = note.rpartition("\n\n")
    if not gap or not tail.endswith("\n"):
        raise Malformed("it does not end in an empty line and then signatures")
    signatures = []
    for line in tail[:-1].split("\n"):
        if not (found := _SIGNATURE_LINE.fullmatch(line)):
            raise Malformed(
                "a signature line is not an em dash (in UTF-8), a key's name and base64"
            )
        signatures.append((found[1], base64.b64decode(found[2])))
    return text + "\n", signatures


@attrs.frozen
class Checkpoint:
    """The root of the tree over a log's first `size` records, and the note that says so."""

    origin: str
    size: int
    root: bytes
    note: str

    @classmethod
    def parse(cls, note: str) -> Self:
        """This checks no signature."""
        if not (found := _CHECKPOINT.fullmatch(_split(note)[0])):
            raise Malformed("its first three lines are not an origin, a size and a base64 hash")
        return cls(found[1], int(found[2]), base64.b64decode(found[3]), note)

    @classmethod
    def sign(cls, signer: Signer, size: int, root: bytes) -> Self:
        return cls.parse(signer.sign(f"{signer.verifier.name}\n{size}\n{to_base64(root)}\n"))


def origin_of(log_id: str) -> str:
    return f"wal-gateway/{log_id}"
