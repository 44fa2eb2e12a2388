"""Mailing each approver their own link. Only mail carries one, and only to one mailbox."""

import ipaddress
from urllib.parse import parse_qs, quote, urlsplit

from wal_gateway.authority.triggers import Trigger
from wal_gateway.errors import GatewayError
from wal_gateway.notify.channels import Channel
from wal_gateway.notify.consumer import Undelivered
from wal_gateway.notify.notices import Notice
from wal_gateway.notify.public_urls import public_url
from wal_gateway.queries.links import Link, links_of
from wal_gateway.store import Store, View

_EXAMPLE = "mailtos://user:password@smtp.shop.test?from=gateway@shop.test"
_RECIPIENT_KEYS = {"to", "cc", "bcc"}


class MailServer:
    """From an Apprise URL, which no error quotes, as it may hold a password."""

    def __init__(self, url: str) -> None:
        self._url = url.strip()
        place, _, query = self._url.partition("?")
        scheme, _, rest = place.partition("://")
        keys = {key.strip().lower() for key in parse_qs(query.replace(";", "&"))}
        if rest.partition("/")[2].strip("/") or keys & _RECIPIENT_KEYS:
            raise GatewayError(
                "The mail server's URL names a recipient, who would get everyone's links. Leave "
                f"out its path, `to`, `cc` and `bcc`, as in {_EXAMPLE}"
            )
        try:
            if scheme.lower() not in ("mailto", "mailtos"):
                raise ValueError
            self.channel("someone@shop.test")
        except ValueError:
            raise GatewayError(f"Links go by mail. Give a server's URL like {_EXAMPLE}") from None

    def channel(self, address: str) -> Channel:
        joint = "&" if "?" in self._url else "?"
        return Channel(f"{self._url}{joint}format=text&to={quote(address, safe='')}")


class LinkMail:
    def __init__(self, store: Store, base_url: str, server: MailServer) -> None:
        self._store, self._base_url, self._server = store, base_url, server

    def recipients(self, view: View, trigger: Trigger) -> list[str]:
        return [link.name for link in self._links(view, trigger)]

    def send(self, notice: Notice, trigger: Trigger, recipient: str) -> None:
        """Nothing is sent if the request has been answered meanwhile."""
        with self._store.read() as view:
            links = [link for link in self._links(view, trigger) if link.name == recipient]
        for link in links:
            text = [
                # First, so that nothing which an agent wrote comes before it.
                "To see this request and answer it, open:",
                f"{self._base_url}/#{link.secret}",
                "",
                *notice.facts,
                "",
                "Opening the link answers nothing. Whoever has it can answer in your name, once, "
                "so do not forward this message.",
            ]
            try:
                channel = self._server.channel(link.address)
            except ValueError:
                raise Undelivered("bad address") from None
            channel.say(notice.title, "\n".join(text))

    def _links(self, view: View, trigger: Trigger) -> list[Link]:
        action = view.index.action(trigger.action_id)
        return links_of(self._store, view, action) if action.decision_seq == trigger.number else []


def checked_base_url(given: str) -> str:
    """Without its last slash."""
    url = public_url(given, "--link-url")
    parts = urlsplit(url)
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise GatewayError("A link would cross the network in the clear. Start it with https://.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
