"""Notices and hooks under SIGKILL, and what they cost a call.

Run `python benchmarks/deliveries.py`, with the `test` extra installed. It exits with 1 on a fault.

- Three workers ask for approval of payments, with `notify=`, `on_answer=` and `recover_every=`.
  A webhook receiver verifies each message with the Standard Webhooks library. Any of the four is
  killed at random and started again.
- The operator learns of a request only from the receiver, and approves it each time that it is
  announced. The hook resumes the call, whose effect is a line in a file.
- Back-off and the pause between summaries are shortened, so that more happens in a second.
- `--log` takes an empty PostgreSQL log's URL. `--cost` times a call with and without consumers.
"""

import argparse
import collections
import contextlib
import itertools
import json
import logging
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))

from receivers import SECRET, WebhookReceiver, unfolded
from sites import Site, in_child, status_of
from support import wait_for

from wal_gateway import Applied, ApprovalRequired, GatewayError, NotApplied
from wal_gateway.authority import deliveries
from wal_gateway.notify import consumer
from wal_gateway.queries.log_status import status

WORKERS = 3
POLICY = "rules: [{id: pay, ask: pay}]\ntools: [{tools: pay, show: order}]"


def work(site: Site, url: str, name: str, quiet: Path) -> None:
    logging.disable()
    consumer.POLL_SECONDS = deliveries.FIRST_RETRY_SECONDS = 0.03
    deliveries.LONGEST_RETRY_SECONDS = deliveries.SUMMARY_SECONDS = 0.3

    def wake(action):
        if action.disposition == "approved":
            gateway.resume(action.id)

    gateway = site.gateway(notify=[url], webhook_secret=SECRET, on_answer=wake, recover_every=0.1)

    @gateway.tool("pay", settle_after=0)
    def pay(order: str) -> None:
        time.sleep(0.01)
        site.ledger.add(order)
        time.sleep(0.01)

    @pay.reconcile
    def was_paid(action):
        return Applied(None) if action.args["order"] in site.ledger.entries else NotApplied()

    gateway.recover()
    for number in itertools.count():
        if quiet.exists():
            quiet.with_name(f"quiet-{name}").touch()
        else:
            with gateway.run(f"{name}-{number}"), contextlib.suppress(ApprovalRequired):
                pay(f"{name}-{number}")
        time.sleep(0.1)


def receive(server: WebhookReceiver, inbox: Path) -> None:
    def keep(message):
        with inbox.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(message).encode())
        time.sleep(0.02)  # a kill here leaves the sender in doubt

    server.keep, server.handle_error = keep, lambda *_: None
    server.serve_forever()


def messages_in(inbox: Path) -> list[dict]:
    found = []
    for line in inbox.read_text().splitlines():
        with contextlib.suppress(ValueError):  # it was cut short, and so was not acknowledged
            found.append(json.loads(line))
    return found


def campaign(site: Site, kills: int, seed: int) -> tuple[dict[str, int], list[str]]:
    """What happened, and the faults. Each kill waits for a new request, however slow the host."""
    site.policy(POLICY)
    chance, lives = random.Random(seed), itertools.count()
    inbox, quiet = site.folder / "inbox", site.folder / "quiet"
    inbox.touch()
    operator, answered = site.operator(), 0
    operator.actions()
    # Its socket outlives each receiver, so that no other program can take the port.
    server = WebhookReceiver()
    site.cleanup.callback(server.server_close)

    def start(slot: int) -> int:
        name = f"life-{next(lives)}"
        if slot == WORKERS:
            return in_child(lambda: receive(server, inbox))
        return site.start(lambda: work(site, server.url, name, quiet))

    def requests() -> list[dict]:
        return [it for it in unfolded(messages_in(inbox)) if it["type"] == "approval.requested"]

    def answer() -> bool:
        nonlocal answered
        new = requests()[answered:]
        answered += len(new)
        for notice in new:
            with contextlib.suppress(GatewayError):  # it has been approved, and has run
                operator.approve(notice["data"]["action_id"], by="olga")
        return bool(new)

    def is_over() -> bool:
        answer()
        time.sleep(0.05)
        with site.store() as store:
            now = status(store)
        return not (now.needs_attention or now.running or any(it.owed for it in now.consumers))

    pids, faults = [start(slot) for slot in range(WORKERS + 1)], []
    try:
        for _ in range(kills):
            wait_for(answer, 120)
            time.sleep(chance.uniform(0, 0.15))
            slot = chance.randrange(len(pids))
            os.kill(pids[slot], signal.SIGKILL)
            if status_of(pids[slot]) != -signal.SIGKILL:
                faults.append("A process ended by itself.")
            pids[slot] = start(slot)
        quiet.touch()
        wait_for(lambda: len([*site.folder.glob("quiet-*")]) == WORKERS, 120)
        wait_for(is_over, 120)
        actions = list(operator.actions())
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            status_of(pid)

    ids = collections.defaultdict(set)
    for notice in requests():
        ids[notice["data"]["action_id"]].add(notice["id"])
    effects = collections.Counter(site.ledger.entries)
    approvals = collections.Counter(it["action_id"] for it in site.records("approval.decided"))
    starts = collections.Counter(it["action_id"] for it in site.records("tool.started"))
    for action in actions:
        seen = len(ids[action.id]), approvals[action.id], starts[action.id]
        has_run = effects[action.args["order"]]
        if seen != (1, 1, 1) or has_run != (action.outcome == "succeeded"):
            faults.append(f"{action}: {seen} ids, approvals and starts, and {has_run} effects.")
    counts = {
        "kills": kills,
        "requests": len(actions),
        "notices sent again": len(requests()) - len(actions),
        "summaries": sum(it["type"] == "summary" for it in messages_in(inbox)),
        "effects": effects.total(),
        "reconciled": sum(action.disposition == "reconciled" for action in actions),
    }
    return counts, faults


def cost(folder: Path, rounds: int) -> float:
    """Each subject has a process and a log of its own, so that one's threads slow only itself."""
    import multiprocessing

    from timing import interleave, print_samples, timed

    def serve(site: Site, options: dict, pipe) -> None:
        gateway, numbers = site.gateway(**options), itertools.count()
        tool = gateway.tool("pay")(lambda number: None)
        while pipe.recv():
            with gateway.run():
                pipe.send(timed(lambda: tool(next(numbers)), 1000))

    idle = WebhookReceiver()  # no call asks, so nothing is sent to it
    everything = {"notify": [idle.url], "webhook_secret": SECRET, "recover_every": 5}
    everything |= {"on_answer": print, "on_approval": print}
    subjects = {}
    for name, options in {"plain": {}, "consumers": everything}.items():
        (folder / name).mkdir()
        ours, theirs = multiprocessing.Pipe()
        arguments = Site(folder / name), options, theirs
        forking = multiprocessing.get_context("fork")
        forking.Process(target=serve, args=arguments, daemon=True).start()
        subjects[name] = lambda ours=ours: ours.send(True) or ours.recv()
    found = interleave(subjects, rounds)
    print_samples(found)
    return found["consumers"].over(found["plain"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log")
    parser.add_argument("--cost", action="store_true")
    given = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        if given.cost:
            ratio = cost(Path(folder), 9)
            print(f"\nA call takes {ratio:.2f} times as long. The target is at most 1.10.")
            return ratio > 1.1
        with contextlib.closing(Site(Path(folder), given.log)) as site:
            counts, faults = campaign(site, given.kills, given.seed)
    print(", ".join(f"{number:,} {what}" for what, number in counts.items()))
    print(*faults or ["No fault."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
