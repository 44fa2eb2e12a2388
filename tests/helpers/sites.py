"""A log, a policy and an outside ledger, behind one face for each way of deploying them."""

import contextlib
import json
import math

from children import KILLED, die, in_child, kill, status_of
from support import ALLOW_ALL, write_policy

from wal_gateway import Gateway, platforms
from wal_gateway.audit.verify import verify
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.records import kinds
from wal_gateway.store import Store
from wal_gateway.store.location import log_location

__all__ = ["KILLED", "Ledger", "Site", "appending", "die", "in_child", "kill", "status_of"]


@contextlib.contextmanager
def appending(path):
    """On Windows, processes that append at the same moment write over each other."""
    with contextlib.ExitStack() as held:
        if platforms.IS_WINDOWS:
            held.enter_context(platforms.Lock(path)).acquire(math.inf)
        yield


class Ledger:
    """The judge of what really happened: a file that the gateway knows nothing of."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, *entry):
        with appending(self.path), self.path.open("a") as file:
            file.write(json.dumps(entry[0] if len(entry) == 1 else entry) + "\n")

    @property
    def entries(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]


class Site:
    """Embedded gateways on one log."""

    def __init__(self, folder, log=None):
        self.folder = folder
        self.log = log or folder / "wal"
        self.keys = folder / "keys.json" if log else None
        self.ledger = Ledger(folder / "ledger")
        self.rules = folder / "policy.yaml"
        self.policy(ALLOW_ALL)
        self.cleanup = contextlib.ExitStack()
        self._operators = {}
        self._is_used = False

    def __getstate__(self):
        """For a child that is not forked."""
        return {**vars(self), "cleanup": contextlib.ExitStack(), "_operators": {}}

    def policy(self, text):
        write_policy(self.rules, text)

    def gateway(self, **options):
        self._is_used = True
        gateway = self._make(**options)
        self.cleanup.callback(gateway.close)
        return gateway

    def _make(self, **options):
        return Gateway(self.log, self.rules, self.keys, **options)

    def operator(self, name="olga"):
        """A gateway for `approve`, `resolve` and the like. Pass the same name as `by=`."""
        if name not in self._operators:
            self._operators[name] = self._make_operator(name)
            self.cleanup.callback(self._operators[name].close)
        return self._operators[name]

    def _make_operator(self, name):
        return self._make()

    def crash(self, work):
        """Run `work` in a process of its own, which must end by SIGKILL."""
        assert status_of(self.start(work)) == KILLED

    def run(self, work):
        return status_of(self.start(work))

    def await_policy(self):
        """A new embedded gateway reads the rule files itself."""

    def start(self, work):
        self._is_used = True
        return in_child(work)

    def store(self):
        return Store(log_location(self.log), self.keys)

    def records(self, kind=None):
        with self.store() as store:
            with store.read() as view:
                last = view.last_seq()
            found = [json.loads(raw) for batch in store.batches_after(0, last) for _, raw in batch]
        return [record for record in found if kind in (None, record["kind"])]

    def pass_time(self, seconds):
        """Put the log's time ahead of the wall clock, as a clock that is slow would leave it."""

        def jump(transaction):
            transaction.now += int(seconds * 1e6)
            transaction.append(kinds.Reported([]))

        with self.store() as store:
            run_sync(store.transact(jump, SYNC))

    def close(self):
        """Whatever a test did, the log that it leaves must verify."""
        from wal_gateway.store.sqlite.folder import NoLog

        self.cleanup.close()
        if self._is_used:
            with contextlib.suppress(NoLog), self.store() as store:
                verify(store)
