"""From the URLs that a user gives to what sends to them. No error quotes a URL."""

import os
import re
from collections.abc import Iterable
from typing import Protocol

from wal_gateway.errors import GatewayError
from wal_gateway.notify.notices import Notice
from wal_gateway.notify.webhooks import Webhook

URLS_VARIABLE = "WAL_GATEWAY_NOTIFY"
# Apprise takes these services' own URLs, and they would refuse a webhook of ours.
_OF_A_CHAT = re.compile(r"https://(hooks\.slack\.com|discord(app)?\.com|chat\.googleapis\.com)/")
_NEXT_URL = re.compile(r"[,;]\s*(?=[A-Za-z][\w+.-]*://)")


class Receiver(Protocol):
    # Such as `slack` or `webhook`.
    service: str

    def send(self, notice: Notice) -> None: ...


def receivers(urls: str | Iterable[str], secret: str | None = None) -> dict[str, Receiver]:
    """By URL. `env:NAME` stands for the URLs in a variable, with spaces or commas between them."""
    given = [urls] if isinstance(urls, str) else list(urls)
    if not all(isinstance(each, str) for each in given):
        raise TypeError("notify= takes a list of URLs, as strings.")
    if not isinstance(secret, str | None):
        raise TypeError("webhook_secret= takes a string that starts with whsec_.")
    found = [url for each in given for url in _expanded(each.strip())]
    return {url: _receiver(url, number, secret) for number, url in enumerate(found, 1)}


def urls_in_environment() -> list[str]:
    return _split(os.environ.get(URLS_VARIABLE, ""))


def _split(text: str) -> list[str]:
    """Taken as one, two URLs would give the first receiver the secret of the second."""
    return _NEXT_URL.sub(" ", text).split()


def _expanded(url: str) -> list[str]:
    if not (named := re.fullmatch(r"env:(\w+)", url)):
        return _split(url) if _NEXT_URL.search(url) else [url]
    if not (urls := _split(os.environ.get(named[1], ""))):
        raise GatewayError(f"The variable {named[1]} is not set. Put the URL to notify in it.")
    return urls


def _receiver(url: str, number: int, secret: str | None) -> Receiver:
    try:
        if "://" not in url:
            raise ValueError
        if url.lower().startswith(("http://", "https://")) and not _OF_A_CHAT.match(url):
            if not url.isprintable() or " " in url:
                raise ValueError
            return Webhook(url, secret)
        from wal_gateway.notify.channels import Channel

        return Channel(url)
    except ValueError:
        raise GatewayError(
            f"URL {number} to notify is not valid, and is not shown as it may hold a secret. Give "
            "a webhook's https:// URL, one that Apprise takes, such as slack:// or mailtos://, or "
            "env:NAME for a variable that has one."
        ) from None
