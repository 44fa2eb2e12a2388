"""Write the logs that shop.py leaves: `python tests/formats/make_shop.py tests/formats/vN/shop`.

It writes a folder, and a dump of a log in PostgreSQL, with the wal_gateway that Python imports.
It works in /tmp/shop under a made-up host name, as records name both.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "helpers"))
import shop
from postgres_server import PostgresServer, find_programs
from sites import in_child, status_of
from support import cli

WORK = Path("/tmp/shop")
STEPS = ("settled", "paused", "script", "proxy", "late", "crash", "noticed")


def step(name):
    def work():
        sys.argv[1:] = [name]
        exec(Path(shop.__file__).read_text(), {"__name__": "__main__"})

    assert status_of(in_child(work)) == (-9 if name in ("crash", "noticed") else 0)


def fill(log, name):
    os.environ.update(WAL_GATEWAY_LOG=log, WAL_GATEWAY_KEYS="keys.json")
    os.environ.update(WAL_GATEWAY_POLICIES="policy.yaml")
    step("early")
    cli("archive", "--older-than", "0s", "--to", "archive", "--by", "sample")
    for each in STEPS:
        step(each)
    Path(f"{name}.checkpoint").write_text(cli("checkpoint").stdout)
    Path(f"{name}.public-key").write_text(cli("keys", "public").stdout)


def main(destination):
    host = os.uname()
    os.uname = lambda: os.uname_result((host.sysname, "sample", *host[2:]))
    WORK.mkdir()
    os.chdir(WORK)
    os.environ.update(XDG_CACHE_HOME=str(WORK / "cache"), LOGNAME="ann")
    Path("policy.yaml").write_text(shop.POLICY)
    fill("log", "sqlite")
    with PostgresServer() as server:
        fill(server.url("shop"), "postgres")
        dump = [find_programs() / "pg_dump", "--inserts", "--no-owner", "--schema=wal_shop"]
        text = subprocess.check_output([*dump, server.url().partition("?")[0]], text=True)
    # Without comments and psql's own commands, any client can run it.
    Path("postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|)\n", "", text))
    shutil.copytree(WORK, destination, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cache"))
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
