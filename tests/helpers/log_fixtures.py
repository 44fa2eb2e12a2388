"""Fixtures for the tests of audit and retention: sealed logs, archives and a bucket."""

import socket
import subprocess
import sys
import types
import uuid

import pytest
import urllib3
from postgres_server import shared_server
from retention_site import Shop
from sample_log import Log
from support import wait_for

from wal_gateway.cli import main
from wal_gateway.retention import batches
from wal_gateway.store.archive import segments


@pytest.fixture(scope="session")
def sealed(tmp_path_factory):
    """Two runs, each followed by a checkpoint. Tests change only copies of it."""
    log = Log(tmp_path_factory.mktemp("sealed"))
    log.refund("ticket-anna", "A-1", "A-2")
    early = log.checkpoint()
    log.refund("ticket-boris", "A-1", "B-1")
    late = log.checkpoint()
    return types.SimpleNamespace(log=log, early=early, late=late, key=log.key, lines=log.lines)


@pytest.fixture
def log(sealed, tmp_path):
    return sealed.log.copy(tmp_path)


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs `wal-gateway` in this process, which saves starting one. Gives what it printed."""

    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["wal-gateway", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert ended.value.code == expect, out + err
        return out + err

    return run


@pytest.fixture(scope="session")
def bucket():
    """The URL of a bucket in moto's S3 server, on a loopback port."""
    pytest.importorskip("s3fs", reason="install wal-gateway[test]")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]

    def made():
        assert server.poll() is None, "moto's server has ended"
        try:
            return urllib3.request("PUT", f"{endpoint}/cold", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                wait_for(made, 60)
                yield "s3://cold"
            finally:
                server.kill()


@pytest.fixture
def make_shop(request, tmp_path):
    """Given `sqlite` or `postgres`, and then `-s3` if its archive is not to be a folder."""
    made = []

    def make(kind="sqlite"):
        name = uuid.uuid4().hex
        server = shared_server(request.config) if "postgres" in kind else None
        place = f"{request.getfixturevalue('bucket')}/{name}" if "s3" in kind else None
        made.append(Shop(tmp_path / name, server, place))
        return made[-1]

    yield make
    for shop in made:
        shop.cleanup.close()


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, make_shop):
    made = make_shop(request.param)
    yield made
    made.close()


@pytest.fixture
def small_steps(monkeypatch):
    """So that a short log has several segments, and actions that lie across them."""
    monkeypatch.setattr(segments, "MAX_RECORDS", 12)
    monkeypatch.setattr(batches, "STEP_ROWS", 8)
