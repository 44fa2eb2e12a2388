"""Ordinary work with no crash and no operator, to count the calls that are held needlessly."""

import contextlib
import itertools
import logging
import random
import shutil
import subprocess
from collections.abc import Callable
from typing import Any
from urllib.error import HTTPError

from wal_gateway import Gateway, GatewayError

from ..places import Place
from ..trial import Trial

_BATCH, _USERS, _QUERIES = 20, 50, 200


class Work:
    """One tool, and the ledger of which operations it has carried out."""

    def __init__(self, gateway: Gateway, chance: random.Random, options: dict[str, Any]) -> None:
        self.gateway, self.chance, self.options = gateway, chance, options
        self.operations = itertools.count()
        self.calls = self.needless = 0
        self._done: set[int] = set()
        self._now: tuple[int, Exception | None, bool]

    def act(self) -> None:
        operation, error, has_effect = self._now
        if has_effect:
            self._done.add(operation)
        if error:
            raise error

    def ask(
        self,
        operation: int,
        call: Callable[[], object],
        error: Exception | None = None,
        has_effect: bool = True,
    ) -> bool:
        """A hold is needless unless this very operation has taken effect."""
        self._now = operation, error, has_effect
        self.calls += 1
        try:
            call()
        except GatewayError as hold:
            if hold.action_id is None:
                raise
            self.needless += operation not in self._done
            return False
        except (OSError, subprocess.CalledProcessError):
            return False
        return True


def batches(work: Work, count: int, to_one_channel: bool) -> None:
    """One message of each batch times out, at each place equally often. The loop goes on."""
    post = work.gateway.tool("tool", **work.options)(lambda to, text: work.act())
    places = itertools.cycle(work.chance.sample(range(_BATCH), _BATCH))
    for batch in range(max(1, count // _BATCH)):
        unlucky = next(places)
        with work.gateway.run(f"batch-{batch}"):
            for place in range(_BATCH):
                number = next(work.operations)
                to = "#news" if to_one_channel else f"reader-{number}"
                error = TimeoutError() if place == unlucky else None
                work.ask(number, lambda: post(to, f"Item {number} is out"), error)  # noqa: B023


def edit_and_test(work: Work, count: int, raises: bool) -> None:
    """The tests fail after each edit but the last of one to five."""
    test = work.gateway.tool("tool", **work.options)(lambda command: work.act())
    edit = work.gateway.tool("edit")(lambda path, text: work.act())
    while work.calls < count:
        with work.gateway.run(f"task-{work.calls}"):
            for left in reversed(range(work.chance.randint(1, 5))):
                number = next(work.operations)
                work.ask(number, lambda: edit("app.py", f"limit = {number}"))  # noqa: B023
                error = subprocess.CalledProcessError(1, "pytest") if left and raises else None
                work.ask(next(work.operations), lambda: test("pytest -q"), error)


def searches(work: Work, count: int, timeouts: float) -> None:
    """Queries follow Zipf's law, 2% get 429, and a search that raised is tried once more."""
    search = work.gateway.tool("tool", **work.options)(lambda query: work.act())
    chance, weights = work.chance, [1 / rank for rank in range(1, _QUERIES + 1)]
    while work.calls < count:
        number, [topic] = next(work.operations), chance.choices(range(_QUERIES), weights)
        with work.gateway.run(f"user-{chance.randrange(_USERS)}"):
            for _ in range(2):
                errors = [HTTPError("", 429, "Too Many Requests", {}, None), TimeoutError(), None]
                [error] = chance.choices(errors, [0.02, timeouts, 0.98 - timeouts])
                if work.ask(number, lambda: search(f"about topic {topic}"), error, False):  # noqa: B023
                    break


# Each as a tool's options and as a line of the policy's `tools:`.
_DECLARATIONS: dict[str, tuple[dict[str, Any], str]] = {
    "default": ({}, ""),
    'effect="read"': ({"effect": "read"}, ""),
    "errors: no_effect": ({}, "tools: [{tools: tool, errors: no_effect}]"),
    "compare=": ({"compare": ["to", "text"]}, ""),
}
_HARMLESS = ("default", 'effect="read"', "errors: no_effect")
WORKLOADS = {
    "batches to many readers": (batches, False, ("default",)),
    "batches to one channel": (batches, True, ("default", "compare=")),
    "tests that return their status": (edit_and_test, False, ("default",)),
    "tests that raise": (edit_and_test, True, _HARMLESS),
    "searches with 429s": (searches, 0, _HARMLESS),
    "searches with 429s and 0.5% timeouts": (searches, 0.005, _HARMLESS),
}


def needless_holds(trial: Trial, count: int) -> None:
    """About `count` calls for each workload and declaration."""
    with contextlib.ExitStack() as stack:
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        for name, (workload, variant, declarations) in WORKLOADS.items():
            for declaration in declarations:
                options, line = _DECLARATIONS[declaration]
                policy = f'rules: [{{id: all, allow: "*"}}]\n{line}'
                with Place(*trial.next_place(), policy=policy) as place:
                    work = Work(place.gateway(), random.Random(trial.seed), options)
                    workload(work, count, variant)
                shutil.rmtree(place.folder)
                trial.tally[f"{name}, {declaration}: calls"] = work.calls
                trial.tally[f"{name}, {declaration}: needless holds"] = work.needless
