"""A log behind a real PgBouncer."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import LEASE_SECONDS, PgBouncer
from sites import Site
from support import cli, cli_json

from wal_gateway import Gateway, LogUnavailable

pytestmark = pytest.mark.sites("postgres")

STATE = """
SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
UNION ALL SELECT name, statement FROM pg_prepared_statements
UNION ALL SELECT locktype, mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def left_in_sessions(pooler, count):
    """What other clients find, when they take every one of the pool's sessions at once."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(pooler.connect()) for _ in range(count)]
        for client in clients:
            stack.enter_context(client.transaction())
        return [row for client in clients for row in client.execute(STATE)]


@pytest.mark.parametrize(("mode", "size"), [("transaction", 4), ("session", 16)])
def test_all_works_and_nothing_is_left_for_other_clients(
    postgres, site, tmp_path, name, payer, mode, size
):
    with PgBouncer(postgres, mode, size) as pooler:
        url, orders = pooler.url(name), [f"A-{number}" for number in range(12)]
        options = ("--log", url, "--keys", site.keys)

        def work(_):
            with Gateway(url, site.rules, site.keys) as gateway, gateway.run("run"):
                paid = list(map(payer(gateway), orders))
                time.sleep(LEASE_SECONDS / 2)  # so that its lease is renewed
                return paid

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(work, range(3))) == [[f"paid {each}" for each in orders]] * 3
        assert cli_json("erase", "--run", "run", *options)["payloads"]
        cli("archive", "--older-than", "0s", "--to", tmp_path / "archive", *options)
        cli("reindex", *options)
        cli("verify", *options)

        (tmp_path / "embedded").mkdir()
        embedded = Site(tmp_path / "embedded")
        embedded.gateway().tool("look")(lambda: None)()
        embedded.close()
        cli("copy", pooler.url(f"{name}-copy"), "--log", embedded.log)

        assert sorted(site.ledger.entries) == sorted(orders)
        assert left_in_sessions(pooler, size) == []


def test_the_logs_time_limits_hold_behind_a_pooler(postgres, site, name, payer):
    with (
        PgBouncer(postgres, "transaction", 2) as pooler,
        Gateway(pooler.url(name, timeout=1), site.rules, site.keys) as gateway,
    ):
        pay = payer(gateway)
        pay("A")
        with postgres.connect() as db, db.transaction():
            db.execute(f"SELECT FROM wal_{name}.head FOR UPDATE")
            with pytest.raises(LogUnavailable, match="holds the log's lock"):
                pay("B")
        assert pay("B") == "paid B"
        gateway.close()
        assert left_in_sessions(pooler, 2) == []


def test_a_crash_behind_a_pooler_starts_leases_afresh(postgres, site, name, payer):
    back_at = f"SELECT back_at FROM wal_{name}.head"
    with (
        PgBouncer(postgres, "transaction", 2) as pooler,
        Gateway(pooler.url(name, lease=60), site.rules, site.keys) as gateway,
    ):
        pay = payer(gateway)
        pay("A")
        before = postgres.sql(back_at)
        postgres.kill()
        postgres.start()

        assert [pay(order) for order in "AB"] == ["paid A", "paid B"]
        assert postgres.sql(back_at) > before


def test_a_connection_that_is_in_use_when_the_log_closes_is_closed_too(site, payer):
    payer(site.gateway())("A")
    store = site.store()
    with store.read() as view:
        store.close()
        assert not view.db.closed
    assert view.db.closed
