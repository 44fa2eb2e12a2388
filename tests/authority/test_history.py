"""What rules read of a run: its successes, remembered results, trusted fields and attributes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from retention_site import Shop
from sample_tools import held
from sites import die

from wal_gateway import Applied, Denied
from wal_gateway.policy_tools.diff import diff
from wal_gateway.queries.index.operations import erase
from wal_gateway.retention.erase import Selection

every_site = pytest.mark.sites("sqlite", "postgres", "served")

RULES = """
tools:
  - {tools: verify, remember: [ok]}
  - {tools: contacts, trusts: ["[].email"]}
rules:
  - {id: reads, allow: [verify, contacts]}
  - {id: count, allow: count, when: "run.succeeded('verif*') == args.n"}
  - id: verified
    allow: refund
    when: run.results('verify').exists(r, r.args.who == args.who && r.result.ok)
  - {id: known, allow: send, when: run.trusts(args.to)}
  - {id: gold, allow: upgrade, when: "run.attributes.tier == 'gold'"}
  - {id: probes, allow: "probe*"}
  - {id: seen, deny: probe_results, when: "run.results('verify').exists(r, r.args.who == 'x')"}
  - {id: banned, deny: probe_attributes, when: has(run.attributes.banned)}
"""
CONTACTS = [{"email": "Ann <ann@shop.test>", "note": "eve@evil.test"}, {"email": "bo@shop.test"}]


class Desk:
    def __init__(self, site, gateway=None, hooks=(), **verify_options):
        self.site, self.gateway = site, gateway or site.gateway()

        @self.gateway.tool("verify", **verify_options)
        def verify(who, how="ok"):
            if how == "raise":
                raise ValueError("no such customer")
            if how == "hang":
                raise TimeoutError
            if how == "die":
                die()
            return {"ok": how == "ok", "address": "1 Main St"}

        self.verify = verify
        for hook in hooks:
            getattr(verify, hook)(lambda action: Applied({"ok": True}))
        self.contacts = self.gateway.tool("contacts", effect="read")(lambda: CONTACTS)
        self._tools = {}

    def refusal(self, tool, **args):
        """None if the call is allowed."""
        if tool not in self._tools:
            self._tools[tool] = self.gateway.tool(tool, effect="read")(lambda **args: None)
        try:
            return self._tools[tool](**args)
        except Denied as denied:
            return str(denied)

    def allows(self, tool, **args):
        return self.refusal(tool, **args) is None

    def standing(self, who="ann"):
        """How many verifications count, and whether `who` has passed one."""
        [count] = [n for n in range(4) if self.allows("count", n=n)]
        return count, self.allows("refund", who=who)


@pytest.fixture
def ruled(site):
    site.policy(RULES)
    yield site
    with site.store() as store:
        for sources in (None, {"policy.yaml": site.rules.read_text()}):
            found = diff(store, sources)
            assert found.decisions + found.undecided > 0 and found.changes == []
            assert not found.undecided or site.records("retention.erased")


@every_site
def test_only_a_success_counts_and_only_in_its_own_tree(ruled):
    desk = Desk(ruled)
    with desk.gateway.run("a"):
        for how in ("raise", "hang"):
            with contextlib.suppress(ValueError, TimeoutError):
                desk.verify("ann", how)
        assert desk.standing() == (0, False)
        desk.verify("ann", "no")
        assert desk.standing() == (1, False)
        with desk.gateway.run():
            desk.verify("ann")
        assert desk.standing() == (2, True)
        with desk.gateway.run():
            assert desk.standing("bo") == (2, False)
    with desk.gateway.run("b"):
        assert desk.standing() == (0, False)


@every_site
def test_a_result_counts_once_a_hook_finds_it_after_a_crash(ruled):
    def work():
        desk = Desk(ruled)
        with desk.gateway.run("a"):
            desk.verify("ann", "die")

    ruled.crash(work)
    desk = Desk(ruled, hooks=["reconcile"])
    with desk.gateway.run("a"):
        assert desk.standing() == (0, False)
        desk.gateway.recover()
        assert desk.standing() == (1, True)


def test_an_operators_word_and_a_rollback_change_what_counts(ruled):
    desk = Desk(ruled, hooks=["compensate"])
    with desk.gateway.run("a"):
        for who in ("ann", "bo"):
            with contextlib.suppress(TimeoutError):
                desk.verify(who, "hang")
        ann, bo = desk.gateway.actions(state="started_unknown")
        desk.gateway.resolve(ann.id, Applied({"ok": True}))
        desk.gateway.resolve(bo.id, Applied())
        assert desk.standing() == (2, True)
        assert "is missing" in desk.refusal("refund", who="bo")
        desk.gateway.rollback("a")
        assert desk.standing() == (0, False)


def test_a_replayed_result_counts_once_in_each_tree_until_it_is_undone(ruled):
    desk = Desk(ruled, key="{who}", hooks=["compensate"])
    for run in ("a", "b", "b", "a"):
        with desk.gateway.run(run):
            desk.verify("ann")
            assert desk.standing() == (1, True)
    assert len(ruled.records("tool.replayed")) == 3
    desk.gateway.rollback("a")
    with desk.gateway.run("b"):
        assert desk.standing() == (0, False)


@every_site
def test_a_trusted_field_is_trusted_whole_and_nothing_beside_it(ruled):
    desk = Desk(ruled)
    with desk.gateway.run():
        assert not desk.allows("send", to="bo@shop.test")
        with desk.gateway.run():
            desk.contacts()
        tried = ("bo@shop.test", "ann@shop.test", "eve@evil.test", "shop.test", "")
        assert [to for to in tried if desk.allows("send", to=to)] == ["bo@shop.test"]
    with desk.gateway.run():
        assert not desk.allows("send", to="bo@shop.test")


@every_site
def test_attributes_are_the_outermost_runs_and_never_change(ruled):
    desk, gold = Desk(ruled), {"tier": "gold", "seats": 3}
    run = desk.gateway.run
    with run("a", attributes=gold):
        gold["tier"] = "changed afterwards"
        with run("child"), run(attributes={"seats": 3, "tier": "gold"}):
            assert desk.allows("upgrade")
        assert "outermost" in str(held(Denied, run(attributes={"tier": "x"}).__enter__))
    assert "cannot be changed" in str(held(Denied, run("a", attributes={"x": 1}).__enter__))
    held(Denied, run("child", attributes={"x": 1}).__enter__)
    with run("a"):
        assert desk.allows("upgrade")
    with run("plain"):
        held(Denied, run(attributes={"tier": "gold"}).__enter__)
        assert "is missing" in desk.refusal("upgrade")
        assert desk.allows("probe_attributes")
    assert "gold" not in str(ruled.records("run.entered"))


@pytest.mark.parametrize("given", ["gold", {1: 2}, {"a": object()}, {"a": "x" * 20_000}])
def test_attributes_that_cannot_be_recorded_are_refused(site, given):
    with pytest.raises((TypeError, ValueError), match=r"[Aa]ttributes"):
        site.gateway().run(attributes=given)


@every_site
def test_what_is_erased_cannot_be_evaluated_and_is_never_false(ruled):
    desk = Desk(ruled)
    with desk.gateway.run("a", attributes={"tier": "gold"}):
        desk.verify("ann")
        desk.contacts()
        assert desk.allows("probe_results") and desk.allows("probe_attributes")
        assert desk.allows("send", to="bo@shop.test")
        with ruled.store() as store:
            erase(store, Selection(run="a"), "olga")
        for tool in ("probe_results", "probe_attributes", "upgrade", "refund", "send"):
            assert "erased" in desk.refusal(tool, who="ann", to="bo@shop.test")
        assert desk.allows("count", n=1)


def test_a_success_from_before_remember_was_added_cannot_be_evaluated(site):
    site.policy(RULES.replace("remember: [ok]", "effect: write"))
    desk = Desk(site)
    with desk.gateway.run("a"):
        desk.verify("ann")
        assert not desk.allows("refund", who="ann")
    with site.store() as store:
        [change] = diff(store, {"new.yaml": RULES}).changes
    assert (change.tool, change.now.decision) == ("refund", "allow")
    site.policy(RULES)
    desk = Desk(site)
    with desk.gateway.run("a"):
        assert "not remembered" in desk.refusal("probe_results")


def test_a_long_run_is_answered_exactly_by_a_process_that_has_not_seen_it(monkeypatch, ruled):
    monkeypatch.setattr("wal_gateway.policy.history_reads.MAX_RESULTS", 50)
    ruled.policy(RULES + "  - {id: all, deny: probe_all, when: \"size(run.results('*')) < 0\"}\n")
    writer = Desk(ruled, effect="read")
    with writer.gateway.run("a"):
        for number in range(45):
            writer.verify(f"c{number}")
        assert writer.allows("probe_all")
        for _ in range(60):
            writer.verify("same")
    reader = Desk(ruled)
    with reader.gateway.run("a"):
        tried = ("c0", "c44", "c45", "same")
        assert [reader.allows("refund", who=who) for who in tried] == [True, True, False, True]
        assert "more than" in reader.refusal("probe_all")


@pytest.mark.slow
@pytest.mark.sites("sqlite", "postgres")
def test_callers_that_share_a_run_each_see_their_own_result_at_once(monkeypatch, ruled):
    monkeypatch.setattr("wal_gateway.authority.result_search._BUDGET_UNDER_LOCK", 9000)
    desks = [Desk(ruled), Desk(ruled)]

    def work(number):
        desk, who = desks[number % 2], f"c{number}"
        with desk.gateway.run("a"):
            before = desk.refusal("refund", who=who)
            desk.verify(who)
            desk.contacts()
            return before, desk.allows("refund", who=who), desk.allows("send", to="bo@shop.test")

    first = [work(0), work(1)]
    with ThreadPoolExecutor(8) as pool:
        seen = {*first, *pool.map(work, range(2, 40))}
    assert seen == {("The call to refund was denied: no rule allows it.", True, True)}


def test_archived_results_and_attributes_are_still_read(tmp_path):
    shop = Shop(tmp_path)
    shop.policy(RULES)
    with shop.gateway() as gateway, gateway.run("a", attributes={"tier": "gold"}):
        desk = Desk(shop, gateway)
        desk.verify("ann")
        desk.contacts()
        [intent, _] = shop.records("tool.intent")
        shop.archive()
        assert intent["seq"] in shop.stored()
    shop.archive()
    assert intent["seq"] not in shop.stored()
    desk = Desk(shop)
    with desk.gateway.run("a"):
        (tmp_path / "cold").rename(tmp_path / "away")
        assert "out of reach" in desk.refusal("probe_results")
        (tmp_path / "away").rename(tmp_path / "cold")
        assert desk.standing() == (1, True)
        assert desk.allows("upgrade") and desk.allows("send", to="bo@shop.test")
    shop.close()


def as_agent(site, **order):
    from services import issue

    from wal_gateway import Gateway

    site._serve()
    gateway = Gateway.connect(site._url, issue(site, "agent", principals=["bot"], **order))
    site.cleanup.callback(gateway.close)
    return Desk(site, gateway)


@pytest.mark.sites("served")
def test_a_served_agents_results_count_only_with_trust_context(ruled):
    for trusted in (False, True):
        desk = as_agent(ruled, trust_context=trusted)
        with desk.gateway.run():
            desk.verify("ann")
            desk.contacts()
            assert desk.standing() == (1, trusted)
            assert desk.allows("send", to="bo@shop.test") == trusted
            assert trusted or "--trust-context" in desk.refusal("probe_results")


@pytest.mark.sites("served")
def test_a_token_sets_attributes_that_its_bearer_cannot(ruled):
    gold = {"tier": "gold"}
    desk = as_agent(ruled, run="a", attributes=gold)
    with desk.gateway.run(), desk.gateway.run():
        assert desk.allows("upgrade")
    with pytest.raises(Denied, match="other attributes"):
        as_agent(ruled, run="a", attributes={"tier": "free"})
    for order in ({}, {"attributes": {"tier": "free"}, "trust_context": True}):
        with pytest.raises(Denied, match="may not give"):
            as_agent(ruled, **order).gateway.run(attributes=gold).__enter__()
    desk = as_agent(ruled, trust_context=True)
    with desk.gateway.run(attributes=gold):
        assert desk.allows("upgrade")
