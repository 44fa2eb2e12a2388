import itertools
import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from sites import Site
from support import ALLOW_ALL, write_policy

from wal_gateway import Gateway

SCRIPTED = ["--", sys.executable, str(Path(__file__).with_name("scripted_server.py"))]


class Place:
    """A folder with a policy and a log, and the proxies that were started in it."""

    scripted = SCRIPTED

    def __init__(self, folder):
        self.folder = folder
        self.site = Site(folder)
        self.gateway = Gateway(folder / "wal", folder / "policy.yaml")
        self._started = []
        self.policy(ALLOW_ALL)

    def policy(self, text):
        write_policy(self.folder / "policy.yaml", text)

    def command(self, *options, name="bank"):
        places = ["--log", self.folder / "wal", "--policies", self.folder / "policy.yaml"]
        words = [sys.executable, "-m", "wal_gateway", "proxy", "--name", name, *places, *options]
        return list(map(str, words))

    def start(self, *options, server=SCRIPTED):
        self._started.append(RawClient(self.command(*options, *server), self.folder))
        return self._started[-1]

    def actions(self):
        return list(self.gateway.actions())

    def outcomes(self):
        return [action.outcome for action in self.actions()]

    def received(self):
        """The lines that reached the scripted server."""
        path = self.folder / "received"
        return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

    def calls(self):
        return [json.loads(line) for line in self.received() if b'"tools/call"' in line]

    def close(self):
        for client in self._started:
            client.process.terminate()
            client.process.wait()
        self.gateway.close()
        self.site.cleanup.close()


class RawClient:
    """Writes bytes to a proxy, and reads its lines."""

    def __init__(self, command, folder):
        self.process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._lines, self._ids = queue.SimpleQueue(), itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(b"")

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def line(self):
        return self._lines.get(timeout=30)

    def read(self):
        return json.loads(self.line())

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def request(self, method, params=None, script=None, meta=None):
        id, params = next(self._ids), dict(params or {})
        if script or meta:
            params["_meta"] = {"script": script or {}, **(meta or {})}
        self.send(id=id, method=method, params=params)
        return id

    def begin(self, name, arguments=None, script=None, meta=None, **more):
        params = {"name": name, "arguments": arguments or {}, **more}
        return self.request("tools/call", params, script, meta)

    def call(self, *given, **named):
        id = self.begin(*given, **named)
        while "id" not in (reply := self.read()):
            pass
        assert reply["id"] == id
        return reply.get("result", reply)

    def refusal(self, *given, **named):
        """The name of the gateway's error, or None if the server answered."""
        return self.call(*given, **named).get("_meta", {}).get("wal-gateway/error")

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(30)


@pytest.fixture
def place(tmp_path):
    made = Place(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def shared_place(tmp_path_factory):
    made = Place(tmp_path_factory.mktemp("proxy"))
    yield made
    made.close()
