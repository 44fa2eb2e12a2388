"""What `policy check` says of slips that would put the model in charge of a rule."""

import pytest
from support import cli

RULES = """
tools:
  - {tools: refund, remember: [], facts: {order: {lookup: orders}}}
rules:
  - {id: refunds, allow: refund, when: "WHEN"}
limits:
  - {id: total, tools: refund, sum: args.amount, by: BY, max: MAX}
"""
SOUND = {"WHEN": "facts.order.paid", "BY": "facts.order.id", "MAX": "facts.order.total"}


@pytest.mark.parametrize(
    ("slip", "status", "told"),
    [
        ({}, 0, "no errors and no warnings"),
        ({"MAX": "'args.gift ? 10 : 100'"}, 0, "no errors and no warnings"),
        ({"MAX": "args.total"}, 1, "the model chooses `args.total`"),
        ({"MAX": "fact.order.total"}, 1, "Did you mean `facts.order.total`?"),
        ({"BY": "order_id"}, 1, "an expression such as `args.order_id`"),
        ({"WHEN": "run.results('refund').exists(r, r.arg.id == 1)"}, 1, "Did you mean `args`?"),
    ],
)
def test_check_names_the_remedy(tmp_path, slip, status, told):
    text = RULES
    for name, value in {**SOUND, **slip}.items():
        text = text.replace(name, value)
    (tmp_path / "policy.yaml").write_text(text)
    result = cli("policy", "check", tmp_path / "policy.yaml", "--strict", expect=status)
    assert told in result.stdout + result.stderr
