"""Limits on the rate, number and size of the requests that the service takes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import attrs
from starlette.requests import Request

from wal_gateway.errors import LogUnavailable

MAX_REQUESTS = 1024
MAX_REQUESTS_PER_TOKEN = 512
# Request bodies held at one time, as a multiple of the largest.
_BODIES_HELD = 4
_SMALL_BODY_BYTES = 64 * 1024
_BODY_SECONDS = 60


class Refused(LogUnavailable):
    """The request was not looked at."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@attrs.define
class _Bucket:
    room: float
    filled_at: float
    requests: int = 0


@attrs.define
class RequestLimits:
    # Requests a second for each token. A burst may use two seconds' worth.
    rate: float
    max_body_bytes: int
    _buckets: dict[str, _Bucket] = attrs.field(factory=dict, init=False)
    _requests: int = attrs.field(default=0, init=False)
    _bytes_held: int = attrs.field(default=0, init=False)

    def spend(self, token_id: str) -> _Bucket:
        now = time.monotonic()
        if token_id not in self._buckets and len(self._buckets) >= 100_000:
            self._buckets = {id: each for id, each in self._buckets.items() if each.requests}
        bucket = self._buckets.setdefault(token_id, _Bucket(2 * self.rate, now))
        bucket.room = min(2 * self.rate, bucket.room + (now - bucket.filled_at) * self.rate)
        bucket.filled_at = now
        if bucket.room < 1:
            raise Refused(
                429,
                f"This token has passed {self.rate:g} requests a second. Slow down, or raise "
                "the service's --rate.",
            )
        bucket.room -= 1
        return bucket

    @contextlib.asynccontextmanager
    async def body(self, token_id: str, request: Request) -> AsyncIterator[bytearray]:
        """The request counts against the limits until this block ends."""
        bucket = self.spend(token_id)
        if self._requests >= MAX_REQUESTS or bucket.requests >= MAX_REQUESTS_PER_TOKEN:
            raise Refused(503, "Too many requests are waiting. Try again in a moment.")
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        self._requests, bucket.requests = self._requests + 1, bucket.requests + 1
        try:
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    async for chunk in request.stream():
                        body += chunk
                        self._bytes_held += len(chunk)
                        self._check_size(len(body))
            except TimeoutError:
                raise Refused(408, f"The body did not arrive in {_BODY_SECONDS} seconds.") from None
            yield body
        finally:
            self._requests, bucket.requests = self._requests - 1, bucket.requests - 1
            self._bytes_held -= len(body)

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise Refused(
                413,
                f"The request is larger than {self.max_body_bytes / 2**20:g} MiB. Send less, or "
                "raise the service's --max-body.",
            )
        if size > _SMALL_BODY_BYTES and self._bytes_held > _BODIES_HELD * self.max_body_bytes:
            raise Refused(503, "Too many large requests are under way. Try again in a moment.")
