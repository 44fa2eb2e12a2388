"""A small agent, and questions to the log that it leaves."""

import contextlib
import json

import jsonschema
from support import ROOT

from wal_gateway import GatewayError
from wal_gateway.observe.journal import CURRENT, segments
from wal_gateway.queries import events as event_queries
from wal_gateway.queries.index.operations import archive
from wal_gateway.queries.serialization import to_json

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/event.schema.json").read_text()))
RULES = """
rules:
  - {id: everyday, allow: [fetch, send, pay, delegate, broken]}
  - {id: never-wipe, deny: wipe}
  - {id: check-first, ask: transfer}
"""


class Agent:
    def __init__(self, site, **options):
        site.policy(RULES)
        self.gateway = gateway = site.gateway(**options)
        self.run = gateway.run
        self.fetch = gateway.tool("fetch", effect="read")(lambda page: page)
        self.send = gateway.tool("send", target="mail/{to}")(lambda to, result="sent": result)
        self.pay = gateway.tool("pay", key="{order}")(lambda order: {"receipt": order})
        self.wipe = gateway.tool("wipe")(lambda: None)
        self.transfer = gateway.tool("transfer")(lambda amount: amount)
        self.delegate = gateway.tool("delegate", ignore="work")(lambda name, work: work())
        self.broken = gateway.tool("broken")(lambda: 1 / 0)

    def do_everything(self):
        """One call of each fate."""
        with self.run("ticket-1", principal="ann") as run:
            run.add_context("mail-1", "Hello")
            self.fetch("home")
            self.pay("A-1")
            self.pay("A-1")
            for call in (self.wipe, self.broken, lambda: self.transfer(5)):
                with contextlib.suppress(GatewayError, ZeroDivisionError):
                    call()


def ask(site, question, **arguments):
    with site.store() as store:
        return question(store, **arguments)


def ask_json(site, question, **arguments):
    return to_json(ask(site, question, **arguments))


def events_in(site, **options):
    events, page = [], {"next": 0, "head": 1}
    while page["next"] < page["head"]:
        page = ask_json(
            site, event_queries.list_observability_events, after=page["next"], **options
        )
        events += page["events"]
    return events


def events_of_journal(folder):
    files = [*segments(folder).values(), folder / CURRENT]
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


@contextlib.contextmanager
def archived(site, *, in_reach=False):
    """Archive all that can be, and give the last record of it."""
    place = site.folder / "archive"
    through = ask(site, archive, location=str(place), before=2**62, by="olga")["archived_through"]
    moved = place if in_reach else place.rename(site.folder / "away")
    try:
        yield through
    finally:
        moved.rename(place)


def last_action(site):
    return site.records("tool.intent")[-1]["seq"]
