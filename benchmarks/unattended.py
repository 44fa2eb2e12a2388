"""A call with everything for running unattended switched on, against one with none of it.

Run `python benchmarks/unattended.py`. A gateway is open only during its own rounds, so that its
background threads take nothing from the others.
"""

import argparse
import base64
import http.server
import itertools
import logging
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import timing

from wal_gateway import Gateway

PLAIN = """
version: 1
rules:
  - {id: all, allow: [refund, refunds]}
  - {id: large, ask: refund, when: args.amount > 100}
tools:
  - {tools: refunds, effect: read}
"""
RECONCILED = """
  - tools: refund
    reconcile: {read: refunds, with: {order: args.order}, applied: size(result) > 0}
"""
NONE, ALL, HALTED = "None of it", "All of it", "All of it, and a halt on another tool"


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def subject(
    folder: Path, policy: str, given: argparse.Namespace, halt: bool, **options: Any
) -> timing.Subject:
    folder.mkdir()
    (folder / "policy.yaml").write_text(policy)
    gateway, orders = Gateway(folder / "wal", folder / "policy.yaml", **options), itertools.count()
    refund = gateway.tool("refund")(lambda order, amount: "refunded")
    clock = time.process_time if given.cpu else time.perf_counter
    if halt:
        gateway.halt("A benchmark", tool="mail.*")
    gateway.close()

    def round() -> list[float]:
        with gateway, gateway.run():
            return timing.timed(lambda: refund(next(orders), 20), given.calls, clock)

    return round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="in each round")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    given = parser.parse_args()
    logging.disable()
    receiver = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    everything = {
        "recover_every": 0.2,
        "notify": [f"http://127.0.0.1:{receiver.server_port}/"],
        "webhook_secret": f"whsec_{base64.b64encode(bytes(range(32))).decode()}",
        "on_answer": lambda action: None,
        "on_approval": lambda action: None,
    }
    with tempfile.TemporaryDirectory() as name:
        folder, policy = Path(name), PLAIN + RECONCILED
        subjects = {
            NONE: subject(folder / "none", PLAIN, given, False),
            ALL: subject(folder / "all", policy, given, False, **everything),
            HALTED: subject(folder / "halted", policy, given, True, **everything),
        }
        found = timing.interleave(subjects, given.rounds)
    print(timing.machine())
    timing.print_samples(found)
    timing.print_rows(
        [
            timing.Row(f"{each}, against none", found[each].over(found[NONE]), 1.1)
            for each in (ALL, HALTED)
        ]
    )


if __name__ == "__main__":
    main()
