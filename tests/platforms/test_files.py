"""What the platform package promises of locks and files. CI runs these under Wine too."""

import contextlib
import os
import socket
import threading

import pytest
from sites import KILLED, in_child, kill, status_of
from support import wait_for

from wal_gateway import platforms
from wal_gateway.platforms import Lock


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_lock_is_shared_by_readers_or_held_by_one(tmp_path, is_folder):
    path = tmp_path if is_folder else tmp_path / "lock"
    with contextlib.ExitStack() as stack:
        one, two, three = (stack.enter_context(Lock(path, is_folder=is_folder)) for _ in range(3))
        assert one.acquire(shared=True) and two.acquire(shared=True)
        one.release()
        one.release()
        assert not three.acquire(0.02)
        two.release()
        assert three.acquire()
        assert not one.acquire(shared=True) and not two.acquire()


def test_a_lock_is_freed_when_its_holder_is_killed(tmp_path):
    def hold():
        assert Lock(tmp_path, is_folder=True).acquire()
        (tmp_path / "held").touch()
        threading.Event().wait()

    pid = in_child(hold)
    with Lock(tmp_path, is_folder=True) as lock:
        try:
            wait_for((tmp_path / "held").exists, 120)
            assert platforms.is_alive(pid) and not lock.acquire()
        finally:
            kill(pid)
        wait_for(lambda: not platforms.is_alive(pid))
        assert status_of(pid) == KILLED
        assert lock.acquire(60)


def test_a_locked_file_can_be_read_written_and_removed(tmp_path):
    path = tmp_path / "file"
    with Lock(path) as lock:
        assert lock.acquire()
        descriptor = platforms.open_file(path, os.O_RDWR)
        platforms.write_at(descriptor, b"a\n\x1a\r\nb", 2)
        assert platforms.read_at(descriptor, 99, 1) == b"\0a\n\x1a\r\nb"
        os.close(descriptor)
        platforms.remove(path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.posix
def test_a_lock_excludes_the_first_releases(tmp_path):
    import fcntl

    descriptor = os.open(tmp_path, os.O_RDONLY)
    with Lock(tmp_path, is_folder=True) as lock:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert not lock.acquire()
        os.close(descriptor)
        assert lock.acquire()


def test_a_file_is_replaced_though_someone_is_reading_it(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text("old")
    new.write_text("new")
    closing = threading.Timer(0.1, old.open().close)
    closing.start()
    platforms.replace(new, old)
    closing.join()
    assert old.read_text() == "new" and not new.exists()


def test_a_folder_replaces_only_an_empty_one(tmp_path):
    for name in ("full/inside", "new/inside", "empty"):
        (tmp_path / name).mkdir(parents=True)
    with pytest.raises(OSError):
        platforms.replace(tmp_path / "new", tmp_path / "full")
    platforms.replace(tmp_path / "new", tmp_path / "empty")
    assert sorted(path.parent.name for path in tmp_path.glob("*/inside")) == ["empty", "full"]


def test_publishing_never_replaces(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    platforms.publish(tmp_path / "a", tmp_path / "kept")
    with pytest.raises(FileExistsError):
        platforms.publish(tmp_path / "b", tmp_path / "kept")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "b", "kept": "a"}


def test_the_right_to_replace_a_file_outlasts_a_replacement(tmp_path):
    path, draft = tmp_path / "file", tmp_path / "draft"
    path.touch()
    draft.touch()

    def is_free():
        with contextlib.closing(platforms.ReplacingLock(path)) as other:
            return other.try_acquire()

    with contextlib.closing(platforms.ReplacingLock(path)) as lock:
        assert lock.try_acquire() and not is_free()
        lock.replace_with(draft)
        assert not is_free()
    assert is_free()


def test_a_new_log_and_its_keys_are_private_and_an_ordinary_folder_is_not(site):
    (ordinary := site.folder / "ordinary").mkdir()
    ordinary.chmod(0o755)
    site.keys = ordinary / "keys.json"
    site.gateway().recover()
    assert not platforms.is_private(ordinary)
    assert all(map(platforms.is_private, (site.log, site.log / "log.db", site.keys)))


def test_a_process_knows_whether_it_listens(tmp_path):
    def listen():
        # A fork has its parent's sockets.
        if not platforms.IS_WINDOWS:
            os.closerange(3, 4096)
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            assert not platforms.is_listening()
            listener.listen()
            assert platforms.is_listening()

    assert status_of(in_child(listen)) == 0
