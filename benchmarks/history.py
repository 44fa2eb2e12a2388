"""A decision that reads a run's history, by the length of the run, and a call that reads none.

Run `python benchmarks/history.py`. It exits with 1 if a target is missed.

- Every call in the long runs is remembered and has a trusted field, and each has other values.
- Each timed decision follows one more such call, so it has something new to take in.
- `--against COMMIT` also times a call that uses no history, here and at that commit, each in a
  process of its own.
- Times are CPU time, since a sync costs the same on both sides and would hide a difference.
"""

import argparse
import contextlib
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import timing

from wal_gateway import Gateway

ROOT = Path(__file__).resolve().parents[1]
CONDITIONS = {
    "run.succeeded": "run.succeeded('look') > 0",
    "run.results": "run.results('look').exists(r, r.args.id == args.id && r.result.total > 0)",
    "run.trusts": "run.trusts(args.to)",
    "run.attributes": "run.attributes.tier == 'gold'",
}
POLICY = "\n".join(
    [
        "tools: [{tools: look, remember: [total], trusts: [email]}]",
        "rules:",
        "  - {id: look, allow: look}",
        *(
            f'  - {{id: {name}, allow: {name}, when: "{when}"}}'
            for name, when in CONDITIONS.items()
        ),
    ]
)
PLAIN_POLICY = "rules: [{id: small, allow: refund, when: args.amount <= 100}]"


def cpu_seconds(operation: Callable[[], object]) -> float:
    began = time.process_time()
    operation()
    return time.process_time() - began


def open_gateway(stack: contextlib.ExitStack, policy: str) -> Gateway:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "policy.yaml").write_text(policy)
    return stack.enter_context(Gateway(folder / "wal", folder / "policy.yaml"))


def run_of(stack: contextlib.ExitStack, calls: int) -> dict[str, timing.Subject]:
    """A subject for each condition, on a log of its own with one run of so many calls."""
    gateway, ids = open_gateway(stack, POLICY), itertools.count()

    @gateway.tool("look", effect="read")
    def look(id: int) -> dict[str, object]:
        return {"total": id + 1, "email": f"user{id}@shop.test"}

    stack.enter_context(gateway.run(attributes={"tier": "gold"}))
    for _ in range(calls):
        look(next(ids))

    def subject(name: str) -> timing.Subject:
        tool = gateway.tool(name, effect="read")(lambda id, to: None)

        def decide() -> float:
            look(next(ids))
            earlier = next(ids) * 7 % calls
            return cpu_seconds(lambda: tool(earlier, f"user{earlier}@shop.test"))

        return lambda: [decide() for _ in range(5)]

    return {f"{name} after {calls:,}": subject(name) for name in CONDITIONS}


def time_plain_calls() -> None:
    """A round for each line of standard input."""
    with contextlib.ExitStack() as stack:
        gateway, ids = open_gateway(stack, PLAIN_POLICY), itertools.count()
        refund = gateway.tool("refund")(lambda order, amount: None)
        stack.enter_context(gateway.run())
        for _ in sys.stdin:
            print(*(cpu_seconds(lambda: refund(next(ids), 20)) for _ in range(50)), flush=True)


def plain_calls(stack: contextlib.ExitStack, source: Path) -> timing.Subject:
    command = [sys.executable, __file__, "--time-plain-calls"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "PYTHONPATH": str(source)}
    child = stack.enter_context(subprocess.Popen(command, text=True, env=environment, **pipes))

    def round() -> list[float]:
        print(file=child.stdin, flush=True)
        return [*map(float, child.stdout.readline().split())]

    return round


def checked_out(stack: contextlib.ExitStack, commit: str) -> Path:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    files = subprocess.check_output(["git", "archive", commit, "wal_gateway"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
    return Path(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=10_000, help="of the longer run; 0 skips both")
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--time-plain-calls", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    logging.disable()
    if options.time_plain_calls:
        return time_plain_calls()
    found, rows = {}, []
    if many := options.calls:
        with contextlib.ExitStack() as stack:
            found = timing.interleave(run_of(stack, many // 10) | run_of(stack, many), 10)
        for name in CONDITIONS:
            ratio = found[f"{name} after {many:,}"].over(found[f"{name} after {many // 10:,}"])
            rows.append(timing.Row(f"{name}: {many:,} calls against {many // 10:,}", ratio, 1.5))
    if commit := options.against:
        with contextlib.ExitStack() as stack:
            sources = {"a plain call": ROOT, f"at {commit}": checked_out(stack, commit)}
            plain = timing.interleave({n: plain_calls(stack, s) for n, s in sources.items()}, 60)
        now, then = plain.values()
        rows.append(timing.Row(f"A plain call against {commit}", now.over(then), 1))
        found |= plain
    print(timing.machine())
    timing.print_samples(found)
    timing.print_rows(rows)
    sys.exit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
