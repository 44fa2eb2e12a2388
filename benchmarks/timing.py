"""Timing that benchmarks share.

Subjects take turns in short rounds, in a shuffled order, so that a change in the machine's load
falls on all alike. A ratio is the median of the rounds' own ratios.
"""

import math
import os
import platform
import random
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import attrs

# One round of one subject. It gives the seconds that each operation took.
Subject = Callable[[], list[float]]


@attrs.frozen
class Samples:
    rounds: list[list[float]]

    def percentile(self, share: float) -> float:
        """By nearest rank, so with fewer than 100 samples the 99th is the slowest."""
        ordered = sorted(seconds for round in self.rounds for seconds in round)
        return ordered[math.ceil(share * len(ordered)) - 1]

    def over(self, other: "Samples") -> float:
        """How many times as long as `other` this takes."""
        return statistics.median(
            statistics.median(mine) / statistics.median(theirs)
            for mine, theirs in zip(self.rounds, other.rounds, strict=True)
        )


@attrs.frozen
class Row:
    measure: str
    # None if it was not measured.
    value: float | None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        lowest, highest = self.at_least or -math.inf, self.at_most or math.inf
        return self.value is not None and not lowest <= self.value <= highest

    def cells(self) -> list[str]:
        bounds = {"at most": self.at_most, "at least": self.at_least}
        target = ", ".join(f"{word} {bound:.3g}" for word, bound in bounds.items() if bound)
        if self.value is None:
            return [self.measure, "not run", target, ""]
        verdict = "MISSED" if self.missed else "met" if target else ""
        return [self.measure, f"{self.value:.2f}", target, verdict]


def timed(
    operation: Callable[[], object], times: int = 1, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    seconds = []
    for _ in range(times):
        began = clock()
        operation()
        seconds.append(clock() - began)
    return seconds


def interleave(subjects: Mapping[str, Subject], rounds: int) -> dict[str, Samples]:
    """A first round warms each subject up, and is left out."""
    found: dict[str, list[list[float]]] = {name: [] for name in subjects}
    order = random.Random(0)
    for number in range(rounds + 1):
        print(f"Round {number} of {rounds}" if number else "Warming up", file=sys.stderr)
        for name in order.sample(list(subjects), len(subjects)):
            found[name].append(subjects[name]())
    return {name: Samples(taken[1:]) for name, taken in found.items()}


def machine() -> str:
    return (
        f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )


def print_samples(found: Mapping[str, Samples]) -> None:
    rows = [
        [
            name,
            f"{samples.percentile(0.5) * 1000:.3f}",
            f"{samples.percentile(0.99) * 1000:.3f}",
            f"{sum(map(len, samples.rounds)):,}",
        ]
        for name, samples in found.items()
    ]
    print_table(["Subject", "Median (ms)", "99th (ms)", "Samples"], rows)


def print_rows(rows: Sequence[Row]) -> None:
    print_table(["Measure", "Result", "Target", ""], [row.cells() for row in rows])


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, which is also easy to read in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(head, *rows, strict=True)]
    print()
    for row in (head, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
