"""Signed webhooks, as the Standard Webhooks specification defines them."""

import base64
import binascii
import hmac
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request

from wal_gateway.errors import GatewayError
from wal_gateway.notify.consumer import Undelivered
from wal_gateway.notify.notices import Notice

SECRET_VARIABLE = "WAL_GATEWAY_WEBHOOK_SECRET"
TIMEOUT_SECONDS = 15
_HOW = "Make one with: echo whsec_$(openssl rand -base64 32)"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


class Webhook:
    """It uses urllib, because urllib3 logs the URLs that it asks for."""

    service = "webhook"

    def __init__(self, url: str, secret: str | None) -> None:
        self._keys = _signing_keys(secret or os.environ.get(SECRET_VARIABLE, ""))
        self._headers = {"content-type": "application/json", "user-agent": "wal-gateway"}
        parts = urllib.parse.urlsplit(url)
        if not (parts.hostname and url.isascii()) or parts.port == 0:
            raise ValueError
        login, _, address = parts.netloc.rpartition("@")
        if login:
            encoded = base64.b64encode(urllib.parse.unquote_to_bytes(login))
            self._headers["authorization"] = f"Basic {encoded.decode()}"
        self._url = parts._replace(netloc=address).geturl()

    def send(self, notice: Notice) -> None:
        payload = {"type": notice.type, "timestamp": notice.timestamp, "data": notice.data}
        body, now = json.dumps(payload, separators=(",", ":")).encode(), str(int(time.time()))
        signed = f"{notice.id}.{now}.".encode() + body
        digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in self._keys)
        headers = self._headers | {
            "webhook-id": notice.id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(f"v1,{digest.decode()}" for digest in digests),
        }
        request = urllib.request.Request(self._url, body, headers)
        try:
            urllib.request.build_opener(_NoRedirects).open(request, None, TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            with error:
                pause = error.headers.get("retry-after", "")[:9]
            raise Undelivered(
                f"HTTP {error.code}", int(pause) if pause.isdecimal() else 0
            ) from None
        except urllib.error.URLError as error:
            raise Undelivered(type(error.reason).__name__) from None


def _signing_keys(secrets: str) -> list[bytes]:
    """Several secrets, with spaces between them, each sign every message while one is replaced."""
    if not secrets.split():
        raise GatewayError(
            f"A webhook is signed, so it needs a secret in {SECRET_VARIABLE}. {_HOW}"
        )
    try:
        keys = [
            base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
            for text in (each.removeprefix("whsec_") for each in secrets.split())
        ]
    except (binascii.Error, ValueError):
        keys = [b""]
    if not all(24 <= len(key) <= 64 for key in keys):
        raise GatewayError(f"A webhook's secret is whsec_ and 24 to 64 bytes in base64. {_HOW}")
    return keys
