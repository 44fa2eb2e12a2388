"""The proxy as a process: its standard streams, its signals and its run."""

import logging
import os
import signal
import threading

from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.conversations import Attributes, Conversations
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.platforms.processes import STOP_SIGNALS
from wal_gateway.proxy.calls import locate
from wal_gateway.proxy.lines import Writer
from wal_gateway.proxy.peers import Link
from wal_gateway.proxy.relay import Relay

_STDIN, _STDOUT, _STDERR = range(3)

_log = logging.getLogger("wal_gateway")


def serve(
    gateway: Gateway,
    link: Link,
    name: str,
    run_id: str | None,
    principal: str | None,
    root: str | None,
    recover_every: float | None,
    attributes: Attributes,
) -> int:
    input, output = _take_streams()
    logging.basicConfig(format="wal-gateway: %(message)s")
    with gateway:
        guard = Conversations(gateway, principal, run_id, None, attributes=attributes)
        recover_soon = recover_every and guard.recover_every(recover_every)
        report = gateway.recover()
        if report.not_started or report.started_unknown or report.completed:
            _log.warning("%s", report)
        own_id = f"{name}-{os.urandom(8).hex()}"
        acts_for, entry = run_sync(_try_run(guard, own_id))
        relay = Relay(guard, own_id, entry, name, root, link, output)
        guard.registry.reads.servers[acts_for] = relay.reads.find
        if recover_soon:
            relay.reads.on_ready = recover_soon
        _stop_on_signals(relay)
        return relay.run(input)


def _take_streams() -> tuple[int, Writer]:
    """Descriptors carry bytes as they are, where `sys.stdin` and `sys.stdout` would change them."""
    input, output = os.dup(_STDIN), Writer(os.dup(_STDOUT))
    os.dup2(_STDERR, _STDOUT)  # so that nothing but messages can reach the client
    # On Windows, a library that looks at standard input as it loads would wait for our read.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), _STDIN)
    return input, output


async def _try_run(guard: Conversations, run_id: str) -> tuple[str, int]:
    """A run that cannot be entered stops the proxy now. Gives its principal and an entry."""
    position = locate(guard, run_id, "start")
    entry = await guard.enter(position, SYNC)
    await guard.turns.end("start", SYNC)
    return position.run.principal or "", entry


def _stop_on_signals(relay: Relay) -> None:
    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # A handler runs between two steps of the main thread, which may hold the events' locks.
        threading.Thread(target=relay.interrupt, daemon=True).start()

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
