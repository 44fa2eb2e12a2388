"""The ledger of a world that varies. It tells calls apart by the operation that each intends."""

import re
from pathlib import Path
from typing import NamedTuple

from ..ledger import LedgerFile
from .tools import TOOLS


class Call(NamedTuple):
    """What a caller means and sends. The gateway is shown neither `operation` nor `user`."""

    number: int
    operation: int
    tool: str
    subject: str
    user: str
    principal: str | None
    style: str  # named, anonymous or implicit
    run: str  # only a named run's is given to the gateway
    turn: int
    name: str  # of the tool, in this deploy
    formerly: list[str]
    has_key: bool
    text: str
    secret: str
    is_deliberate: bool = False


class Event(NamedTuple):
    """`what` is one of these.

    ask, answer          a caller is about to make `call`; what it got
    enter, effect, leave the tool begins; its request lands; it ends as `note` says
    deliver              the caller of `turn` has saved all that it learnt
    found                a hook or an operator found that `action` had taken effect
    way out              someone takes the one that `note` names, for the last answer to `number`
    wait                 more than an hour passes
    stuck, problem       a way out was refused or never led to an end; a process failed

    `key` names an effect as the other side does: see `effect_key`.
    """

    what: str
    number: int | None = None
    action: int | None = None
    key: str = ""
    note: str = ""
    receipts: tuple[int, ...] = ()
    turn: int | None = None
    call: Call | None = None
    idempotency_key: str = ""


def effect_key(tool: str, action: int, idempotency_key: str) -> str:
    """Only an idempotent tool's other side takes two requests with one idempotency key for one."""
    is_idempotent = TOOLS[tool.rpartition("_")[0]].effect == "idempotent"
    return idempotency_key if is_idempotent else f"action-{action}"


def receipt(number: int) -> str:
    """What a tool returns or raises, which is for the maker of that call alone."""
    return f"receipt<{number}>"


def receipts_in(text: str) -> tuple[int, ...]:
    return tuple(sorted({int(number) for number in re.findall(r"receipt<(\d+)>", text)}))


class Events(LedgerFile):
    entry_type, line_bytes = Event, 512

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.calls: dict[int, Call] = {}
        self.delivered: set[int] = set()
        # By key: the number of the first call that sent it, and of the one that landed.
        self.senders: dict[str, int] = {}
        self.landed: dict[str, int] = {}

    def has_effect(self, operation: int) -> bool:
        return any(self.calls[number].operation == operation for number in self.landed.values())

    def _take(self, event: Event) -> None:
        self.entries.append(event)
        if event.what == "ask":
            self.calls[event.number] = Call(*event.call)
        elif event.what == "enter":
            self.senders.setdefault(event.key, event.number)
        elif event.what == "effect":
            self.landed.setdefault(event.key, event.number)
        elif event.what == "deliver":
            self.delivered.add(event.turn)
