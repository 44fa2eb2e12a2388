"""Data files, limits by expressions and matchers in conditions, through a gateway and its log."""

import json

import pytest
from support import cli, cli_json, wait_for, write_policy

from wal_gateway import Denied, LimitExceeded
from wal_gateway.queries.counters import snapshot

EVERY_SITE = pytest.mark.sites("sqlite", "postgres", "served")
RULES = """
data:
  orders: {file: orders.csv, key: id, column: total}
rules:
  - {id: known, allow: refund, when: "args.order in data.orders"}
limits:
  - id: per-order
    tools: refund
    sum: args.amount
    by: args.order
    max: double(data.orders[args.order])
"""


def write_orders(site, rows):
    (site.folder / "data").mkdir(exist_ok=True)
    write_policy(site.folder / "data/orders.csv", f"id,total\n{rows}\n")


def shop(site):
    gateway = site.gateway()
    refund = gateway.tool("refund")(lambda order, amount: site.ledger.add(order, amount))

    def in_a_run(order, amount, run=None):
        with gateway.run(run):
            refund(order, amount)

    return in_a_run


@pytest.fixture
def refund(site):
    write_orders(site, "17,100\nzebra,10")
    site.policy(RULES)
    return shop(site)


def at(site):
    return ("--log", site.log, *(("--keys", site.keys) if site.keys else ()))


@EVERY_SITE
def test_a_list_reloads_and_old_decisions_keep_the_old_one(site, refund):
    refund(17, 60)
    with pytest.raises(LimitExceeded):
        refund(17.0, 41)
    with pytest.raises(Denied) as unknown:
        refund("yak", 1)
    write_orders(site, "17,100\nyak,5")
    wait_for(lambda: len({each["policy_digest"] for each in site.records("policy.loaded")}) > 1)
    shop(site)("yak", 2)
    shop(site)("17", 40)
    assert len(site.ledger.entries) == 3

    loads = site.records("policy.loaded")
    with site.store() as store, store.read() as view:
        assert sum(view.payload(each["seq"]) is not None for each in loads) == 2
    assert "yak" not in json.dumps(site.records())
    recorded = cli_json("policy", "diff", "--recorded", *at(site))
    assert (recorded["decisions"], recorded["changed"], recorded["undecided"]) == (5, 0, 0)
    today = cli_json("policy", "diff", site.rules, *at(site), expect=1)
    assert unknown.value.action_id in [each["action_id"] for each in today["changes"]]
    told = cli("policy", "explain", unknown.value.action_id, *at(site)).stdout
    assert "data.orders does not have yak" in told


def test_erasing_removes_the_value_and_keeps_the_total(site, refund):
    refund("zebra", 8, run="first")
    with site.store() as store:
        assert snapshot(store).limit_use == 0.8
    cli("erase", "--run", "first", *at(site))
    with pytest.raises(LimitExceeded) as passed:
        refund("zebra", 3)
    told = cli("policy", "explain", passed.value.action_id, *at(site)).stdout
    assert "per-order had counted 8 of 10.0 for zebra" in told

    same = cli_json("policy", "diff", site.rules, *at(site))
    assert (same["decisions"], same["changed"]) == (1, 0)
    site.policy(RULES.replace("by: args.order", "by: [principal, args.order]"))
    changed = cli_json("policy", "diff", site.rules, *at(site))
    assert changed["undecidable"][-1]["why"] == "a new or changed limit counts erased calls"


@EVERY_SITE
def test_a_path_in_a_condition_is_resolved_where_the_agent_runs(site):
    work = site.folder.resolve() / "work"
    work.mkdir()
    (work / "out").symlink_to(site.folder)
    site.policy(f"rules: [{{id: w, allow: save, when: \"args.to.all(f, path(f, '{work}/**'))\"}}]")
    save = site.gateway().tool("save")(lambda to: "saved")
    assert save([f"{work}/a", f"{work}/b"]) == "saved"
    with pytest.raises(Denied):
        save([f"{work}/a", f"{work}/out/b"])
    (work / "out").unlink()
    recorded = cli_json("policy", "diff", "--recorded", *at(site))
    assert (recorded["decisions"], recorded["changed"]) == (2, 0)
