"""The options of approval links, which `serve` and `notify` share."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from wal_gateway.cli import options as o
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.notify.link_mail import LinkMail
    from wal_gateway.store import Store

DEFAULT_ADDRESS = "127.0.0.1:8471"
MAIL_VARIABLE = "WAL_GATEWAY_LINK_MAIL"

LinkUrl = Annotated[str | None, o.option("URL", "Mail approval links that start with this.")]
LinkMailUrl = Annotated[
    str | None, o.option("URL", f"The mail server for links. [default: ${MAIL_VARIABLE}]")
]
LinkListen = Annotated[
    str | None, o.option("HOST:PORT", f"Where to serve links. [default: {DEFAULT_ADDRESS}]")
]
ConsoleUrl = Annotated[
    str | None,
    o.option("URL", "The console, for notices to link to. [default: $WAL_GATEWAY_CONSOLE_URL]"),
]


class Links:
    """It checks the options at once, before a log is opened or made."""

    def __init__(self, url: str | None, mail: str | None, listen: str | None) -> None:
        self.url, self._listen = url, listen or DEFAULT_ADDRESS
        if not url:
            if mail or listen:
                raise GatewayError("Give --link-url too, with the address that approvers open.")
            return
        if not (mail := mail or os.environ.get(MAIL_VARIABLE)):
            raise GatewayError(f"Links need a mail server. Give --link-mail, or {MAIL_VARIABLE}.")
        from wal_gateway.notify.link_mail import MailServer, checked_base_url

        self.url, self._server = checked_base_url(url), MailServer(mail)

    @contextlib.contextmanager
    def serving(
        self, store: "Store", tls: tuple[str, str] | None, *, insecure: bool
    ) -> Iterator["LinkMail | None"]:
        """Run the links' own listener, and give what mails them. Without a URL it does nothing."""
        if not self.url:
            yield None
            return
        with o.server_extra("A link's page"):
            from wal_gateway.console.links import LinkPages
            from wal_gateway.service import listener, server
        from wal_gateway.notify.link_mail import LinkMail

        port = listener.on_port(
            self._listen, tls=bool(tls), insecure=insecure, option="--link-listen"
        )
        pages = LinkPages(store, urlsplit(self.url).path)
        with port as (bound, _), server.on_a_thread(pages, bound, tls):
            yield LinkMail(store, self.url, self._server)


def tls_files(certificate: str | None, key: str | None) -> tuple[str, str] | None:
    if bool(certificate) != bool(key):
        raise GatewayError("TLS needs both --tls-cert and --tls-key.")
    return (certificate, key) if certificate and key else None
