"""The one derived index, and the answers that share it."""

import contextlib
import random
import shutil
import sqlite3

import pytest
from sample_agent import Agent, ask, ask_json

import wal_gateway.store
from wal_gateway import ApprovalRequired, GatewayError
from wal_gateway.queries import content_flow, counters, provenance, run_search, run_tree
from wal_gateway.queries.action_search import list_actions
from wal_gateway.queries.index import open_index, schema
from wal_gateway.queries.index.run_records import records_of_run


def work_at_random(agent, seed):
    """Runs and child runs that pass a few texts between them in every way that content can go."""
    chance = random.Random(seed)

    def text():
        return f"text {chance.randrange(25)}"

    def run(depth):
        name = f"run-{chance.randrange(4)}" if not depth and chance.random() < 0.3 else None
        with agent.run(name) as current:
            calls = [
                lambda: current.add_context(text(), text()),
                lambda: current.add_context(text(), text(), trusted=True),
                lambda: agent.fetch(text()),
                lambda: agent.send(chance.random(), text()),
                lambda: agent.pay(chance.randrange(6)),
                lambda: agent.transfer(chance.randrange(2)),
                lambda: agent.delegate(chance.random(), lambda: run(depth + 1)),
                agent.wipe,
                agent.broken,
            ]
            for call in chance.choices(calls, k=chance.randrange(6 - 2 * depth or 1)):
                try:
                    call()
                except ApprovalRequired as asked:
                    agent.gateway.approve(asked.action_id, by="olga")
                except (GatewayError, ZeroDivisionError):
                    pass
        return text()

    for _ in range(25):
        run(0)


def answers(site):
    runs = {record["run_id"] for record in site.records("run.entered")}
    return [
        ask_json(site, counters.snapshot),
        *(ask_json(site, run_search.search, state=state) for state in ("", "denied", "failed")),
        *(ask_json(site, run_tree.tree, run_id=run) for run in sorted(runs)),
        *(ask_json(site, provenance.trace, id=f"text {number}") for number in range(25)),
    ]


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.extended)])
def test_answers_do_not_depend_on_batches_and_agree_with_the_log(site, monkeypatch, seed):
    work_at_random(Agent(site), seed)
    whole = answers(site)
    shutil.rmtree(site.log / "cache")
    monkeypatch.setattr(wal_gateway.store, "_BATCH_RECORDS", 7)
    monkeypatch.setattr(content_flow, "_CHUNK", 2)

    assert answers(site) == whole

    listed = ask(site, list_actions, newest=10_000)
    with site.store() as store:
        with open_index(store) as db:
            rows = db.execute("SELECT id, principal, tool, target FROM actions").fetchall()
        assert sorted(rows) == [(a.id, a.principal, a.tool, a.target) for a in listed]
        for run_id in {action.run_id for action in listed}:
            found = records_of_run(store, run_id, 10_000, lambda *_: None)
            own = [record["seq"] for record in site.records() if record.get("run_id") == run_id]
            assert [seq for seq, _ in found] == own


def test_it_replaces_the_last_releases_files_and_holds_no_payload(site):
    agent = Agent(site)
    with agent.run() as run, contextlib.suppress(ValueError):
        run.add_context("doc-id", "private context")
        agent.send("eve", result="private result")
        agent.delegate("private argument", lambda: int("private error"))
    cache = site.log / "cache"
    cache.mkdir(exist_ok=True)
    for name in (
        "lineage-1.db",
        "runs-1.db",
        "runs-1.db-journal",
        "metrics-1.db",
        "run-records-1.db",
    ):
        (cache / name).write_bytes(b"stale")

    assert ask(site, provenance.trace, id="doc-id").totals.writes == 2

    [index] = cache.iterdir()
    assert b"doc-id" in index.read_bytes() and b"private" not in index.read_bytes()


@pytest.mark.parametrize(
    ("condition", "index"),
    [
        (schema.HAS_CONTENT_HASH, "items_by_content"),
        (schema.HAS_RESULT_HASH, "items_by_result"),
        (f"action = :key AND {schema.ANSWER}", "items_by_action"),
        (f"root = :key AND {schema.WRITE}", "writes_by_root"),
        (f"root = :key AND {schema.STEP}", "steps_by_root"),
    ],
)
def test_sqlite_uses_the_partial_indexes(condition, index):
    """Otherwise a trace would read the whole table for each result that it follows."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema.TABLES)
        query = f"SELECT seq, type, run FROM items WHERE {condition} AND seq > 5 ORDER BY seq"
        [(*_, plan)] = db.execute(f"EXPLAIN QUERY PLAN {query}", {"key": "sha256:00"})
    assert plan.startswith("SEARCH") and index in plan


def test_names_that_are_not_unicode_come_back_unchanged(site):
    agent = Agent(site)
    with agent.run("run", principal="é") as run:
        run.add_context("doc", "text", source="lone \ud800")
        agent.send("é")

    found = ask(site, provenance.trace, id="doc")

    assert (found.origins[0].source, found.actions[0].target) == ("lone \ud800", "mail/é")
