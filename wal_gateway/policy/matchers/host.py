"""The `host` matcher: the host of a URL or of a bare name."""

import ipaddress
import re
import stringprep
from collections.abc import Iterable, Sequence

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers.base import BadPattern, Files, Kind
from wal_gateway.policy.model import MatchResult

MAX_NAME_CHARS = 253

Host = str | ipaddress.IPv4Address | ipaddress.IPv6Address

# Stricter than `urlsplit`, which drops some characters and passes others that clients read in
# different ways. Whatever fits one of these has the same host for all of them.
_USER = r"[\w.~%!$&'()*+,;=-]"
_HOST = r"(?P<host>\[[0-9a-fA-F:.]++\]|[^\s\\/?#@:\[\]]++)"
_END = r"(?::[0-9]{1,5})?(?:[/?#]|\Z)"
_SHAPES = (
    re.compile(rf"(?:(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]*+):)?//(?:(?:{_USER}|:)*+@)?{_HOST}{_END}"),
    re.compile(rf"(?:{_USER}++@)?{_HOST}{_END}"),
    re.compile(rf"{_USER}++@{_HOST}:(?!//)[\w.~/-]*+\Z"),  # git@shop.test:team/repo.git
)
# `file://shop.test/x` is a local file, and a tool that adds a missing `https://` would send
# `other://shop.test` to `other`. So the schemes are listed, each also as `git+ssh` or with an `s`.
_NETWORK_SCHEME = re.compile(
    r"(?:amqp|ftp|git|grpc|http|imap|ldap|mariadb|mongodb|mqtt|mssql|mysql|nats|postgres|postgresql"
    r"|redis|rsync|scp|sftp|smtp|ssh|svn|tcp|udp|ws)s?(?:\+(?!file|unix)[a-z0-9]+)?",
    re.IGNORECASE,
)
# A browser reads `http:8080` as a URL whose host is 8080, not as a host and a port.
_SCHEME_ALONE = re.compile(r"(?:https?|wss?|ftp|file):(?!//)", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
# The 2003 and 2008 standards for international names send these to different hosts.
_DISPUTED = frozenset("\u00df\u03c2\u200c\u200d\u1806")
# What `localhost` and its subdomains always stand for, so no look-up is needed.
_LOOPBACK = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))


@attrs.frozen
class HostPattern:
    """One host, the subdomains of `.suffix`, a network, or (with none of them) any host."""

    host: Host | None = None
    suffix: str | None = None
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None = None

    def test(self, item: Host, *, broad: bool) -> MatchResult:
        is_local = broad and isinstance(item, str) and f".{item}".endswith(".localhost")
        if is_local and any(self.test(each, broad=broad) is MatchResult.YES for each in _LOOPBACK):
            return MatchResult.YES
        if self.suffix is not None:
            return MatchResult.of(isinstance(item, str) and item.endswith(self.suffix))
        if self.network is not None:
            return MatchResult.of(not isinstance(item, str) and item in self.network)
        return MatchResult.of(self.host is None or item == self.host)


class HostKind(Kind[Host]):
    max_chars = 2**17

    def compile(self, pattern: str, base_dir: str) -> HostPattern:
        return host_pattern(pattern)

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Host]:
        return map(_host_of, texts)


def host_pattern(pattern: str) -> HostPattern:
    if pattern == "*":
        return HostPattern()
    if re.fullmatch(r"[0-9.]+/[0-9]+|[0-9a-fA-F]*:[0-9a-fA-F:]*/[0-9]+", pattern):
        try:
            return HostPattern(network=ipaddress.ip_network(pattern))
        except ValueError as error:
            raise BadPattern(f"{error}; write a network such as `10.0.0.0/8`") from None
    name = pattern.removeprefix("*.")
    if re.search(r"[/@?#]|^[^:]*:[^:]*$|\]:", name):
        raise BadPattern(
            "write the host alone, as in `api.shop.test`, with no scheme, user, port or path"
        )
    if "*" in name or name.startswith("."):
        raise BadPattern(
            "write `*.shop.test` for subdomains, `10.0.0.0/8` for a network or `*` for any host; "
            "`*` can stand nowhere else"
        )
    try:
        host = parse_host(name)
    except Unevaluable as error:
        raise BadPattern(f"{error}; write one name or address, such as `shop.test`") from None
    if name == pattern:
        return HostPattern(host=host)
    if not isinstance(host, str):
        raise BadPattern("an address has no subdomains; write a network such as `10.0.0.0/8`")
    return HostPattern(suffix=f".{host}")


def parse_host(text: str) -> Host:
    """One spelling for a host name or an IP address."""
    if len(text) > MAX_NAME_CHARS + len("."):
        raise Unevaluable(f"the host name is longer than {MAX_NAME_CHARS} characters")
    if ":" in text or text.startswith("["):
        return _ipv6(text.removeprefix("[").removesuffix("]"))
    name = (text if text.isascii() else _punycode(text)).lower().removesuffix(".")
    if not _NAME.fullmatch(name):
        raise Unevaluable("the host is not a valid name")
    if not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    try:
        return ipaddress.IPv4Address(name)
    except ValueError:
        raise Unevaluable("the IP address is not four plain decimal numbers") from None


def _host_of(text: str) -> Host:
    if _CONTROL.search(text):
        raise Unevaluable("the URL has a control character")
    found = next(filter(None, (shape.match(text) for shape in _SHAPES)), None)
    if found is None and re.fullmatch(r"[0-9a-fA-F]*+:[0-9a-fA-F]*+:[0-9a-fA-F:.]*+", text):
        return parse_host(text)
    if found is None or _SCHEME_ALONE.match(text):
        raise Unevaluable("expected a URL or a host name that every client reads alike")
    scheme = found.groupdict().get("scheme")
    if scheme and not _NETWORK_SCHEME.fullmatch(scheme):
        raise Unevaluable("the URL's scheme is not one that is known to connect to its host")
    return parse_host(found["host"])


def _ipv6(text: str) -> Host:
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        raise Unevaluable("the IPv6 address is not valid") from None
    if address.scope_id:
        raise Unevaluable("the IPv6 address has a zone")
    return address.ipv4_mapped or address


def _punycode(name: str) -> str:
    # Table A.1 is what Unicode added after the 2003 standard, which Python follows.
    if any(char in _DISPUTED or stringprep.in_table_a1(char) for char in name):
        raise Unevaluable("clients disagree on this international name, unless given as xn--")
    try:
        return name.encode("idna").decode("ascii")
    except UnicodeError:
        raise Unevaluable("the host is not a valid international name") from None
