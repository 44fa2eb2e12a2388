"""An HTTP server that misbehaves. test_sdk.py has one that behaves."""

import contextlib
import http.server
import json
import threading

import pytest
from support import wait_for

DONE = {"content": []}


class Handler(http.server.BaseHTTPRequestHandler):
    """Does as the `script` in a call's `_meta` says."""

    def log_message(self, *_):
        pass

    def respond(self, status, body="", kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Mcp-Session-Id", "s1")
        self.send_header("Location", self.server.location)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((message["method"], self.headers))
        script = message.get("params", {}).get("_meta", {}).get("script", {})
        listing = {"tools": [{"name": "charge"}], "protocolVersion": "2025-11-25"}
        result = DONE if message["method"] == "tools/call" else listing
        self.server.answer = answer = json.dumps({"id": message.get("id"), "result": result})
        if self.server.lost and self.headers["Mcp-Session-Id"]:
            self.respond(*self.server.lost.pop())
        elif "status" in script:
            self.respond(script["status"], script.get("body", ""))
        elif "events" in script:
            halves = answer.partition(" ")
            events = script["events"].format(halves[0], halves[2])
            self.respond(200, events, "text/event-stream")
        elif "drop" not in script:
            self.respond(200 if "id" in message else 202, answer)

    def do_GET(self):
        self.server.seen.append(("GET", self.headers))
        if self.headers["Last-Event-ID"] == "e1":
            self.respond(200, f"data: {self.server.answer}\n\n", "text/event-stream")
        elif self.headers["Last-Event-ID"] is None:
            event = 'id: g1\nretry: 1\ndata: {"method":"notifications/message"}\n\n'
            self.respond(200, event, "text/event-stream")
        else:
            self.respond(405)

    def do_DELETE(self):
        self.server.seen.append(("DELETE", self.headers))
        self.respond(200)


@contextlib.contextmanager
def serving():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lost = []
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        # The same server, under a name that makes it another origin.
        server.location = f"http://localhost:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def server():
    with serving() as made:
        yield made


@pytest.fixture(scope="module")
def proxy(shared_place, server):
    return shared_place.start(server=["--url", server.url])


RPC_ERROR = '{"id":null,"error":{"code":-32602,"message":"no"}}'
ENDINGS = {
    "a dropped connection": ({"drop": True}, "unknown"),
    "a server error": ({"status": 503}, "unknown"),
    "a server error in JSON-RPC": ({"status": 500, "body": RPC_ERROR}, "unknown"),
    "accepted and not answered": ({"status": 202}, "unknown"),
    "a page": ({"status": 200, "body": "<html>"}, "unknown"),
    "a stream that ends early": ({"events": "data: {0}"}, "unknown"),
    "a stream that cannot be resumed": ({"events": "id: e2\nretry: 1\n\n"}, "unknown"),
    "a bad request": ({"status": 400, "body": RPC_ERROR}, "failed"),
    "no credentials": ({"status": 401}, "failed"),
    "a redirect to another origin": ({"status": 307}, "failed"),
    "CRLF and a comment": ({"events": ": hi\r\n\r\ndata:{0}\r\ndata: {1}\r\n\r\n"}, "succeeded"),
    "CR and a BOM": ({"events": "\ufeffdata: {0}{1}\r\r"}, "succeeded"),
    "a stream that is resumed": ({"events": "id: e1\nretry: 1\ndata:\n\n"}, "succeeded"),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_a_call_is_sent_once_and_its_end_recorded(shared_place, server, proxy, case):
    script, outcome = ENDINGS[case]
    server.seen.clear()
    reply = proxy.call("charge", {"case": case}, script)
    assert (reply == DONE) == (outcome == "succeeded")
    assert shared_place.outcomes()[-1] == outcome
    assert [method for method, _ in server.seen].count("tools/call") == 1


def test_other_requests_get_an_error_too(proxy):
    id = proxy.request("ping", script={"status": 502})
    reply = proxy.read()
    assert reply["id"] == id and "502" in reply["error"]["message"]


def test_a_call_that_could_not_connect_never_started(place):
    with serving() as server:
        proxy = place.start(server=["--url", server.url])
        proxy.call("charge", {"amount": 1})
    assert "did not run" in proxy.call("charge", {"amount": 2})["content"][0]["text"]
    wait_for(lambda: place.actions()[-1].state == "not_started")


def test_a_session_has_its_headers_its_own_stream_and_an_end(place, server, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "t0ken")
    server.seen.clear()
    proxy = place.start(
        "--header", "Authorization: Bearer $BANK_TOKEN", server=["--url", server.url]
    )
    proxy.request("initialize")
    proxy.read()
    proxy.send(method="notifications/initialized")
    assert proxy.read() == {"method": "notifications/message"}
    assert proxy.finish() == 0
    assert "DELETE" in dict(server.seen)
    names = ("Authorization", "Mcp-Session-Id", "MCP-Protocol-Version")
    sent = {tuple(headers[name] for name in names) for _, headers in server.seen[1:]}
    assert sent == {("Bearer t0ken", "s1", "2025-11-25")}


def test_a_lost_session_is_replaced_and_a_call_is_not_sent_again(place, server):
    proxy = place.start(server=["--url", server.url])

    def answer(id):
        while (reply := proxy.read()).get("id") != id:
            pass
        return reply["result"]

    def posted():
        methods = [method for method, _ in server.seen if method not in ("GET", "tools/list")]
        server.seen.clear()
        return methods

    answer(proxy.request("initialize"))
    for method, uri in (("subscribe", "a"), ("subscribe", "b"), ("unsubscribe", "a")):
        answer(proxy.request(f"resources/{method}", {"uri": uri}))
    posted()
    renewal = ["initialize", "notifications/initialized", "resources/subscribe"]
    assert (
        "Make the call again" in proxy.call("charge", script={"status": 404})["content"][0]["text"]
    )
    assert posted() == ["tools/call", *renewal]
    assert [action.state for action in place.actions()] == ["not_started"]
    assert proxy.call("charge") == DONE

    posted()
    server.lost.append((400, "Bad Request: No valid session ID provided"))
    answer(proxy.request("ping"))
    assert posted() == ["ping", *renewal, "ping"]


def test_redirects_have_a_limit_and_a_302_leaves_a_call_unknown(
    shared_place, server, proxy, monkeypatch
):
    monkeypatch.setattr(server, "location", "/again")
    server.seen.clear()
    proxy.request("ping", script={"status": 308})
    assert "Only 5 redirects" in proxy.read()["error"]["message"]
    assert proxy.refusal("charge", {"case": "302"}, {"status": 302}) == "OutcomeUnknown"
    methods = [method for method, _ in server.seen]
    assert (methods.count("ping"), methods.count("tools/call")) == (6, 1)


def test_http_proxy_gets_the_whole_address_and_its_password(place, server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"ann:pw@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "")
    assert place.start(server=["--url", "http://shop.test/mcp"]).call("charge") == DONE
    headers = server.seen[-1][1]
    assert (headers["Host"], headers["Proxy-Authorization"]) == ("shop.test", "Basic YW5uOnB3")
