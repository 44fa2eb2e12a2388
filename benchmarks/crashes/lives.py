"""What a process does from its start until it is killed."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from wal_gateway import Action, GatewayError, LogUnavailable
from wal_gateway.audit.problems import Problem

from . import shop
from .ledger import Ledger
from .places import Place

AGENTS_WORK = ("opening", "recovery", "sync calls", "async calls", "closing")
OPERATORS_WORK = ("approving", "resuming", "resolving", "rolling back")
RETENTION = ("erasing", "archiving")
PRINCIPAL = "agent"
_ENTRIES_A_TILL = 100
_RECENT_CALLS = 30
_OPERATORS_PAUSE = 0.002


class Life:
    """`doing` is told of each piece of work as it begins. A seat has one life at a time."""

    def __init__(
        self, place: Place, seat: int, name: str, aim: str, doing: Callable[[str], None]
    ) -> None:
        self._place, self._seat, self._name, self._doing = place, seat, name, doing
        self._chance = random.Random(f"{place.seed}/{name}")
        self._aim = aim
        self._is_async = self._toss(0.5)
        self._ledger: Ledger = place.ledger
        self._numbers = itertools.count()
        self._gateway = place.gateway()
        self._shop = shop.Shop(self._gateway, self._ledger, self._chance, is_async=self._is_async)
        self._shop.at = doing

    def be_an_agent(self) -> None:
        while True:
            try:
                self._doing("opening")
                self._gateway.actions(run_id="none")
                # Repeats must be recognised whether or not anyone has recovered.
                if self._aim in ("recovery", "a hook") or self._toss(0.3):
                    self._recover()
                for _ in range(self._chance.randint(1, 4)):
                    self._work_in_a_run()
            except LogUnavailable:
                self._ledger.add("answer", note="LogUnavailable")
            self._doing("closing")
            self._gateway.close()

    def be_an_operator(self) -> None:
        duties = {
            "approving": self._approve,
            "resuming": self._resume,
            "resolving": self._resolve,
            "rolling back": self._roll_back,
        }
        self._doing("opening")
        while True:
            if self._aim in RETENTION:
                self._retain()
            for name in self._chance.sample(list(duties), len(duties)):
                with contextlib.suppress(LogUnavailable):
                    self._doing("reading")
                    time.sleep(_OPERATORS_PAUSE)
                    duties[name]()

    def _recover(self) -> None:
        self._doing("recovery")
        since = len(self._ledger.read().entries)
        with _others_may_come_first():
            gateway = self._gateway
            report = asyncio.run(gateway.arecover()) if self._is_async else gateway.recover()
            for action in (*report.not_started, *report.started_unknown, *report.completed):
                self._shop.claim(action, since)

    def _work_in_a_run(self) -> None:
        run_id, calls = self._plan()
        run = self._gateway.run(run_id, PRINCIPAL)

        async def call_together() -> None:
            async with run:
                await asyncio.gather(*(self._shop.acall(*call, run_id) for call in calls))

        self._doing("async calls" if self._is_async else "sync calls")
        if self._is_async:
            asyncio.run(call_together())
        elif self._toss(0.3):
            with run, ThreadPoolExecutor(len(calls)) as pool:
                list(pool.map(run.bind(lambda call: self._shop.call(*call, run_id)), calls))
        else:
            with run:
                for call in calls:
                    self._shop.call(*call, run_id)

    def _plan(self) -> tuple[str, list[tuple[str, str]]]:
        """New calls, what this seat's earlier lives left open, and others' recent calls."""
        ledger, chance, seat = self._ledger.read(), self._chance, f"seat{self._seat}-"
        own = [ask for ask in ledger.unanswered.values() if ask.note.startswith(seat)]
        run_id, calls = f"{seat}{self._name}.{next(self._numbers)}", set()
        if own and self._toss(0.6):
            left_in = chance.choice(own[-4:]).note
            run_id = left_in if self._toss(0.7) else run_id
            calls |= {
                (ask.tool, ask.order)
                for ask in own
                if ask.note == left_in
                and (run_id == left_in or ask.tool not in shop.NAMED_BY_CALL_ID)
            }
        recent = itertools.islice(reversed(ledger.asked), _RECENT_CALLS)
        if shared := [
            call for call in recent if call[0] not in shop.KEYLESS + shop.NAMED_BY_CALL_ID
        ]:
            calls.add(chance.choice(shared))
        till = len(ledger.entries) // _ENTRIES_A_TILL
        for tool in chance.choices(list(shop.OPTIONS), k=chance.randint(1, 3)):
            calls.add((tool, f"{till}/{self._name}.{next(self._numbers)}"))
        return run_id, chance.sample(sorted(calls), len(calls))

    def _approve(self) -> None:
        for action in self._some("awaiting_approval", "approving"):
            with _others_may_come_first():
                if self._toss(0.8):
                    shop.approve(self._place.operator(), self._ledger, action)
                else:
                    self._place.operator().reject(action.id)

    def _resume(self) -> None:
        mishaps = (shop.Declined, shop.Broken, ConnectionResetError)
        for action in self._some("approved", "resuming"):
            with _others_may_come_first(), contextlib.suppress(*mishaps):
                self._gateway.resume(action.id)

    def _resolve(self) -> None:
        for action in self._some("quarantined", "resolving"):
            with _others_may_come_first():
                shop.settle(self._place.operator(), self._ledger, action)

    def _roll_back(self) -> None:
        recent = itertools.islice(reversed(self._ledger.read().asked.values()), _RECENT_CALLS)
        if runs := [ask.note for ask in recent if ask.tool in shop.COMPENSATED]:
            self._doing("rolling back")
            with _others_may_come_first():
                self._gateway.rollback(self._chance.choice(runs))

    def _retain(self) -> None:
        retain = self._place.erase if self._aim == "erasing" else self._place.archive
        self._ledger.add("retain")
        self._doing(self._aim)
        try:
            retain(self._chance.uniform(0, 1))
        except Problem as problem:
            self._ledger.add("problem", note=problem.message[:150])
        except GatewayError as error:
            self._ledger.add("answer", note=f"{type(error).__name__} in {self._aim}")

    def _some(self, disposition: str, work: str) -> Iterator[Action]:
        found = self._place.operator().actions(disposition=disposition)
        for action in self._chance.sample(found, min(3, len(found))):
            self._doing(work)
            yield action

    def _toss(self, likelihood: float) -> bool:
        return self._chance.random() < likelihood


def _others_may_come_first() -> contextlib.suppress:
    return contextlib.suppress(GatewayError)
