"""Carries messages both ways, and takes out those that the proxy must handle itself."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from wal_gateway.errors import GatewayError
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import run_sync
from wal_gateway.proxy import ambiguity, jsonrpc
from wal_gateway.proxy.approvals import Approvals, is_same_call
from wal_gateway.proxy.calls import Calls
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.contexts import Contexts
from wal_gateway.proxy.definitions import Definitions
from wal_gateway.proxy.jsonrpc import Id, Json, Message
from wal_gateway.proxy.lines import Writer, read_lines
from wal_gateway.proxy.listing import Listing
from wal_gateway.proxy.peers import Link, Peer, ProxiedCall, Unanswered, readdressed, wait_until
from wal_gateway.proxy.reads import Reads
from wal_gateway.proxy.tasks import Tasks

# Gives the line that the client is to get.
_Work = Callable[[ProxiedCall], bytes]

MAX_CALLS_IN_FLIGHT = 256
# How long calls in flight have to finish once the client has closed its side.
DRAIN_SECONDS = 5.0
# Windows runs a signal's handler only between two waits.
_SIGNAL_SECONDS = 0.25

_log = logging.getLogger("wal_gateway")


class Relay:
    def __init__(
        self,
        guard: Conversations,
        run_id: str,
        entry: int,
        name: str,
        root: str | None,
        link: Link,
        output: Writer,
    ) -> None:
        self._link, self._output = link, output
        self._server = Peer(link.send)
        self._client = Peer(lambda message, _: self._to_client(message.line))
        self._catalog = Catalog(self._server, link.is_connected)
        definitions = Definitions(guard, entry, name)
        self._listing = Listing(definitions, self._to_client)
        self._contexts = Contexts(guard, run_id, name)
        self.reads = Reads(name, self._server, self._catalog)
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
            self.reads,
            definitions,
        )
        self._calls_in_flight: dict[Id, ProxiedCall] = {}
        # Twice the limit, as a worker is still writing its answer when its place is given up.
        self._workers = ThreadPoolExecutor(2 * MAX_CALLS_IN_FLIGHT, "call")
        self._stopping, self._hurry = threading.Event(), threading.Event()

    def run(self, input: int) -> int:
        """Relay until either side ends, and give the exit status."""
        self._link.start(self)
        threading.Thread(target=self._read, args=(input,), name="client", daemon=True).start()
        self._listing.watcher.start()
        while not self._stopping.wait(_SIGNAL_SECONDS):
            pass
        self._listing.watcher.stop(timeout=1)
        self._client.disconnect("The client has gone.")
        wait_until(lambda: not self._calls_in_flight, DRAIN_SECONDS, self._hurry)
        status = self._link.stop(self._hurry)
        self._server.disconnect("The proxy was stopped before the server answered.")
        self._workers.shutdown()
        self._tasks.abandon()
        return status

    def interrupt(self) -> None:
        self._hurry.set()
        self._stopping.set()

    # From the server

    def from_server(self, line: bytes) -> None:
        if b"list_changed" in line:
            self._catalog.forget()
        if (own_id := self._server.mentioned_in(line)) is None or not self._settles(own_id, line):
            self._to_client(self._listing.from_server(line))

    def failed(self, id: Id, error: GatewayError) -> None:
        if not self._server.settle(id, error):
            self._to_client(jsonrpc.encode(jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, str(error))))

    def server_ended(self) -> None:
        self._server.disconnect("The server has ended.")
        self._stopping.set()

    def server_restarted(self) -> None:
        self._catalog.forget()
        self._listing.announce()

    def _settles(self, own_id: str, line: bytes) -> bool:
        if (body := jsonrpc.load(line)) is None:
            # Not every line is meant as a message: some servers print their logs here.
            unreadable = Unanswered("The server's answer could not be read.")
            return line.lstrip().startswith(b"{") and self._server.settle(own_id, unreadable)
        is_answer = isinstance(body, dict) and "method" not in body
        return is_answer and self._server.settle(body.get("id"), Message(body, line))

    def _to_client(self, line: bytes) -> None:
        if not self._output.write(line):
            self._stopping.set()

    # From the client

    def _read(self, input: int) -> None:
        try:
            for line in read_lines(input):
                if self._stopping.is_set():
                    break
                try:
                    self._route(jsonrpc.parse(line))
                except jsonrpc.InvalidMessage as refused:
                    _log.warning("%s", refused)
                    self._to_client(jsonrpc.encode(refused.reply()))
        finally:
            self._stopping.set()

    def _route(self, message: Message) -> None:
        if (method := jsonrpc.dig(message.body, "method")) in jsonrpc.RECORDED:
            ambiguity.check_request(message.body)
            if method == jsonrpc.LIST_TOOLS:
                self._catalog.forget()  # a stateless server tells only subscribers of a change
            self.reads.notice(message.body)
            work = self._calls.answer if method == jsonrpc.CALL else self._observe
            self._intercept(ProxiedCall(message.body), work)
        elif isinstance(message.body, dict) and self._tasks.is_asked_about(message.body):
            self._intercept(ProxiedCall(message.body), self._observe)
        elif rest := [member for member in message.members if not self._keeps(member)]:
            self._link.send(message if len(rest) == len(message.members) else Message.of(rest))
            for member in rest:
                self.reads.notice(member)

    def _keeps(self, member: Json) -> bool:
        """Take note of a message, and say whether it is for the proxy alone."""
        method = member.get("method")
        if method is None:
            return self._client.settle(member.get("id"), Message(member, b""))
        self._listing.from_client(member)
        if method == "initialize":
            self._approvals.capabilities = jsonrpc.dig(member, "params", "capabilities")
        elif method == jsonrpc.CANCELLED:
            id = jsonrpc.dig(member, "params", "requestId")
            if proxied := jsonrpc.is_id(id) and self._calls_in_flight.get(id):
                proxied.cancel()
                return True
        return False

    def _intercept(self, proxied: ProxiedCall, work: _Work) -> None:
        if proxied.id in self._calls_in_flight:
            why = "its id is that of a call that is still in flight."
            raise jsonrpc.InvalidMessage(jsonrpc.INVALID_REQUEST, why)
        if len(self._calls_in_flight) >= MAX_CALLS_IN_FLIGHT:
            why = f"{MAX_CALLS_IN_FLIGHT} calls are in flight. Send it again when one has ended."
            raise jsonrpc.InvalidMessage(jsonrpc.INTERNAL_ERROR, why, proxied.request)
        given_up = [
            other
            for other in list(self._calls_in_flight.values())
            if other.cancelled and is_same_call(other.params, proxied.params)
        ]
        self._calls_in_flight[proxied.id] = proxied
        self._workers.submit(self._handle, proxied, work, given_up)

    def _handle(self, proxied: ProxiedCall, work: _Work, given_up: list[ProxiedCall]) -> None:
        # Until the log knows of a cancellation, a retry would pass for a second call in parallel.
        for other in given_up:
            other.done.wait()
        try:
            line = work(proxied)
        except Exception:
            _log.exception("The proxy failed in a call.")
            text = "wal-gateway failed in this call. Tell your user to check whether it ran."
            line = jsonrpc.encode(jsonrpc.error(proxied.id, jsonrpc.INTERNAL_ERROR, text))
        if proxied.cancelled:  # before a retry can miss it among the calls in flight
            self._calls.finish(proxied, is_delivered=False)
        del self._calls_in_flight[proxied.id]
        is_delivered = not proxied.cancelled and self._output.write(line)
        self._calls.finish(proxied, is_delivered=is_delivered)
        proxied.done.set()
        if not (is_delivered or proxied.cancelled):
            self._stopping.set()

    def _observe(self, proxied: ProxiedCall) -> bytes:
        """Forward a request that no rule decides, and record what its answer says."""
        method = proxied.request["method"]
        try:
            answer = self._server.ask(proxied, proxied.request)
            if method == jsonrpc.LIST_TOOLS:
                answer = self._listing.filtered(answer)
            elif method in jsonrpc.RECORDED:
                run_sync(self._contexts.record(proxied, answer.body.get("result")))
            else:
                self._tasks.observe(proxied.request, answer.body)
        except GatewayError as error:
            return jsonrpc.encode(jsonrpc.error(proxied.id, jsonrpc.INTERNAL_ERROR, str(error)))
        return readdressed(answer, proxied.id)
