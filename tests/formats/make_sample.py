"""Write a sample of today's formats: `python tests/formats/make_sample.py tests/formats/vN`.

Run it again whenever a format changes before its release. A released sample is never made again.
It works in /tmp/sample under a made-up host name, as records name both.
"""

import contextlib
import os
import shutil
import sys
from decimal import Decimal
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "helpers"))
from sites import die, in_child, status_of
from support import cli

from wal_gateway import ApprovalRequired, Denied, Gateway, Journal
from wal_gateway.store.schema import FORMAT_VERSION

WORK = Path("/tmp/sample")
POLICY = """\
version: 1
default: deny
tools:
  - {tools: web.fetch, effect: read, labels: [untrusted]}
rules:
  - {id: small, allow: refund, principals: ["support:*"], when: args.amount <= 100}
  - {id: large, ask: refund, when: args.amount > 100, approvers: [lead], expires: 3650d}
  - {id: web, allow: web.fetch, args: {url: {host: "*.example.com"}}}
  - {id: files, allow: read, args: {path: {path: "/srv/**", except: "/srv/keys/**"}}}
  - {id: git, allow: shell, args: {command: {command: git status}}}
  - {id: mail, allow: send, args: {to: {email: "*@example.com"}, subject: {text: "Re: *"}}}
limits:
  - {id: budget, tools: refund, sum: args.amount, max: 400, by: principal}
credentials:
  - {id: bank, tools: refund, identity: svc-refunds, scope: [refunds], secret: {env: BANK_TOKEN}}
tests:
  - {name: small, tool: refund, principal: "support:a", args: {amount: 100}, expect: allow}
  - {name: large, tool: refund, args: {amount: 101}, expect: ask}
  - {name: web, tool: web.fetch, args: {url: "https://www.example.com/"}, expect: allow}
  - {name: keys, tool: read, args: {path: /srv/keys/a}, expect: deny}
  - {name: git, tool: shell, args: {command: git status}, expect: allow}
  - {name: mail, tool: send, args: {to: a@example.com, subject: "Re: hi"}, expect: allow}
"""


def agent(run_id, order_id, amount):
    with Gateway(WORK / "log", WORK / "policy.yaml") as gateway:

        @gateway.tool(key="{order_id}", target="order/{order_id}")
        def refund(order_id: str, amount: Decimal) -> dict:
            if order_id == "cut-off":
                die()
            return {"receipt": f"r-{order_id}", "amount": amount, "raw": b"\xff"}

        with gateway.run(run_id, "support:a") as run, gateway.run(f"{run_id}/child"):
            run.add_context("prompt", f"Refund {order_id}.", trusted=True)
            with contextlib.suppress(Denied):
                gateway.tool("delete")(lambda: None)()
            with contextlib.suppress(ApprovalRequired):
                refund(order_id, Decimal(amount))


def main(destination):
    destination = Path(destination).absolute()
    if destination.name != f"v{FORMAT_VERSION}":
        raise SystemExit(f"This wal-gateway writes the sample v{FORMAT_VERSION}.")
    os.environ.update(BANK_TOKEN="made-up")
    host = os.uname()
    os.uname = lambda: os.uname_result((host.sysname, "sample", *host[2:]))
    WORK.mkdir()
    (WORK / "policy.yaml").write_text(POLICY)

    def command(line, to=None):
        printed = cli(*line.split(), "--log=log", cwd=WORK).stdout
        if to:
            (WORK / to).write_text(printed)

    agent("erased", "erased", "10")
    agent("archived", "archived", "20.50")
    command("erase --run erased --by sample")
    command("archive --older-than 0s --to archive --by sample")
    command("keys rotate --payload --by sample")
    agent("stored", "stored", "30")
    agent("waiting", "waiting", "250")
    status_of(in_child(lambda: agent("cut-off", "cut-off", "40")))
    command("checkpoint", to="checkpoint")
    command("keys public", to="public-key")
    command("prove --run stored/child --values", to="bundle.json")
    command("export", to="export.jsonl")
    journal = Journal(WORK / "journal", max_segment_bytes=16384)
    with Gateway(WORK / "log", WORK / "policy.yaml", journal=journal) as gateway:
        gateway.events.recent()  # opens the log, so that the journal catches up
    for stale in ("log", "archive", "journal"):
        shutil.rmtree(Path(destination, stale), ignore_errors=True)
    left_out = shutil.ignore_patterns("cache", ".gitignore")
    shutil.copytree(WORK, destination, dirs_exist_ok=True, ignore=left_out)
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main(sys.argv[1])
