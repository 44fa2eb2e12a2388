"""The way to an HTTP server: straight, or through the web proxy that the environment names."""

import contextlib
import ipaddress
import urllib.parse
import urllib.request

import attrs
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.util import Url

from wal_gateway.errors import GatewayError

CONNECT_SECONDS = 10

_PORTS = {"http": 80, "https": 443}


def parse(url: str) -> Url | None:
    with contextlib.suppress(urllib3.exceptions.LocationParseError):
        if (parsed := urllib3.util.parse_url(url)).scheme in _PORTS and parsed.host:
            return parsed
    return None


def origin(url: Url) -> tuple[str, str, int]:
    scheme = url.scheme or "http"
    return scheme, (url.host or "").strip("[]"), url.port or _PORTS[scheme]


@attrs.frozen
class Route:
    server: Url
    web_proxy: Url | None

    @classmethod
    def to(cls, server: Url) -> "Route":
        scheme, host, port = origin(server)
        named = urllib.request.getproxies_environment()
        # A web proxy's loopback is not ours, and it would read the headers of plain HTTP.
        is_local = scheme == "http" and _is_listed(host, port, "localhost,127.0.0.0/8,::1")
        if not (given := named.get(scheme)) or is_local:
            return cls(server, None)
        if _is_listed(host, port, named.get("no", "")):
            return cls(server, None)
        if (web_proxy := parse(given.strip() if "://" in given else f"http://{given}")) is None:
            raise GatewayError(
                f"{scheme.upper()}_PROXY must be an address such as http://proxy.example.com:3128. "
                f"Correct it, or add {host} to NO_PROXY."
            )
        return cls(server, web_proxy)

    def __str__(self) -> str:
        through = f" through the web proxy {self.web_proxy.netloc}" if self.web_proxy else ""
        return f"{self.server.netloc}{through}"

    def connection(self) -> HTTPConnection:
        """Not yet connected."""
        first, host, port = origin(self.web_proxy or self.server)
        if self.web_proxy is None or self.server.scheme == "http":
            kind = HTTPSConnection if first == "https" else HTTPConnection
            return kind(host, port, timeout=CONNECT_SECONDS)
        config = ProxyConfig(None, False, None, None)
        tunnel = HTTPSConnection(
            host, port, timeout=CONNECT_SECONDS, proxy=self.web_proxy, proxy_config=config
        )
        tunnel.set_tunnel(self.server.host or "", origin(self.server)[2], self._login(), first)
        return tunnel

    def request(self, url: Url) -> tuple[str, dict[str, str]]:
        """The target for the request line, and the headers that the web proxy needs."""
        if self.web_proxy is None or self.server.scheme == "https":
            return url.request_uri, {}
        return f"http://{url.netloc}{url.request_uri}", self._login()

    def _login(self) -> dict[str, str]:
        if self.web_proxy is None or not self.web_proxy.auth:
            return {}
        login = urllib.parse.unquote(self.web_proxy.auth, "latin-1")
        return urllib3.make_headers(proxy_basic_auth=login)


def _is_listed(host: str, port: int, listed: str) -> bool:
    """Each entry is `*`, a domain with or without a port, an address or a network."""
    for entry in listed.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False):
                return True
        spellings = (f".{host}", f".{host}:{port}", f".[{host}]:{port}")
        if entry == "*" or any(each.endswith(f".{name}") for each in spellings):
            return True
    return False
