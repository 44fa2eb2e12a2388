"""Tools that the proxy's server and a FastMCP server share. Each writes to an outside ledger."""

import os
import signal
from pathlib import Path


def note(folder, line):
    """How often the ledger now has that line."""
    ledger = Path(folder, "ledger")
    with ledger.open("a") as file:
        print(line, file=file)
    return ledger.read_text().splitlines().count(line)


def pay(folder: str, order: int) -> str:
    if note(folder, f"paid {order}") == 1:
        raise RuntimeError("The bank's gateway gave up waiting.")
    return "Paid"


def search(folder: str) -> str:
    if note(folder, "searched") == 1:
        raise RuntimeError("Slow down.")
    return "Found"


def refund(folder: str, order: int, reason: str, guard_is: str = "alive") -> str:
    """The first one kills the process that guards it."""
    if note(folder, f"refunded {order}") == 1 and order == 17:
        os.kill(os.getppid() if guard_is == "parent" else os.getpid(), signal.SIGKILL)
    return "Refunded"
