"""Facts are looked up for a call, decide it, and are recorded with the decision."""

import asyncio
import datetime
import json
import threading
from decimal import Decimal

import pytest
from support import cli, cli_json, wait_for

from wal_gateway import ApprovalRequired, Denied, Gateway, call_id
from wal_gateway.authority import lookups as runner
from wal_gateway.authority.facts import FactFetcher
from wal_gateway.authority.messages import Found, Value
from wal_gateway.policy import InvalidPolicy, load_policy

POLICY = """
tools:
  - tools: refund
    facts:
      order: {lookup: orders, with: args.order_id, timeout: 60s}
rules:
  - {id: within, allow: refund, when: "args.amount <= facts.order.total"}
  - {id: large, ask: refund, when: "args.amount > 100"}
  - {id: huge, deny: refund, when: "args.amount > 1000"}
  - {id: fraud, deny: refund, when: "facts.order.flag == 'fraud'"}
"""
served_too = pytest.mark.sites("sqlite", "postgres", "served")


class Shop:
    """Its orders and its lookups are in files, so a service's process shares them."""

    def __init__(self, site, policy=POLICY, lookups=None, **options):
        site.policy(policy)
        self._order, self._asked = site.folder / "order.json", site.folder / "asked"
        self._asked.touch()
        self.set(total=200, flag="none")
        self.gateway = site.gateway(lookups=lookups or {"orders": self.find}, **options)

        def refund(order_id: str, amount: float):
            site.ledger.add(order_id, amount)

        self.refund = self.gateway.tool("refund")(refund)

    def set(self, **order):
        self._order.write_text(json.dumps(order))

    def find(self, order_id):
        with self._asked.open("a") as file:
            print(order_id, file=file)
        return {"A-1": json.loads(self._order.read_text())}[order_id]

    @property
    def asked(self):
        return self._asked.read_text().split()


def log_options(site):
    return ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]


def errors_of(site):
    return site.records("policy.decision")[-1]["errors"]


@served_too
def test_a_fact_decides_and_is_not_fetched_for_a_call_that_is_denied_anyway(site):
    shop = Shop(site)
    shop.refund("A-1", 20)
    shop.set(total=10, flag="none")
    with pytest.raises(Denied, match="no rule allows"):
        shop.refund("A-1", 21)
    assert shop.asked == ["A-1", "A-1"]
    with pytest.raises(Denied, match="by the rule 'huge'"):
        shop.refund("A-1", 5000)
    with shop.gateway.run("narrow", tools=["other"]), pytest.raises(Denied):
        shop.refund("A-1", 1)
    assert shop.asked == ["A-1", "A-1"]
    assert site.ledger.entries == [["A-1", 20]]
    assert len(site.records("tool.intent")) == 4


@served_too
def test_an_approved_call_starts_on_fresh_facts(site):
    shop = Shop(site)
    with pytest.raises(ApprovalRequired) as asked:
        shop.refund("A-1", 150)
    site.operator().approve(asked.value.action_id, by="olga")
    shop.set(total=200, flag="fraud")
    with pytest.raises(Denied, match="'fraud'"):
        shop.refund("A-1", 150)
    assert site.ledger.entries == []
    assert cli_json("policy", "diff", "--recorded", *log_options(site))["changed"] == 0


def test_waiting_for_a_person_makes_no_lookups(site):
    shop = Shop(site, approval_wait=60)
    answers = []
    shop.gateway._runtime.watchers.append(answers.append)
    caller = threading.Thread(target=shop.refund, args=("A-1", 150))
    caller.start()
    wait_for(lambda: len(answers) > 4)
    site.operator().approve(answers[0].action_id, by="olga")
    caller.join()
    assert shop.asked == ["A-1", "A-1"]
    assert site.ledger.entries == [["A-1", 150]]


def test_facts_are_no_part_of_a_calls_identity(site):
    shop = Shop(site)
    with shop.gateway.run("first"):
        for total in (200, 999):
            shop.set(total=total, flag="none")
            with call_id("c"):
                shop.refund("A-1", 5)
    assert site.ledger.entries == [["A-1", 5]]
    assert shop.asked == ["A-1"]


@served_too
def test_nothing_of_a_fact_reaches_the_model_or_the_clear_log(site):
    shop = Shop(site)
    told = set()
    for order in ({"total": "s3cret", "flag": 1}, {"total": 5}, {"s3cret": 1, "flag": [1]}):
        shop.set(**order)
        with pytest.raises(Denied) as denied:
            shop.refund("A-1", 1)
        told |= {str(denied.value), denied.value.for_model}
    with pytest.raises(Denied) as denied:
        shop.refund("s3cret", 1)
    assert told == {str(denied.value), denied.value.for_model}
    assert "a fact that it needs is not available" in denied.value.for_model
    assert errors_of(site) == {
        "fraud": "facts.order.flag is unknown: order could not be looked up (KeyError)"
    }
    assert "s3cret" not in json.dumps(site.records())
    stored = [path.read_bytes() for path in (site.folder / "wal").rglob("*") if path.is_file()]
    assert not any(b"s3cret" in each for each in stored)


def run_refund(site, function, is_async, timeout="60s"):
    site.policy(POLICY.replace("60s", timeout))
    gateway = site.gateway(lookups={"orders": function})

    async def refund_async(order_id, amount):
        return "done"

    if is_async:
        return asyncio.run(gateway.tool("refund")(refund_async)("A-1", 1))
    return gateway.tool("refund")(lambda order_id, amount: "done")("A-1", 1)


async def found_async(order_id):
    await asyncio.sleep(0)
    return {"total": Decimal("1.00"), "flag": datetime.date(2030, 1, 1)}


either_caller = pytest.mark.parametrize("is_async", [False, True])


@either_caller
@pytest.mark.parametrize(
    "function", [found_async, lambda id: found_async(id), lambda id: {"total": 1, "flag": ""}]
)
def test_sync_and_async_lookups_serve_either_caller(site, function, is_async):
    assert run_refund(site, function, is_async) == "done"
    assert cli_json("policy", "diff", "--recorded", *log_options(site))["changed"] == 0


@either_caller
@pytest.mark.parametrize("hangs", ["thread", "task"])
def test_a_lookup_that_hangs_cannot_be_evaluated(site, is_async, hangs):
    release = threading.Event()

    async def forever(order_id):
        await asyncio.Event().wait()

    function = forever if hangs == "task" else lambda order_id: release.wait()
    with pytest.raises(Denied):
        run_refund(site, function, is_async, "20ms")
    release.set()
    assert "was not looked up in time" in errors_of(site)["fraud"]


def test_a_lookup_that_always_hangs_takes_only_so_many_threads(site, monkeypatch):
    monkeypatch.setattr(runner, "MAX_OVERDUE_THREADS", 2)
    release = threading.Event()
    shop = Shop(site, POLICY.replace("60s", "1ms"), {"orders": lambda id: release.wait()})
    before = set(threading.enumerate())
    for amount in range(5):
        with pytest.raises(Denied):
            shop.refund("A-1", amount)
    new = set(threading.enumerate()) - before
    release.set()
    assert [thread.name for thread in new].count("wal-gateway-lookup") == 2


@pytest.mark.parametrize(
    ("lookups", "cause"),
    [
        ({"other": print}, "needs the lookup `orders`, which was not given"),
        ({"orders": lambda id: object()}, "is not plain data"),
        ({"orders": lambda id: "x" * 2**20}, "is larger than 1 MiB"),
        ({"orders": lambda id: None}, "facts.order.flag is missing"),
    ],
)
def test_a_fact_that_cannot_be_had_cannot_be_evaluated(site, lookups, cause):
    with pytest.raises(Denied):
        Shop(site, lookups=lookups).refund("A-1", 1)
    assert cause in errors_of(site)["fraud"]


def test_has_does_not_take_a_failed_lookup_for_an_answer(site):
    shop = Shop(site, POLICY.replace("facts.order.flag == 'fraud'", "has(facts.order)"))
    with pytest.raises(Denied, match="'fraud' could not be evaluated"):
        shop.refund("unknown", 1)


def test_lookups_run_outside_the_lock_side_by_side_and_in_order_of_need(site):
    policy = """
    tools:
      - tools: refund
        facts:
          a: {lookup: meet, with: args.order_id, timeout: 60s}
          b: {lookup: meet, with: principal, timeout: 60s}
          c: {lookup: join, with: {left: facts.a, right: facts.b}, timeout: 60s}
    rules:
      - {id: note, allow: note}
      - {id: joined, allow: refund, when: "facts.c == 'A-1+ann'"}
    """
    both = threading.Barrier(2, timeout=30)

    def meet(value):
        both.wait()
        return note(value)

    shop = Shop(site, policy, {"meet": meet, "join": lambda left, right: f"{left}+{right}"})
    note = shop.gateway.tool("note", effect="read")(lambda value: value)
    with shop.gateway.run(principal="ann"):
        shop.refund("A-1", 1)
    assert site.ledger.entries == [["A-1", 1]]


def test_diff_and_explain_use_the_recorded_facts(site):
    shop = Shop(site)
    shop.refund("A-1", 20)
    with pytest.raises(Denied):
        shop.refund("A-1", 5000)
    first = shop.gateway.actions()[0].id
    shown = cli("policy", "explain", first, *log_options(site)).stdout
    assert 'facts.order is {"total": 200, "flag": "none"}' in shown

    def diff(old, new, expect=0):
        site.policy(POLICY.replace(old, new))
        return cli_json("policy", "diff", site.rules, *log_options(site), expect=expect)

    assert diff("order.total", "order.total - 190", 1)["changes"][0]["action_id"] == first
    assert (diff("60s", "1s")["decisions"], diff("facts.order", "facts['order']")["changed"]) == (
        2,
        0,
    )
    assert [each["action_id"] for each in diff("orders", "invoices")["undecidable"]] == [first]
    assert diff("> 1000", "> 9000")["undecided"] == 1


def test_policy_test_explain_and_check_know_facts(site):
    tests = """
tests:
  - {name: a, tool: refund, args: {amount: 5}, facts: {order: {total: 9, flag: x}}, expect: allow}
  - {name: b, tool: refund, args: {amount: 5}, expect: deny, rule: fraud}
"""
    site.policy(POLICY + tests)
    assert cli_json("policy", "test", site.rules)["passed"] == 2
    tried = ["policy", "explain", "--policies", site.rules, "--tool=refund", '--args={"amount":5}']
    assert cli_json(*tried, '--facts={"order": {"total": 9, "flag": ""}}')["decision"] == "allow"
    assert "Did you mean `order`" in cli(*tried, '--facts={"ordr": 1}', expect=2).stderr

    site.policy(
        POLICY.replace("facts.order.total", "facts.ordr.total").replace("args.order_id", "args.id")
    )
    (site.folder / "agent.py").write_text(
        "from wal_gateway import Gateway\n"
        "gateway = Gateway('wal', 'policy.yaml', lookups={'order': print})\n"
        "gateway.tool('refund')(lambda order_id, amount: None)\n"
    )
    problems = cli_json("policy", "check", "--app=agent:gateway", cwd=site.folder)["problems"]
    assert [problem["message"] for problem in problems] == [
        "no lookup is named `orders`",
        "`refund` has no argument `id`",
        "`refund` has no fact `ordr`, so this cannot be evaluated",
    ]


@pytest.mark.parametrize(
    ("facts", "complaint"),
    [
        ("{a: {lookup: x, with: facts.b}, b: {lookup: x, with: facts.a}}", "leads back to"),
        ("{a: {lookup: x, with: order_id}}", "`order_id` is not known"),
        ("{a: {with: args.a}}", "needs `lookup`"),
        ("{a-b: {lookup: x}}", "is not a fact's name"),
        ("{a: {lookup: x}}}, {tools: t, facts: {a: {lookup: y}}", "one fact `a`"),
        ("{a: {lookup: x}}}]\ntests: [{name: n, tool: t, expect: deny, facts: {b: 1}", "no fact"),
    ],
)
def test_mistakes_in_facts_stop_the_policy_from_loading(site, facts, complaint):
    site.policy(f"tools: [{{tools: t, facts: {facts}}}]")
    with pytest.raises(InvalidPolicy, match=complaint):
        load_policy(site.rules)


def test_lookups_must_be_functions():
    with pytest.raises(TypeError, match="dict of functions"):
        Gateway(lookups={"orders": {}})


def test_with_reads_the_runs_attributes_and_a_history_too_long_for_the_lock(site):
    policy = """
    tools:
      - {tools: verify, effect: read, remember: [id]}
      - tools: refund
        facts:
          who:
            lookup: join
            with: {left: run.attributes.shop, right: "run.results('verify')[0].result.id"}
            timeout: 60s
    rules:
      - {id: verify, allow: verify}
      - {id: known, allow: refund, when: "facts.who == 'north/ann'"}
    """
    shop = Shop(site, policy, {"join": lambda left, right: f"{left}/{right}"})
    verify = shop.gateway.tool("verify")(lambda: {"id": "ann", "notes": "x" * 400_000})
    with shop.gateway.run("ticket", attributes={"shop": "north"}):
        with pytest.raises(Denied):
            shop.refund("A-1", 1)
        verify()
        shop.refund("A-1", 1)
    assert site.ledger.entries == [["A-1", 1]]


def test_an_agent_cannot_bring_its_own_facts_to_a_service_that_has_the_lookup(site):
    site.policy(POLICY)
    [spec] = load_policy(site.rules).facts("refund")
    forged = {spec.identity: Found(Value({"total": 1e9}))}
    assert FactFetcher(runner.Lookups({"orders": print}), forged).known([spec]) == {}
    assert FactFetcher(runner.Lookups({}), forged).known([spec])["order"].value == {"total": 1e9}


def test_erasing_a_run_takes_its_facts(site):
    shop = Shop(site)
    with shop.gateway.run("ticket"):
        shop.refund("A-1", 1)
    action = shop.gateway.actions()[0].id
    shop.gateway.close()
    cli("erase", "--run", "ticket", *log_options(site))
    assert "are gone" in cli("policy", "explain", action, *log_options(site), expect=2).stderr


@pytest.mark.parametrize("amount", [20, 150])
def test_a_remote_secret_costs_no_second_lookup(site, amount):
    credential = "credentials: [{id: pay, tools: refund, identity: me, secret: {provider: vault}}]"
    shop = Shop(site, POLICY + credential, providers={"vault": lambda: "made-up"})
    if amount > 100:
        with pytest.raises(ApprovalRequired) as asked:
            shop.refund("A-1", amount)
        site.operator().approve(asked.value.action_id, by="olga")
    shop.refund("A-1", amount)
    assert len(shop.asked) == 1 + (amount > 100)
    assert site.ledger.entries == [["A-1", amount]]
    assert len(site.records("policy.decision")) == len(shop.asked)


ASKING = """
tools:
  - {tools: refund, facts: {order: {lookup: orders, with: args.order_id}}}
rules:
  - {id: paid, allow: refund, when: "facts.order.flag != 'cancelled'"}
  - {id: large, ask: refund, when: "args.amount > 100"}
  - {id: disputed, ask: refund, when: "facts.order.flag == 'disputed'"}
limits:
  - {id: total, tools: refund, sum: args.amount, max: facts.order.total, then: ask}
"""


def approve(site, shop, amount):
    with pytest.raises(ApprovalRequired) as asked:
        shop.refund("A-1", amount)
    site.operator().approve(asked.value.action_id, by="olga")


@served_too
@pytest.mark.parametrize("change", [{"flag": "cancelled"}, {"flag": "disputed"}, {"total": 149}])
def test_a_person_is_asked_again_if_a_fact_has_turned_against_the_call(site, change):
    shop = Shop(site, ASKING)
    approve(site, shop, 150)
    shop.set(**{"total": 200, "flag": "none", **change})
    approve(site, shop, 150)
    assert site.ledger.entries == []
    shop.refund("A-1", 150)
    assert site.ledger.entries == [["A-1", 150]]
    assert cli_json("policy", "diff", "--recorded", *log_options(site))["changed"] == 0


def test_two_approvals_do_not_pass_a_total_that_nobody_was_asked_about(site):
    shop = Shop(site, ASKING)
    approve(site, shop, 150)
    approve(site, shop, 160)
    shop.refund("A-1", 150)
    with pytest.raises(ApprovalRequired):
        shop.refund("A-1", 160)


@pytest.mark.parametrize("before", ["none", "cancelled", "disputed"])
def test_a_harmless_change_of_a_fact_leaves_the_approval(site, before):
    shop = Shop(site, ASKING)
    shop.set(total=200, flag=before)
    approve(site, shop, 150)
    shop.set(total=170, flag="gift")
    shop.refund("A-1", 150)
    assert site.ledger.entries == [["A-1", 150]]


@pytest.mark.parametrize(
    ("value", "told"), [(object(), "it holds a object"), ("x" * 2**20, "1 MiB")], ids=["odd", "big"]
)
def test_the_program_is_warned_of_a_fact_that_cannot_be_recorded(site, caplog, value, told):
    with pytest.raises(Denied):
        Shop(site, lookups={"orders": lambda id: value}).refund("A-1", 1)
    assert "The lookup 'orders'" in caplog.text
    assert told in caplog.text


@pytest.mark.parametrize(
    "when",
    [
        "facts.owner.id == args.user",
        "!(args.user != facts.owner.id)",
        "args.user in facts.owner.ids",
        "run.attributes.user == args.user",
        "run.results('find').exists(r, r.result.id == args.user)",
        "run.results('find').exists(r, r.args.name == int(args.user))",
    ],
)
def test_a_deny_does_not_miss_an_id_that_is_a_number_here_and_text_there(site, when):
    site.policy(f"""
tools:
  - {{tools: find, remember: [id]}}
  - {{tools: pay, facts: {{owner: {{lookup: owner}}}}}}
rules:
  - {{id: all, allow: [find, pay]}}
  - {{id: own, deny: pay, when: "{when}"}}
""")
    gateway = site.gateway(lookups={"owner": lambda: {"id": 17, "ids": [None, "x", 17]}})
    find, pay = gateway.tool("find")(lambda name: {"id": 17}), gateway.tool("pay")(lambda user: 1)
    with gateway.run(attributes={"user": 17}):
        find("17")
        assert pay("18") == 1
        with pytest.raises(Denied, match="'own' could not be evaluated"):
            pay("17")
    assert "the same number as text" in errors_of(site)["own"]
