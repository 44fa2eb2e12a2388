"""`wal-gateway copy` moves an embedded log into PostgreSQL."""

import contextlib
import sqlite3

import pytest
from sites import Site, die
from support import cli, cli_json

from wal_gateway import LogUnavailable, NotApplied

pytestmark = pytest.mark.sites("postgres")


@pytest.fixture
def old(site, payer):
    """An embedded log with one call, which shares its ledger, policy and keys with `site`."""
    old = Site(site.folder)
    with old.gateway() as gateway:
        payer(gateway)("A")
    site.keys = old.log / "keys.json"
    yield old
    old.cleanup.close()


def refusal_to_copy(old, url, expect=2):
    done = cli("copy", url, "--log", old.log, expect=expect)
    return " ".join((done.stdout + done.stderr).split())


def has_log(postgres, name):
    return bool(postgres.sql(f"SELECT 1 FROM pg_namespace WHERE nspname = 'wal_{name}'"))


def test_the_chain_the_results_and_what_was_cut_off_all_move(old, site, payer):
    old.crash(lambda: payer(old.gateway(), die)("B"))

    copied = cli_json("copy", site.log, "--log", old.log)

    assert site.records() == old.records()
    assert copied["records"] == len(old.records())
    gateway = site.gateway()
    pay = payer(gateway)
    pay.reconcile(lambda action: NotApplied())
    site.pass_time(3600)
    [cut_off] = gateway.recover().started_unknown
    assert (cut_off.args, cut_off.outcome) == ({"order": "B"}, "not_applied")
    assert pay("A") == "paid A"
    with pytest.raises(LogUnavailable, match="has been moved to postgresql://"):
        payer(old.gateway())("C")
    assert site.ledger.entries == ["A", "B"]


def test_a_log_is_moved_once(old, site, postgres):
    cli("copy", site.log, "--log", old.log)

    assert "An earlier copy" in cli("copy", site.log, "--log", old.log).stdout
    assert "already been moved" in refusal_to_copy(old, postgres.url())


def test_a_copy_that_is_killed_between_its_two_commits_is_finished_by_the_next(
    old, site, postgres, name, payer
):
    from wal_gateway.store.location import log_location
    from wal_gateway.store.postgres import connection, importer

    def copy():
        ask = connection.ServerConnection.ask
        connection.ServerConnection.ask = lambda self, sql, *more, **options: (
            die() if sql == "COMMIT" else ask(self, sql, *more, **options)
        )
        importer.copy(old.store(), log_location(site.log), [], lambda _: None, lambda: None)

    old.crash(copy)
    assert not has_log(postgres, name)
    with pytest.raises(LogUnavailable, match="run `wal-gateway copy` again"):
        payer(old.gateway())("B")

    cli("copy", site.log, "--log", old.log)
    assert payer(site.gateway())("A") == "paid A"
    assert site.ledger.entries == ["A"]


def test_a_log_in_use_is_not_moved(old, site, postgres, name, payer):
    pay = payer(old.gateway())
    pay("B")

    assert "is in use by process" in refusal_to_copy(old, site.log)
    assert not has_log(postgres, name)
    assert pay("C") == "paid C"


def test_another_log_is_not_overwritten(old, site, payer):
    payer(site.gateway())("B")

    assert "already a log" in refusal_to_copy(old, site.log)
    assert payer(old.gateway())("C") == "paid C"


def test_a_damaged_log_is_not_moved(old, site, postgres, name):
    with contextlib.closing(sqlite3.connect(old.log / "log.db")) as db, db:
        db.execute("DELETE FROM records WHERE seq = 3")

    assert "Nothing was moved" in refusal_to_copy(old, site.log, expect=1)
    assert not has_log(postgres, name)
