"""Carries messages both ways, and takes out those that the proxy must handle itself."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from wal_gateway.errors import GatewayError
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.proxy import ambiguity, wire
from wal_gateway.integrations.proxy.approvals import Approvals, is_same_call
from wal_gateway.integrations.proxy.calls import Calls
from wal_gateway.integrations.proxy.catalog import Catalog
from wal_gateway.integrations.proxy.lines import Writer, read_lines
from wal_gateway.integrations.proxy.peers import (
    Errand,
    Link,
    Peer,
    Unanswered,
    readdressed,
    wait_until,
)
from wal_gateway.integrations.proxy.tasks import Tasks
from wal_gateway.integrations.proxy.wire import Id, Json, Message

MAX_CALLS_IN_FLIGHT = 256
# How long calls in flight have to finish once the client has closed its side.
DRAIN_SECONDS = 5.0

_log = logging.getLogger("wal_gateway")


class Relay:
    def __init__(
        self,
        guard: Conversations,
        run_id: str,
        name: str,
        root: str | None,
        link: Link,
        output: Writer,
    ) -> None:
        self._link, self._output = link, output
        self._server = Peer(link.send)
        self._client = Peer(lambda message, _: self._to_client(message.line))
        self._catalog = Catalog(self._server)
        self._approvals = Approvals(guard, self._client)
        self._tasks = Tasks()
        self._calls = Calls(
            guard,
            run_id,
            name,
            root,
            self._server,
            self._catalog,
            self._approvals,
            self._tasks,
        )
        self._errands: dict[Id, Errand] = {}
        # Twice the limit, as a worker is still writing its answer when its place is given up.
        self._workers = ThreadPoolExecutor(2 * MAX_CALLS_IN_FLIGHT, "call")
        self._ending, self._hurry = threading.Event(), threading.Event()

    def run(self, input: int) -> int:
        """Relay until either side ends, and give the exit status."""
        self._link.start(self)
        threading.Thread(target=self._read, args=(input,), name="client", daemon=True).start()
        self._ending.wait()
        self._client.hang_up("The client has gone.")
        wait_until(lambda: not self._errands, DRAIN_SECONDS, self._hurry)
        status = self._link.stop(self._hurry)
        self._server.hang_up("The proxy was stopped before the server answered.")
        self._workers.shutdown()
        self._tasks.abandon()
        return status

    def interrupt(self) -> None:
        self._hurry.set()
        self._ending.set()

    # From the server

    def from_server(self, line: bytes) -> None:
        if b"list_changed" in line:
            self._catalog.forget()
        if (own_id := self._server.mentioned_in(line)) is None or not self._settles(own_id, line):
            self._to_client(line)

    def failed(self, id: Id, error: GatewayError) -> None:
        if not self._server.settle(id, error):
            self._to_client(wire.encode(wire.error(id, wire.INTERNAL_ERROR, str(error))))

    def server_ended(self) -> None:
        self._server.hang_up("The server has ended.")
        self._ending.set()

    def _settles(self, own_id: str, line: bytes) -> bool:
        if (body := wire.load(line)) is None:
            # Not every line is meant as a message: some servers print their logs here.
            unreadable = Unanswered("The server's answer could not be read.")
            return line.lstrip().startswith(b"{") and self._server.settle(own_id, unreadable)
        is_answer = isinstance(body, dict) and "method" not in body
        return is_answer and self._server.settle(body.get("id"), Message(body, line))

    def _to_client(self, line: bytes) -> None:
        if not self._output.write(line):
            self._ending.set()

    # From the client

    def _read(self, input: int) -> None:
        try:
            for line in read_lines(input):
                if self._ending.is_set():
                    break
                try:
                    self._route(wire.parse(line))
                except wire.Unacceptable as refused:
                    _log.warning("%s", refused)
                    self._to_client(wire.encode(refused.reply()))
        finally:
            self._ending.set()

    def _route(self, message: Message) -> None:
        if wire.dig(message.body, "method") == wire.CALL:
            ambiguity.check_request(message.body)
            self._take_on(Errand(message.body), self._calls.answer)
        elif isinstance(message.body, dict) and self._tasks.is_asked_about(message.body):
            self._take_on(Errand(message.body), self._follow_task)
        elif rest := [member for member in message.members if not self._keeps(member)]:
            self._link.send(message if len(rest) == len(message.members) else Message.of(rest))

    def _keeps(self, member: Json) -> bool:
        """Take note of a message, and say whether it is for the proxy alone."""
        method = member.get("method")
        if method is None:
            return self._client.settle(member.get("id"), Message(member, b""))
        if method == "initialize":
            self._approvals.capabilities = wire.dig(member, "params", "capabilities")
        elif method == "tools/list":
            self._catalog.forget()  # a stateless server tells only subscribers of a change
        elif method == wire.CANCELLED:
            id = wire.dig(member, "params", "requestId")
            if errand := wire.is_id(id) and self._errands.get(id):
                errand.cancel()
                return True
        return False

    def _take_on(self, errand: Errand, work: Callable[[Errand], bytes]) -> None:
        if errand.id in self._errands:
            why = "its id is that of a call that is still in flight."
            raise wire.Unacceptable(wire.INVALID_REQUEST, why)
        if len(self._errands) >= MAX_CALLS_IN_FLIGHT:
            why = f"{MAX_CALLS_IN_FLIGHT} calls are in flight. Send it again when one has ended."
            raise wire.Unacceptable(wire.INTERNAL_ERROR, why, errand.request)
        given_up = [
            other
            for other in list(self._errands.values())
            if other.cancelled and is_same_call(other.params, errand.params)
        ]
        self._errands[errand.id] = errand
        self._workers.submit(self._see_to, errand, work, given_up)

    def _see_to(
        self, errand: Errand, work: Callable[[Errand], bytes], given_up: list[Errand]
    ) -> None:
        # Until the log knows of a cancellation, a retry would pass for a second call in parallel.
        for other in given_up:
            other.done.wait()
        try:
            line = work(errand)
        except Exception:
            _log.exception("The proxy failed in a call.")
            said = "wal-gateway failed in this call. Tell your user to check whether it ran."
            line = wire.encode(wire.error(errand.id, wire.INTERNAL_ERROR, said))
        if errand.cancelled:  # before a retry can miss it among the errands
            self._calls.finish(errand, is_delivered=False)
        del self._errands[errand.id]
        is_delivered = not errand.cancelled and self._output.write(line)
        self._calls.finish(errand, is_delivered=is_delivered)
        errand.done.set()
        if not (is_delivered or errand.cancelled):
            self._ending.set()

    def _follow_task(self, errand: Errand) -> bytes:
        try:
            answer = self._server.ask(errand, errand.request)
        except GatewayError as error:
            return wire.encode(wire.error(errand.id, wire.INTERNAL_ERROR, str(error)))
        self._tasks.observe(errand.request, answer.body)
        return readdressed(answer, errand.id)
