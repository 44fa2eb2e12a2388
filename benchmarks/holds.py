"""Admission beside many unknown, failed and cut-off actions, against a log that has few.

Run `python benchmarks/holds.py`. Give `--log` a postgresql:// URL to measure that store.
"""

import argparse
import contextlib
import itertools
import logging
import os
import tempfile
from pathlib import Path

import timing

from wal_gateway import Gateway, GatewayError, again


class CutOff(Exception):
    pass


class Shop:
    """A log with `size` actions of each kind, all under one principal."""

    def __init__(self, folder: Path, url: str | None, size: int) -> None:
        folder.mkdir()
        (folder / "policy.yaml").write_text("version: 1\nrules: [{id: all, allow: '*'}]")
        log = f"{url}{'&' if '?' in url else '?'}log=holds_{os.urandom(4).hex()}" if url else None
        self.gateway = gateway = Gateway(
            log or folder / "wal", folder / "policy.yaml", folder / "keys"
        )
        self.error: type[Exception] | None = None
        self.numbers = itertools.count()

        @gateway.tool(effect="write")
        def act(what: str, note: str = "") -> None:
            if self.error:
                raise self.error

        self.act = act
        for number in range(size):
            with gateway.run(f"conversation-{number}"):
                self.call(TimeoutError, f"unknown-{number}")
                self.call(KeyError, "failing")
            with contextlib.suppress(CutOff), gateway.run(), again():
                self.call(None, "cut-off")
                raise CutOff

    def call(self, error: type[Exception] | None, *arguments: str) -> bool:
        """Whether it was held."""
        self.error = error
        try:
            self.act(*arguments)
        except GatewayError:
            return True
        except (TimeoutError, KeyError):
            pass
        return False

    def subject(self, what: str | None, is_held: bool) -> timing.Subject:
        def one() -> None:
            if self.call(None, what or f"new-{next(self.numbers)}") != is_held:
                raise AssertionError(f"the call {what} was not answered as this benchmark expects")

        def round() -> list[float]:
            with self.gateway.run(f"round-{next(self.numbers)}"):
                return timing.timed(one, 50)

        return round


CALLS = {
    "A new call": (None, False),
    "A call equal to every failure, from another run": ("failing", False),
    "A call that an unknown action holds": ("unknown-0", True),
    "A call that every cut-off success could hold": ("cut-off", True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--log")
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        shops = {n: Shop(Path(folder, str(n)), options.log, n) for n in (10, options.size)}
        subjects = {
            f"{name}, {size:,} of each": shop.subject(*call)
            for name, call in CALLS.items()
            for size, shop in shops.items()
        }
        found = timing.interleave(subjects, 10)
        for shop in shops.values():
            shop.gateway.close()
    print(timing.machine())
    timing.print_samples(found)
    many, few = f"{options.size:,} of each", "10 of each"
    ratios = {name: found[f"{name}, {many}"].over(found[f"{name}, {few}"]) for name in CALLS}
    timing.print_rows([timing.Row(name, ratio, 1.5) for name, ratio in ratios.items()])


if __name__ == "__main__":
    main()
