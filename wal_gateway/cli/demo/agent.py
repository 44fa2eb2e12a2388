"""The demo's agent: one refund a ticket. After a crash it simply starts its ticket again.

Arguments: the bank's port, and the ticket as JSON. A ticket has an order and an amount, the log if
the gateway is to be used and, for a credit, the model's note and the version of the program.
"""

import http.client
import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def bank(path: str, **request: Any) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=10)
    connection.request("POST", path, json.dumps(request))
    return json.load(connection.getresponse())


def pay(order_id: str, amount: float, token: str | None, request_id: str | None) -> Any:
    return bank("/refund", order_id=order_id, amount=amount, token=token, request_id=request_id)


def tell_customer(receipt: str) -> None:
    """The rest of the ticket. The demo lets it go on by closing standard input."""
    print(f"refunded, receipt {receipt}", flush=True)
    sys.stdin.read()


def work_with_gateway(
    order_id: str, amount: float, log: str, note: str | None = None, version: int = 1
) -> None:
    import wal_gateway as wg
    from wal_gateway.queries.describe import HOLD_REASONS

    logging.getLogger("wal_gateway.new_log").disabled = True  # every demo has one
    policy = Path(__file__).with_name("policy.yaml")
    gateway = wg.Gateway(
        log, policy, Path(log, "keys.json"), providers={"bank": lambda: bank("/token")}
    )

    @gateway.tool("payments.refund", target="order/{order_id}", key="{order_id}")
    def refund(order_id: str, amount: float) -> Any:
        call = wg.current_call()
        return pay(order_id, amount, call.credential.secret, call.idempotency_key)

    @refund.reconcile
    def find_refund(action: wg.Action) -> wg.Applied | wg.NotApplied:
        token = wg.current_call().credential.secret
        receipt = bank("/lookup", token=token, request_id=action.idempotency_key)
        return wg.Applied(receipt) if receipt else wg.NotApplied()

    # A credit has no key and no hook, so nothing but its arguments can show a repeat.
    def credit_1(order_id: str, amount: float, note: str) -> Any:
        call = wg.current_call()
        return pay(order_id, amount, call.credential.secret, call.idempotency_key)

    def credit_2(order_id: str, amount: float, note: str, reason: str | None = None) -> Any:
        return credit_1(order_id, amount, note)

    function: Callable[..., Any] = credit_1 if version == 1 else credit_2
    credit = gateway.tool("payments.credit", effect="write", target="order/{order_id}")(function)

    report = gateway.recover()
    for action in (*report.not_started, *report.started_unknown, *report.completed):
        print(f"recovery found {action.state}, disposition {action.disposition}", flush=True)
    with gateway.run(f"ticket-{order_id}", principal="support:alice"):
        try:
            tell_customer(credit(order_id, amount, note) if note else refund(order_id, amount))
        except wg.Denied as denied:
            print(denied)
        except wg.OutcomeUnknown as held:
            print(f"held by action {held.action_id}: {HOLD_REASONS[held.hold or '']}")


if __name__ == "__main__":
    ticket = json.loads(sys.argv[2])
    if "log" in ticket:
        work_with_gateway(**ticket)
    else:
        tell_customer(pay(ticket["order_id"], ticket["amount"], bank("/token"), None))
