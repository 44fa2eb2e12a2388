"""Flip one bit in an index of a real log, repeat calls that must not run, and see what follows.

`python benchmarks/bit_flips.py [FLIPS_PER_INDEX]`. Half of the flips are in pages' headers and cell
pointers, and half in their cells. Every tenth log that stops a call is then given to `reindex`.
"""

import collections
import contextlib
import logging
import random
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from wal_gateway import Gateway
from wal_gateway.audit.verify import verify
from wal_gateway.retention.reindex import reindex
from wal_gateway.store import Store

POLICY = """\
version: 1
default: deny
rules: [{id: all, allow: '*'}]
limits: [{id: one, tools: spend, by: principal, per: 1d, max: 1}]
"""
KEYS, OTHERS = 60, 4
INDEXES = {
    "keys": ["names"],
    "actions": ["actions"],
    "holds": ["holds"],
    "totals": ["totals"],
    "runs, entries": ["runs", "entries"],
    "secondary": ["actions_by_fingerprint", "actions_watched", "actions_by_run", "holds_by_action"],
}


def call_all(folder):
    """Gives the effects, and the errors. On a sound log only the first time has any effect."""
    effects, errors = [], []
    with Gateway(folder / "wal", folder / "policy.yaml") as gateway:

        @gateway.tool("pay", key="{order}")
        def pay(order: int):
            effects.append(order)

        @gateway.tool("send")
        def send(to: int):
            effects.append(to)
            raise TimeoutError

        spend = gateway.tool("spend")(lambda: effects.append(0))
        for n in range(OTHERS):
            with noting(errors), gateway.run(f"run-{n}", f"user-{n}"):
                for order in range(n, KEYS, OTHERS):
                    with noting(errors):
                        pay(order)
                with noting(errors):
                    send(n)
                with noting(errors):
                    spend()
    return effects, errors


@contextlib.contextmanager
def noting(errors):
    try:
        yield
    except Exception as error:
        errors.append(error)


def offsets(path, names):
    """The bytes in use in these b-trees: of headers and pointers, and of cells."""
    data, heads, cells = path.read_bytes(), [], []
    with contextlib.closing(sqlite3.connect(path)) as db:
        for name, page, size in db.execute("SELECT name, pageno, pgsize FROM dbstat"):
            if name in names:
                at = (page - 1) * size
                count, content = (int.from_bytes(data[at + n : at + n + 2]) for n in (3, 5))
                heads += range(at, at + (8 if data[at] & 8 else 12) + 2 * count)
                cells += range(at + content, at + size)
    return heads, cells


def outcome(folder, usual):
    effects, errors = call_all(folder)
    if effects:
        return "harmful"
    if any("reindex" in str(error) for error in errors):
        return "caught"
    return "harmless" if [*map(type, errors)] == usual else "other error"


def is_mended(folder, usual):
    with contextlib.suppress(Exception):
        with Store(folder / "wal") as store:
            reindex(store, "benchmark")
            verify(store)
        return outcome(folder, usual) == "harmless"
    return False


def main(flips):
    logging.disable(logging.CRITICAL)
    chance, mended = random.Random(1), collections.Counter()
    with tempfile.TemporaryDirectory() as temporary:
        sound, copy = Path(temporary, "sound"), Path(temporary, "copy")
        sound.mkdir()
        (sound / "policy.yaml").write_text(POLICY)
        call_all(sound)
        effects, errors = call_all(sound)
        assert not effects
        usual, data = [*map(type, errors)], (sound / "wal/log.db").read_bytes()
        for index, names in INDEXES.items():
            places, counts = offsets(sound / "wal/log.db", names), collections.Counter()
            for n in range(flips):
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(sound, copy)
                damaged = bytearray(data)
                damaged[chance.choice(places[n % 2])] ^= 1 << chance.randrange(8)
                (copy / "wal/log.db").write_bytes(damaged)
                counts[found := outcome(copy, usual)] += 1
                if found == "caught" and counts[found] % 10 == 1:
                    mended[is_mended(copy, usual)] += 1
            print(f"{index:14}", dict(sorted(counts.items())), flush=True)
    print(f"reindex mended {mended[True]} of {mended.total()}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
