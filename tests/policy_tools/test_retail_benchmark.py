"""The retail benchmark, on a shop of two customers: it passes, and it notices a missing rule."""

import pytest

from benchmarks.retail.replay import POLICY, replay


def variant(id, price):
    return {"item_id": id, "options": {}, "available": True, "price": price}


def user(name):
    return {
        "user_id": name,
        "name": {"first_name": name, "last_name": "Lee"},
        "address": {"zip": "10001"},
        "email": f"{name}@shop.test",
        "payment_methods": {f"{name}-card": {"source": "credit_card"}},
    }


DB = {
    "users": {name: user(name) for name in ("ann", "bob")},
    "products": {
        "shirt": {
            "product_id": "shirt",
            "variants": {"s": variant("s", 9), "m": variant("m", 9.5)},
        },
        "shoe": {"product_id": "shoe", "variants": {"40": variant("40", 30)}},
    },
    "orders": {
        "#1": {
            "user_id": "ann",
            "status": "delivered",
            "items": [{**variant("s", 9), "product_id": "shirt"}],
            "payment_history": [{"amount": 9, "payment_method_id": "ann-card"}],
        }
    },
}
SWAP = {"order_id": "#1", "item_ids": ["s"], "new_item_ids": ["m"], "payment_method_id": "ann-card"}
TOOLS = ("modify_pending_order_items", "exchange_delivered_order_items")
TASK = {
    "id": "0",
    "user_scenario": {"instructions": {"known_info": "You are ann@shop.test."}},
    "evaluation_criteria": {"actions": [{"name": name, "arguments": SWAP} for name in TOOLS]},
}
pytestmark = pytest.mark.slow


def test_permitted_writes_run_and_altered_ones_are_denied(tmp_path):
    tally = replay(DB, [TASK], tmp_path)
    assert (tally.faults, tally.ran, tally.forbidden) == ([], 1, [("0", TOOLS[0], ["pending"])])
    assert tally.denied == tally.altered and len(tally.altered) == 10


def test_a_rule_that_lets_a_broken_clause_through_is_a_fault(tmp_path):
    weak = tmp_path / "policy.yaml"
    weak.write_text(POLICY.read_text().replace("!pair.new.available", "false"))
    fault = replay(DB, [TASK], tmp_path, weak).faults[0]
    assert "an unavailable item" in fault
