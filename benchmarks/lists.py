"""What membership in a list of 100,000 items costs, against one of ten.

Run `python benchmarks/lists.py`. It exits with 1 if the long list costs over 1.2 times as much.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from wal_gateway.policy import Policy, PolicyInput, load_policy
from wal_gateway.policy_tools.simulate import MemoryHistory

ROUNDS = 15
CALLS = 500
FORMATS: dict[str, tuple[str, Callable[[list[str]], str]]] = {
    "csv": ("column: email", lambda items: "\n".join(["email", *items])),
    "json": ("", json.dumps),
    "yaml": ("", lambda items: "".join(f"- {item}\n" for item in items)),
}


def address(number: int) -> str:
    return f"user{number:06}@shop.test"


def policy_with(size: int, ending: str) -> tuple[Policy, float]:
    """Also the seconds that it took to load."""
    options, write = FORMATS[ending]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").mkdir()
        (folder / f"data/known.{ending}").write_text(write([*map(address, range(size))]))
        (folder / "rules.yaml").write_text(
            f"data: {{known: {{file: known.{ending}, {options}}}}}\n"
            "rules: [{id: known, allow: send, when: args.to in data.known}]"
        )
        started = time.process_time()
        return load_policy(folder), time.process_time() - started


def microseconds_each(policy: Policy, size: int) -> float:
    """Half of the addresses are spread over the list, and half are not in it."""
    numbers = [2 * size * n // CALLS for n in range(CALLS)]
    calls, history = (
        [PolicyInput("send", {"to": address(n)}, "ann") for n in numbers],
        MemoryHistory(),
    )
    started = time.process_time()
    allowed = [policy.decide(call, history).verdict == "allow" for call in calls]
    spent = time.process_time() - started
    if allowed != [n < size for n in numbers]:
        sys.exit("A decision was wrong.")
    return spent / CALLS * 1e6


def main() -> int:
    worst = 0.0
    for ending in FORMATS:
        (short, _), (long, loading) = policy_with(10, ending), policy_with(100_000, ending)
        rounds = [
            (microseconds_each(short, 10), microseconds_each(long, 100_000)) for _ in range(ROUNDS)
        ]
        ten, many = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(b / a for a, b in rounds)
        print(
            f"{ending:5}{ten:6.1f} µs a decision with 10 items, {many:.1f} µs with 100,000: "
            f"{ratio:.2f} times. The long list loads in {loading:.2f} s."
        )
        worst = max(worst, ratio)
    return int(worst > 1.2)


if __name__ == "__main__":
    sys.exit(main())
