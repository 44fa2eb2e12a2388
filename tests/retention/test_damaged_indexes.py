"""A damaged index stops a call, and `reindex` puts it right."""

import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli

from wal_gateway import GatewayError, LogUnavailable

POLICY = """
rules: [{id: all, allow: '*'}]
limits: [{id: few, tools: spend, by: principal, per: 1d, max: 1}]
"""


def calls(shop):
    """Once made, each is stopped: by its key, by a hold, and by a limit. Gives what they raise."""
    gateway, refund = shop.open()

    @gateway.tool("send")
    def send(to: int):
        shop.ledger.add("send")
        raise TimeoutError

    spend = gateway.tool("spend")(lambda: shop.ledger.add("spend"))
    raised = []
    with gateway, gateway.run(principal="support"):
        for call in (lambda: refund("A-1"), lambda: send(1), spend):
            try:
                call()
            except (GatewayError, TimeoutError) as error:
                raised.append(error)
    return raised


def assert_caught_and_mended(shop):
    raised = calls(shop)
    assert shop.ledger.entries == ["A-1", "send", "spend"]
    assert any(isinstance(e, LogUnavailable) and "wal-gateway reindex" in str(e) for e in raised)
    cli("reindex", *shop.options)
    assert [type(error).__name__ for error in calls(shop)] == ["OutcomeUnknown", "LimitExceeded"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE names SET digest = digest || '0' WHERE digest > ''",
        "UPDATE names SET action_id = action_id + 1",
        "DELETE FROM names WHERE digest > ''",
        "DELETE FROM names",
        "UPDATE actions SET phase = 'abandoned' WHERE tool = 'refund'",
        "DELETE FROM actions WHERE tool = 'refund'",
        "DELETE FROM entries",
        "DELETE FROM holds WHERE action_id > 0",
        "UPDATE holds SET until = until / 4611686018427387904",
        "UPDATE totals SET total = '0'",
        "DELETE FROM totals WHERE at > 0",
    ],
)
def test_a_changed_or_missing_row(shop, damage):
    shop.policy(POLICY)
    calls(shop)
    shop.change(damage)
    assert_caught_and_mended(shop)


@pytest.mark.parametrize("place", ["digest", "action id", "count of cells", "type of page"])
def test_one_bit_in_the_file(make_shop, place):
    shop = make_shop()
    shop.policy(POLICY)
    calls(shop)
    [(page,)] = shop.sql("SELECT rootpage FROM sqlite_master WHERE name = 'names'")
    [(digest,)] = shop.sql("SELECT max(digest) FROM names")
    data, start = bytearray((shop.log / "log.db").read_bytes()), (page - 1) * 4096
    at = data.index(digest.encode(), start)
    offset, bit = {
        "digest": (at + 20, 1),
        "action id": (at + len(digest), 1),
        "count of cells": (start + 4, data[start + 4]),
        "type of page": (start, 1),
    }[place]
    data[offset] ^= bit
    (shop.log / "log.db").write_bytes(data)
    assert_caught_and_mended(shop)
    shop.close()


def test_a_damaged_page_of_marks_does_not_stop_reindex(make_shop):
    """Every commit reads them."""
    shop = make_shop()
    shop.refund("run", "A-1")
    [(page,)] = shop.sql("SELECT rootpage FROM sqlite_master WHERE name = 'marks'")
    data = bytearray((shop.log / "log.db").read_bytes())
    data[(page - 1) * 4096] ^= 1
    (shop.log / "log.db").write_bytes(data)
    cli("reindex", *shop.options)
    assert shop.refund("run", "A-1") == ["receipt for A-1"]
    shop.close()


KEYS = st.tuples(st.sampled_from("ab"), st.integers(1, 6))


@given(st.lists(st.tuples(st.sampled_from(["set", "remove", "forget"]), KEYS, st.text("xy"))))
def test_a_linked_table_is_a_sorted_map(steps):
    from wal_gateway.store.index.checksums import Links
    from wal_gateway.store.schema import INDEX_SCHEMA, TOTALS

    db, model = sqlite3.connect(":memory:"), {}
    db.executescript(INDEX_SCHEMA)
    links = Links(db, TOTALS)
    links.link_up()
    for step, key, value in steps:
        if step == "set":
            links.set(key, value)
            model[key] = value
        elif step == "remove":
            links.remove(key)
            model.pop(key, None)
        else:
            links.clear()
            links.prefetch([(key[0], at) for at in range(key[1], 12)])
        assert links.get(*key) == model.get(key)
    for reader in (links, Links(db, TOTALS)):
        found = [(link.key, link.value) for link in reader.between(("", 0), ("z", 0))]
        assert found == sorted(model.items(), reverse=True)
    rows = db.execute("SELECT * FROM totals").fetchall()
    links.link_up()
    assert db.execute("SELECT * FROM totals").fetchall() == rows
    db.close()
