"""Servers on loopback that notices are sent to."""

import base64
import email
import email.policy
import http.server
import socket
import threading

from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + base64.b64encode(b"a made-up secret, of 32 bytes...").decode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class WebhookReceiver(http.server.ThreadingHTTPServer):
    """It answers with `status`, and keeps what the Standard Webhooks library has verified."""

    def __init__(self, port=0, keep=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/made-up-path"
        self.status, self.secret = 204, SECRET
        self.attempts, self.accepted, self.unverified = [], [], []
        self.keep = keep or self.accepted.append
        self.may_answer = threading.Event()
        self.may_answer.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def notices(self, type=None):
        return [each for each in unfolded(self.accepted) if type in (None, each["type"])]


def unfolded(messages):
    return [notice for each in messages for notice in each["data"].get("notices", [each])]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        status = server.status
        try:
            message = Webhook(server.secret).verify(body, dict(self.headers))
        except WebhookVerificationError:
            server.unverified.append(body)
            status = 401
        else:
            message["id"] = self.headers["webhook-id"]
            server.attempts.append(message)
            server.may_answer.wait()
            if status < 300:
                server.keep(message)
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class MailServer:
    def __init__(self):
        from aiosmtpd.controller import Controller

        self.mails, port = [], free_port()
        self.url = f"mailto://127.0.0.1:{port}?from=gateway@shop.test&to=ops@shop.test"
        self._controller = Controller(self, "127.0.0.1", port, ready_timeout=60)

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
