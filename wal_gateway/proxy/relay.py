"""Carries messages both ways, and takes out those that the proxy must handle itself."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from wal_gateway.errors import GatewayError
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.proxy import ambiguity, jsonrpc
from wal_gateway.proxy.approvals import Approvals, is_same_call
from wal_gateway.proxy.calls import Calls
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.jsonrpc import Id, Json, Message
from wal_gateway.proxy.lines import Writer, read_lines
from wal_gateway.proxy.peers import Link, Peer, ProxiedCall, Unanswered, readdressed, wait_until
from wal_gateway.proxy.tasks import Tasks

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
        self._errands: dict[Id, ProxiedCall] = {}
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
            self._to_client(jsonrpc.encode(jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, str(error))))

    def server_ended(self) -> None:
        self._server.hang_up("The server has ended.")
        self._ending.set()

    def _settles(self, own_id: str, line: bytes) -> bool:
        if (body := jsonrpc.load(line)) is None:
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
                    self._route(jsonrpc.parse(line))
                except jsonrpc.Unacceptable as refused:
                    _log.warning("%s", refused)
                    self._to_client(jsonrpc.encode(refused.reply()))
        finally:
            self._ending.set()

    def _route(self, message: Message) -> None:
        if jsonrpc.dig(message.body, "method") == jsonrpc.CALL:
            ambiguity.check_request(message.body)
            self._take_on(ProxiedCall(message.body), self._calls.answer)
        elif isinstance(message.body, dict) and self._tasks.is_asked_about(message.body):
            self._take_on(ProxiedCall(message.body), self._follow_task)
        elif rest := [member for member in message.members if not self._keeps(member)]:
            self._link.send(message if len(rest) == len(message.members) else Message.of(rest))

    def _keeps(self, member: Json) -> bool:
        """Take note of a message, and say whether it is for the proxy alone."""
        method = member.get("method")
        if method is None:
            return self._client.settle(member.get("id"), Message(member, b""))
        if method == "initialize":
            self._approvals.capabilities = jsonrpc.dig(member, "params", "capabilities")
        elif method == "tools/list":
            self._catalog.forget()  # a stateless server tells only subscribers of a change
        elif method == jsonrpc.CANCELLED:
            id = jsonrpc.dig(member, "params", "requestId")
            if errand := jsonrpc.is_id(id) and self._errands.get(id):
                errand.cancel()
                return True
        return False

    def _take_on(self, errand: ProxiedCall, work: Callable[[ProxiedCall], bytes]) -> None:
        if errand.id in self._errands:
            why = "its id is that of a call that is still in flight."
            raise jsonrpc.Unacceptable(jsonrpc.INVALID_REQUEST, why)
        if len(self._errands) >= MAX_CALLS_IN_FLIGHT:
            why = f"{MAX_CALLS_IN_FLIGHT} calls are in flight. Send it again when one has ended."
            raise jsonrpc.Unacceptable(jsonrpc.INTERNAL_ERROR, why, errand.request)
        given_up = [
            other
            for other in list(self._errands.values())
            if other.cancelled and is_same_call(other.params, errand.params)
        ]
        self._errands[errand.id] = errand
        self._workers.submit(self._see_to, errand, work, given_up)

    def _see_to(
        self, errand: ProxiedCall, work: Callable[[ProxiedCall], bytes], given_up: list[ProxiedCall]
    ) -> None:
        # Until the log knows of a cancellation, a retry would pass for a second call in parallel.
        for other in given_up:
            other.done.wait()
        try:
            line = work(errand)
        except Exception:
            _log.exception("The proxy failed in a call.")
            said = "wal-gateway failed in this call. Tell your user to check whether it ran."
            line = jsonrpc.encode(jsonrpc.error(errand.id, jsonrpc.INTERNAL_ERROR, said))
        if errand.cancelled:  # before a retry can miss it among the errands
            self._calls.finish(errand, is_delivered=False)
        del self._errands[errand.id]
        is_delivered = not errand.cancelled and self._output.write(line)
        self._calls.finish(errand, is_delivered=is_delivered)
        errand.done.set()
        if not (is_delivered or errand.cancelled):
            self._ending.set()

    def _follow_task(self, errand: ProxiedCall) -> bytes:
        try:
            answer = self._server.ask(errand, errand.request)
        except GatewayError as error:
            return jsonrpc.encode(jsonrpc.error(errand.id, jsonrpc.INTERNAL_ERROR, str(error)))
        self._tasks.observe(errand.request, answer.body)
        return readdressed(answer, errand.id)
