"""An approver sees the facts that a call was decided on."""

import pytest

from wal_gateway import ApprovalRequired

RULES = """
tools:
  - tools: refund
    facts:
      order: {lookup: orders, with: args.order, timeout: 60s}
      risk: {lookup: absent}
rules: [{id: refunds, ask: refund}]
"""


def test_a_card_shows_each_fact_as_text_or_says_why_it_is_unknown(site, console):
    site.policy(RULES)
    gateway = site.gateway(lookups={"orders": lambda id: {"note": "<b>gift", "total": 8125}})
    with pytest.raises(ApprovalRequired) as asked:
        gateway.tool("refund")(lambda order: None)("A-1")
    visitor, path = console.visitor(), f"/actions/{asked.value.action_id}"
    page = visitor.read(path)
    assert "facts.order" in page and "<b>gift" in page and "8125" in page
    assert "needs the lookup `absent`, which was not given" in page
    assert "<b>gift" not in visitor.get(path).text
