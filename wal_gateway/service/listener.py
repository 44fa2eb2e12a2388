"""The socket that the service listens on."""

import contextlib
import ipaddress
import os
import re
import socket
import stat
from collections.abc import Iterator

from wal_gateway.errors import GatewayError

_BACKLOG = 2048


@contextlib.contextmanager
def on_port(
    address: str, *, tls: bool, insecure: bool, option: str = "--listen"
) -> Iterator[tuple[socket.socket, str]]:
    """The socket, and the URL that reaches it."""
    found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+)):(\d{1,5})", address.strip(), re.ASCII)
    if found is None or int(found[3]) > 65535:
        raise GatewayError(f"{option} takes HOST:PORT, such as 127.0.0.1:8470, not {address!r}.")
    host = found[1] or found[2]
    try:
        family, *_, place = socket.getaddrinfo(host, int(found[3]), type=socket.SOCK_STREAM)[0]
        if not (tls or insecure or ipaddress.ip_address(place[0]).is_loopback):
            raise GatewayError(
                f"{host} is not a loopback address, so tokens and credentials would cross a "
                "network in the clear. Give --tls-cert and --tls-key, or, behind a proxy that "
                "ends TLS, --insecure."
            )
        listener = socket.create_server(place, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise GatewayError(
            f"Cannot listen on {address}: {error.strerror}. Choose another with {option}."
        ) from None
    with listener:
        shown = f"[{host}]" if found[1] else host
        yield listener, f"{'https' if tls else 'http'}://{shown}:{listener.getsockname()[1]}"


@contextlib.contextmanager
def on_path(path: str) -> Iterator[tuple[socket.socket, str]]:
    path = os.path.abspath(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_if_stale(path)
            listener.bind(path)
        except OSError as error:
            raise GatewayError(
                f"Cannot listen on {path}: {error.strerror or error}. Choose another --socket."
            ) from None
        try:
            # Agents are other users. Tokens guard the service, and the folder can narrow this.
            os.chmod(path, 0o666)
            listener.listen(_BACKLOG)
            yield listener, f"unix:{path}"
        finally:
            with contextlib.suppress(OSError):
                _remove_if_stale(path)


def _remove_if_stale(path: str) -> None:
    """A killed service leaves its socket's file behind."""
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)
