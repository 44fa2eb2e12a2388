import contextlib
import shutil
import sqlite3
import time
import uuid
from pathlib import Path

import pytest
from postgres_server import LEASE_SECONDS, shared_server
from sites import Site

SHOP = Path(__file__).parent / "v1" / "shop"


class OldSite(Site):
    """What shop.py left under the first release. Its archive is out of reach until it is named."""

    def __init__(self, folder, server):
        shutil.copytree(SHOP, folder)
        (folder / "keys.json").chmod(0o600)
        self.server, self.name = server, uuid.uuid4().hex
        self.schema, self.kind = f"wal_{self.name}", "postgres" if server else "sqlite"
        if server:
            server.sql((SHOP / "postgres.sql").read_text().replace("wal_shop", self.schema))
        super().__init__(folder, server.url(self.name) if server else folder / "log")
        shutil.copy(SHOP / "policy.yaml", self.rules)
        self.options = ("--log", self.log, "--keys", self.keys)
        self.trust = [
            f"--{each}={folder / self.kind}.{each}" for each in ("checkpoint", "public-key")
        ]
        self._is_used = True

    def sql(self, statement):
        if self.server:
            with self.server.connect() as db:
                db.execute(f"SET search_path = {self.schema}")
                cursor = db.execute(statement)
                return cursor.fetchall() if cursor.description else None
        with contextlib.closing(sqlite3.connect(self.log / "log.db", isolation_level=None)) as db:
            return db.execute(statement).fetchall()

    def version(self):
        return self.sql("SELECT version FROM head" if self.server else "PRAGMA user_version")[0][0]

    def let_leases_lapse(self):
        """Those of the dump start afresh with the server."""
        if self.server:
            [(up,)] = self.sql("SELECT now_micros() - serving_since()")
            time.sleep(max(0, LEASE_SECONDS - up / 1e6))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def server(request, pytestconfig):
    return shared_server(pytestconfig) if request.param == "postgres" else None


@pytest.fixture
def make_old(server, tmp_path, monkeypatch):
    """Each log must verify when its test ends."""
    monkeypatch.setattr("wal_gateway.authority.runs.os_user", lambda: "ann")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    archive = shutil.copytree(SHOP / "archive", tmp_path / "archive")
    monkeypatch.setenv("WAL_GATEWAY_ARCHIVE", str(archive))
    with contextlib.ExitStack() as sites:
        yield lambda: sites.enter_context(
            contextlib.closing(OldSite(tmp_path / uuid.uuid4().hex, server))
        )


@pytest.fixture
def old(make_old):
    return make_old()
