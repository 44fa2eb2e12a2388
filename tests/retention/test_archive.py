import json
import os
import random
import shutil
from pathlib import Path

import pytest
from retention_site import now
from sample_log import check

from wal_gateway import AlreadyDone, Applied, Denied, GatewayError, LimitExceeded, OutcomeUnknown
from wal_gateway.audit.checkpoints import make_checkpoint, verifier_key
from wal_gateway.audit.problems import Problem
from wal_gateway.audit.signed_notes import Checkpoint, Verifier
from wal_gateway.queries import catalog
from wal_gateway.queries.index import operations
from wal_gateway.queries.index.operations import prove
from wal_gateway.store import ArchiveNeeded
from wal_gateway.store.archive.blob_store import BlobStore

EVERYWHERE = ["sqlite", "postgres", "sqlite-s3", "postgres-s3"]


def ask(shop, query, **arguments):
    return shop.do(lambda store: catalog.everything()[query].function(store, **arguments))


def take_away(shop):
    os.rename(shop.place, moved := f"{shop.place}-moved")
    return moved


@pytest.mark.parametrize("kind", EVERYWHERE)
def test_what_is_archived_is_still_read_proved_and_erased(make_shop, small_steps, kind):
    shop = make_shop(kind)
    shop.refund("old", "A-1", "A-2", "A-3")
    shop.refund("other", "B-1")
    checkpoint = Checkpoint.parse(shop.do(make_checkpoint).note)
    key, cutoff = Verifier.parse(shop.do(verifier_key)), now()
    shop.refund("new", "C-1")
    records, old, other = shop.records(), shop.sealed("old"), shop.sealed("other")
    stories = {seq: ask(shop, "show", action_id=seq) for seq in (5, 10, 15)}

    planned = shop.archive(cutoff, dry_run=True)
    assert (shop.records(), shop.shelf.names()) == (records, [])
    done = shop.archive(cutoff)
    assert [done[name] for name in ("records", "removed", "kept")] == [
        planned[name] for name in ("records", "removed", "kept")
    ]
    assert (len(done["segments"]), done["archived_through"]) == (3, checkpoint.size + 1)
    # The first record, the policy's text and the last checkpoint are in use.
    assert {seq for seq in shop.stored() if seq <= done["archived_through"]} == {
        1,
        3,
        checkpoint.size + 1,
    }
    assert shop.records()[: len(records)] == records
    assert {seq: ask(shop, "show", action_id=seq) for seq in stories} == stories
    assert shop.verify(checkpoints=[checkpoint], verifiers=[key])["covered"] == checkpoint.size
    assert check(shop.do(prove, run_id="old", with_values=True), keys=[key])["values"] == 6
    assert shop.refund("again", "A-2") == ["receipt for A-2"]

    erased = shop.erase(run="old")
    assert erased["archived"] == erased["payloads"] == len(old)
    assert shop.readable(old | other) == shop.on_disk(old | other) == other.keys()
    assert isinstance(shop.refund("again", "A-2")[0], AlreadyDone)
    shop.erase()
    assert shop.on_disk(other) == set()
    assert len(shop.shelf.names()) == 2 + 2 * 3
    assert shop.ledger.entries.count("A-2") == 1
    shop.close()


def test_keys_limits_labels_and_open_actions_need_no_archive(shop, small_steps):
    shop.policy("""
        rules:
          - {id: all, allow: '*'}
          - {id: large, ask: refund, when: args.amount > 1000}
          - {id: tainted, deny: refund, when: "'untrusted' in run.labels"}
        limits:
          - {id: few, tools: refund, by: principal, per: 1d, max: 4}
    """)
    gateway, _ = shop.open()
    with gateway.run("tainted", principal="eve") as run:
        run.add_context("page", "text from the web")
    shop.refund("run", "A-1", "A-2", "lost-1")
    [asked] = shop.refund("run", "A-3", amount=5000)
    [lost] = gateway.actions(state="started_unknown")
    assert shop.archive()["kept"]["unsettled"] == 7
    moved = take_away(shop)

    repeats = shop.refund("later", "A-1", "lost-1")
    assert list(map(type, repeats)) == [AlreadyDone, OutcomeUnknown]
    assert type(shop.refund("tainted", "E-1", principal="eve")[0]) is Denied
    gateway.approve(asked.action_id, by="olga")
    gateway.resume(asked.action_id)
    gateway.resolve(lost.id, Applied("by hand"))
    assert type(shop.refund("later", "A-4")[0]) is LimitExceeded
    assert shop.ledger.entries == ["A-1", "A-2", "lost-1", "A-3"]

    os.rename(moved, shop.place)
    assert shop.archive()["kept"]["unsettled"] == 0
    assert shop.stored().isdisjoint({lost.id, asked.action_id})
    kinds = [record["kind"] for record in ask(shop, "show", action_id=lost.id).records]
    assert (kinds[0], kinds[-1]) == ("tool.intent", "recovery.resolved")


def test_an_open_run_keeps_its_trusted_context_at_hand(shop):
    gateway, _ = shop.open()
    with gateway.run("long") as run:
        run.add_context("ask", "refund A-1", trusted=True)
        shop.archive()
        assert len(shop.sealed("long")) == 1
    shop.archive()
    assert shop.sealed("long") == {}


def test_a_held_run_stays_in_the_store_and_does_not_stop_the_rest(shop, small_steps):
    shop.refund("case", "A-1", "A-2")
    shop.refund("other", "B-1")
    shop.hold("case")
    held = {record["seq"] for record in shop.records() if record.get("run_id") == "case"}
    sealed = shop.sealed("case")
    assert shop.archive()["kept"]["held"] == len(held)
    assert (shop.stored() >= held, shop.sealed("case", "other")) == (True, sealed)
    assert shop.erase()["payloads"] == 3

    shop.hold("case", release=True)
    moved = take_away(shop)
    with pytest.raises(ArchiveNeeded):
        shop.archive()
    assert shop.stored() >= held
    shutil.rmtree(shop.place, ignore_errors=True)
    os.rename(moved, shop.place)
    shop.erase()
    assert shop.on_disk(sealed) == set()
    shop.archive()
    assert shop.stored().isdisjoint(held)


def test_each_reader_says_which_archive_it_needs(make_shop, monkeypatch):
    shop = make_shop()
    shop.refund("old", "A-1")
    shop.do(make_checkpoint)
    [segment] = shop.archive()["segments"]
    shop.refund("new", "B-1")
    moved = take_away(shop)
    readers = [
        shop.verify,
        lambda: ask(shop, "records"),
        lambda: ask(shop, "show", action_id=5),
        lambda: shop.do(prove, 5),
        lambda: shop.do(prove, run_id="old"),
    ]
    for read in readers:
        with pytest.raises(ArchiveNeeded, match=segment["name"]):
            read()
    assert ask(shop, "tree", run_id="old").nodes[1].id == 5  # from the index alone
    # What is still in the store is erased all the same.
    new = dict(shop.sql("SELECT * FROM payloads WHERE seq > 3"))
    with pytest.raises(GatewayError, match=rf"not complete \(3 payloads.*{segment['name'][:34]}"):
        shop.erase()
    assert shop.on_disk(new) == set()

    monkeypatch.setenv("WAL_GATEWAY_ARCHIVE", moved)
    assert shop.erase()["archived"] == 3
    assert all(read() for read in readers)
    assert not os.path.exists(shop.place)


def test_later_records_are_proved_with_no_archive(make_shop):
    shop = make_shop()
    shop.refund("old", "A-1")
    cutoff = now()
    shop.do(make_checkpoint)
    shop.archive(cutoff)
    take_away(shop)
    shop.refund("new", "B-1")
    key = Verifier.parse(shop.do(verifier_key))
    assert check(shop.do(prove, run_id="new"), keys=[key])["runs"] == ["new"]


def test_the_space_is_given_back(shop):
    def size():
        if shop.server is None:
            return sum(path.stat().st_size for path in Path(shop.log).glob("log.db*"))
        return shop.sql("SELECT pg_table_size('records') + pg_table_size('payloads')")[0][0]

    shop.refund(
        "run",
        *(f"A-{number}" for number in range(60)),
        note=random.Random(0).randbytes(15_000).hex(),
    )
    before = size()
    shop.archive()
    assert size() < before / 5


def test_an_idle_log_gains_no_segments(shop):
    shop.refund("run", "A-1")
    shop.archive()
    shop.do(make_checkpoint)
    records = shop.records()
    assert (shop.archive()["segments"], shop.records()) == ([], records)


def test_nothing_is_removed_if_a_file_does_not_read_back(shop, monkeypatch):
    shop.refund("run", "A-1")
    stored, write = shop.stored(), BlobStore.write
    with monkeypatch.context() as patch:
        patch.setattr(
            BlobStore, "write", lambda s, n, data: write(s, n, data[: -1 if "zst" in n else None])
        )
        with pytest.raises(GatewayError, match="did not read back"):
            shop.archive()
    assert (shop.stored() >= stored, len(shop.shelf.names())) == (True, 3)
    shop.archive()
    assert len(shop.shelf.names()) == 4


@pytest.mark.parametrize("seq", [5, 9])
def test_a_changed_record_is_not_archived(log, tmp_path, seq):
    lines = log.lines
    cutoff = json.loads(lines[8])["ts_monotonic"] + 1
    lines[seq - 1] = lines[seq - 1].replace(b"anna", b"anne")
    log.replace(lines)
    with pytest.raises(Problem) as caught:
        log.do(operations.archive, str(tmp_path / "cold"), cutoff, "olga")
    assert (caught.value.seq, log.lines) == (seq, lines)


def test_a_place_that_cannot_keep_an_archive_is_refused_and_not_recorded(make_shop, bucket):
    shop = make_shop()
    shop.refund("run", "A-1")
    records = shop.records()
    for place, cause in {
        "s3://no-such-bucket/cold": "cannot be written",
        f"{shop.rules}/cold": "cannot be written: Not a directory",
        "nowhere://cold": "Protocol not known",
        "s3://key:hunter2@cold/x": "cannot hold a password",
        "s3:/cold": "takes a folder",
        " ": "takes a folder",
        f"{shop.log}/cold": "inside the log",
        "memory://cold": "in memory",
        f"simplecache::{bucket}": "chained",
    }.items():
        shop.place = place
        with pytest.raises(GatewayError, match=cause) as caught:
            shop.archive()
        assert "hunter2" not in str(caught.value)
    assert shop.records() == records
