"""Listening for this user's other processes: on a socket, or on Windows a named pipe."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def listen(socket_path: str, handler: Handler) -> tuple[str, Callable[[], None]]:
    """The name that a client opens, and a function that stops listening.

    A socket is as private as its folder. Only its owner can write to a pipe, but any user can see
    its name and take it once it is free, so the two sides must prove themselves to each other.
    """
    if sys.platform == "win32":
        loop, name = asyncio.get_running_loop(), rf"\\.\pipe\wal-gateway-{os.urandom(16).hex()}"
        assert isinstance(loop, asyncio.ProactorEventLoop)
        [pipe] = await loop.start_serving_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), handler), name
        )
        return name, pipe.close
    else:  # noqa: RET505 (mypy skips a platform's branch only in this form)
        server = await asyncio.start_unix_server(handler, socket_path)
        return socket_path, server.close
