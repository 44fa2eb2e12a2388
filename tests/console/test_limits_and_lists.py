"""What the console shows of a limit by an expression, and of a search in a list."""

RULES = """
data:
  totals: {"<b>17": 100}
rules:
  - {id: other, allow: other}
  - {id: known, allow: refund, when: "args.order in data.totals"}
limits:
  - {id: per-order, tools: refund, sum: args.amount, by: args.order, max: "data.totals[args.order]"}
"""


def test_a_total_is_shown_against_its_own_maximum(site, console):
    site.policy(RULES)
    refund = site.gateway().tool("refund")(lambda order, amount: None)
    site.gateway().tool("other")(lambda: None)()
    visitor = console.visitor()
    assert "For each args.order" in visitor.read("/health")
    refund("<b>17", 25)
    refund("<b>17", 35)
    action = site.records("tool.intent")[-1]["seq"]
    health = visitor.read("/health")
    assert "60 of 100" in health and "<b>17" not in health
    assert f'/actions/{action}"' in visitor.get("/health").text
    page = visitor.read(f"/actions/{action}")
    assert "25 of 100" in page and "Where args.order is <b>17" in page
    assert "data.totals had <b>17" in page
