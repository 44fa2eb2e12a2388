"""The SDK's HTTP server when it restarts, redirects or is behind a web proxy."""

import asyncio
import base64
import contextlib
import datetime
import http.server
import ipaddress
import select
import socket
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from proxy.real_peers import Shop, proxy_client, refusal

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import http_route

pytestmark = pytest.mark.extended


def client_of(site, url, **settings):
    return proxy_client("--log", site.log, "--policies", site.rules, "--url", url, **settings)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_server_that_restarts_and_redirects_gets_each_call_once(site, mode):
    shop = Shop().start(path="/mcp/")

    async def session():
        async with client_of(site, shop.url, mode=mode) as client:
            await client.call_tool("refund", {"order": 1})
            shop.restart(path="/mcp/")
            calls = (client.call_tool("refund", {"order": order}) for order in (2, 3))
            assert not any(result.is_error for result in await asyncio.gather(*calls))
            shop.stop()
            assert "did not run" in (await client.call_tool("refund", {"order": 4})).content[0].text
            shop.start(path="/mcp/")
            assert (await client.read_resource("shop://terms")).contents
            assert refusal(await client.call_tool("refund", {"order": 4})) is None

    try:
        asyncio.run(session())
    finally:
        shop.close()
    assert sorted(shop.ran) == [1, 2, 3, 4]
    assert shop.paths_of_calls() == ["/mcp/"] * 4
    assert shop.posts[0][0] == "/mcp"
    handshakes = sum(b'"initialize"' in body for _, body in shop.posts)
    assert handshakes == (3 if mode == "legacy" else 0)


@pytest.fixture
def certificate(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (tmp_path / "tls.pem").write_bytes(private + signed.public_bytes(pem))
    return str(tmp_path / "tls.pem")


class Tunnel(http.server.BaseHTTPRequestHandler):
    """A web proxy that leads only to the test's own server, whatever it is asked for."""

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        with (
            socket.create_connection(("127.0.0.1", self.server.leads_to)) as far,
            contextlib.suppress(OSError),
        ):
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


@pytest.mark.parametrize(
    ("scheme", "no_proxy"), [("http", ""), ("https", ""), ("http", "127.0.0.1")]
)
def test_https_proxy_is_used_unless_no_proxy_names_the_server(site, certificate, scheme, no_proxy):
    shop = Shop(ssl_certfile=certificate).start()
    web = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tunnel)
    web.seen, web.leads_to = [], shop.port
    if scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        web.socket = context.wrap_socket(web.socket, server_side=True)
    threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
    address = f"{scheme}://ann:p%40ss@127.0.0.1:{web.server_port}"
    env = {"HTTPS_PROXY": address, "NO_PROXY": no_proxy, "SSL_CERT_FILE": certificate}

    async def session():
        async with client_of(site, shop.url, env=env, mode="legacy") as client:
            await client.call_tool("refund", {"order": 1})

    try:
        asyncio.run(session())
    finally:
        shop.close()
        web.shutdown()
        web.server_close()
    assert shop.ran == [1]
    login = f"Basic {base64.b64encode(b'ann:p@ss').decode()}"
    assert set(web.seen) == (set() if no_proxy else {(f"127.0.0.1:{shop.port}", login)})


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_used"),
    [
        ("https://mcp.shop.test", "other.test, .SHOP.test", False),
        ("https://shop.test", "*.shop.test", False),
        ("https://myshop.test", "shop.test,", True),
        ("https://shop.test", "*", False),
        ("https://shop.test:8443", "shop.test:8443", False),
        ("https://shop.test", "shop.test:8443", True),
        ("https://127.0.0.9", "127.0.0.0/24", False),
        ("https://[::1]:8443", "::1", False),
        ("http://shop.test", "", True),
        ("http://localhost:8000", "", False),
    ],
)
def test_which_route_is_chosen(monkeypatch, url, no_proxy, is_used):
    for name in ("https_proxy", "http_proxy"):
        monkeypatch.setenv(name, "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (http_route.Route.to(http_route.parse(url)).web_proxy is not None) == is_used


def test_a_web_proxy_of_another_kind_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://ann:secret@127.0.0.1:1080")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(GatewayError, match="HTTPS_PROXY must be") as raised:
        http_route.Route.to(http_route.parse("https://shop.test"))
    assert "secret" not in str(raised.value)
