"""A mail server on loopback that keeps what it gets, and the approval links in that."""

import email
import email.policy
import re
import socket

import attrs
from aiosmtpd.controller import Controller
from support import wait_for


@attrs.frozen
class Mail:
    recipients: list[str]
    subject: str
    text: str

    @property
    def link(self):
        return re.search(r"http://\S+#\S+", self.text)[0]


class _Listener(Controller):
    """It is handed a socket that is already bound, so that no other test can take its port."""

    def __init__(self, handler):
        self._socket = socket.create_server(("127.0.0.1", 0))
        port = self._socket.getsockname()[1]
        super().__init__(handler, "127.0.0.1", port, ready_timeout=60, server_hostname="mail.test")

    def _create_server(self):
        return self.loop.create_server(self._factory_invoker, sock=self._socket)


class Mailboxes:
    def __init__(self, site):
        self.mails, self.refused = [], set()
        listener = _Listener(self)
        listener.start()
        site.cleanup.callback(listener.stop)
        self.url = f"mailto://127.0.0.1:{listener.port}?from=gateway@shop.test"

    async def handle_DATA(self, server, session, envelope):
        if self.refused.intersection(envelope.rcpt_tos):
            return "451 Try again later"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = mail.get_body(("plain", "html")).get_content()
        self.mails.append(Mail(envelope.rcpt_tos, mail["Subject"], text))
        return "250 OK"

    def of(self, address, subject=""):
        return [m for m in self.mails if address in m.recipients and subject in m.subject]

    def first(self, address, subject=""):
        return wait_for(lambda: self.of(address, subject), 90)[0]
