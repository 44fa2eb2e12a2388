"""A program that leaves an action in every standing, using only what every release has.

`python shop.py STEP` takes its log, keys and rules from the environment. Each step is a process.
"""

import contextlib
import os
import signal
import sys

from wal_gateway import Applied, ApprovalRequired, Denied, Gateway, OutcomeUnknown

POLICY = """\
version: 1
rules:
  - {id: all, allow: [refund, charge, login, post, search]}
  - {id: risky, ask: wipe, expires: 3650d}
limits:
  - {id: budget, tools: charge, sum: args.amount, max: 100}
"""
# One id of each form that format 1 made up, and one that only looks like the proxy's.
PROXY_RUN, LOOKALIKE_RUN = "files-00112233445566aa", "ticket-00112233445566bb"

SERVICE = os.environ.get("SHOP_SERVICE")
gateway = Gateway.connect(SERVICE) if SERVICE else Gateway()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@gateway.tool
def refund(order: int, note: str, currency: str = "EUR", coupon: str | None = None):
    if order == 17:
        die()
    if order in (18, 20):
        raise TimeoutError
    if order == 19:
        raise ValueError("no such order")
    return f"refunded {order}"


@gateway.tool(key="{invoice}")
def charge(invoice: str, amount: int):
    return f"charged {invoice}"


@gateway.tool(secret=["password"])
def login(user: str, password: str):
    raise TimeoutError


@gateway.tool
def wipe(disk: str):
    return f"wiped {disk}"


@gateway.tool
def post(text: str):
    if text == "slow":
        print("running", flush=True)
        sys.stdin.readline()
    with open("ledger", "a") as ledger:
        ledger.write(f"{text}\n")


def ask(disk):
    try:
        wipe(disk)
    except ApprovalRequired as asked:
        return asked.action_id


def early():
    with gateway.run("early", "ann"):
        charge("archived", 30)
        with contextlib.suppress(OutcomeUnknown, TimeoutError):
            refund(18, "Refund for order 18")


def settled():
    with gateway.run("settled", "ann"):
        charge("stored", 40)
        charge("stored", 40)
        with contextlib.suppress(ValueError):
            refund(19, "Refund for order 19")
        with contextlib.suppress(OutcomeUnknown, TimeoutError):
            login("ann", "old password")
    with gateway.run("asking", "ann"):
        gateway.approve(ask("approved"), by="olga")
        ask("waiting")
        gateway.reject(ask("rejected"), by="olga")
        with contextlib.suppress(Denied):
            charge("too much", 31)
        moved = ask("moved")
        gateway.approve(moved, by="olga")
    with gateway.run("adopting", "ann"):
        wipe("moved")
    with gateway.run(LOOKALIKE_RUN, "ann"):
        gateway.approve(ask("lookalike"), by="olga")


def paused():
    # What a framework raises to stop a tool until a person has answered.
    interrupt = type("GraphInterrupt", (Exception,), {"__module__": "langgraph.errors"})

    @gateway.tool
    def search(text: str):
        raise interrupt

    with gateway.run("paused", "ann"), contextlib.suppress(interrupt):
        search("hotels")


def script():
    gateway.approve(ask("script"), by="olga")


def proxy():
    with gateway.run(PROXY_RUN, "ann"):
        gateway.approve(ask("proxy"), by="olga")


def late():
    with gateway.run("late", "ann"), contextlib.suppress(OutcomeUnknown, TimeoutError):
        refund(20, "Refund for order 20")
    gateway.resolve(gateway.actions(run_id="late")[0].id, Applied("refunded 20"), by="olga")


def crash():
    with gateway.run("cut off", "ann"):
        refund(16, "Refund for order 16")
        refund(17, "Refund for order 17")


def noticed():
    gateway.recover()
    with gateway.run("unnoticed", "ann"):
        refund(15, "Refund for order 15")
        die()


def live():
    """Post each line of standard input, and say what came of it."""
    while text := sys.stdin.readline().strip():
        try:
            with gateway.run(f"live {text}"):
                post(text)
            print("posted", flush=True)
        except Exception as error:
            print(f"{type(error).__name__}: {error}", flush=True)


if __name__ == "__main__":
    with gateway:
        globals()[sys.argv[1]]()
