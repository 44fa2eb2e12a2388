"""Whatever is done to an archive's files, `verify` finds it, with the log or without."""

import functools
import json
import shutil
import types

import pytest
import zstandard
from audit.test_tampering import KINDS, tampered
from hypothesis import given, settings
from hypothesis import strategies as st
from retention_site import now
from sample_log import check, export_of, rechained, with_byte, with_field

from wal_gateway.audit.archive_check import verify_folder
from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.queries.index.operations import archive
from wal_gateway.records.record import NO_PREVIOUS, leaf_hash
from wal_gateway.store import ArchiveNeeded
from wal_gateway.store.archive import segments

SEGMENT_RECORDS = 10


@pytest.fixture(scope="module")
def archived(sealed, tmp_path_factory):
    log = sealed.log.copy(tmp_path_factory.mktemp("archived"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "MAX_RECORDS", SEGMENT_RECORDS)
        log.do(archive, str(log.folder / "cold"), now(), "olga")
    [folder] = (log.folder / "cold").iterdir()
    return types.SimpleNamespace(
        log=log,
        folder=folder,
        files={path: path.read_bytes() for path in sorted(folder.glob("0*"))},
        segments=sorted(folder.glob("*.zst")),
    )


def mended(archived):
    for path, data in archived.files.items():
        path.write_bytes(data)
    return archived


@pytest.fixture
def cold(archived):
    yield archived
    mended(archived)


def repack(cold, lines):
    """As a forger would, with each header made to fit."""
    for number, path in enumerate(cold.segments):
        start = number * SEGMENT_RECORDS
        end = None if path == cold.segments[-1] else start + SEGMENT_RECORDS
        header = segments.unpack_records(cold.files[path])[0]
        if some := lines[start:end]:
            prev = leaf_hash(lines[start - 1]) if start else NO_PREVIOUS
            header = segments.describe(header["log_id"], prev, some)
        path.write_bytes(segments.pack_records(header, some))


def test_segments_are_an_export_to_any_zstd_reader(sealed, cold):
    packed = b"".join(path.read_bytes() for path in cold.segments)
    export = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read()
    assert export == export_of(sealed.lines)
    length = int.from_bytes(packed[4:8], "little")
    header = json.loads(packed[8 : 8 + length])
    assert (header["first"], header["last"]) == (1, SEGMENT_RECORDS)
    assert header["head"] == check(export_of(sealed.lines[:SEGMENT_RECORDS]))["head"]
    for folder in (cold.folder, cold.folder.parent):
        assert verify_folder(folder, [sealed.late], [sealed.key])["covered"] == sealed.late.size
    repack(cold, sealed.lines)
    assert cold.log.verify(sealed.late)["covered"] == sealed.late.size


@pytest.mark.slow
@pytest.mark.parametrize("rewritten", [False, True], ids=["as it is", "chain rewritten"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(data=st.data())
def test_tampering_with_archived_records_is_found(sealed, cold, kind, rewritten, data):
    lines, seq = tampered(data.draw, sealed.lines, kind, 1, sealed.late.size)
    repack(cold, rechained(lines) if rewritten else lines)
    with_log = functools.partial(cold.log.verify, sealed.late)
    alone = functools.partial(verify_folder, cold.folder, [sealed.late], [sealed.key])
    for verify in (with_log, alone):
        with pytest.raises(Problem) as caught:
            verify()
        assert caught.value.seq <= seq <= caught.value.last_seq


@settings(max_examples=60)
@given(data=st.data())
def test_any_change_to_a_files_bytes_is_found(cold, data):
    path = data.draw(st.sampled_from(list(mended(cold).files)))
    whole = cold.files[path]
    place = data.draw(st.integers(0, len(whole) - 1))
    changes = [with_byte(whole, place, whole[place] ^ 1), whole[:place], whole + b"\0"]
    others = [other for other in cold.files.values() if other != whole]
    path.write_bytes(data.draw(st.sampled_from(changes) | st.sampled_from(others)))
    with pytest.raises(Problem, match=path.name):
        cold.log.verify()


def test_a_lost_file_is_named(sealed, cold):
    for path in cold.files:
        path.unlink()
        with pytest.raises(ArchiveNeeded, match=path.name):
            cold.log.verify()
        if path in cold.segments:
            with pytest.raises(Problem, match="missing"):
                verify_folder(cold.folder, [sealed.late], [sealed.key])
        mended(cold)


def test_a_changed_archive_is_never_read_as_the_log(sealed, cold):
    repack(cold, with_field(sealed.lines, 5, target="elsewhere"))
    with pytest.raises(ArchiveNeeded, match="not as it was written"):
        cold.log.do(lambda store: list(store.batches_after(0, 9)))


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET body = replace(body, 'owner', 'other') WHERE seq = 3",
        "DELETE FROM records WHERE CAST(body AS TEXT) LIKE '%\"first\":11,%'",
        "UPDATE segments SET last_seq = last_seq - 1",
    ],
)
def test_tampering_with_what_the_store_keeps_of_an_archive_is_found(cold, tmp_path, statement):
    log = cold.log.copy(tmp_path)
    log.sql(statement)
    with pytest.raises(Problem):
        log.verify()


def test_what_is_no_archive_is_refused_by_name(cold, tmp_path):
    with pytest.raises(GatewayError, match="no archive in it"):
        verify_folder(tmp_path)
    for name in "ab":
        shutil.copytree(cold.folder, tmp_path / name)
    with pytest.raises(GatewayError, match="several logs"):
        verify_folder(tmp_path)
    with pytest.raises(GatewayError, match="Name its folder"):
        check(cold.segments[0].read_bytes())


def test_a_copy_made_on_a_mac_passes_and_a_part_says_what_to_bring(cold, tmp_path):
    folder = shutil.copytree(cold.folder, tmp_path / "copy")
    (folder / f"._{cold.segments[0].name}").write_bytes(b"\x00\x05\x16\x07")
    assert verify_folder(folder) == verify_folder(cold.folder)
    (folder / cold.segments[0].name).unlink()
    with pytest.raises(Problem, match=r"Record 1 is missing.*archived to another place"):
        verify_folder(folder)
