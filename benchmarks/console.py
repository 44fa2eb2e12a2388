"""Whether the console's pages are as quick on a long log as on a short one.

Run `python benchmarks/console.py [RECORDS [CALLS]]`. It exits with 1 if a target is missed.

Real calls fill one log to RECORDS (a million by default), and a copy is taken at a tenth of that.
What a page might have to search grows with the log: every run reads one shared document, a limit
is charged throughout, and one run lasts from the first record to the last. Each log also has a run
that reads a document of its own and then makes calls: CALLS of them (10,000 by default) in the long
log, and a tenth of that in the short one. Both logs end with a full page of waiting calls.
`wal-gateway console` serves each, and the two take turns at each page over HTTP. Indexing, which
happens once, is timed apart.
"""

import asyncio
import contextlib
import datetime
import functools
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import timing
import urllib3

from wal_gateway import ApprovalRequired, Denied, Gateway
from wal_gateway.observe.event_pages import head
from wal_gateway.store import Store

GROWTH = 2
ROUNDS = 7
AGENTS = 32
POLICY = """
version: 1
tools: [{tools: fetch, effect: read, labels: [untrusted]}]
rules:
  - {id: everyday, allow: [fetch, refund]}
  - {id: large, ask: refund, when: args.amount > 100}
limits:
  - {id: daily, tools: refund, sum: args.amount, max: 100000000, per: 24h, by: principal}
"""
_tickets = itertools.count()


class Agents:
    def __init__(self, log: Path, policy: Path) -> None:
        self.log, self.gateway = log, Gateway(log, policy)

        async def fetch(page: str) -> str:
            return f"text of {page}"

        async def refund(order: str, amount: int) -> str:
            return f"receipt for {order}"

        async def wipe() -> None:
            pass

        self.fetch = self.gateway.tool("fetch")(fetch)
        self.refund = self.gateway.tool("refund", target="order/{order}")(refund)
        self.wipe = self.gateway.tool("wipe")(wipe)

    async def ticket(self, amount: int = 20, run_id: str | None = None) -> None:
        number = next(_tickets)
        principal = None if run_id else f"support:{number % 40}"
        async with self.gateway.run(run_id or f"ticket-{number}", principal) as run:
            await run.aadd_context("handbook", "The same text in every run.")
            for page in range(3):
                await self.fetch(f"{number}/{page}")
            await self.refund(f"A-{number}", amount)
            with contextlib.suppress(Denied):
                await self.wipe()

    async def fill(self, records: int) -> None:
        await self.ticket()
        with Store(self.log) as store:
            while head(store) < records:
                tickets = [self.ticket() for _ in range(AGENTS - 1)]
                await asyncio.gather(self.ticket(run_id="long"), *tickets)

    async def busy_run(self, calls: int) -> None:
        async def share(first: int) -> None:
            for page in range(first, calls - 1, AGENTS):
                await self.fetch(f"busy/{page}")

        async with self.gateway.run("busy") as run:
            await run.aadd_context("brief", "A text that one run read.")
            await asyncio.gather(*map(share, range(AGENTS)))
            await self.refund("after the brief", 20)

    async def leave_waiting_calls(self, calls: int) -> dict[str, str]:
        """Gives the pages to time."""
        await self.busy_run(calls)
        async with self.gateway.run("long") as run:
            await run.aadd_context("handbook", "The same text in every run.")
            await self.refund("the last", 20)
        async with self.gateway.run("last") as run:
            await run.aadd_context("note", "Another text that one run read.")
            await self.refund("after the note", 20)
        for _ in range(20):
            try:
                await self.ticket(amount=500)
            except ApprovalRequired as asked:
                waiting = self.gateway.action(asked.action_id)
        with Store(self.log) as store, store.read() as view:
            (last,) = view.index.action_ids(run_id="long", newest=1)
            ids = view.index.action_ids(tool="wipe")
            early, late = (view.index.action(ids[len(ids) * n // 4]) for n in (1, 3))
        since, until = (
            datetime.datetime.fromtimestamp(each.created_at / 1e6, datetime.UTC).strftime(
                "%FT%T.%f"
            )
            for each in (early, late)
        )
        between = f"since={since}&until={until}"
        return {
            "Inbox": "/",
            "The live update": "/pulse",
            "Actions": "/actions",
            "Actions, far back": f"/actions?before={late.id}",
            "Actions, searched": f"/actions?principal=support:7&tool=*e*&{between}",
            "Actions, denied": f"/actions?decision=deny&{between}",
            "Actions, none found": "/actions?tool=fetch&state=denied",
            "Actions, of one target": "/actions?target=order/A-7",
            "Actions, as CSV": f"/actions.csv?run={waiting.run_id}",
            "Runs": "/runs",
            "Runs, between two times": f"/runs?{between}",
            "Runs, searched": "/runs?principal=support:1*&tool=wipe&state=denied",
            "Runs, none found": "/runs?principal=support:7&tool=fetch&state=denied",
            "One run": f"/run?id={waiting.run_id}",
            "The longest run": "/run?id=long",
            "The busy run": "/run?id=busy",
            "The busy run's last full page": f"/run?id=busy&page={max(calls // 200, 1)}",
            "The busy run's actions": "/actions?run=busy",
            "The busy run's content": "/find?q=brief",
            "One action": f"/actions/{waiting.id}",
            "The longest run's last action": f"/actions/{last}",
            "Content that every run saw": "/find?q=handbook",
            "Content that one run saw": "/find?q=note",
            "A search for a shortened digest": "/find?q=abcdef012345",
            "Events": "/events",
            "Health": "/health?span=day",
        }


@contextlib.contextmanager
def console(log: Path) -> Iterator[functools.partial[None]]:
    command = [sys.executable, "-m", "wal_gateway", "console", "--no-browser", "--log", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line.strip() for line in process.stdout if line.startswith("http"))
            pool = urllib3.connection_from_url(link)
            entered = pool.request("GET", re.sub(r"^http://[^/]+", "", link), redirect=False)
            pool.headers["Cookie"] = entered.headers["Set-Cookie"].partition(";")[0]
            began = time.perf_counter()
            while "Indexing the log" in pool.request("GET", "/runs").data.decode():
                time.sleep(0.5)
            with Store(log) as store:
                print(f"{head(store):,} records indexed in {time.perf_counter() - began:.0f} s")
            yield functools.partial(get, pool)
        finally:
            process.terminate()


def get(pool: urllib3.HTTPConnectionPool, path: str) -> None:
    reply = pool.request("GET", path)
    assert (
        reply.status == (404 if "abcdef" in path else 200) and b"being indexed" not in reply.data
    ), (path, reply.status)


def main() -> int:
    most = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    calls = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
    print(timing.machine())
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        policy, short, long = (Path(name, each) for each in ("policy.yaml", "short", "long"))
        policy.write_text(POLICY)
        pages = {}
        for records in (most // 10, most):
            print(f"Filling a log to {records:,} records", file=sys.stderr)
            agents = Agents(long, policy)
            with agents.gateway:
                asyncio.run(agents.fill(records))
            if not short.exists():
                shutil.copytree(long, short)
        for log, its_calls in ((short, calls // 10), (long, calls)):
            agents = Agents(log, policy)
            with agents.gateway:
                pages[log] = asyncio.run(agents.leave_waiting_calls(its_calls))
        subjects = {}
        for log in (short, long):
            visit = stack.enter_context(console(log))
            for page, path in pages[log].items():
                request = functools.partial(visit, path)
                subjects[f"{page}, {log.name} log"] = functools.partial(timing.timed, request, 2)
        found = timing.interleave(subjects, ROUNDS)
    timing.print_samples(dict(sorted(found.items())))
    rows = [
        timing.Row(page, found[f"{page}, long log"].over(found[f"{page}, short log"]), GROWTH)
        for page in pages[long]
    ]
    print(f"\nTime on {most:,} records over time on {most // 10:,},")
    print(f"where the busy run has {calls:,} calls against {calls // 10:,}:")
    timing.print_rows(rows)
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
