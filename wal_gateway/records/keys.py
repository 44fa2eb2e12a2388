"""Keyed digests and payload encryption."""

import hashlib
import hmac
import os
import time
from collections.abc import Callable, Mapping

import attrs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wal_gateway.errors import LogUnavailable

_KEY_ID_BYTES = 2
_NONCE_BYTES = 12
REREAD_SECONDS = 2.0
MAX_KEY_ID = 256**_KEY_ID_BYTES - 1


@attrs.frozen(repr=False)
class Secrets:
    """What a key file holds. The digest key never changes, and payload keys are only added."""

    digest_key: bytes
    payload_keys: Mapping[int, bytes]
    # The id of the payload key that seals new payloads.
    sealing_id: int
    signing_key: bytes

    def signing_seed(self, log_id: str) -> bytes:
        """The Ed25519 private key of one log."""
        return hmac.digest(self.signing_key, log_id.encode(), "sha256")


class Keys:
    """One log's secrets. `reread` gives them as they are now, to follow a rotation."""

    def __init__(self, log_id: str, secrets: Secrets, reread: Callable[[], Secrets]) -> None:
        self.log_id = log_id
        self._reread = reread
        self._shared_digest_key = secrets.digest_key
        # A key file may serve several logs, whose digests must not be comparable.
        self._digest_key = hmac.digest(secrets.digest_key, log_id.encode(), "sha256")
        self._salter = hmac.new(self._digest_key, digestmod="sha256")
        self._ciphers: dict[bytes, AESGCM] = {}
        self._adopt(secrets)

    @property
    def check(self) -> str:
        """What the log's first record holds, to tell its own key file from another."""
        return self.digest(b"wal-gateway key check")

    def salt(self, data: bytes) -> bytes:
        salter = self._salter.copy()
        salter.update(data)
        return salter.digest()

    def digest(self, data: bytes) -> str:
        return "sha256:" + hashlib.sha256(self.salt(data) + data).hexdigest()

    def derive(self, purpose: str) -> bytes:
        """A secret of 32 bytes for one purpose and this log. Rotation does not change it."""
        # Not under the salts' key: a salt is shown to auditors, and a caller chooses its input.
        parent = hmac.digest(self._shared_digest_key, b"derive\0" + self.log_id.encode(), "sha256")
        return hmac.digest(parent, purpose.encode(), "sha256")

    def signing_seed(self) -> bytes:
        """As the key file has it now, so that a retired key never signs."""
        return self._current().signing_seed(self.log_id)

    def seal(self, seq: int, data: bytes) -> bytes:
        if time.monotonic() > self._reread_at:
            self._follow_rotation()
        key_id, nonce = self._sealing_id, os.urandom(_NONCE_BYTES)
        return key_id + nonce + self._ciphers[key_id].encrypt(nonce, data, self._aad(seq))

    def unseal(self, seq: int, stored: bytes) -> bytes:
        start = _KEY_ID_BYTES + _NONCE_BYTES
        try:
            if stored[:_KEY_ID_BYTES] not in self._ciphers:
                self._follow_rotation()
            cipher = self._ciphers[stored[:_KEY_ID_BYTES]]
            return cipher.decrypt(stored[_KEY_ID_BYTES:start], stored[start:], self._aad(seq))
        except (KeyError, InvalidTag, ValueError, TypeError):
            raise DamagedPayload(
                f"The payload of record {seq} does not decrypt: it was changed, or the key file "
                "lacks its key. Restore the log and its key file from a backup."
            ) from None

    def _current(self) -> Secrets:
        secrets = self._reread()
        if secrets.digest_key != self._shared_digest_key:
            raise LogUnavailable(
                "The key file was replaced by that of another log. Put this log's own back."
            )
        return secrets

    def _follow_rotation(self) -> None:
        try:
            self._adopt(self._current())
        except LogUnavailable:  # the keys in hand are still good, and calls must go on
            self._reread_at = time.monotonic() + REREAD_SECONDS

    def _adopt(self, secrets: Secrets) -> None:
        for key_id, key in secrets.payload_keys.items():
            self._ciphers[key_id.to_bytes(_KEY_ID_BYTES)] = AESGCM(key)
        self._sealing_id = secrets.sealing_id.to_bytes(_KEY_ID_BYTES)
        self._reread_at = time.monotonic() + REREAD_SECONDS

    def _aad(self, seq: int) -> bytes:
        """Associated data. It binds a payload to its record, so that it cannot be moved."""
        return f"{self.log_id}:{seq}".encode()


class DamagedPayload(LogUnavailable):
    """A stored payload fails authentication."""
