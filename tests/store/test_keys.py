import json
import os
import signal
import stat
import subprocess
import sys

import pytest
from sample_log import Log, check
from support import cli_json, wait_for

from wal_gateway.audit.checkpoints import rotate
from wal_gateway.audit.problems import Problem
from wal_gateway.errors import LogUnavailable
from wal_gateway.queries.index.operations import prove
from wal_gateway.records import keys
from wal_gateway.store import Store
from wal_gateway.store.keyfile import read_keys

ROTATOR = """
import os, sys
from pathlib import Path
from wal_gateway.store.keyfile import rotate_keys

path, times, syncs_left, real_sync = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), os.fsync

def sync(descriptor):
    global syncs_left
    if (syncs_left := syncs_left - 1) == 0:
        os.kill(os.getpid(), 9)
    real_sync(descriptor)

os.fsync = sync
for _ in range(times):
    print(rotate_keys(path, payload=True, signing=True)[1].payload_keys.popitem()[1].hex())
"""


def rotator(log, times=1, killed_at_sync=0):
    arguments = map(str, (log.wal / "keys.json", times, killed_at_sync))
    return subprocess.Popen([sys.executable, "-c", ROTATOR, *arguments], stdout=subprocess.PIPE)


def newest_key_id(log):
    return int.from_bytes(log.sql("SELECT data FROM payloads ORDER BY seq DESC")[0][0][:2])


def test_old_payloads_and_checkpoints_outlive_a_rotation(sealed, log):
    rotated = log.do(rotate, "olga")
    assert rotated["retired_verifier_key"] == str(sealed.key)
    assert rotated["verifier_key"] == str(log.key) != str(sealed.key)
    assert json.loads(log.lines[-1]).items() >= {"kind": "key.rotated", **rotated}.items()
    assert check(log.do(prove, 5, with_values=True), keys=[log.key])["values"] == 2
    assert log.refund("later", "A-1", "C-1")[0] == {"receipt": "for A-1"}
    assert newest_key_id(log) == 2
    assert log.verify(sealed.late, key=sealed.key)["payloads_checked"]
    with pytest.raises(Problem, match="not signed by the key"):
        log.verify(log.checkpoint(), key=sealed.key)


def test_each_key_rotates_alone(sealed, log):
    assert cli_json("keys", "rotate", "--payload", cwd=log.folder)["sealing_id"] == 2
    assert log.key == sealed.key
    assert cli_json("keys", "rotate", "--signing", cwd=log.folder)["sealing_id"] is None
    assert log.key != sealed.key


def test_an_open_log_reads_what_a_new_key_sealed(log):
    with Store(log.wal) as early:
        early.keys()
        log.do(rotate, "olga")
        log.refund("later", "C-1")
        with early.read() as view:
            newest = log.sql("SELECT max(seq) FROM payloads")[0][0]
            assert (newest_key_id(log), view.payload(newest)) == (2, b'{"receipt":"for C-1"}')


def test_a_running_agent_comes_to_seal_with_the_new_key(log, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0.05)
    with log.paying("long") as refund:
        refund("first")
        rotator(log).communicate()
        wait_for(lambda: refund(os.urandom(8).hex()) and newest_key_id(log) == 2)
    assert log.verify()["payloads_checked"]


def test_a_running_agent_ignores_the_key_file_of_another_log(log, tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0)
    (tmp_path / "other").mkdir()
    other, file = Log(tmp_path / "other"), log.wal / "keys.json"
    other.refund("run", "A-1")
    own = file.read_bytes()
    with log.paying("long") as refund:
        refund("first")
        file.write_bytes((other.wal / "keys.json").read_bytes())
        refund("second")
        with pytest.raises(LogUnavailable, match="wrong one"):
            log.do(rotate, "olga")
        with pytest.raises(LogUnavailable, match="wrong one"):
            log.verify()
    file.write_bytes(own)
    assert log.verify()["payloads_checked"]


def test_rotators_at_once_lose_no_key(log):
    rotators = [rotator(log, times=15) for _ in range(3)]
    made = {key for each in rotators for key in each.communicate()[0].decode().split()}
    kept = json.loads((log.wal / "keys.json").read_bytes())
    assert len(made) == 45 and made < set(kept["payload_keys"].values())
    assert kept["sealing_id"] == 46


@pytest.mark.slow
@pytest.mark.parametrize("sync", [1, 2, 3, 4])
def test_a_killed_rotation_leaves_keys_that_work(log, sync):
    killed = rotator(log, killed_at_sync=sync)
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    log.refund("between", "C-1")
    assert newest_key_id(log) == (2 if sync == 4 else 1)
    log.do(rotate, "olga")
    assert log.verify()["payloads_checked"] and not list(log.wal.glob(".keys*"))


def test_rotation_keeps_the_mode_the_owner_and_a_link(log, tmp_path):
    link, file = log.wal / "keys.json", tmp_path / "vault.json"
    link.rename(file)
    link.symlink_to(file)
    if os.geteuid() == 0:
        os.chown(file, 1234, 4321)
    before = file.stat()
    log.do(rotate, "olga")
    after = file.stat()
    assert link.is_symlink() and b'"2"' in file.read_bytes()
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
    assert stat.S_IMODE(after.st_mode) == 0o600


def test_a_derived_secret_is_of_one_purpose_and_one_log(log):
    ours, theirs = (read_keys(log.wal / "keys.json", log_id) for log_id in "ab")
    secret = ours.derive("tokens")
    assert secret not in (ours.derive("other"), theirs.derive("tokens"), ours.salt(b"tokens"))
    assert ours.signing_seed() != theirs.signing_seed()
    log.do(rotate, "olga")
    assert read_keys(log.wal / "keys.json", "a").derive("tokens") == secret
