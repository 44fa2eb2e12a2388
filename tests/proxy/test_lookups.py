"""Under the proxy, a lookup can be one of the server's read tools."""

import json
import sys
from pathlib import Path

import pytest
from proxy.conftest import RawClient
from services import Replica, issue, require_service
from support import cli_json

SHOP = ["--", sys.executable, str(Path(__file__).with_name("shop_server.py"))]
POLICY = """
tools:
  - {tools: bank.order, effect: read, labels: [untrusted]}
  - {tools: bank.refund, facts: {order: {lookup: bank.order, with: args.order, timeout: 60s}}}
rules:
  - {id: lookups, allow: bank.order, when: "run.id.endsWith(':lookups')"}
  - {id: within, allow: bank.refund, when: "args.amount <= facts.order.total"}
  - {id: clean, deny: bank.refund, when: "'untrusted' in run.labels || run.calls('*.order') > 0"}
"""


def test_a_lookup_is_a_logged_read_that_the_client_never_sees(place):
    place.policy(POLICY)
    proxy = place.start("--run", "chat", server=SHOP)
    answers = [
        proxy.call("refund", {"order": order, "amount": amount})
        for order, amount in (("text", 50), ("structured", 9), ("text", 51), ("absent", 1))
    ]
    answers.append(proxy.call("order", {"id": "text"}))
    assert [each.get("isError", False) for each in answers] == [False, False, True, True, True]
    assert "s3cret" not in json.dumps(answers)
    assert proxy.finish() == 0
    assert [(a.tool, a.run_id, a.outcome) for a in place.actions()][:4] == [
        ("bank.order", "chat:lookups", "succeeded"),
        ("bank.refund", "chat", "succeeded"),
    ] * 2
    assert place.actions()[6].outcome == "failed"
    again = cli_json("policy", "diff", "--recorded", "--log", place.folder / "wal")
    assert (again["decisions"], again["changed"]) == (9, 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("effect: read", "effect: write", "needs `effect: read`"),
        ("allow: bank.order", "deny: bank.order", "ended in Denied"),
        ("60s", "50ms", "in time"),
    ],
)
def test_a_tool_that_cannot_answer_leaves_the_fact_unknown(place, old, new, cause):
    place.policy(POLICY.replace(old, new))
    assert place.start(server=SHOP).refusal("refund", {"order": "silent", "amount": 1}) == "Denied"
    assert cause in place.site.records("policy.decision")[-1]["errors"]["within"]


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_service_takes_facts_only_from_a_trusted_proxy(site, monkeypatch, is_trusted):
    require_service()
    site.policy(POLICY)
    url = Replica(site).start().url
    token = issue(site, "orchestrator", principals=["*"], trust_context=is_trusted)
    if not is_trusted:
        token = issue(site, "agent", run="mine", principals=["ann"])
    monkeypatch.setenv("WAL_GATEWAY_TOKEN", token)
    command = [sys.executable, "-m", "wal_gateway", "proxy", "--name=bank", "--log", url, *SHOP]
    proxy = RawClient(command, site.folder)
    refusal = proxy.refusal("refund", {"order": "text", "amount": 5})
    assert proxy.finish() == 0
    assert refusal == (None if is_trusted else "Denied")
