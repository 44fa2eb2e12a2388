"""The `email` matcher: the addresses in a recipient field."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers.base import BadPattern, Files, Kind
from wal_gateway.policy.matchers.host import Host, HostPattern, host_pattern, parse_host
from wal_gateway.policy.model import MatchResult

# Only the forms that all mail software reads alike. `email.utils` guesses at the others, and its
# guesses differ between Python's patch releases. `%` and `!` ask a server to relay elsewhere.
_LOCAL = r"[A-Za-z0-9#$&'*+/=?^_`{|}~.-]{1,64}+"
_ADDRESS = rf'{_LOCAL}@[^\s()<>\[\]:;@\\,"]++'
_DISPLAY_NAME = r'(?:[^()<>\[\]:;@\\,"]|"[^"\\]*+"|\([^()<>@\\,;"]*+\))*+'
_MAILBOX = re.compile(
    rf" *+(?:(?P<bare>{_ADDRESS})|{_DISPLAY_NAME}<(?P<named>{_ADDRESS})>)"
    r' *+(?:\([^()<>@\\,;"]*+\) *+)?(?:[,;] *+|\Z)'
)
# A line end starts another header, and an encoded word can decode to another address.
_HIDDEN = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]|=\?")


@attrs.frozen
class Address:
    local: str
    domain: Host


@attrs.frozen
class EmailPattern:
    local: re.Pattern[str]
    domain: HostPattern

    def test(self, item: Address, *, broad: bool) -> MatchResult:
        # `ann+news@` is delivered to `ann@`.
        names = (item.local, item.local.partition("+")[0]) if broad else (item.local,)
        if not any(map(self.local.match, names)):
            return MatchResult.NO
        return self.domain.test(item.domain, broad=broad)


class EmailKind(Kind[Address]):
    max_chars = 2**17

    def compile(self, pattern: str, base_dir: str) -> EmailPattern:
        local, _, domain = ("*@*" if pattern == "*" else pattern).partition("@")
        if not (domain and re.fullmatch(_LOCAL, local)) or re.search(r"[@<>,; ]", domain):
            raise BadPattern(
                "write one address with no display name, such as `ann@shop.test`, "
                "or `*@shop.test` for a whole domain"
            )
        try:
            hosts = host_pattern(domain)
        except BadPattern:
            raise BadPattern("after the `@`, write `shop.test`, `*.shop.test` or `*`") from None
        return EmailPattern(re.compile(fnmatch.translate(local.lower())), hosts)

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Address]:
        return (address for text in texts for address in _addresses(text))


def _addresses(text: str) -> Iterator[Address]:
    if _HIDDEN.search(text):
        raise Unevaluable("the recipients hold a control character or an encoded word")
    at = 0
    while at < len(text):
        mailbox = _MAILBOX.match(text, at)
        if mailbox is None:
            raise Unevaluable(
                "expected addresses such as `ann@shop.test` or `Ann <ann@shop.test>`, "
                "with commas between them"
            )
        local, _, domain = (mailbox["bare"] or mailbox["named"]).partition("@")
        yield Address(local.lower(), parse_host(domain))
        at = mailbox.end()
