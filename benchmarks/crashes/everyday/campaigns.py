"""One life after another on a log, until the operator has cleared up and the judge has ruled."""

import random
import shutil
import signal
import time
from collections.abc import Callable

from postgres_server import PostgresServer

from wal_gateway import GatewayError
from wal_gateway.audit.verify import verify

from ..campaigns import shares
from ..places import LEASE_SECONDS, Place, ServedPlace
from ..trial import Trial
from .events import Events
from .judge import judge
from .launcher import Launcher
from .people import People
from .program import EXITS, Plan, Turn
from .tools import CHANGES, POLICY

_LIVES_A_LOG = 50
_MAX_CLEARING_ROUNDS = 20
_SERVERS = ("listening server", "threaded server")


def everyday(trial: Trial, count: int) -> None:
    _run(trial, count, lambda: Place(*trial.next_place(), policy=POLICY))


def everyday_on_postgres(trial: Trial, count: int) -> None:
    with PostgresServer() as server:

        def place() -> Place:
            return Place(*trial.next_place(), server.url(lease=LEASE_SECONDS), policy=POLICY)

        _run(trial, count, place)


def everyday_served(trial: Trial, count: int) -> None:
    with PostgresServer() as server:
        _run(trial, count, lambda: ServedPlace(*trial.next_place(), server, POLICY))


def _run(trial: Trial, count: int, new_place: Callable[[], Place]) -> None:
    with Launcher(trial.build) as launcher:
        for share in shares(count, _LIVES_A_LOG):
            with new_place() as place:
                world = _World(trial, place, launcher)
                for _ in range(share):
                    world.go_on()
                world.clear_up()
                found = judge(world.events, trial.tally)
            trial.tally["logs"] += 1
            trial.violations += [(kind, f"{place.folder.name}: {how}") for kind, how in found]
            if not found:
                shutil.rmtree(place.folder)


class _World:
    def __init__(self, trial: Trial, place: Place, launcher: Launcher) -> None:
        self._tally, self._place, self._launcher = trial.tally, place, launcher
        self._chance = random.Random(place.seed)
        self._ledger = place.folder / "events"
        self.events = Events(self._ledger)
        place.cleanup.callback(self.events.close)
        self._people = People(self.events, self._chance, self._tally)
        self._has_leases = isinstance(place.log, str)
        self._leases_end = 0.0
        place.operator().actions()

    def go_on(self) -> None:
        chance, people = self._chance, self._people
        if chance.random() < 0.12:
            people.deploy.make(change := chance.choice(CHANGES))
            self._tally[f"deploys: {change}"] += 1
        if chance.random() < 0.015 and not self._has_leases:
            self._place.pass_time(4000)
            self.events.add("wait")
        is_script = chance.random() < 0.4
        turns, ending = people.plan(is_script)
        plan = self._plan(turns, is_script)
        plan.recovers, plan.exit = chance.random() < 0.2, ending
        if chance.random() < 0.1:
            plan.killed_after = chance.uniform(0.005, 0.05)
        status = self._live(plan)
        is_from_outside = status == -signal.SIGKILL and plan.killed_after
        self._tally["lives"] += 1
        self._tally[f"exits: {'SIGKILL at a random time' if is_from_outside else ending}"] += 1
        self._release(0.6)

    def clear_up(self) -> None:
        """With no more mishaps, the ways out must bring every operation to its end."""
        people = self._people
        for _ in range(_MAX_CLEARING_ROUNDS):
            self._release(1)
            for turns, is_script in people.plan_calmly():
                self._live(self._plan(turns, is_script))
        for operation in people.unfinished:
            self.events.add("stuck", operation.last.number, note="it never came to an end")
        try:
            with self._place.store() as store:
                verify(store)
        except GatewayError as error:
            self.events.add("problem", note=f"{error!a}"[:200])

    def _plan(self, turns: list[Turn], is_script: bool) -> Plan:
        shape = "script" if is_script else self._chance.choice(_SERVERS)
        return Plan(self._ledger, self._place.address(), self._people.deploy, shape, turns)

    def _live(self, plan: Plan) -> int | None:
        status = self._launcher.live(plan)
        if status != EXITS[plan.exit] and not (plan.killed_after and status == -signal.SIGKILL):
            self.events.add("problem", note=f"{plan.exit} ended a life with status {status}")
        if self._has_leases and (status or plan.exit != "a normal end"):
            self._leases_end = time.monotonic() + 1.2 * LEASE_SECONDS
        self._people.hear()
        return status

    def _release(self, likelihood: float) -> None:
        for operation in self._people.held():
            if self._chance.random() < likelihood:
                time.sleep(max(0, self._leases_end - time.monotonic()))
                self._people.release(operation, self._place.operator(), calmly=likelihood == 1)
