"""Real log services for tests, and a site whose gateways reach its log through one."""

import contextlib
import functools
import importlib
import json
import os
import pkgutil
import select
import shutil
import socket
import sys
import tempfile
import threading
import uuid

import pytest
import typer.main
import urllib3
from sites import Site, in_child, kill, status_of
from support import wait_for

from wal_gateway import Gateway
from wal_gateway.cli import main
from wal_gateway.cli.app import app
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.platforms import IS_WINDOWS
from wal_gateway.store import Store
from wal_gateway.store.location import log_location

LEASE_SECONDS = 1
# What `--providers services:PROVIDERS` finds. A service is forked, so it inherits this.
PROVIDERS = {}
LOOKUPS = {}


@functools.cache
def require_service():
    """What is imported and built once here, no forked service has to."""
    pytest.importorskip("starlette", reason="install wal-gateway[server]")
    if IS_WINDOWS:
        return
    for name in ("audit", "console", "observe", "policy", "queries", "retention", "service"):
        package = importlib.import_module(f"wal_gateway.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    routes = importlib.import_module("wal_gateway.service.app")
    routes.all_operations = functools.cache(routes.all_operations)
    routes.all_operations()
    importlib.import_module("uvloop")
    typer.main.get_command(app)


class Replica:
    """`wal-gateway serve`, in a process of its own."""

    def __init__(self, site, *options):
        self._output = site.folder / f"{uuid.uuid4().hex}.out"
        self._output.touch()
        self.options = ["--log", site.log, "--policies", site.rules, "--lease", f"{LEASE_SECONDS}s"]
        self.options += ["--keys", site.keys] if site.keys else []
        self.options += options
        self.pid = self.url = None
        site.cleanup.callback(self.kill)

    @property
    def output(self):
        return self._output.read_text()

    def start(self):
        def serve():
            sys.stdout = sys.stderr = self._output.open("w", buffering=1)
            importlib.import_module("logging").root.handlers.clear()
            sys.argv = ["wal-gateway", "serve", *map(str, self.options)]
            try:
                main()
            except SystemExit as ending:
                os._exit(ending.code or 0)

        if not {"--socket", "--listen"} & set(self.options):
            self.options += ["--listen", "127.0.0.1:0"]
        self._output.write_text("")
        self.pid = in_child(serve)
        wait_for(lambda: self.output.endswith("\n"), 60)
        assert self.output.startswith("Listening on "), self.output
        self.url = self.output.split()[2]
        if not self.url.startswith("unix:"):  # a restart takes the same port
            self.options += ["--listen", self.url.partition("//")[2]]
        return self

    def kill(self, how=None):
        if self.pid is not None:
            kill(self.pid) if how is None else os.kill(self.pid, how)
            status, self.pid = status_of(self.pid), None
            return status
        return None

    def request(self, method, path, token=None, body=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        headers |= options.pop("headers", {})
        return urllib3.PoolManager(retries=False).request(
            method, self.url + path, body=body, headers=headers, timeout=30, **options
        )

    def post(self, operation, token, /, **body):
        return self.request("POST", f"/v1/{operation}", token, json.dumps(body))

    def ask(self, operation, token, /, **body):
        reply = self.post(operation, token, **body)
        assert reply.status == 200, reply.data
        return reply.json()


def issue(site, role, **order):
    from wal_gateway.service.tokens import TokenRequest, Tokens

    with Store(log_location(site.log), site.keys, create=True) as store:
        tokens, wanted = Tokens(store), TokenRequest(role, **order)
        return run_sync(
            store.transact(lambda transaction: tokens.issue(transaction, wanted, "test"), SYNC)
        ).token


class ServedSite(Site):
    """Its gateways hold an orchestrator's token, which forbids a caller nothing.

    The service starts at the first request, as an embedded gateway opens at its first call.
    """

    def __init__(self, folder, log=None):
        require_service()
        super().__init__(folder, log)
        # A socket's path must be short.
        self._sockets = tempfile.mkdtemp(prefix="wal-")
        self._url = f"unix:{self._sockets}/service"
        self._replica = Replica(self, "--socket", self._url[5:], "--providers=services:PROVIDERS")
        self._replica.options += ["--lookups=services:LOOKUPS"]
        self._starting = threading.Lock()
        self._token = None
        PROVIDERS.clear()
        LOOKUPS.clear()

    def _make(self, providers=(), lookups=(), mode="enforce", **options):
        PROVIDERS.update(providers)
        LOOKUPS.update(lookups)
        self._replica.options += ["--mode", mode]
        return Gateway.connect(self._url, self._serve, **options)

    def _make_operator(self, name):
        self._serve()
        return Gateway.connect(self._url, issue(self, "operator", name=name))

    def _serve(self):
        with self._starting:
            if self._token is None:
                self._replica.start()
                self._token = issue(self, "orchestrator", principals=["*"])
        return self._token

    def await_policy(self):
        """The service loads an edit by itself, a moment later."""
        wait_for(lambda: len({each["policy_digest"] for each in self.records("policy.loaded")}) > 1)

    def start(self, work):
        self._serve()
        return super().start(work)

    def close(self):
        try:
            super().close()
            assert "Traceback" not in self._replica.output, self._replica.output
        finally:
            shutil.rmtree(self._sockets)


class LossyLink:
    """Carries requests to a replica, and hangs up in place of the replies that `drops` picks."""

    def __init__(self, replica, drops):
        self._port, self._drops = int(replica.url.rpartition(":")[2]), drops
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.dropped = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            contextlib.ExitStack() as stack,
        ):
            # Closing is not enough, as processes that were forked meanwhile hold it open.
            stack.callback(client.shutdown, socket.SHUT_RDWR)
            server = stack.enter_context(socket.create_connection(("127.0.0.1", self._port)))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            operation = None
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if data.startswith(b"POST /v1/"):
                    operation = data.split()[1][4:].decode()
                elif data.startswith(b"HTTP/") and self._drops(operation):
                    self.dropped.append(operation)
                    return
                (server if source is client else client).sendall(data)
