"""Real PostgreSQL servers and poolers for tests, in temporary folders and on loopback."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from support import wait_for

ADMIN, PASSWORD = "wal_admin", "pw-never-shown"
# Recovery waits this long for each process that a test kills.
LEASE_SECONDS = 1


def find_programs():
    """The folder that holds `initdb` and `postgres`, or None."""
    on_path = shutil.which("initdb")
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    found = [Path(on_path).resolve()] if on_path else []
    folders = [path.parent for path in (*found, *reversed(debian))]
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def require_postgres():
    if importlib.util.find_spec("psycopg") is None:
        reason = "psycopg is not installed: install wal-gateway[postgres]"
    elif find_programs() is None:
        reason = "PostgreSQL is not installed: initdb is neither on PATH nor in /usr/lib/postgresql"
    else:
        return
    if os.environ.get("WAL_GATEWAY_TEST_REQUIRE") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


def _folder_in_memory():
    """Every test makes and syncs a schema's files. Memory keeps them through SIGKILL as well."""
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 8 * 2**30
    return "/dev/shm" if has_room else None


class PostgresServer:
    """As a context manager, it makes a cluster, starts it, and removes it at the end."""

    def __init__(self, primary=None, parent=None):
        """Given a primary, it is that server's standby."""
        self._programs = find_programs()
        self._process = None
        self._as_user = {}
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="wal-gateway-postgres-", dir=parent))
        password_file = self.folder / "password"
        password_file.write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            import pwd

            user = pwd.getpwnam("nobody")
            self._as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (self.folder, password_file):
                os.chown(path, user.pw_uid, user.pw_gid)
        self.port = _free_port()
        options = f"-D data -U {ADMIN} --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        if primary is not None:
            source = f"postgresql://{ADMIN}:{PASSWORD}@127.0.0.1:{primary.port}"
            options = f"-D data -d {source} --write-recovery-conf --checkpoint fast --no-sync"
        made = self._run("pg_basebackup" if primary else "initdb", options, stdout=subprocess.PIPE)
        output, _ = made.communicate()
        assert made.returncode == 0, output

    def url(self, log_name=None, *, user=ADMIN, database="postgres", port=None, **options):
        """Without a name, that of a new log. Every role has the same password."""
        options = {"log": log_name or uuid.uuid4().hex, "lease": LEASE_SECONDS, **options}
        query = "&".join(f"{name}={value}" for name, value in options.items())
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}?{query}"

    def connect(self, user=ADMIN):
        import psycopg

        return psycopg.connect(self.url(user=user).partition("?")[0], autocommit=True)

    def sql(self, statement, user=ADMIN):
        with self.connect(user) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_for(lambda: self.sql(f"SHOW {name}") == [(value,)])

    def catch_up_with(self, primary):
        [(written,)] = primary.sql("SELECT pg_current_wal_flush_lsn()::text")
        wait_for(lambda: self.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == [(True,)])

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def start(self):
        """Returns once it takes connections, so after any crash recovery."""
        options = (
            f"-D data -p {self.port} -h 127.0.0.1 -c unix_socket_directories= "
            "-c shared_buffers=32MB -c max_connections=200"
        )
        with (self.folder / "server.log").open("ab") as log:
            self._process = self._run("postgres", options, stdout=log)
        wait_for(self._is_ready, 60)

    def kill(self):
        """SIGKILL the server and each of its processes."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)  # so that it starts no more of them
        children = [child for child, parent in _living_processes().items() if parent == pid]
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._process = None
        wait_for(lambda: not _living_processes().keys() & children)

    def stop(self):
        if self._process is not None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, options, stdout):
        return subprocess.Popen(
            [self._programs / program, *options.split()],
            cwd=self.folder,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            **self._as_user,
        )

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, (self.folder / "server.log").read_text()
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False


class PgBouncer:
    """As a context manager, a pooler in front of `server`, with `size` connections to it."""

    def __init__(self, server, mode, size):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if self._program is None:
            pytest.skip("PgBouncer is not installed")
        self._server, self.port = server, _free_port()
        self._settings = server.folder / f"pgbouncer-{self.port}.ini"
        (server.folder / "users").write_text(f'"{ADMIN}" "{PASSWORD}"\n')
        self._settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {server.folder}/users\n"
            f"pool_mode = {mode}\ndefault_pool_size = {size}\nserver_login_retry = 0\n"
            # So that whatever a client leaves in a session is there for the next to find.
            "server_reset_query =\n"
        )

    def url(self, log_name, **options):
        return self._server.url(log_name, port=self.port, **options)

    def connect(self):
        import psycopg

        url = self.url(None).partition("?")[0]
        return psycopg.connect(url, autocommit=True, prepare_threshold=None)

    def __enter__(self):
        with self._settings.with_suffix(".log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, self._settings], stdout=log, stderr=log, **self._server._as_user
            )
        wait_for(self._is_ready)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)

    def _is_ready(self):
        assert self._process.poll() is None, self._settings.with_suffix(".log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _living_processes():
    """Each process's parent."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = map(str.split, listing.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


_SHARED = pytest.StashKey()


def shared_server(config):
    """One server for each test process, however many folders import the fixture."""
    require_postgres()
    if _SHARED not in config.stash:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_SHARED] = server = stack.enter_context(
            PostgresServer(parent=_folder_in_memory())
        )
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("XDG_CACHE_HOME", str(server.folder / "cache"))
    return config.stash[_SHARED]
