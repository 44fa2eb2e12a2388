"""The process that stays between hooks, so that each of them is quick.

It answers hosts' events and nothing else. Its working directory is the installation's folder.
"""

import asyncio
import contextlib
import hmac
import json
import os
import time
from pathlib import Path

from wal_gateway import platforms
from wal_gateway.hooks import client
from wal_gateway.hooks.events import Events
from wal_gateway.hooks.installation import CLIENT, FILE, Installation
from wal_gateway.platforms.local_server import listen
from wal_gateway.store.sqlite.folder import DATABASE

_WATCH_SECONDS = 0.25
# While a host is open but has no call under way, it stays this many times `idle_seconds`.
_PATIENCE_WITH_A_HOST = 30
_MAX_ERRORS_BYTES = 2**20


class Resident:
    def __init__(self, folder: Path) -> None:
        # Taken first, so that a change while it is read is noticed.
        self._sources = {path: _version(path) for path in (folder / FILE, CLIENT)}
        self._installation = Installation.load(folder)
        self._database = _identity(self._installation.log / DATABASE)
        self._events = Events(self._installation)
        self._greeting, self._secret = os.urandom(16).hex(), os.urandom(16).hex()
        self._requests: set[object] = set()
        self._last_request = time.monotonic()
        self._is_ending = False

    async def serve(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.getsize(client.ERRORS) > _MAX_ERRORS_BYTES:
                os.truncate(client.ERRORS, 0)
        await self._events.watch()
        name, stop_listening = await listen(client.SOCKET, self._converse)
        draft = Path(f"{client.ADDRESS}.new")
        draft.write_text(f"{name} {os.getpid()} {self._greeting} {self._secret}")
        platforms.replace(draft, client.ADDRESS)
        while not (self._is_outdated() or self._is_idle()):
            await asyncio.sleep(_WATCH_SECONDS)
            await self._events.watch()
        self._is_ending = True
        stop_listening()
        # No client waits for longer than its deadline.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._installation.deadline):
                while self._requests:
                    await asyncio.sleep(0.01)
                await self._events.close()

    def _is_outdated(self) -> bool:
        """After an upgrade, another install or none, or if the log has gone or been replaced."""
        is_changed = any(_version(path) != was for path, was in self._sources.items())
        return is_changed or _identity(self._installation.log / DATABASE) != self._database

    def _is_idle(self) -> bool:
        if self._requests or self._events.has_open_calls:
            return False
        patience = _PATIENCE_WITH_A_HOST if self._events.has_hosts else 1
        return time.monotonic() - self._last_request > patience * self._installation.idle_seconds

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A client that is not greeted tries again, and so reaches the next resident process."""
        try:
            if not (self._is_ending or self._is_outdated()):
                self._requests.add(writer)
                await self._answer(reader, writer)
        except (OSError, EOFError, ValueError):
            pass  # the client has gone
        finally:
            self._requests.discard(writer)
            self._last_request = time.monotonic()
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{self._greeting}\n".encode())
        secret, pid, length = (await reader.readline()).split()
        if not hmac.compare_digest(secret, self._secret.encode()):
            return
        reply = await self._events.answer(await reader.readexactly(int(length)), int(pid))
        is_heard = False
        try:
            writer.write(json.dumps(reply.output).encode() + b"\n")
            is_heard = bool(await reader.read(1))
        finally:
            if reply.if_unheard and not is_heard:
                await reply.if_unheard()


def _version(path: Path) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def _identity(path: Path) -> int | None:
    version = _version(path)
    return None if version is None else version[0]
