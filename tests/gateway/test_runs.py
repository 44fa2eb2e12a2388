"""Runs, their children, their labels and what they trust."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ALLOW_ALL, wait_for

from wal_gateway import ApprovalRequired, Denied, current_call

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

DATA_FLOW = """
    rules:
      - {id: all, allow: "*"}
      - id: mail-after-untrusted
        ask: mail
        when: '"untrusted" in run.labels && !run.trusts(args.to)'
    tools: [{tools: fetch, effect: read, labels: [untrusted]}]
"""


def tools(gateway):
    return gateway.tool("fetch")(lambda: "page"), gateway.tool("mail")(lambda to: "sent")


def test_a_call_that_has_lost_its_run_is_refused_until_it_is_bound(site):
    gateway = site.gateway()
    fetch, _ = tools(gateway)
    with gateway.run("ticket") as run, ThreadPoolExecutor(1) as pool:
        with pytest.raises(Denied, match=r"run\.bind"):
            pool.submit(fetch).result()
        assert pool.submit(run.bind(fetch)).result() == "page"
    assert [action.run_id for action in gateway.actions()] == ["ticket"]


def test_concurrent_tasks_keep_their_own_runs(site):
    gateway = site.gateway()
    together = asyncio.Barrier(3)

    @gateway.tool
    async def note(name):
        await asyncio.wait_for(together.wait(), 20)

    async def work(name):
        async with gateway.run(name, principal=name):
            await note(name)

    async def main():
        await asyncio.gather(*map(work, "abc"))

    asyncio.run(main())
    found = {(a.run_id, a.principal, a.args["name"]) for a in gateway.actions()}
    assert found == {(name,) * 3 for name in "abc"}


def test_a_child_runs_parent_step_is_the_action_or_run_that_opened_it(site):
    gateway = site.gateway()
    fetch, _ = tools(gateway)

    @gateway.tool
    def delegate():
        with gateway.run("by-action"):
            fetch()
        return current_call().id

    with gateway.run("top"):
        delegation = delegate()
        with gateway.run("by-run"):
            fetch()

    steps = {record["run_id"]: record["parent_step"] for record in site.records("tool.intent")}
    assert steps == {"top": None, "by-action": delegation, "by-run": "top"}


def test_a_child_run_can_only_narrow(site):
    site.policy("rules: [{id: fetch, allow: fetch}, {id: mail, allow: mail, principals: [boss]}]")
    gateway = site.gateway()
    fetch, mail = tools(gateway)
    with gateway.run(principal="boss"), gateway.run(tools=["fetch"]), gateway.run(tools=["*"]):
        assert fetch() == "page"
        with pytest.raises(Denied):
            mail("a")
    with gateway.run(principal="clerk"), gateway.run(principal="boss"), pytest.raises(Denied):
        mail("a")


def test_a_run_keeps_its_principal(site):
    gateway = site.gateway()
    with gateway.run("ticket", principal="alice"):
        pass
    with gateway.run("ticket") as run:
        assert run.principal == "alice"
    with pytest.raises(Denied, match="belongs to"), gateway.run("ticket", principal="bob"):
        pass


def test_what_a_child_reads_labels_the_tree_for_good(site):
    site.policy(DATA_FLOW)
    gateway = site.gateway()
    fetch, mail = tools(gateway)
    with gateway.run("chat") as run:
        run.add_context("prompt", "Write to ann@shop.test.", source="user", trusted=True)
        assert mail("eve@other.test") == "sent"
        with gateway.run():
            fetch()
    gateway.close()

    with gateway.run("chat"):
        assert mail("ann@shop.test") == "sent"
        for address in ("eve@other.test", "nn@shop.test"):
            with pytest.raises(ApprovalRequired):
                mail(address)


def test_context_is_referred_to_once_and_untrusted_context_labels_the_run(site):
    site.policy(DATA_FLOW)
    gateway = site.gateway()
    fetch, mail = tools(gateway)
    with gateway.run() as run:
        run.add_context("doc", b"%PDF eve@other.test", source="upload")
        with pytest.raises(ApprovalRequired):
            mail("eve@other.test")
        fetch(), fetch()

    (context,), outcomes = site.records("context.added"), site.records("tool.outcome")
    refs = [record["context_refs"] for record in site.records("tool.intent")]
    assert refs == [[context["seq"]], [], [outcomes[0]["seq"]]]


def test_observe_mode_records_decisions_and_enforces_none(site):
    site.policy("rules: [{id: never, deny: mail}]")
    assert tools(site.gateway(mode="observe"))[1]("a") == "sent"
    (decision,) = site.records("policy.decision")
    assert (decision["decision"], decision["enforced"]) == ("deny", False)


def test_path_rules_follow_symlinks_where_the_agent_is(site, monkeypatch):
    (site.folder / "work").mkdir()
    (site.folder / "work" / "out").symlink_to(site.folder)
    site.policy(
        f"rules: [{{id: w, allow: read, args: {{path: {{path: ['{site.folder}/work/**']}}}}}}]"
    )
    read = site.gateway().tool("read")(lambda path: "text")
    monkeypatch.chdir(site.folder / "work")

    assert read("notes.txt") == "text"
    for path in ("out/ledger", "../ledger"):
        with pytest.raises(Denied):
            read(path)


@pytest.mark.parametrize("in_place", [True, False])
def test_an_edited_policy_is_reloaded_and_logged(site, in_place):
    fetch, _ = tools(site.gateway())
    fetch()
    if in_place:
        site.rules.write_text("version: 1\nrules: [{id: never, deny: fetch}]")
    else:
        site.policy("rules: [{id: never, deny: fetch}]")

    wait_for(lambda: len({r["policy_digest"] for r in site.records("policy.loaded")}) == 2)
    with pytest.raises(Denied):
        fetch()
    loaded, decided = site.records("policy.loaded")[-1], site.records("policy.decision")[-1]
    assert loaded["policy_digest"] == decided["policy_digest"]


@pytest.mark.slow
@pytest.mark.parametrize("text", ["", "version: 1\nrules: [{id: never, de"])
def test_a_broken_edit_leaves_the_old_policy_and_is_marked_stale(site, text):
    fetch, _ = tools(site.gateway())
    fetch()
    site.rules.write_text(text)

    wait_for(lambda: site.records("policy.stale"))
    assert fetch() == "page"
    site.policy(ALLOW_ALL)
    wait_for(lambda: site.records()[-1]["kind"] == "policy.loaded")
