"""SIGKILL at each step of `erase` and `archive`, beside an agent that goes on making calls."""

import contextlib
import functools
import itertools
import signal
import time

import pytest
from sites import die, in_child, status_of
from support import wait_for

from wal_gateway import AlreadyDone
from wal_gateway.retention import batches
from wal_gateway.store.archive import blob_store, segments
from wal_gateway.store.sqlite.database import SqliteDatabase

ORDERS = ["A-1", "A-2"]


def die_at(step, shop):
    """A step is anything that changes the store or the archive. Each is cut off before it counts,
    which is also just after the one before."""
    count = itertools.count(1)

    def stopping(function, afterwards=False):
        @functools.wraps(function)
        def stop(*arguments, **options):
            result = function(*arguments, **options) if afterwards else None
            if next(count) == step:
                die()
            return result if afterwards else function(*arguments, **options)

        return stop

    commit = batches.commit
    batches.commit = lambda store, work: commit(store, stopping(work, afterwards=True))
    blob_store.BlobStore.remove = stopping(blob_store.BlobStore.remove)
    if "://" in shop.place:
        batches.commit = commit
        blob_store.BlobStore.write = stopping(blob_store.BlobStore.write, afterwards=True)
    else:  # between a file's bytes and its name
        blob_store.replace = stopping(blob_store.replace)
    if shop.server is not None:
        from wal_gateway.store.postgres import vacuum as postgres

        postgres._try_lock = stopping(postgres._try_lock, afterwards=True)
        postgres.PostgresReclaimer.shrink = stopping(postgres.PostgresReclaimer.shrink)
    elif "://" not in shop.place:
        SqliteDatabase.between_commits = stopping(SqliteDatabase.between_commits)


@contextlib.contextmanager
def agent_at_work(shop):
    stop = shop.folder / "stop"

    def work():
        gateway, refund = shop.open()
        with gateway, gateway.run("live"):
            for number in itertools.takewhile(lambda _: not stop.exists(), itertools.count()):
                refund(f"live-{number}")
                time.sleep(0.03)

    pid = in_child(work)
    try:
        wait_for(lambda: "live-0" in shop.ledger.entries)
        yield
    finally:
        stop.touch()
        assert status_of(pid) == 0
    made = [order for order in shop.ledger.entries if order.startswith("live")]
    gateway, _ = shop.open()
    with gateway:
        assert [action.args["order"] for action in gateway.actions(run_id="live")] == made


def killed_at(step, shop, job):
    status = status_of(in_child(lambda: (die_at(step, shop), job())))
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.parametrize(
    ("kind", "files", "least"), [("sqlite", 2, 13), ("postgres", 1, 7), ("sqlite-s3", 1, 3)]
)
def test_archive_loses_nothing_and_a_second_run_finishes(
    make_shop, monkeypatch, kind, files, least
):
    monkeypatch.setattr(segments, "MAX_RECORDS", 18 // files)
    for step in itertools.count(1):
        shop = make_shop(kind)
        shop.refund("old", *ORDERS)
        records, sealed = shop.records(), shop.sealed("old")
        job = functools.partial(shop.archive, records[-1]["ts_monotonic"] + 1)
        with agent_at_work(shop):
            if not killed_at(step, shop, job):
                break
            shop.verify()
            assert shop.records()[: len(records)] == records
            assert shop.readable(sealed) == sealed.keys()
            assert job()["archived_through"] == len(records)
        assert {seq for seq in shop.stored() if seq <= len(records)} == {1, 3}
        assert len(shop.shelf.names()) == 2 + 2 * files
        assert shop.refund("again", *ORDERS) == [f"receipt for {order}" for order in ORDERS]
        shop.close()
    assert step > least


@pytest.mark.parametrize(("kind", "least"), [("sqlite", 8), ("postgres", 7), ("sqlite-s3", 2)])
def test_erase_loses_nothing_else_and_a_second_run_finishes(make_shop, kind, least):
    for step in itertools.count(1):
        shop = make_shop(kind)
        shop.refund("old", *ORDERS)
        shop.refund("other", "B-1")
        records, old, other = shop.records(), shop.sealed("old"), shop.sealed("other")
        shop.archive(records[8]["ts_monotonic"] + 1)
        job = functools.partial(shop.erase, run="old")
        with agent_at_work(shop):
            if not killed_at(step, shop, job):
                break
            shop.verify()
            assert shop.records()[: len(records)] == records
            job()
        assert shop.readable(old | other) == shop.on_disk(old | other) == other.keys()
        assert len(shop.shelf.names()) == 2 + 2
        assert len(shop.records("retention.scrubbed")) == 1
        assert {type(answer) for answer in shop.refund("again", *ORDERS)} == {AlreadyDone}
        shop.close()
    assert step > least


def test_erase_removes_the_files_that_a_killed_archive_left(make_shop):
    shop = make_shop()
    shop.refund("old", *ORDERS)
    sealed = shop.sealed("old")
    assert killed_at(5, shop, shop.archive)
    assert len(shop.shelf.names()) == 4 and not shop.records("retention.archived")
    shop.erase()
    assert (shop.on_disk(sealed), shop.shelf.names()) == (set(), ["README.txt", "claim.json"])
