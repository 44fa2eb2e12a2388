"""Backups, and rebuilding indexes."""

import shutil
import threading

import pytest
from sample_log import Log

from wal_gateway import AlreadyDone, GatewayError
from wal_gateway.audit.problems import Problem
from wal_gateway.platforms import is_private
from wal_gateway.records.kinds import ClockJumped
from wal_gateway.retention import batches, claim
from wal_gateway.retention.backup import accept_loss, backup
from wal_gateway.retention.reindex import reindex
from wal_gateway.store import ArchiveNeeded, rebuild
from wal_gateway.store.schema import INDEX_TABLES


def restore(shop, folder):
    shutil.rmtree(shop.log)
    shutil.copytree(folder, shop.log)
    shop.do(accept_loss, "olga")
    shop.do(claim.claim)


@pytest.mark.slow
def test_a_backup_of_a_busy_log_is_a_whole_prefix_of_it(make_shop, tmp_path):
    shop = make_shop()
    shop.refund("first", "A-1")
    agent = threading.Thread(target=shop.refund, args=("live", *(f"B-{n}" for n in range(150))))
    agent.start()
    made = [shop.do(backup, tmp_path / str(number) / "wal", "olga") for number in range(3)]
    agent.join()
    for number, done in enumerate(made):
        copy = Log(tmp_path / str(number))
        found = copy.verify()
        assert (found["records"], found["head"]) == (done["records"], done["head"])
        assert found["payloads_checked"]
        assert copy.lines == Log(shop.folder).lines[: done["records"]]
        assert is_private(copy.wal / "keys.json")
    assert [each["head"] for each in shop.records("retention.backup")] == [d["head"] for d in made]


def test_a_restored_log_knows_earlier_calls_and_forgets_later_ones(make_shop, tmp_path):
    shop = make_shop()
    shop.refund("run", "A-1")
    shop.do(backup, tmp_path / "copy", "olga")
    shop.refund("run", "A-2")
    restore(shop, tmp_path / "copy")
    shop.refund("run", "A-1", "A-2")
    assert shop.ledger.entries == ["A-1", "A-2", "A-2"]
    shop.close()


def test_a_restored_log_catches_up_with_an_erasure_in_its_archive(make_shop, tmp_path):
    shop = make_shop()
    shop.refund("erased", "A-1")
    shop.refund("kept", "B-1")
    shop.archive()
    shop.do(backup, tmp_path / "copy", "olga")
    shop.erase(run="erased")
    restore(shop, tmp_path / "copy")
    first, second = shop.refund("again", "A-1", "B-1")
    assert (type(first), second) == (AlreadyDone, "receipt for B-1")
    with pytest.raises(ArchiveNeeded, match=r"does not record.*still in use, leave it"):
        shop.verify()
    shop.erase(run="erased")
    shop.close()


def test_an_erasure_is_not_complete_while_a_forgotten_segment_has_its_payloads(make_shop, tmp_path):
    shop = make_shop()
    shop.refund("early", "A-1")
    shop.archive()
    shop.refund("run", "B-1")
    sealed = shop.sealed("run")
    shop.do(backup, tmp_path / "copy", "olga")
    [later] = shop.archive()["segments"]
    restore(shop, tmp_path / "copy")
    with pytest.raises(GatewayError, match=r"not complete.*does not record"):
        shop.erase(run="run")
    assert shop.on_disk(sealed)
    for name in shop.shelf.names(later["name"].partition(".")[0]):
        shop.shelf.remove(name)
    shop.erase(run="run")
    assert not shop.on_disk(sealed)
    shop.close()


def test_a_backup_overwrites_nothing_and_can_leave_the_keys_out(log, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "notes").touch()
    for place, cause in {
        tmp_path / "full": "not an empty folder",
        tmp_path / "full" / "notes": "not an empty folder",
        tmp_path / "full" / "notes" / "copy": "cannot be written",
        log.wal / "copy": "inside the log",
    }.items():
        with pytest.raises(GatewayError, match=cause):
            log.do(backup, place, "olga")
    lines, copy = log.lines, tmp_path / "copy"
    assert log.do(backup, copy, "olga", dry_run=True)["records"] == len(lines)
    assert (copy.exists(), log.lines) == (False, lines)
    log.do(backup, copy, "olga", with_keys=False)
    assert [path.name for path in copy.glob("[!.]*")] == ["log.db"]


@pytest.mark.extended
@pytest.mark.posix
def test_postgres_is_pointed_to_its_own_tools(make_shop, tmp_path):
    shop = make_shop("postgres")
    shop.refund("run", "A-1")
    with pytest.raises(GatewayError, match="pg_dump"):
        shop.do(backup, tmp_path / "copy", "olga")


def test_every_index_is_rebuilt_through_archives(shop, small_steps):
    shop.policy("""
        rules: [{id: all, allow: '*'}]
        limits: [{id: few, tools: refund, by: principal, per: 1d, max: 100}]
    """)
    gateway, refund = shop.open()
    with gateway.run("run", principal="support") as run:
        run.add_context("page", "text")
        refund("A-1"), refund("A-2")
    for _ in range(2):  # the second archives the records of the first
        shop.refund("other", "A-1")
        shop.archive()
    shop.erase(run="run")
    shop.hold("run")
    shop.refund("unknown", "lost-1")
    shop.do(batches.append, ClockJumped(-1, shop.records()[-1]["seq"]))
    queries = [f"SELECT * FROM {table} ORDER BY {order}" for table, order in INDEX_TABLES.items()]
    rows = [shop.sql(query) for query in queries]
    assert all(rows) and shop.do(reindex, "olga")["repaired"] == []

    for table in INDEX_TABLES:
        shop.change(f"DELETE FROM {table}")
    assert shop.do(reindex, "olga", dry_run=True)["repaired"] == list(INDEX_TABLES)
    with pytest.raises(Problem, match="wal-gateway reindex"):
        shop.verify()
    assert shop.do(reindex, "olga")["repaired"] == list(INDEX_TABLES)
    assert [shop.sql(query) for query in queries] == rows
    with gateway.run("run", principal="support"), pytest.raises(AlreadyDone):
        refund("A-1")


def test_calls_made_during_the_rebuilding_are_in_the_new_indexes(shop, monkeypatch):
    shop.refund("run", "A-1")
    shop.change("UPDATE runs SET root = 'other'")
    differences = rebuild.Rebuilt.differences
    with monkeypatch.context() as patch:
        patch.setattr(
            rebuild.Rebuilt,
            "differences",
            lambda *arguments: shop.refund("second", "A-2") and differences(*arguments),
        )
        assert shop.do(reindex, "olga")["repaired"] == ["runs"]
    shop.refund("run", "A-1", "A-2")
    assert shop.ledger.entries == ["A-1", "A-2"]


def test_dropped_tables_and_a_spoilt_cache_come_back(log):
    for table in ("names", "segments", "marks"):
        log.sql(f"DROP TABLE {table}")
    (log.wal / "cache" / "merkle-1.db").write_bytes(b"spoilt")
    assert log.do(reindex, "olga")["repaired"] == ["names", "marks", "segments"]
    log.verify(log.checkpoint())


def test_nothing_is_rebuilt_from_a_broken_chain(log):
    log.sql("DELETE FROM records WHERE seq = 7")
    log.sql("DELETE FROM names")
    with pytest.raises(Problem, match="Record 7 is missing"):
        log.do(reindex, "olga")
    assert log.sql("SELECT * FROM names") == []
