import shutil
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from sample_log import Log, check, export_of, rechained, with_field

from wal_gateway.audit.checkpoints import last_checkpoint, make_checkpoint
from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.index.operations import prove
from wal_gateway.records import kinds
from wal_gateway.retention.batches import commit

CACHE = "cache/merkle-1.db"


def grow(log, records):
    def append(transaction):
        for _ in range(records):
            transaction.append(kinds.Reported([]))

    log.do(lambda store: run_sync(store.transact(append, SYNC)))


def test_a_checkpoint_is_recorded_and_covers_all_before_it(sealed):
    last = sealed.log.do(last_checkpoint)
    assert (last.note, last.seq) == (sealed.late.note, len(sealed.lines))
    assert sealed.log.verify(sealed.early, sealed.late)["covered"] == len(sealed.lines) - 1


def test_nothing_is_written_when_only_checkpoints_are_new(sealed, log):
    made = log.do(make_checkpoint)
    assert (made.new, made.note, log.lines) == (False, sealed.late.note, sealed.lines)


def test_checkpoints_and_proofs_hold_across_tiles(sealed, log):
    made = [sealed.late]
    for records in (255 - len(sealed.lines), 0, 1, 255, 5200):
        grow(log, records)
        made.append(log.checkpoint())
    assert check(export_of(log.lines), *made, keys=[sealed.key])["covered"] == made[-1].size
    for earlier in made:
        bundle = log.do(prove, 5, earlier=earlier.note)
        assert check(bundle, earlier, made[-1], keys=[sealed.key])["records"] == 5


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tiles SET hashes = randomblob(length(hashes))",
        "UPDATE tiles SET hashes = substr(hashes, 2)",
        "UPDATE tiles SET hashes = substr(hashes, 1, length(hashes) - 32) || randomblob(32)",
        "UPDATE tiles SET hashes = NULL",
        "DELETE FROM tiles",
        "DELETE FROM covered",
        "UPDATE covered SET seq = 0",
        "UPDATE covered SET seq = -3",
        "DROP TABLE tiles",
        None,
    ],
)
@pytest.mark.parametrize("first", [False, True])
def test_a_damaged_cache_is_never_signed(sealed, log, damage, first):
    if first:
        log.replace(sealed.lines[: sealed.early.size])
        next(log.wal.glob(".*.head")).unlink()
        log.do(commit, lambda transaction: transaction.index.set_mark("checkpoint", None))
        next(log.wal.glob("*.checkpoint")).unlink()
    grow(log, 3)
    log.do(prove, 5, checkpoint=sealed.early.note)  # the cache now covers unsigned records
    if damage:
        log.sql(damage, file=CACHE)
    else:
        (log.wal / CACHE).write_bytes(b"not a database" * 100)
    made = log.checkpoint()
    assert check(export_of(log.lines), made, keys=[sealed.key])["covered"] == len(log.lines) - 1


@pytest.mark.parametrize("cache", ["kept", "deleted"])
def test_a_rewritten_history_is_not_signed(sealed, log, cache):
    next(log.wal.glob("*.checkpoint")).unlink()
    forged = rechained(with_field(sealed.lines, 5, target="elsewhere"))
    log.replace(forged)
    if cache == "deleted":
        shutil.rmtree(log.wal / "cache")
    with pytest.raises(Problem, match="Nothing was signed"):
        log.checkpoint()
    assert log.lines == forged


def test_a_broken_chain_is_not_signed(log):
    grow(log, 5)
    seq = len(log.lines) - 2
    log.replace(with_field(log.lines, seq, added=1))
    with pytest.raises(Problem, match=f"Record {seq} is bad"):
        log.checkpoint()


@pytest.mark.parametrize(("since", "why"), [(0, "are missing"), (20, "have changed")])
def test_a_restored_database_contradicts_the_checkpoint_beside_the_keys(sealed, log, since, why):
    grow(log, 10)
    log.checkpoint()
    shutil.copy(sealed.log.wal / "log.db", log.wal)
    next(log.wal.glob(".*.head")).unlink()
    grow(log, since)
    with pytest.raises(Problem, match=why):
        log.checkpoint()
    next(log.wal.glob("*.checkpoint")).unlink()
    assert log.verify(log.checkpoint())["covered"] >= sealed.late.size + since


@pytest.mark.parametrize("scheme", ["", "file://", "memory://"])
def test_copies_are_kept_and_outlast_a_restored_folder(sealed, log, scheme):
    place = f"{scheme}{log.folder}/copies/of/checkpoints"
    assert log.checkpoint(copy_to=place) == sealed.late
    grow(log, 1)
    made = log.checkpoint(copy_to=place)
    system, folder = fsspec.core.url_to_fs(place)
    kept = [system.cat(path).decode() for path in sorted(system.find(folder))]
    assert kept == [sealed.late.note, made.note, made.note]
    with pytest.raises(Problem, match="are missing"):
        sealed.log.copy(log.folder).checkpoint(copy_to=place)


def test_a_place_that_cannot_take_copies_is_named(log):
    with pytest.raises(GatewayError, match=r"cannot be kept in .*log\.db"):
        log.checkpoint(copy_to=str(log.wal / "log.db"))


def test_a_misspelt_bucket_is_not_made_for_copies(log, bucket):
    log.checkpoint(copy_to=bucket)
    with pytest.raises(GatewayError, match="cannot be kept"):
        log.checkpoint(copy_to="s3://misspelt-bucket/copies")


def test_checkpoints_made_at_once_beside_calls_all_hold(log):
    with ThreadPoolExecutor(4) as pool:
        calls = pool.submit(log.refund, "busy", *map(str, range(30)))
        made = list(pool.map(lambda _: log.checkpoint(), range(15)))
        calls.result()
    assert log.verify(*made)["covered"] == max(each.size for each in made)


def test_a_checkpoint_of_another_log_is_told_apart(sealed, tmp_path):
    other = Log(tmp_path)
    other.refund("run", "A-1")
    with pytest.raises(Problem, match="is of the log"):
        other.verify(sealed.late, key=sealed.key)
    with pytest.raises(GatewayError, match="is of the log"):
        other.do(prove, 5, checkpoint=sealed.late.note)
