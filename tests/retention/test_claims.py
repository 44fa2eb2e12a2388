"""A copy of a log cannot change the archive that it shares with the original."""

import shutil
import subprocess

import pytest
from postgres_server import PASSWORD
from support import cli

from wal_gateway import GatewayError
from wal_gateway.records.retention_kinds import Archiving
from wal_gateway.retention import batches
from wal_gateway.store.location import log_location


def contents(shelf):
    return {name: shelf.read(name) for name in shelf.names()}


def archived(shop):
    shop.refund("run", "A-1")
    shop.archive()
    shop.refund("later", "A-2")


def assert_refused(shop, options):
    shelf = shop.shelf
    before = contents(shelf)
    for command in (
        ["erase", "--run", "run"],
        ["erase", "--run", "run", "--dry-run"],
        ["archive", "--older-than", "0s", "--to", shop.place],
    ):
        assert "wal-gateway claim" in cli(*command, *options, expect=2).stderr
    assert contents(shelf) == before


@pytest.mark.parametrize("kind", ["sqlite", "sqlite-s3"])
@pytest.mark.parametrize("way", ["backup", "cp"])
@pytest.mark.parametrize("is_claimed", [True, False], ids=["claimed", "of the first release"])
def test_a_copy_is_refused(make_shop, kind, way, is_claimed):
    shop = make_shop(kind)
    archived(shop)
    if not is_claimed:
        shop.shelf.remove("claim.json")
    copy = shop.folder / "copy"
    cli("backup", copy, *shop.options) if way == "backup" else shutil.copytree(shop.log, copy)
    assert_refused(shop, ["--log", copy])
    assert shop.refund("again", "A-1") == ["receipt for A-1"]
    assert shop.erase(run="run")["archived"]
    shop.close()


@pytest.mark.extended
def test_a_copy_in_postgres_is_refused(make_shop):
    shop, other = make_shop("postgres"), make_shop("postgres")
    archived(shop)
    ours, theirs = log_location(shop.log), log_location(other.log)
    dump = subprocess.check_output(["pg_dump", "-n", ours.schema, ours.url])
    dump = dump.replace(ours.schema.encode(), theirs.schema.encode())
    subprocess.run(["psql", "-qX", theirs.url], input=dump, check=True, capture_output=True)
    options = ["--log", other.log, "--keys", shop.keys]
    assert_refused(shop, options)
    cli("claim", *options)
    assert_refused(shop, shop.options)


@pytest.mark.extended
def test_a_claim_in_postgres_needs_no_superuser(make_shop):
    shop = make_shop("postgres")
    role = f"owner_{log_location(shop.log).log}"
    shop.server.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    shop.server.sql(f"GRANT CREATE ON DATABASE postgres TO {role}")
    shop.log = shop.server.url(user=role)
    archived(shop)
    assert shop.erase(run="run")["archived"]


def test_a_copy_does_not_abandon_the_draft_that_the_original_has_finished(make_shop):
    shop = make_shop()
    shop.refund("run", "A-1")
    shutil.copytree(shop.log, shop.folder / "copy")
    [segment] = shop.archive()["segments"]
    live, shop.log = shop.log, shop.folder / "copy"
    shop.do(batches.append, Archiving(shop.place, segment["name"].partition(".")[0]))
    with pytest.raises(GatewayError, match="not claimed"):
        shop.erase()
    shop.log = live
    shop.close()


def test_a_log_that_was_moved_goes_on_once_it_has_claimed_its_archive(make_shop):
    shop = make_shop()
    archived(shop)
    shop.log = shop.log.rename(shop.folder / "moved")
    assert "Would claim" in cli("claim", "--dry-run", "--log", shop.log).stdout
    assert_refused(shop, ["--log", shop.log])
    cli("claim", "--log", shop.log)
    assert shop.erase(run="run")["archived"]
    shop.close()


def test_a_backup_at_the_same_path_is_still_a_copy(make_shop):
    shop = make_shop()
    archived(shop)
    cli("backup", shop.folder / "copy", *shop.options)
    shutil.rmtree(shop.log)
    shutil.copytree(shop.folder / "copy", shop.log)
    assert_refused(shop, shop.options)


@pytest.mark.extended
def test_copying_to_postgres_hands_the_archive_over(make_shop):
    shop, moved = make_shop(), make_shop("postgres")
    archived(shop)
    cli("copy", moved.log, *shop.options)
    assert_refused(shop, shop.options)
    assert "has been moved" in cli("claim", *shop.options, expect=2).stderr
    moved.keys = shop.log / "keys.json"
    assert moved.erase(run="run")["archived"]
    moved.verify()
