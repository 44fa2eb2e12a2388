"""A log that has gone, a log that is new, and Git."""

import json
import logging
import shutil
import subprocess
from pathlib import Path

import pytest
from sites import status_of
from support import cli

from wal_gateway import Gateway, LogUnavailable, testing
from wal_gateway.store.location import log_location

FIRST_RELEASE = Path(__file__).parent.parent / "formats" / "v1" / "log"


@pytest.fixture
def shop(shop, monkeypatch):
    """Its key file is kept apart from the log."""
    monkeypatch.setenv("XDG_STATE_HOME", str(shop.folder / "state"))
    monkeypatch.setattr(logging.getLogger("wal_gateway.new_log"), "disabled", False)
    shop.keys = shop.folder / "secrets" / "keys.json"
    shop.options = ["--log", shop.log, "--keys", shop.keys]
    return shop


def lose(shop):
    if shop.server:
        shop.server.sql(f'DROP SCHEMA "{log_location(shop.log).schema}" CASCADE')
    else:
        shutil.rmtree(shop.log)


def assert_refused_until_afresh(shop):
    with pytest.raises(LogUnavailable, match=r"has gone.*create --afresh"):
        shop.refund("run", "A-1")
    for command in ("status", "create", "migrate"):
        assert "has gone" in cli(command, *shop.options, expect=2).stderr
    assert shop.ledger.entries == ["A-1"]
    cli("create", "--afresh", *shop.options)
    assert shop.refund("run", "A-1") == ["receipt for A-1"]


def test_a_key_file_is_refused_where_its_log_has_gone(shop):
    shop.refund("run", "A-1")
    cli("keys", "rotate", *shop.options)
    lose(shop)
    assert_refused_until_afresh(shop)


def test_a_read_only_key_file_works_and_protects(shop):
    shop.keys.parent.mkdir()
    shutil.copy(FIRST_RELEASE / "keys.json", shop.keys)
    shop.keys.chmod(0o440)
    shop.refund("run", "A-1")
    lose(shop)
    assert_refused_until_afresh(shop)
    assert shop.keys.read_bytes() == (FIRST_RELEASE / "keys.json").read_bytes()


def test_one_key_file_serves_several_logs_and_keeps_its_mode(shop, make_shop):
    shop.refund("run", "A-1")
    shop.keys.chmod(0o640)
    others = [make_shop("postgres" if shop.server else "sqlite") for _ in range(4)]
    for other in others:
        other.keys = shop.keys
    started = [other.start(lambda other=other: other.refund("run", "B-1")) for other in others]
    assert [status_of(pid) for pid in started] == [0] * 4
    assert shop.keys.stat().st_mode & 0o777 == 0o640
    for other in others:
        lose(other)
        with pytest.raises(LogUnavailable, match="has gone"):
            other.refund("run", "B-1")
        assert other.ledger.entries == ["B-1"]
    assert shop.refund("run", "A-1") == ["receipt for A-1"]


def test_a_key_file_that_is_put_back_alone_is_refused(make_shop):
    shop = make_shop()
    shop.refund("run", "A-1")
    keys = (shop.log / "keys.json").read_bytes()
    lose(shop)
    shop.log.mkdir()
    (shop.log / "keys.json").write_bytes(keys)
    assert_refused_until_afresh(shop)


def test_a_log_of_the_first_release_is_protected_once_it_has_been_opened(make_shop):
    shop = make_shop()
    shutil.copytree(FIRST_RELEASE, shop.log)
    shop.keys = (shop.log / "keys.json").rename(shop.folder / "keys.json")
    before = json.loads(shop.keys.read_bytes())
    with shop.gateway() as gateway:
        gateway.actions(run_id="none")
    assert before.items() <= json.loads(shop.keys.read_bytes()).items()
    assert (shop.log / ".gitignore").read_text() == "*\n"
    lose(shop)
    with pytest.raises(LogUnavailable, match="has gone"):
        shop.refund("run", "A-1")


def test_a_log_that_is_lost_with_its_key_file_is_announced_as_new(shop, caplog):
    def start():
        caplog.clear()
        with shop.gateway() as gateway:
            report = gateway.recover()
        return ["new log" in caplog.text, "log is new" in str(report), report.new_log]

    assert start() == [True] * 3
    shop.refund("run", "A-1")
    assert start() == [False] * 3
    lose(shop)
    shop.keys.unlink()
    assert start() == [True] * 3


def test_a_gateway_can_be_told_never_to_make_a_log(shop, caplog):
    gateway = Gateway(shop.log, shop.rules, shop.keys, create=False)
    pay = gateway.tool("pay")(lambda: "paid")
    with pytest.raises(LogUnavailable, match="There is no log"):
        pay()
    assert not shop.keys.exists()
    with testing.isolated(gateway):
        assert (pay(), caplog.text) == ("paid", "")
    cli("create", *shop.options)
    with gateway:
        assert pay() == "paid"
    assert "left as it is" in cli("create", "--afresh", *shop.options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("keys", [None, "keys.json", "my secrets/[a]* key "])
def test_git_stages_no_key_file(make_shop, keys):
    shop = make_shop()
    shop.keys = keys and shop.folder / keys
    (shop.folder / ".gitignore").write_bytes(b"ledger\r\nnotes")
    (shop.folder / "notes").touch()
    shop.refund("run", "A-1")
    options = [*shop.options, *(["--keys", shop.keys] if keys else [])]
    cli("backup", shop.folder / "copy", *options)
    cli("keys", "rotate", *options)

    def git(*words):
        command = ["git", "-c", "core.excludesFile=", *words]
        return subprocess.run(command, cwd=shop.folder, check=True, capture_output=True).stdout

    git("init", "--template="), git("add", "-A")
    staged = git("ls-files", "-z").decode().split("\0")[:-1]
    assert [name for name in staged if not Path(name).name.startswith(".")] == ["policy.yaml"]
