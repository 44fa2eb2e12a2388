"""On random logs, each page agrees with its command and with a plain recount from the records."""

import collections
import contextlib
import fnmatch
import os
import random
import re
import tempfile
from pathlib import Path

import hypothesis
import pytest
from console import reading
from console.visiting import Console
from hypothesis import strategies as st
from sample_agent import Agent
from services import require_service
from sites import Site, die
from support import cli, cli_json

import wal_gateway.store
from wal_gateway import ApprovalRequired, GatewayError
from wal_gateway.queries import content_map, run_search
from wal_gateway.queries.index import action_counts, builder

TEXTS = 6
HANDED_OVER = ("result", "already_done", "failure")
EVENTS = ("work", "observe", "crash", "recover", "erase", "archive", "expire", "look")


def work(site, chance, *, mode="enforce", dies=False):
    agent = Agent(site, mode=mode)

    def text():
        return f"text {chance.randrange(TEXTS)}"

    def run(depth, is_fatal):
        principal = None if depth else chance.choice(["ann", "bob"])
        name = f"{principal}-{chance.randrange(2)}" if principal and chance.random() < 0.4 else None
        with agent.run(name, principal) as current:
            calls = [
                lambda: current.add_context(name := text(), name),
                lambda: agent.fetch(text()),
                lambda: agent.send(chance.randrange(30), text()),
                lambda: agent.pay(chance.randrange(3)),
                lambda: agent.transfer(chance.randrange(3)),
                lambda: agent.delegate(chance.random(), lambda: run(depth + 1, False)),
                agent.wipe,
                agent.broken,
            ]
            for call in chance.choices(
                calls, k=chance.randrange(8 - 3 * depth if depth < 3 else 1)
            ):
                with contextlib.suppress(GatewayError, ZeroDivisionError):
                    try:
                        call()
                    except ApprovalRequired as asked:
                        answers = [agent.gateway.approve, agent.gateway.reject]
                        for answer in chance.sample(answers, chance.randrange(2)):
                            answer(asked.action_id, by="olga")
            if is_fatal:
                agent.delegate(chance.random(), lambda: run(1, True) if not depth else die())
        return text()

    for number in range(3):
        run(0, dies and number == 2)
    agent.gateway.close()


def happen(site, event, chance):
    log, own = ("--log", site.log), random.Random(chance.random())
    if event == "crash":
        site.crash(lambda: work(site, own, dies=True))
    elif event == "recover":
        with site.gateway() as gateway:
            gateway.recover()
    elif event == "erase":
        with contextlib.suppress(AssertionError):  # it keeps, and says so, what is still open
            cli("erase", "--run", own.choice(site.records("run.entered"))["run_id"], *log)
    elif event == "archive":
        cli("archive", "--older-than", "0s", "--to", site.folder / "archive", *log)
    elif event == "expire":
        site.pass_time(30 * 86400)
    elif event == "look":  # so that the index has to follow actions that move on
        cli("log", *log)
    else:
        work(site, own, mode="observe" if event == "observe" else "enforce")


class Recount:
    """Made from the records with none of the package's code. No process is alive any more."""

    def __init__(self, records):
        self.records, self.runs, self.actions, entries = records, {}, {}, {}
        for record in records:
            kind, action = record["kind"], self.actions.get(record.get("action_id"))
            if kind == "run.entered":
                entries[record["seq"]] = record["run_id"]
                parent = entries.get(record.get("parent_entry"))
                run = self.runs.setdefault(record["run_id"], {**record, "parent": parent})
                run |= {"state": "cut_off", "entry": record["seq"]}
            elif kind == "run.left" and record["ending"] == "finished":
                if self.runs[record["run_id"]]["entry"] == record["entry"]:
                    self.runs[record["run_id"]]["state"] = "finished"
            elif kind == "tool.intent":
                principal = self.runs[record["run_id"]]["principal"]
                self.actions[record["seq"]] = record | {
                    "principal": principal,
                    "state": "not_started",
                }
            elif kind == "policy.decision":
                counts = record.get("enforced", True) or record["decision"] == "allow"
                action["decision"] = record["decision"] if counts else "not_enforced"
            elif kind == "tool.started":
                action["state"] = "started_unknown"
            elif kind == "tool.outcome":
                action["state"] = "completed"
        self.entries = entries

    def ancestry(self, run_id):
        return [run_id, *self.ancestry(self.runs[run_id]["parent"])] if run_id else []

    def reach(self, digest):
        """The runs that some content reached, and the actions of their trees from then on."""
        since, runs, later, callers, tainted, carried = {}, set(), {}, {}, set(), set()
        own_results = set()
        for record in self.records:
            kind, action, run = record["kind"], record.get("action_id"), record.get("run_id")
            if kind == "tool.started":
                run = callers[action] = self.entries[record["entry"]]
            elif kind == "tool.outcome":
                run = callers[action]
            root = self.ancestry(run)[-1] if run in self.runs else None
            is_it, follows = record.get("content_hash") == digest, False
            if kind == "tool.intent" and root in since:
                tainted.add(action)
                later[action] = run
            elif kind == "tool.started" and root in since and run != self.actions[action]["run_id"]:
                later.setdefault(action, run)
            elif kind == "tool.outcome":
                if is_it:
                    own_results.add(action)
                follows = action in tainted
                if follows or root in since:
                    carried |= {action, record.get("content_hash")}
            elif kind == "context.added":
                follows = record["content_hash"] in carried
            elif record.get("answer") in HANDED_OVER and not record.get("withheld"):
                is_it, follows = action in own_results, action in carried
            if is_it or (follows and root not in since):
                runs.add(run)
                since.setdefault(root, record["seq"])
        return runs, later


def check_actions(visitor, log, recount, chance):
    everything = {each["id"]: each for each in cli_json("log", *log)}
    assert list(everything) == list(recount.actions)
    for _ in range(8 * bool(everything)):
        like, other = (everything[chance.choice(list(everything))] for _ in range(2))
        choices = {
            "principal": like["principal"],
            "tool": chance.choice([like["tool"], "*e*"]),
            "target": chance.choice([like["target"] or "none", "mail/1*"]),
            "run": like["run_id"],
            "decision": like["decision"],
            "state": like[chance.choice(["state", "standing"])],
            "since": min(like["created_at"], other["created_at"]),
            "until": max(like["created_at"], other["created_at"]),
        }
        wanted = dict(chance.sample(sorted(choices.items()), chance.randrange(4)))

        def matches(id, wanted=wanted):
            action, at = recount.actions[id], everything[id]["created_at"]
            tests = {
                "run": action["run_id"].__eq__,
                "state": (action["state"], everything[id]["standing"]).__contains__,
                "since": at.__ge__,
                "until": at.__lt__,
            }
            return all(
                tests[name](value)
                if name in tests
                else fnmatch.fnmatchcase(action[name] or "", value)
                for name, value in wanted.items()
            )

        expected = list(filter(matches, recount.actions))
        options = [word for name, value in wanted.items() for word in (f"--{name}", value)]
        pages = reading.pages(visitor, "/actions", "Older", **wanted)
        assert reading.action_ids(*pages)[::-1] == expected, wanted
        assert [each["id"] for each in cli_json("log", *options, *log)] == expected, wanted
        assert [int(row["id"]) for row in reading.csv_rows(visitor, **wanted)][::-1] == expected
        decisions = collections.Counter(recount.actions[id]["decision"] for id in expected)
        standings = collections.Counter(everything[id]["standing"] for id in expected)
        for page in (pages[0], pages[-1]):
            assert reading.total(page, "action") == len(expected), wanted
            assert reading.tally(page, "decision") == decisions, wanted
            assert reading.tally(page, "state") == standings, wanted
        printed = cli("log", *options, "--limit", 1, *log).stdout
        assert not expected or re.search(f"^{len(expected)} actions?: ", printed, re.M)


def check_runs(visitor, log, recount, chance):
    for principal, tool, state in [
        ("", "", ""),
        ("", "", "open"),
        ("*", "", "cut_off"),
        ("ann", "*e*", "finished"),
        ("bob", "pay", ""),
    ]:
        tools = collections.defaultdict(list)
        for action in recount.actions.values():
            tools[action["run_id"]].append(action["tool"])
        expected = [
            id
            for id, run in recount.runs.items()
            if fnmatch.fnmatch(run["principal"], principal or "*")
            and state in ("", run["state"])
            and (not tool or fnmatch.filter(tools[id], tool))
        ]
        pages = reading.pages(
            visitor, "/runs", "Older", principal=principal, tool=tool, state=state
        )
        listed = [
            id for page in pages for id in re.findall(r'/run\?id=[^"]*"><bdi>(.*?)<', page.text)
        ]
        assert (listed[::-1], reading.total(pages[0], "run")) == (expected, len(expected))
    for run_id in chance.sample(sorted(recount.runs), 3):
        inside = {id for id in recount.runs if run_id in recount.ancestry(id)}
        expected = [id for id, action in recount.actions.items() if action["run_id"] in inside]
        tree, pages = (
            cli_json("tree", run_id, *log),
            reading.pages(visitor, "/run", "Later", id=run_id),
        )
        nodes = sorted(tree["nodes"], key=lambda node: node["seq"])
        ids = [node.get("id") or node.get("action_id") for node in nodes]
        assert reading.action_ids(*pages) == list(filter(None, ids))
        assert [node["id"] for node in nodes if node["type"] == "action"] == expected
        assert reading.total(pages[-1], "action") == tree["totals"]["actions"] == len(expected)
        assert tree["totals"]["child_runs"] == len(inside) - 1
        assert nodes[0]["state"] == recount.runs[run_id]["state"]


def check_content(visitor, log, recount):
    contexts = {r["content_hash"]: r for r in recount.records if r["kind"] == "context.added"}
    for digest, context in list(contexts.items())[:3]:
        traced = cli_json("trace", "--id", context["context_id"], *log)
        first = visitor.get("/find", params={"q": context["context_id"]})
        pages = [first]
        while "Pages of the picture" in first.text and (
            onward := re.search(r'href="([^"#]*)">Later<', pages[-1].text)
        ):
            pages.append(visitor.get(onward[1].replace("&amp;", "&")))
        lanes = reading.lanes(*pages)
        runs, later = recount.reach(digest)
        writes = {id for id in later if recount.actions[id]["effect"] != "read"}
        assert {run for run, took_it_in, _ in lanes if took_it_in} == runs
        assert {run["run_id"] for run in traced["runs"]} == runs
        assert {id for *_, ids in lanes for id in ids} == writes
        assert {(id, later[id]) for id in writes} <= {
            (id, run) for run, _, ids in lanes for id in ids
        }
        assert {action["id"] for action in traced["actions"]} == set(later)
        assert reading.content_totals(first) == traced["totals"]
        assert [traced["totals"][name] for name in ("runs", "actions", "writes")] == [
            *map(len, (runs, later, writes))
        ]


def check_inbox(visitor, log, recount):
    status = cli_json("status", *log, expect=int(visitor.get("/pulse").json()["count"] > 0))
    waiting = sorted(
        a["id"] for name in ("awaiting_approval", "unknown", "holding") for a in status[name]
    )
    assert [each["id"] for each in status["unknown"]] == [
        id for id, action in recount.actions.items() if action["state"] == "started_unknown"
    ]
    pages = reading.pages(visitor, "/", "Newer")
    assert [
        int(id) for page in pages for id in re.findall(r'data-version="(\d+)-', page.text)
    ] == waiting


@pytest.fixture
def small_parts(monkeypatch):
    """So that a short log has many pages, blocks and batches."""
    require_service()
    from wal_gateway.console import action_list, details

    for module, name, value in (
        (action_counts, "SHIFTS", (7, 5, 3)),
        (builder, "RUN_BLOCK_SHIFT", 4),
        (run_search, "RUN_BLOCK_SHIFT", 4),
        (run_search, "PAGE", 7),
        (wal_gateway.store, "_BATCH_RECORDS", 37),
        (action_list, "ACTIONS_A_PAGE", 15),
        (action_list, "_ACTIONS_A_CHUNK", 11),
        (details, "NODES_A_PAGE", 5),
        (content_map, "TREES_A_PAGE", 3),
        (content_map, "A_FEW", 1000),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.mark.extended
@pytest.mark.usefixtures("small_parts")
@hypothesis.settings(
    max_examples=int(os.environ.get("WAL_GATEWAY_TEST_LOGS", 4)),
    deadline=None,
    derandomize=True,
    database=None,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.given(
    st.permutations(EVENTS), st.lists(st.sampled_from(EVENTS), max_size=4), st.integers(0, 2**32)
)
def test_pages_agree_with_their_commands_and_the_records(events, more, seed):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        for event in ("work", *events, *more):
            happen(site, event, chance)
        recount, log = Recount(site.records()), ("--log", site.log)
        visitor = Console(site).visitor()
        check_actions(visitor, log, recount, chance)
        check_runs(visitor, log, recount, chance)
        check_content(visitor, log, recount)
        check_inbox(visitor, log, recount)
