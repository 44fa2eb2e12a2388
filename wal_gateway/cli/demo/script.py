"""The demo: a real agent process, killed around a payment and started again."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.demo.bank import Bank
from wal_gateway.errors import GatewayError
from wal_gateway.platforms.processes import KILLED, ProcessTree
from wal_gateway.queries.log_status import status
from wal_gateway.queries.resolve import resolve

_AFTER_REFUND = "after"
# An order, its amount, where the agent is killed, and how that is told.
_CRASHES = (
    ("A-1", 20, "/token", "before the refund starts, while it fetches its credential"),
    ("B-2", 35, "/refund", "in the middle: the bank has paid, and its reply is on the way"),
    ("C-3", 50, _AFTER_REFUND, "after the refund, before it has finished the ticket"),
)
_NOTE = "Sorry for the delay"
# An order, its amount, what has changed by the time of the retry, and how that is told.
_CHANGES: tuple[tuple[str, int, dict[str, Any], str], ...] = (
    ("G-7", 15, {"note": "With our apologies"}, "the model words its note differently"),
    ("H-8", 10, {"version": 2}, "a deploy has added a parameter to the tool"),
)


def play(log: Path, *, quiet: bool) -> dict[str, list[str]]:
    """Returns the orders in the bank's ledger, with the gateway and without."""
    say: Callable[..., None] = (lambda *_, **__: None) if quiet else output.say
    ledgers = {}
    for name, used_log in (("with_gateway", log), ("without_gateway", None)):
        say("With the gateway" if used_log else "The same agent without the gateway", bold=True)
        with Bank() as bank:
            _Stage(bank, used_log, say).play()
        ledgers[name] = orders = [row["order_id"] for row in bank.ledger]
        paid = sum(row["amount"] for row in bank.ledger)
        twice = sorted({order for order in orders if orders.count(order) > 1})
        verdict = f"{', '.join(twice)} paid twice" if twice else "each order paid once"
        say(f"  The bank paid {paid:g} in all: {verdict}.", colour="red" if twice else "green")
        say()
    return ledgers


@attrs.frozen
class _Stage:
    bank: Bank
    log: Path | None
    say: Callable[..., None]

    def play(self) -> None:
        for order, amount, moment, when in _CRASHES:
            self.say(f"  Refund {amount} for {order}. SIGKILL {when}.")
            self._run_agent(order, amount, kill_at=moment)
            self._show(order, "restarted", self._run_agent(order, amount))
        if self.log is not None:
            self.say("  Refund 5000 for D-4, which the policy does not allow.")
            self._show("D-4", "agent", self._run_agent("D-4", 5000))
        for order, amount, change, how in _CHANGES:
            self.say(f"  Credit {amount} for {order}. SIGKILL in the middle, and then {how}.")
            self._run_agent(order, amount, kill_at="/refund", note=_NOTE)
            retry = {"note": _NOTE, **change}
            self._show(order, "restarted", self._run_agent(order, amount, **retry)[-1:])
            if self.log is not None:
                self._resolve(self.log)

    def _resolve(self, log: Path) -> None:
        """As an operator would: look each unknown action up at the bank, and say what was found."""
        with o.Common(str(log), keys=str(log / "keys.json")).open_queries() as queries:
            for action in queries.ask(status).unknown:
                key = action.idempotency_key
                paid = any(row["request_id"] == key for row in self.bank.ledger)
                queries.ask(resolve, action_id=action.id, applied=paid, by=o.operator(None))
                verdict = "--applied" if paid else "--not-applied"
                self.say(f"    operator:      wal-gateway resolve {action.id} {verdict}")

    def _show(self, order: str, speaker: str, lines: list[str]) -> None:
        rows = [row for row in self.bank.ledger if row["order_id"] == order]
        ledger = ", ".join(f"{row['receipt']} for {row['amount']:g}" for row in rows)
        self.say(f"    {speaker + ':':<15}{'; '.join(lines)}")
        self.say(f"    bank's ledger: {ledger or 'nothing'}")

    def _run_agent(
        self, order: str, amount: int, kill_at: str | None = None, **more: Any
    ) -> list[str]:
        ticket = {"order_id": order, "amount": float(amount), **more}
        if self.log is not None:
            ticket["log"] = str(self.log)
        command = [sys.executable, "-m", "wal_gateway.cli.demo.agent"]
        command += [str(self.bank.server_port), json.dumps(ticket)]
        pipe = subprocess.PIPE
        # On Windows, a virtual environment's Python is a launcher, whose child is the agent.
        tree = ProcessTree(command, stdin=pipe, stdout=pipe, text=True)
        with tree.process as agent, contextlib.ExitStack() as at_end:
            at_end.callback(tree.kill)
            assert agent.stdin is not None and agent.stdout is not None

            def access(moment: str) -> None:
                if moment == kill_at:
                    tree.kill()

            self.bank.before_reply = access
            lines = []
            for line in agent.stdout:
                lines.append(line.strip())
                if line.startswith("refunded"):
                    access(_AFTER_REFUND)
                    agent.stdin.close()
            agent.wait()
        if agent.returncode != (KILLED if kill_at else 0):
            raise GatewayError(f"The demo's agent ended with status {agent.returncode}. See above.")
        return lines
