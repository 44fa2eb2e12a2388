"""Local stand-ins for Stripe's refunds API and for a mail server, which prints what it gets."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from aiosmtpd.controller import Controller


class Stripe(ThreadingHTTPServer):
    """It ignores idempotency keys, so that a repeated request would show as a second refund."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), StripeRequest)
        self.refunds = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def create(self, form):
        refund = {"id": f"re_{len(self.refunds) + 1}", "object": "refund", "charge": form["charge"]}
        refund |= {"amount": int(form["amount"]), "metadata": {"action": form["metadata[action]"]}}
        self.refunds.append(refund)
        return 200, refund

    def find(self, query):
        found = [each for each in self.refunds if each["charge"] == query["charge"]]
        return 200, {"object": "list", "url": "/v1/refunds", "has_more": False, "data": found}


class StripeRequest(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.reply(*self.server.create(dict(parse_qsl(form))))

    def do_GET(self):
        self.reply(*self.server.find(dict(parse_qsl(urlsplit(self.path).query))))

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *parts):
        pass


class PrintedMail:
    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        print(f"To: {mail['To']}\nSubject: {mail['Subject']}\n\n{mail.get_body().get_content()}\n")
        return "250 OK"


if __name__ == "__main__":
    Stripe(12111)
    Controller(PrintedMail(), hostname="127.0.0.1", port=8025).start()
    threading.Event().wait()
